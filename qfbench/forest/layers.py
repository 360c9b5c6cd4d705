"""Layers of small soft trees, each of which builds on the results of those before it."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn

from qfbench.core.table import Schema
from qfbench.forest import equations
from qfbench.forest.backends.base import ComputeOptions
from qfbench.forest.trees import LayerShape, Rng, aligned_parameter
from qfbench.kernels import LANES
from qfbench.kernels.jit import Buffers

# MERGED embedding:
# Each member's own view of the features: a piecewise-linear embedding, and learned scales.
#
# The embedding is that of Gorishniy et al. (arXiv:2203.05556), on quantile bins. The scales follow
# Holzmüller et al. (arXiv:2407.04491).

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


# MERGED jumps:
# Finding where the target jumps along one feature, so that the embedding can start with that jump.
#
# Only a feature that is mostly one value, or mostly missing, gets initial jumps. Its other values
# are
# rare, so gradient descent learns them so slowly that a small table is overfitted first. On other
# features initial jumps do more harm than good.

_SMOOTHING_BINS = 3.0
_LEAST_SIGNIFICANCE = 3.0  # in standard errors
_LEAST_ROWS, _HIGHEST = 8, 5.0
_MOST_SIGNALS = 16


class LabelledRows(NamedTuple):
    features: Tensor  # (rows, features)
    signals: Tensor  # (rows, signals)
    weights: Tensor  # (rows,)
    clusters: Tensor | None = None  # (rows,), as in `Units.clusters`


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
    firsts, seconds = sums[2:].chunk(2)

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
    # One edge must hold most of the feature's weight.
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
    return sums.movedim(2, 0)


def _deviation(counts: Tensor, firsts: Tensor, seconds: Tensor) -> Tensor:
    return (seconds / counts - (firsts / counts).square()).clamp_min(1e-12).sqrt()


# MERGED stream:
# (its docstring heads the file)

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
