"""A layer of soft trees."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from qfbench.core.errors import InputError
from qfbench.forest import equations
from qfbench.forest.backends.choice import ComputeOptions
from qfbench.forest.tree_settings import Selection
from qfbench.kernels import LANES
from qfbench.kernels.buffers import Buffers, aligned_zeros
from qfbench.training.module import FusedUpdateLayer

#: A source of random numbers. None is torch's global one.
Rng = torch.Generator | None

_MOST_DEPTH = 30  # far past any machine's memory; it keeps the estimate of memory a small number
# Very deep trees start from fewer rows, so that the start needs less memory than a step.
_LEAST_START_ROWS, _MOST_START_VALUES = 32, 1 << 22


@dataclass(frozen=True)
class LayerShape:
    n_trees: int
    depth: int
    response_dim: int
    selection: Selection = "entmax"
    oblivious: bool = False

    def __post_init__(self) -> None:
        if self.depth > _MOST_DEPTH:
            raise InputError(
                f"a tree of depth {self.depth} has over 1e{math.floor(self.depth * math.log10(2))} "
                "leaves, more than any memory holds. Lower depth."
            )

    @property
    def n_blocks(self) -> int:
        return math.ceil(self.n_trees / LANES)

    @property
    def n_leaves(self) -> int:
        return 1 << self.depth

    @property
    def n_gates(self) -> int:
        return self.depth if self.oblivious else self.n_leaves - 1

    def n_weights(self, width: int) -> int:
        """The gates' weights and thresholds and the leaves' values, for `width` inputs."""
        per_tree = self.n_gates * (width + 1) + self.n_leaves * self.response_dim
        return self.n_blocks * LANES * per_tree


class Trees(FusedUpdateLayer):
    """(rows, features) -> each tree's response (rows, trees, response_dim).

    Parameters are stored as the kernels want them, (blocks, ..., lanes): tree t is lane t % 16 of
    block t // 16, and `by_tree` gives the usual shape. Lanes past the last tree count for nothing.

    `columns` (blocks, width) names the features that each block sees; by default, all.
    Inputs may also be (views, rows, features): each view then serves an equal run of blocks.
    """

    columns: Tensor | None

    def __init__(
        self,
        n_features: int,
        shape: LayerShape,
        options: ComputeOptions,
        columns: Tensor | None = None,
    ) -> None:
        super().__init__()
        self.n_features, self.shape, self.options = n_features, shape, options
        self.register_buffer("columns", columns)
        n_blocks, width = shape.n_blocks, n_features if columns is None else columns.shape[1]
        self.weights = aligned_parameter(n_blocks, width, shape.n_gates, LANES)
        self.thresholds = aligned_parameter(n_blocks, shape.n_gates, LANES)
        self.log_temperatures = (
            aligned_parameter(n_blocks, shape.n_gates, LANES) if self.entmax else None
        )
        self.leaves = aligned_parameter(n_blocks, shape.n_leaves, shape.response_dim, LANES)
        self.memory = Buffers()

    @property
    def entmax(self) -> bool:
        return self.shape.selection == "entmax"

    def by_tree(self, blocked: Tensor) -> Tensor:
        """(blocks, ..., lanes) -> (trees, ...)."""
        return blocked.movedim(-1, 1).flatten(0, 1)[: self.shape.n_trees]

    def view_of(self, block: int, n_views: int) -> int:
        """Which view of the inputs a block reads."""
        return block * n_views // self.shape.n_blocks

    def mixtures(self, blocks: slice = slice(None)) -> Tensor:
        """The matrix A of Eq. 2: (blocks, width, gates, lanes)."""
        weights = self.weights[blocks]
        return equations.entmax15(weights, dim=1) if self.entmax else weights

    def project(self, inputs: Tensor, blocks: slice = slice(None)) -> Tensor:
        """Ax: (blocks, rows, gates, lanes)."""
        half = self.options.precision == "bf16"
        with torch.autocast(inputs.device.type, torch.bfloat16, enabled=half):
            if inputs.ndim == 3:
                own = range(self.shape.n_blocks)[blocks]
                seen = inputs[[self.view_of(block, len(inputs)) for block in own]]
                product = torch.einsum("brf,bfgl->brgl", seen, self.mixtures(blocks))
            elif self.columns is None:
                product = torch.einsum("rf,bfgl->brgl", inputs, self.mixtures(blocks))
            else:
                seen = inputs[:, self.columns[blocks]]
                product = torch.einsum("rbf,bfgl->brgl", seen, self.mixtures(blocks))
        return product.to(inputs.dtype)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.options.backend(inputs).responses(self, inputs)

    @torch.no_grad()
    def randomise(self, leaf_deviation: float, generator: Rng) -> None:
        """A start that suits standardised inputs. `start_from` fits it to real ones."""
        if self.entmax:
            self.weights.uniform_(0, 1, generator=generator)
        else:
            self.weights.normal_(0, self.weights.shape[1] ** -0.5, generator=generator)
        self.leaves.normal_(0, leaf_deviation, generator=generator)

    @torch.no_grad()
    def start_from(self, inputs: Tensor, spread: float | Literal["range"], generator: Rng) -> None:
        """Put each threshold at a random quantile of its gate's projection of `inputs`, and scale.

        Afterwards the logits have the standard deviation `spread`; with "range" they reach 1.
        """
        n_rows = max(_LEAST_START_ROWS, _MOST_START_VALUES // self.thresholds[0].numel())
        inputs = inputs[..., :n_rows, :]
        for block in range(self.shape.n_blocks):
            projections = self.project(inputs, slice(block, block + 1))[0]
            rows = torch.randint(len(projections), (1, *projections.shape[1:]), generator=generator)
            thresholds = projections.gather(0, rows.to(inputs.device))[0]
            if spread == "range":
                temperatures = (projections - thresholds).abs().amax(0)
            else:
                centred = projections - projections.mean(0)
                temperatures = centred.square().mean(0).sqrt() / spread
            temperatures[temperatures < 1e-4] = 1  # the gate sees constant inputs only
            if self.log_temperatures is None:
                self.weights[block] /= temperatures
                thresholds /= temperatures
            else:
                self.log_temperatures[block] = temperatures.log()
            self.thresholds[block] = thresholds


def feature_subsets(
    n_features: int, fraction: float, n_blocks: int, generator: Rng
) -> Tensor | None:
    """A random set of features for each block: (blocks, width), or None if that is all of them."""
    width = subset_width(n_features, fraction)
    if width == n_features:
        return None
    order = torch.rand(n_blocks, n_features, generator=generator).argsort(1)
    return order[:, :width].sort(1).values


def subset_width(n_features: int, fraction: float) -> int:
    return max(1, round(n_features * fraction))


def aligned_parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(aligned_zeros(*shape)))
