"""The layers of forest-plus before the last. `Backend.stream` is the same in PyTorch.

A tile of rows goes through all layers of one member while it is in cache. Each layer computes:

    normalised = stream / rms(stream)
    gates = sigmoid(normalised @ weights - thresholds)
    reach = the product of the gates on the path to each leaf
    stream += reach @ leaves
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.base import Backend
from qfbench.forest.equations import LEAST_MEAN_SQUARE
from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import TaskCounter, aligned_zeros, kernel, routine, tasks
from qfbench.kernels.product import product, transpose_padded
from qfbench.kernels.simd import Vectors, cursor, floats, lane_sum, sigmoid, splat, vectors
from qfbench.kernels.tensors import as_array, launch

_TILE = 96  # rows
#: The backward pass is cut into this many tasks, on any number of threads, so its sums are alike.
_LEAST_TASKS = 4


class Parameters(NamedTuple):
    """`StreamTensors` as arrays, of which the last three are (members, layers, ...)."""

    inlet: Array
    offsets: Array
    weights: Array
    thresholds: Array
    leaves: Array


class Trace(NamedTuple):
    """What the forward pass leaves for the backward pass: an entry for each tile of each member."""

    normalised: Array  # (entries, layers, tile, width / lanes, lanes)
    factors: Array  # (entries, layers + 1, tile): 1 / rms of each row, and lastly of the output's
    gates: Array  # (entries, layers, tile, gates / lanes, lanes)


class Scratch(NamedTuple):
    """A thread's own memory for one tile. Each array is (tile, ... / lanes, lanes)."""

    stream: Array  # going backward, its gradient
    reach: Array
    of_reach: Array
    of_logits: Array
    of_normalised: Array
    trace: Trace  # one entry, which serves every tile when no backward pass will follow


class Streamed(torch.autograd.Function):
    """Views (members, rows, features) and the five `StreamTensors` -> (members, rows, width)."""

    @staticmethod
    def forward(context: Any, backend: Backend, keeps_trace: bool, *tensors: Tensor) -> Tensor:
        views, own, take = as_array(tensors[0]), _parameters(*tensors[1:]), backend.memory.take
        n_members, n_rows, _ = views.shape
        out, trace = take("out", n_members, n_rows, *own.offsets.shape[1:]), None
        if keeps_trace:
            shapes = _trace_shapes(own, n_members * math.ceil(n_rows / _TILE))
            trace = Trace(*(take(f"trace {i}", *shape) for i, shape in enumerate(shapes)))

        def work(counter: TaskCounter) -> None:
            scratch = _scratch(backend, own)
            _forward(counter, views, own, out, trace or scratch.trace, scratch)

        launch(backend.n_threads, work)
        result, context.backend = torch.from_numpy(out.reshape(n_members, n_rows, -1)), backend
        context.save_for_backward(result, *tensors, *map(torch.from_numpy, trace or ()))
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        backend, (result, views, *rest) = context.backend, context.saved_tensors
        own, trace = _parameters(*rest[:5]), Trace(*map(as_array, rest[5:]))
        (n_members, n_rows, n_features), take = views.shape, backend.memory.take
        n_shares = min(math.ceil(_LEAST_TASKS / n_members), math.ceil(n_rows / _TILE))
        of = Parameters(*(take(f"of {i}", n_shares, *array.shape) for i, array in enumerate(own)))
        transposed = _transposed(backend, own)
        of_views = take("of views", n_members, n_rows, *transposed.inlet.shape[2:])
        out, of_out = (
            as_array(t).reshape(n_members, n_rows, -1, LANES) for t in (result, upstream)
        )
        rows = as_array(views), of_views, out, of_out

        def work(counter: TaskCounter) -> None:
            _backward(counter, rows, transposed, trace, of, _scratch(backend, own))

        launch(backend.n_threads, work)
        sums = (each.sum(0) if n_shares > 1 else each[0] for each in map(torch.from_numpy, of))
        gradients = (each.view_as(tensor) for each, tensor in zip(sums, rest[:5], strict=True))
        return None, None, torch.from_numpy(of_views).flatten(2)[..., :n_features], *gradients


def _parameters(inlet: Tensor, offsets: Tensor, *of_layers: Tensor) -> Parameters:
    by_member = (as_array(t).reshape(len(inlet), -1, *t.shape[1:]) for t in of_layers)
    return Parameters(as_array(inlet), as_array(offsets), *by_member)


