"""How each member of forest-plus sees the features: a piecewise-linear embedding, and scales.

The embedding is that of Gorishniy et al. (arXiv:2203.05556), on quantile bins. The learned scales
follow Holzmüller et al. (arXiv:2407.04491). The embedding may start with jumps where the target
has them.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qfbench.core.table import Schema
from qfbench.forest.compute import ComputeOptions
from qfbench.forest.trees import Rng
from qfbench.kernels.jit import Buffers

N_BINS = 128
_RISE_DEVIATION = 0.01
# The initial jumps.
_SMOOTHING_BINS = 3.0
_LEAST_SIGNIFICANCE = 3.0  # in standard errors
_LEAST_ROWS, _HIGHEST = 8, 5.0
_MOST_SIGNALS = 16


class LabelledRows(NamedTuple):
    features: Tensor  # (rows, features)
    signals: Tensor  # (rows, signals)
    weights: Tensor  # (rows,)
    clusters: Tensor | None = None  # (rows,), as in `Units.clusters`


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

    @torch.no_grad()
    def start_with_jumps(self, heights: Tensor) -> None:
        """Add `initial_jumps` to the last curves. The members take the signals in turn."""
        for member, rises in enumerate(self.rises):
            rises[-1] += heights[member % len(heights)].diff()

    def forward(self, inputs: Tensor, options: ComputeOptions) -> Tensor:
        # The kernels check no bounds.
        if inputs.ndim != 2 or inputs.shape[1] != self._n_features:
            raise ValueError(f"expected (rows, {self._n_features}), got {tuple(inputs.shape)}")
        backend = options.backend(inputs, self.memory)
        places = _places(inputs, self.rises.shape[2])
        return backend.embed(inputs, places, self.rises, self.scales)


def _places(inputs: Tensor, n_continuous: int) -> Tensor:
    """Where each continuous feature lies among the bins, from 0 to `N_BINS`."""
    return torch.special.ndtr(inputs[:, :n_continuous]) * N_BINS


def jumps_from(parts: Iterable[LabelledRows], n_continuous: int) -> Tensor:
    """`initial_jumps` for preprocessed rows."""
    placed = (part._replace(features=_places(part.features, n_continuous)) for part in parts)
    return initial_jumps(placed, N_BINS)


def signals_of(target: Tensor, schema: Schema) -> Tensor:
    """(rows, signals): the target itself or, of several classes, a flag for each of the first."""
    if schema.task != "multiclass":
        return target[:, None]
    return (target[:, None] == torch.arange(min(schema.n_classes, _MOST_SIGNALS))).float()


def initial_jumps(parts: Iterable[LabelledRows], n_bins: int) -> Tensor:
    """At each edge of a bin, by how much a signal's mean departs from that of its neighbourhood.

    The features are places from 0 to `n_bins`. Returns (signals, features, bins + 1), in the
    signal's standard deviations, and 0 wherever chance could explain the departure.
    """
    sums = sum(_sums_by_edge(part, n_bins) for part in parts)
    assert isinstance(sums, Tensor)
    squares, counts = sums[0], sums[1].clamp_min(1e-300)
    firsts, seconds = sums[2:].chunk(2)  # each (signals, features, edges)

    edges = torch.arange(n_bins + 1.0).double()
    nearness = (-0.5 * ((edges - edges[:, None]) / _SMOOTHING_BINS).square()).exp()
    departures = firsts / counts - (firsts @ nearness) / (counts @ nearness)
    overall = _deviation(*(x.sum(-1, keepdim=True) for x in (counts, firsts, seconds)))
    # With the edge's own deviation, an outlier or a few rows of a rare class make no jump.
    errors = overall.maximum(_deviation(counts, firsts, seconds)) * squares.sqrt() / counts
    # Unequal weights count as fewer rows, and so do the rows of one group or slice of time.
    significant = (counts.square() > _LEAST_ROWS * squares) & (
        departures.abs() > _LEAST_SIGNIFICANCE * errors
    )
    # Only a feature that is mostly one value, or mostly missing, gets jumps. Its other values are
    # rare, so gradient descent learns them so slowly that a small table is overfitted first. On
    # other features, initial jumps do more harm than good.
    significant &= 2 * counts.amax(-1, keepdim=True) > counts.sum(-1, keepdim=True)
    return torch.where(significant, departures / overall, 0).clamp(-_HIGHEST, _HIGHEST).float()


def _sums_by_edge(part: LabelledRows, n_bins: int) -> Tensor:
    """Of the squared weight, then of the weight times 1, each signal and each signal's square.

    A cluster's rows at an edge count as one row with all their weight, so it cannot make a jump.
    """
    places, signals, weights = (tensor.double() for tensor in part[:3])
    terms = torch.column_stack([weights, torch.ones_like(weights), signals, signals.square()])
    terms *= weights[:, None]
    sums = terms.new_zeros(places.shape[1], n_bins + 1, terms.shape[1])
    for own, edges in zip(sums, places.round().long().T, strict=True):
        if part.clusters is not None:
            _, pairs = torch.unique(part.clusters * (n_bins + 1) + edges, return_inverse=True)
            terms[:, 0] = weights * torch.bincount(pairs, weights)[pairs]
        own.index_add_(0, edges, terms)
    return sums.movedim(2, 0)  # (terms, features, edges)


def _deviation(counts: Tensor, firsts: Tensor, seconds: Tensor) -> Tensor:
    return (seconds / counts - (firsts / counts).square()).clamp_min(1e-12).sqrt()
