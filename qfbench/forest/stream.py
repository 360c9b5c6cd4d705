"""Layers of small soft trees, each of which builds on the results of those before it."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from qfbench.forest import equations
from qfbench.forest.backends.choice import ComputeOptions
from qfbench.forest.trees import LayerShape, Rng, aligned_parameter
from qfbench.kernels import LANES
from qfbench.kernels.buffers import Buffers

_GATE_DEVIATION = 3.2  # of the first logits
_THRESHOLD_DEVIATION = 0.25
_LEAF_DEVIATION = 0.09


@dataclass(frozen=True)
class StreamShape:
    """In each `layer`, the numbers of trees and of a leaf's values are multiples of 16."""

    n_members: int
    n_layers: int
    layer: LayerShape

    @property
    def width(self) -> int:
        return self.layer.response_dim

    def n_weights(self, n_features: int) -> int:
        inlet = (n_features + 1) * self.width
        return self.n_members * (inlet + self.n_layers * self.layer.n_weights(self.width))

    def n_activations(self) -> int:
        """The fewest values that a training step holds for one row."""
        per_layer = self.width + self.layer.n_trees * self.layer.n_gates
        return self.n_members * (self.n_layers * per_layer + 2 * self.width)


class TreeStream(nn.Module):
    """(members, rows, features) -> (members, rows, width), with a mean square of 1 in each row.

    A linear map, the inlet, takes a member's view to a stream of values. Each layer's gates read
    the normalised stream, and the sum of its trees' responses is added to the stream.

    Matrices are stored as the kernels want them, (matrices, rows, columns / lanes, lanes). Gates
    and leaves run through (blocks, nodes, lanes), and a member's layers are neighbours.
    """

    def __init__(self, n_features: int, shape: StreamShape, generator: Rng) -> None:
        super().__init__()
        self.shape, self.memory = shape, Buffers()
        layer, n_matrices = shape.layer, shape.n_members * shape.n_layers
        values, gates = (shape.width // LANES, LANES), (layer.n_blocks * layer.n_gates, LANES)
        self.inlet = aligned_parameter(shape.n_members, n_features, *values)
        self.offsets = aligned_parameter(shape.n_members, *values)
        self.weights = aligned_parameter(n_matrices, shape.width, *gates)
        self.thresholds = aligned_parameter(n_matrices, *gates)
        self.leaves = aligned_parameter(n_matrices, layer.n_trees * layer.n_leaves, *values)
        with torch.no_grad():
            self.inlet.normal_(0, n_features**-0.5, generator=generator)
            self.weights.normal_(0, _GATE_DEVIATION * shape.width**-0.5, generator=generator)
            self.thresholds.normal_(0, _THRESHOLD_DEVIATION, generator=generator)
            self.leaves.normal_(0, _LEAF_DEVIATION, generator=generator)

    @torch.no_grad()
    def start_from(self, views: Tensor) -> None:
        """Centre the stream on a first batch, and give it a deviation of 1."""
        entering = views @ self.inlet.flatten(2)
        centres = entering.mean(1, keepdim=True)
        spreads = (entering - centres).square().mean((1, 2), keepdim=True).sqrt()
        spreads[spreads < 1e-4] = 1  # the inputs are constant
        self.inlet.div_(spreads[..., None])
        self.offsets.copy_((-centres / spreads).view_as(self.offsets))

    def forward(self, views: Tensor, options: ComputeOptions) -> Tensor:
        return options.backend(views).stream(self, views)

    def through(self, views: Tensor, added_by: Callable[[Tensor, slice], Tensor]) -> Tensor:
        """`added_by` takes the normalised stream, and which of the matrices are one layer's."""
        values = torch.baddbmm(self.offsets.flatten(1)[:, None], views, self.inlet.flatten(2))
        for layer in range(self.shape.n_layers):
            own = slice(layer, None, self.shape.n_layers)
            values = values + added_by(equations.normalised(values), own)
        return equations.normalised(values)

    def in_torch(self, views: Tensor) -> Tensor:
        return self.through(views, self._layer)

    def _layer(self, seen: Tensor, own: slice) -> Tensor:
        weights, thresholds = self.weights[own].flatten(2), self.thresholds[own].flatten(1)
        return self.respond(torch.baddbmm(-thresholds[:, None], seen, weights), own)

    def respond(self, logits: Tensor, own: slice) -> Tensor:
        """The sum of the responses in one layer, whose matrices are `own`."""
        return self.reach(logits).flatten(2) @ self.leaves[own].flatten(2)

    def reach(self, logits: Tensor) -> Tensor:
        """The leaves' probabilities: (members, rows, blocks, leaves, lanes)."""
        layer = self.shape.layer
        gates = logits.sigmoid().unflatten(2, (layer.n_blocks, layer.n_gates, LANES))
        return equations.leaf_probabilities(gates.mT, layer.depth).mT
