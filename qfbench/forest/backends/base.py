"""The back end in plain PyTorch, and the shapes and tensors that every back end is given.

Trees are stored 16 at a time, as (blocks, ..., lanes): tree t is lane t % 16 of block t // 16.
Lanes past the last tree count for nothing.
"""

import math
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from qfbench.core.errors import InputError
from qfbench.forest import equations
from qfbench.kernels import LANES
from qfbench.kernels.jit import Buffers
from qfbench.training.optimizers import TrainingBackend, Update

_MOST_DEPTH = 30  # far past any machine's memory; it keeps the estimate of memory a small number


@dataclass(frozen=True)
class LayerShape:
    n_trees: int
    depth: int
    response_dim: int
    entmax: bool = True  # otherwise the gates' weights are dense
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

    def by_tree(self, blocked: Tensor) -> Tensor:
        """(blocks, ..., lanes) -> (trees, ...)."""
        return blocked.movedim(-1, 1).flatten(0, 1)[: self.n_trees]

    def view_of(self, block: int, n_views: int) -> int:
        """Which view of the inputs a block reads. Each view serves an equal run of blocks."""
        return block * n_views // self.n_blocks


class TreeTensors(NamedTuple):
    """A layer of trees. Its inputs are (rows, features), or (views, rows, features)."""

    shape: LayerShape
    weights: Tensor  # (blocks, width, gates, lanes)
    thresholds: Tensor  # (blocks, gates, lanes)
    log_temperatures: Tensor | None  # (blocks, gates, lanes), with entmax
    leaves: Tensor  # (blocks, leaves, values, lanes)
    columns: Tensor | None  # (blocks, width): the features that each block sees; None for all
    bf16: bool  # the precision of the gates' matrix products
    update: Update | None  # the backward pass may apply it, and give no gradient of the weights

    def mixtures(self, blocks: slice = slice(None)) -> Tensor:
        """The matrix A of Eq. 2: (blocks, width, gates, lanes)."""
        weights = self.weights[blocks]
        return equations.entmax15(weights, dim=1) if self.shape.entmax else weights

    def seen(self, inputs: Tensor, blocks: slice = slice(None)) -> Tensor:
        """The vector x of Eq. 2: (blocks, rows, width), or (rows, width) if all share it."""
        if inputs.ndim == 3:
            own = range(self.shape.n_blocks)[blocks]
            return inputs[[self.shape.view_of(block, len(inputs)) for block in own]]
        return inputs if self.columns is None else inputs[:, self.columns[blocks]].transpose(0, 1)

    def _precision(self, inputs: Tensor) -> AbstractContextManager[object]:
        """Without bf16 it also ends a caller's autocast, where the device has any."""
        if not torch.amp.is_autocast_available(kind := inputs.device.type):
            return nullcontext()
        return torch.autocast(kind, torch.bfloat16, enabled=self.bf16)

    def project(self, inputs: Tensor, blocks: slice = slice(None)) -> Tensor:
        """Ax: (blocks, rows, gates, lanes)."""
        with self._precision(inputs):
            products = self.seen(inputs, blocks) @ self.mixtures(blocks).flatten(2)
        return products.to(inputs.dtype).unflatten(2, (-1, LANES))

    def leaf_probabilities(self, inputs: Tensor) -> Tensor:
        """(rows, trees, leaves)."""
        shape, mixtures = self.shape, self.mixtures().transpose(1, 3).flatten(1, 2)
        per_gate = self.thresholds, self.log_temperatures
        others = (tensor.mT.flatten(1) for tensor in per_gate if tensor is not None)
        with self._precision(inputs):
            logits = equations.gate_logits(self.seen(inputs), mixtures, *others)
        logits = logits.to(inputs.dtype).unflatten(1, (LANES, -1)).flatten(0, 1)[: shape.n_trees]
        gates = equations.entmoid15(logits) if shape.oblivious else logits.sigmoid()
        return equations.leaf_probabilities(gates, shape.depth, shape.oblivious, -2).movedim(2, 0)


class PoolingTensors(NamedTuple):
    """Tree attention, and each member's mean over an equal run of blocks."""

    n_members: int
    n_outputs: int  # a response's first values; any others only inform the attention
    attention: str = "none"  # or "sigmoid" or "softmax"
    matrices: Tensor | None = None  # (2, trees, hidden): W1 and the transpose of W2 of Eq. 9


class StreamTensors(NamedTuple):
    """The layers of forest-plus before the last. Each member's layers are neighbours.

    The axes of gates and of leaves run through (blocks, gates or leaves of a tree, lanes).
    """

    inlet: Tensor  # (members, features, width / lanes, lanes)
    offsets: Tensor  # (members, width / lanes, lanes)
    weights: Tensor  # (members * layers, width, gates / lanes, lanes)
    thresholds: Tensor  # (members * layers, gates / lanes, lanes)
    leaves: Tensor  # (members * layers, leaves, width / lanes, lanes)


