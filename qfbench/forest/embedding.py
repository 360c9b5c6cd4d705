"""Each member's own view of the features: a piecewise-linear embedding, and learned scales.

The embedding is that of Gorishniy et al. (arXiv:2203.05556), on quantile bins. The scales follow
Holzmüller et al. (arXiv:2407.04491).
"""

import torch
from torch import Tensor, nn

from qfbench.forest.backends.choice import ComputeOptions
from qfbench.forest.trees import Rng
from qfbench.kernels.buffers import Buffers

N_BINS = 128
_RISE_DEVIATION = 0.01


def view_width(n_features: int, n_continuous: int, n_curves: int) -> int:
    return n_features + n_continuous * max(0, n_curves - 1)


class PiecewiseLinearEmbedding(nn.Module):
    """(rows, features) -> (members, rows, width). The first `n_continuous` are standard normal.

    Each of those gets `n_curves` piecewise-linear functions, its curves. The first is added to the
    feature, and the others are further columns. A curve is stored as its rise in each bin, so that
    gradient descent bends it smoothly and makes a jump only where many batches agree on one.
    """

    def __init__(
        self, n_members: int, n_features: int, n_continuous: int, n_curves: int, generator: Rng
    ) -> None:
        super().__init__()
        self._n_features = n_features
        rises = torch.randn(n_members, n_curves, n_continuous, N_BINS, generator=generator)
        self.rises = nn.Parameter(rises * _RISE_DEVIATION, requires_grad=rises.numel() > 0)
        width = view_width(n_features, n_continuous, n_curves)
        self.scales = nn.Parameter(torch.ones(n_members, width))
        self.memory = Buffers()

    def names(self, features: list[str]) -> list[str]:
        _, n_curves, n_continuous, _ = self.rises.shape
        bent = features[:n_continuous]
        return features + [f"{name} (curve {i + 1})" for i in range(1, n_curves) for name in bent]

    def places(self, inputs: Tensor) -> Tensor:
        """Where each continuous feature lies among the bins, from 0 to `N_BINS`."""
        places: Tensor = torch.special.ndtr(inputs[:, : self.rises.shape[2]]) * N_BINS
        return places

    @torch.no_grad()
    def add_to_last_curves(self, heights: Tensor) -> None:
        """The members take `heights` (any, continuous, bins + 1) in turn."""
        for member, rises in enumerate(self.rises):
            rises[-1] += heights[member % len(heights)].diff()

    def forward(self, inputs: Tensor, options: ComputeOptions) -> Tensor:
        # The kernels check no bounds.
        if inputs.ndim != 2 or inputs.shape[1] != self._n_features:
            raise ValueError(f"expected (rows, {self._n_features}), got {tuple(inputs.shape)}")
        return options.backend(inputs).embed(self, inputs, self.places(inputs))
