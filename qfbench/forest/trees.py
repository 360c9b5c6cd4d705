"""A layer of soft trees."""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from qfbench.core.errors import InputError
from qfbench.forest import equations
from qfbench.forest.backends.base import ComputeOptions
from qfbench.forest.settings import Selection
from qfbench.kernels import LANES
from qfbench.kernels.jit import Buffers, aligned_zeros
from qfbench.training.module import FusedUpdateLayer

# MERGED trees:
# (its docstring heads the file)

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


# MERGED pooling:
# From the trees' responses to the forest's output: tree attention, and the mean.


class TreeAttention(nn.Module):
    """The tree attention block (Eq. 9): responses (rows, trees, values) -> weights (rows, trees).

    `matrices[0]` is W1 and `matrices[1]` the transpose of W2, both (trees, trees / reduction).
    """

    def __init__(
        self, n_trees: int, reduction: int = 16, kind: str = "sigmoid", generator: Rng = None
    ) -> None:
        super().__init__()
        if kind not in ("sigmoid", "softmax"):
            raise ValueError(f"kind must be 'sigmoid' or 'softmax', not {kind!r}")
        self.kind = kind
        n_hidden = max(1, n_trees // reduction)
        matrices = torch.empty(2, n_trees, n_hidden).uniform_(-1, 1, generator=generator)
        fan_in = torch.tensor([n_trees, n_hidden]).view(2, 1, 1)
        self.matrices = nn.Parameter(matrices / fan_in.sqrt())

    def forward(self, responses: Tensor) -> Tensor:
        narrowing, widening = self.matrices[0], self.matrices[1].T
        return equations.attention_weights(responses, narrowing, widening, self.kind)


class Pooling(nn.Module):
    """Runs a layer of trees and takes their mean, for each member over an equal run of blocks.

    The first `n_outputs` values of a response are outputs; any others only inform the attention.
    """

    def __init__(
        self, n_outputs: int, attention: TreeAttention | None = None, n_members: int = 1
    ) -> None:
        super().__init__()
        self.n_outputs, self.attention, self.n_members = n_outputs, attention, n_members
        self.memory = Buffers()

    def forward(self, trees: Trees, inputs: Tensor) -> Tensor:
        """(rows, features) -> (rows, members, outputs)."""
        return trees.options.backend(inputs).pool(self, trees, inputs)

    def of_responses(self, responses: Tensor) -> Tensor:
        """The same from responses (rows, trees, values), in plain PyTorch."""
        weights = responses.new_ones(1, 1) if self.attention is None else self.attention(responses)
        return equations.pooled(responses[..., : self.n_outputs], weights, self.n_members)


# MERGED readout:
# From a few values in each leaf to many outputs, so that the trees do not pay for each class.


class Readout(nn.Module):
    """Each member's own linear map: (rows, members, values) -> (rows, members, outputs)."""

    def __init__(self, n_members: int, n_values: int, n_outputs: int, generator: Rng) -> None:
        super().__init__()
        matrices = torch.randn(n_members, n_values, n_outputs, generator=generator)
        self.matrices = nn.Parameter(matrices * n_values**-0.5)
        self.offsets = nn.Parameter(torch.zeros(n_members, 1, n_outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.offsets, values.transpose(0, 1), self.matrices).transpose(0, 1)