@dataclass(frozen=True)
class Backend(TrainingBackend):
    """It runs on any device and dtype, and has second derivatives.

    A subclass replaces what it can do faster, which may include the loss and the optimizers.
    """

    memory: Buffers = field(default_factory=Buffers)  # the calling module's, kept between steps

    name: ClassVar[str] = "torch"  # its key in `BACKENDS`, and the record's `kernel`
    takes: ClassVar[str] = "any tensor"  # what it `accepts`, in words
    #: If so, torch gets one thread in a fit, because its idle ones would spin on the same cores.
    has_own_threads: ClassVar[bool] = False

    @staticmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool:
        return True

    def responses(self, trees: TreeTensors, inputs: Tensor) -> Tensor:
        """Eq. 2 to 5: (rows, trees, values)."""
        probabilities = trees.leaf_probabilities(inputs)
        return equations.responses(probabilities, trees.shape.by_tree(trees.leaves))

    def pool(self, pooling: PoolingTensors, trees: TreeTensors, inputs: Tensor) -> Tensor:
        """The responses, then Eq. 9 and 6: (rows, members, outputs)."""
        responses, both, weights = self.responses(trees, inputs), pooling.matrices, None
        if both is not None:
            weights = equations.attention_weights(responses, both[0], both[1].T, pooling.attention)
        return equations.pooled(responses[..., : pooling.n_outputs], weights, pooling.n_members)

    def embed(self, inputs: Tensor, places: Tensor, rises: Tensor, scales: Tensor) -> Tensor:
        """Each member's view: (members, rows, width). See `PiecewiseLinearEmbedding`."""
        n_members, n_curves, n_continuous, n_bins = rises.shape
        views = inputs.T.expand(n_members, -1, -1)
        if n_curves:
            heights = torch.nn.functional.pad(rises.cumsum(3), (1, 0))  # at the edges of the bins
            heights = heights - heights.mean(3, keepdim=True)
            bins = places.T.detach().long().clamp(0, n_bins - 1)  # (continuous, rows)
            cells = bins + n_bins * torch.arange(n_continuous, device=bins.device)[:, None]
            low, rise = (  # each (members * curves, continuous * rows)
                torch.nn.functional.embedding(cells.ravel(), table.flatten(2).flatten(0, 1).T).T
                for table in (heights[..., :-1], rises)
            )
            curves = low + (places.T - bins).ravel() * rise
            curves = curves.reshape(n_members, n_curves * n_continuous, inputs.shape[0])
            first, others = curves.tensor_split([n_continuous], 1)
            views = torch.cat([views[:, :n_continuous] + first, views[:, n_continuous:], others], 1)
        return (views * scales[..., None]).mT

    def stream(self, shape: LayerShape, stream: StreamTensors, views: Tensor) -> Tensor:
        """(members, rows, features) -> (members, rows, width). See `TreeStream`."""
        values = torch.baddbmm(stream.offsets.flatten(1)[:, None], views, stream.inlet.flatten(2))
        n_layers = len(stream.weights) // len(views)
        for layer in range(n_layers):
            own = slice(layer, None, n_layers)
            weights, leaves = stream.weights[own].flatten(2), stream.leaves[own].flatten(2)
            seen, offsets = equations.normalised(values), -stream.thresholds[own].flatten(1)
            values = values + self.stream_layer(shape, seen, weights, offsets, leaves)
        return equations.normalised(values)

    def stream_layer(
        self, shape: LayerShape, seen: Tensor, weights: Tensor, offsets: Tensor, leaves: Tensor
    ) -> Tensor:
        """The sum of one layer's responses to the normalised stream: (members, rows, width)."""
        gates = equations.gate_logits(seen, weights.mT, -offsets).sigmoid()  # rows come last
        by_tree = gates.unflatten(1, (shape.n_blocks, shape.n_gates, LANES))
        reach = equations.leaf_probabilities(by_tree, shape.depth, dim=-3)
        return (leaves.mT @ reach.flatten(1, 3)).mT

    @staticmethod
    def activations_per_tree(shape: LayerShape) -> int:
        """The fewest values that a training step holds for one row and one tree."""
        return shape.n_gates + 3 * shape.n_leaves + 2 * shape.response_dim

    @staticmethod
    def prediction_rows(shape: LayerShape, input_width: int) -> int:
        """How many rows to predict at a time, so that the largest temporary array stays small."""
        return (1 << 24) // max(shape.n_trees * shape.n_leaves, input_width)