def _transposed(backend: Backend, own: Parameters) -> Parameters:
    """With the rows and columns of each matrix swapped, and the columns padded to whole vectors."""

    def room(name: str) -> Array:
        *stack, n_rows, n_vectors, _ = getattr(own, name).shape
        return backend.memory.take(name, *stack, n_vectors * LANES, -(-n_rows // LANES), LANES)

    out = own._replace(inlet=room("inlet"), weights=room("weights"), leaves=room("leaves"))
    launch(backend.n_threads, lambda counter: _transpose(counter, own, out))
    return out


def _trace_shapes(own: Parameters, n_entries: int) -> list[tuple[int, ...]]:
    _, n_layers, *gates = own.thresholds.shape
    tiles = n_entries, n_layers, _TILE
    return [(*tiles, *own.offsets.shape[1:]), (n_entries, n_layers + 1, _TILE), (*tiles, *gates)]


def _scratch(backend: Backend, own: Parameters) -> Scratch:
    def make() -> Scratch:
        width, gates = own.offsets.shape[1], own.thresholds.shape[2]  # these count vectors
        leaves = own.leaves.shape[2] // LANES
        arrays = (aligned_zeros(_TILE, n, LANES) for n in (width, leaves, leaves, gates, width))
        return Scratch._make([*arrays, Trace(*(aligned_zeros(*s) for s in _trace_shapes(own, 1)))])

    return backend.memory.for_this_thread(own.weights.shape, make)


@kernel
def _forward(
    counter: TaskCounter, views: Array, own: Parameters, out: Array, trace: Trace, scratch: Scratch
) -> None:
    """A task is one tile of one member."""
    n_tiles, n_layers = -(-views.shape[1] // _TILE), trace.gates.shape[1]
    for task in tasks(counter, len(views) * n_tiles):
        member, first, entry = task // n_tiles, task % n_tiles * _TILE, task % len(trace.gates)
        inputs = views[member][first : first + _TILE]
        size = len(inputs)
        stream, reach = vectors(scratch.stream[:size]), vectors(scratch.reach[:size])
        _fill_rows(stream, vectors(own.offsets[member]))
        product(inputs, vectors(own.inlet[member]), stream, True)
        for layer in range(n_layers):
            normalised = vectors(trace.normalised[entry, layer][:size])
            gates = vectors(trace.gates[entry, layer][:size])
            _normalise(stream, normalised, trace.factors[entry, layer])
            product(floats(normalised), vectors(own.weights[member, layer]), gates, False)
            _open_gates(gates, vectors(own.thresholds[member, layer]))
            _reach(gates, reach)
            product(floats(reach), vectors(own.leaves[member, layer]), stream, True)
        results = vectors(out[member][first : first + _TILE])
        _normalise(stream, results, trace.factors[entry, n_layers])


@kernel
def _backward(
    counter: TaskCounter,
    rows: Any,
    transposed: Parameters,
    trace: Trace,
    of: Parameters,
    scratch: Scratch,
) -> None:
    """A task is one share of a member's tiles. Of n shares, share s has the tiles s, s + n, ...

    Each share sums the parameters' gradients in a copy of its own, so `of` is (shares, members,
    ...), and no two threads write to one place.
    """
    views, of_views, out, of_out = rows  # each (members, rows, ...)
    n_shares, n_members, n_layers = of.weights.shape[:3]
    n_tiles = -(-views.shape[1] // _TILE)
    for task in tasks(counter, n_shares * n_members):
        share, member = task // n_members, task % n_members
        of.offsets[share, member] = 0
        of.thresholds[share, member] = 0
        for tile in range(share, n_tiles, n_shares):
            own, entry = slice(tile * _TILE, (tile + 1) * _TILE), member * n_tiles + tile
            inputs = views[member][own]
            adds = tile > share  # the share's first tile overwrites the matrices' gradients

            # out = stream / rms(stream)
            scratch.stream[:] = 0
            of_stream = vectors(scratch.stream[: len(inputs)])
            slopes, results = vectors(of_out[member][own]), vectors(out[member][own])
            _normalise_back(slopes, results, trace.factors[entry, n_layers], of_stream)

            for layer in range(n_layers - 1, -1, -1):
                at = share, member, layer
                _layer_back(transposed, trace, of, scratch, of_stream, at, entry, adds)

            # stream = inputs @ inlet + offsets
            _add_rows(of_stream, 1.0, vectors(of.offsets[share, member]))
            product(inputs.T, of_stream, vectors(of.inlet[share, member]), adds)
            of_inputs = vectors(of_views[member][own])
            product(floats(of_stream), vectors(transposed.inlet[member]), of_inputs, False)


@routine
def _layer_back(
    transposed: Parameters,
    trace: Trace,
    of: Parameters,
    scratch: Scratch,
    of_stream: Vectors,
    at: tuple[int, int, int],
    entry: int,
    adds: bool,
) -> None:
    """Make `of_stream` (rows, width), the gradient after a layer, into the gradient before it."""
    (_, member, layer), size = at, len(of_stream)
    normalised = vectors(trace.normalised[entry, layer][:size])
    gates, of_logits = vectors(trace.gates[entry, layer][:size]), vectors(scratch.of_logits[:size])
    reach, of_reach = vectors(scratch.reach[:size]), vectors(scratch.of_reach[:size])
    of_normalised = vectors(scratch.of_normalised[:size])

    # stream += reach @ leaves. The trace has no `reach`, which is computed again.
    _reach(gates, reach)
    product(floats(reach).T, of_stream, vectors(of.leaves[at]), adds)
    product(floats(of_stream), vectors(transposed.leaves[member, layer]), of_reach, False)

    # From the leaves to the logits, which are normalised @ weights - thresholds.
    _reach_back(gates, reach, of_reach, of_logits)
    _add_rows(of_logits, -1.0, vectors(of.thresholds[at]))
    product(floats(normalised).T, of_logits, vectors(of.weights[at]), adds)
    product(floats(of_logits), vectors(transposed.weights[member, layer]), of_normalised, False)

    # The stream also goes round the layer, so this adds to its gradient.
    _normalise_back(of_normalised, normalised, trace.factors[entry, layer], of_stream)


@kernel
def _transpose(counter: TaskCounter, own: Parameters, out: Parameters) -> None:
    for member in tasks(counter, len(own.inlet)):
        transpose_padded(own.inlet[member], out.inlet[member])
        for layer in range(own.weights.shape[1]):
            transpose_padded(own.weights[member, layer], out.weights[member, layer])
            transpose_padded(own.leaves[member, layer], out.leaves[member, layer])


@routine
def _normalise(stream: Vectors, out: Vectors, factors: Array) -> None:
    n_vectors = stream.shape[1]
    for row in range(len(stream)):
        values, scaled, squares = cursor(stream[row]), cursor(out[row]), splat(0)
        for i in range(n_vectors):
            squares += values[i] * values[i]
        factors[row] = 1 / np.sqrt(lane_sum(squares) / (n_vectors * LANES) + LEAST_MEAN_SQUARE)
        for i in range(n_vectors):
            scaled[i] = values[i] * factors[row]


@routine
def _normalise_back(upstream: Vectors, normalised: Vectors, factors: Array, of: Vectors) -> None:
    """Add the stream's gradient to `of`."""
    n_vectors = of.shape[1]
    for row in range(len(of)):
        slopes, values, total = cursor(upstream[row]), cursor(normalised[row]), cursor(of[row])
        terms = splat(0)
        for i in range(n_vectors):
            terms += slopes[i] * values[i]
        along = splat(lane_sum(terms) / (n_vectors * LANES))
        for i in range(n_vectors):
            total[i] = total[i] + (slopes[i] - along * values[i]) * factors[row]


@routine
def _open_gates(projections: Vectors, thresholds: Vectors) -> None:
    for row in range(len(projections)):
        gates, limits = cursor(projections[row]), cursor(thresholds)
        for i in range(len(thresholds)):
            gates[i] = sigmoid(gates[i] - limits[i])


@routine
def _reach(gates: Vectors, out: Vectors) -> None:
    """The leaves' probabilities. Each tree has one leaf more than it has gates."""
    n_blocks = out.shape[1] - gates.shape[1]
    n_leaves = out.shape[1] // n_blocks
    for row in range(len(gates)):
        for block in range(n_blocks):
            own, reach = cursor(gates[row]) + block * (n_leaves - 1), cursor(out[row])
            reach = reach + block * n_leaves
            reach[0], n_nodes = splat(1), 1
            while n_nodes < n_leaves:
                for node in range(n_nodes - 1, -1, -1):
                    above = reach[node]
                    left = above * own[n_nodes - 1 + node]
                    reach[2 * node], reach[2 * node + 1] = left, above - left
                n_nodes *= 2


@routine
def _reach_back(gates: Vectors, reach: Vectors, of_reach: Vectors, of_logits: Vectors) -> None:
    """A logit's gradient is left - gate * (left + right), where each side is the sum of reach times
    its gradient over the leaves below. These sums go up the tree, and overwrite `of_reach`.
    """
    n_blocks = reach.shape[1] - gates.shape[1]
    n_leaves = reach.shape[1] // n_blocks
    for row in range(len(gates)):
        for block in range(n_blocks):
            first_gate, first_leaf = block * (n_leaves - 1), block * n_leaves
            own, out = cursor(gates[row]) + first_gate, cursor(of_logits[row]) + first_gate
            shares, sums = cursor(reach[row]) + first_leaf, cursor(of_reach[row]) + first_leaf
            for leaf in range(n_leaves):
                sums[leaf] = sums[leaf] * shares[leaf]
            n_nodes = n_leaves // 2
            while n_nodes:
                for node in range(n_nodes):
                    left = sums[2 * node]
                    sums[node] = both = left + sums[2 * node + 1]
                    out[n_nodes - 1 + node] = left - own[n_nodes - 1 + node] * both
                n_nodes //= 2


@routine
def _add_rows(rows: Vectors, sign: float, total: Vectors) -> None:
    for row in range(len(rows)):
        terms, sums = cursor(rows[row]), cursor(total)
        for i in range(len(total)):
            sums[i] = sums[i] + sign * terms[i]


@routine
def _fill_rows(rows: Vectors, values: Vectors) -> None:
    for row in range(len(rows)):
        for i in range(len(values)):
            rows[row, i] = values[i]
