"""The parts that the forests are built from: layers of soft trees, tree attention and pooling.

These modules own the parameters and set their first values. A back end does the arithmetic.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from qfbench.forest import equations
from qfbench.forest.backends.base import (
    Backend,
    LayerShape,
    PoolingTensors,
    StreamTensors,
    TreeTensors,
)
from qfbench.forest.compute import ComputeOptions
from qfbench.kernels import LANES
from qfbench.kernels.jit import Buffers, aligned_zeros
from qfbench.training.module import FusedUpdateLayer

#: A generator of random numbers. None is torch's global one.
Rng = torch.Generator | None

# Very deep trees start from fewer rows, so that the start needs less memory than a step.
_LEAST_START_ROWS, _MOST_START_VALUES = 32, 1 << 22
# The first values of a stream. The gates' deviation is that of their logits.
_GATE_DEVIATION, _THRESHOLD_DEVIATION, _STREAM_LEAF_DEVIATION = 3.2, 0.25, 0.09


class Trees(FusedUpdateLayer):
    """(rows, features) -> each tree's response (rows, trees, response_dim).

    `TreeTensors` describes the parameters and `columns`.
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
        self.weights = _aligned(n_blocks, width, shape.n_gates, LANES)
        self.thresholds = _aligned(n_blocks, shape.n_gates, LANES)
        self.log_temperatures = _aligned(*self.thresholds.shape) if shape.entmax else None
        self.leaves = _aligned(n_blocks, shape.n_leaves, shape.response_dim, LANES)
        self.memory = Buffers()

    def forward(self, inputs: Tensor) -> Tensor:
        return self.backend_for(inputs).responses(self.tensors(), inputs)

    def backend_for(self, inputs: Tensor) -> Backend:
        """Refuses inputs of the wrong shape, because the kernels check no bounds."""
        views = inputs[None] if inputs.ndim == 2 else inputs
        if views.shape[2:] != (self.n_features,) or self.shape.n_blocks % len(views):
            raise ValueError(f"expected (rows, {self.n_features}), got {tuple(inputs.shape)}")
        return self.options.backend(inputs, self.memory)

    def tensors(self) -> TreeTensors:
        parameters = self.weights, self.thresholds, self.log_temperatures, self.leaves
        bf16 = self.options.precision == "bf16"
        return TreeTensors(self.shape, *parameters, self.columns, bf16, self.pending_update)

    @torch.no_grad()
    def randomise(self, leaf_deviation: float, generator: Rng) -> None:
        """A start that suits standardised inputs. `start_from` fits it to real ones."""
        if self.shape.entmax:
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
            projections = self.tensors().project(inputs, slice(block, block + 1))[0]
            rows = torch.randint(len(projections), (1, *projections.shape[1:]), generator=generator)
            thresholds = projections.gather(0, rows.to(inputs.device))[0]  # (gates, lanes)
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
    """Runs a layer of trees and takes each member's mean, weighted by any attention."""

    def __init__(
        self, n_outputs: int, attention: TreeAttention | None = None, n_members: int = 1
    ) -> None:
        super().__init__()
        self.n_outputs, self.attention, self.n_members = n_outputs, attention, n_members

    def forward(self, trees: Trees, inputs: Tensor) -> Tensor:
        """(rows, features) -> (rows, members, outputs)."""
        attention = () if self.attention is None else (self.attention.kind, self.attention.matrices)
        pooling = PoolingTensors(self.n_members, self.n_outputs, *attention)
        return trees.backend_for(inputs).pool(pooling, trees.tensors(), inputs)


class TreeStream(nn.Module):
    """(members, rows, features) -> (members, rows, width), with a mean square of 1 in each row.

    A linear map, the inlet, takes a member's view to a stream of values. Each layer's gates read
    the normalised stream, and the sum of its trees' responses is added to the stream.

    `shape` is one layer's. Its numbers of trees and of a leaf's values are multiples of 16.
    """

    def __init__(
        self, n_features: int, n_members: int, n_layers: int, shape: LayerShape, generator: Rng
    ) -> None:
        super().__init__()
        self.shape, self.memory = shape, Buffers()
        width, n_matrices = shape.response_dim, n_members * n_layers
        values, gates = (width // LANES, LANES), (shape.n_blocks * shape.n_gates, LANES)
        self.inlet = _aligned(n_members, n_features, *values)
        self.offsets = _aligned(n_members, *values)
        self.weights = _aligned(n_matrices, width, *gates)
        self.thresholds = _aligned(n_matrices, *gates)
        self.leaves = _aligned(n_matrices, shape.n_trees * shape.n_leaves, *values)
        with torch.no_grad():
            self.inlet.normal_(0, n_features**-0.5, generator=generator)
            self.weights.normal_(0, _GATE_DEVIATION * width**-0.5, generator=generator)
            self.thresholds.normal_(0, _THRESHOLD_DEVIATION, generator=generator)
            self.leaves.normal_(0, _STREAM_LEAF_DEVIATION, generator=generator)

    @torch.no_grad()
    def start_from(self, views: Tensor) -> None:
        """Centre the stream on a first batch, and give it a deviation of 1."""
        entering = views @ self.inlet.flatten(2)  # (members, rows, width)
        centres = entering.mean(1, keepdim=True)
        spreads = (entering - centres).square().mean((1, 2), keepdim=True).sqrt()
        spreads[spreads < 1e-4] = 1  # the inputs are constant
        self.inlet.div_(spreads[..., None])
        self.offsets.copy_((-centres / spreads).view_as(self.offsets))

    def forward(self, views: Tensor, options: ComputeOptions) -> Tensor:
        own = StreamTensors(self.inlet, self.offsets, self.weights, self.thresholds, self.leaves)
        return options.backend(views, self.memory).stream(self.shape, own, views)


def _aligned(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(aligned_zeros(*shape)))
