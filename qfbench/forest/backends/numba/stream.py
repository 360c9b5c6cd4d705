"""The kernels of a `TreeStream`. `TreeStream.in_torch` is the same in PyTorch.

A tile of rows goes through all layers of one member while it is in cache.
"""

from typing import NamedTuple

import numpy as np

from qfbench.forest.backends.numba.activations import sigmoid
from qfbench.forest.equations import LEAST_MEAN_SQUARE
from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import Ticket, claim, kernel, routine
from qfbench.kernels.product import product, transpose_padded
from qfbench.kernels.simd import Vectors, cursor, floats, lane_sum, splat, vectors

TILE = 96  # rows


class StreamArrays(NamedTuple):
    """The parameters of a `TreeStream`, or their gradients."""

    inlet: Array
    offsets: Array
    weights: Array
    thresholds: Array
    leaves: Array


class Transposed(NamedTuple):
    """Its matrices with rows and columns swapped, and the columns padded to whole vectors."""

    inlet: Array
    weights: Array
    leaves: Array


class StreamTrace(NamedTuple):
    """What the backward pass needs of each member's tiles. One entry will do for predicting."""

    normalised: Array  # (entries, layers, TILE, width / lanes, lanes)
    factors: Array  # (entries, layers + 1, TILE): what each row was multiplied by for that
    gates: Array  # (entries, layers, TILE, blocks * gates, lanes)


class StreamSpace(NamedTuple):
    """A thread's own memory."""

    values: Array  # (2, TILE, width / lanes, lanes)
    leaves: Array  # (2, TILE, blocks * leaves, lanes)
    gates: Array  # (TILE, blocks * gates, lanes)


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
    """Sums probability times gradient up each tree, in the place of `of_reach`."""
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


@kernel
def forward(
    ticket: Ticket,
    views: Array,
    own: StreamArrays,
    out: Array,
    trace: StreamTrace,
    space: StreamSpace,
) -> None:
    n_members, n_rows, n_layers = len(views), views.shape[1], trace.gates.shape[1]
    n_tiles = -(-n_rows // TILE)
    task = claim(ticket)
    while task < n_members * n_tiles:
        member, first, entry = task // n_tiles, task % n_tiles * TILE, task % len(trace.gates)
        inputs = views[member][first : first + TILE]
        size = len(inputs)
        stream, reach = vectors(space.values[0][:size]), vectors(space.leaves[0][:size])
        _fill_rows(stream, vectors(own.offsets[member]))
        product(inputs, vectors(own.inlet[member]), stream, True)
        for layer in range(n_layers):
            matrix = member * n_layers + layer
            normalised = vectors(trace.normalised[entry, layer][:size])
            gates = vectors(trace.gates[entry, layer][:size])
            _normalise(stream, normalised, trace.factors[entry, layer])
            product(floats(normalised), vectors(own.weights[matrix]), gates, False)
            _open_gates(gates, vectors(own.thresholds[matrix]))
            _reach(gates, reach)
            product(floats(reach), vectors(own.leaves[matrix]), stream, True)
        results = vectors(out[member][first : first + TILE])
        _normalise(stream, results, trace.factors[entry, n_layers])
        task = claim(ticket)


@kernel
def transpose(ticket: Ticket, own: StreamArrays, out: Transposed) -> None:
    n_layers, member = len(own.weights) // len(own.inlet), claim(ticket)
    while member < len(own.inlet):
        transpose_padded(own.inlet[member], out.inlet[member])
        for matrix in range(member * n_layers, (member + 1) * n_layers):
            transpose_padded(own.weights[matrix], out.weights[matrix])
            transpose_padded(own.leaves[matrix], out.leaves[matrix])
        member = claim(ticket)


@kernel
def backward(
    ticket: Ticket,
    views: Array,
    swapped: Transposed,
    out: Array,
    trace: StreamTrace,
    upstream: Array,
    of_views: Array,
    of: StreamArrays,
    space: StreamSpace,
) -> None:
    """`of` has a whole set of gradients for each share of the tiles, one set after another."""
    n_members, n_rows, n_layers = len(views), views.shape[1], trace.gates.shape[1]
    n_tiles, n_shares = -(-n_rows // TILE), len(of.inlet) // n_members
    task = claim(ticket)
    while task < n_shares * n_members:
        share, member = task // n_members, task % n_members
        of.offsets[task] = 0
        of.thresholds[task * n_layers : (task + 1) * n_layers] = 0
        for tile in range(share, n_tiles, n_shares):
            rows, entry, adds = (
                slice(tile * TILE, (tile + 1) * TILE),
                member * n_tiles + tile,
                tile > share,
            )
            inputs, factors = views[member][rows], trace.factors[entry]
            size = len(inputs)
            space.values[0] = 0
            of_stream, of_seen = vectors(space.values[0][:size]), vectors(space.values[1][:size])
            reach, of_reach = vectors(space.leaves[0][:size]), vectors(space.leaves[1][:size])
            of_logits = vectors(space.gates[:size])
            slopes, results = vectors(upstream[member][rows]), vectors(out[member][rows])
            _normalise_back(slopes, results, factors[n_layers], of_stream)
            for layer in range(n_layers - 1, -1, -1):
                matrix, mine = member * n_layers + layer, task * n_layers + layer
                normalised = vectors(trace.normalised[entry, layer][:size])
                gates = vectors(trace.gates[entry, layer][:size])
                _reach(gates, reach)
                product(floats(reach).T, of_stream, vectors(of.leaves[mine]), adds)
                product(floats(of_stream), vectors(swapped.leaves[matrix]), of_reach, False)
                _reach_back(gates, reach, of_reach, of_logits)
                _add_rows(of_logits, -1.0, vectors(of.thresholds[mine]))
                product(floats(normalised).T, of_logits, vectors(of.weights[mine]), adds)
                product(floats(of_logits), vectors(swapped.weights[matrix]), of_seen, False)
                _normalise_back(of_seen, normalised, factors[layer], of_stream)
            _add_rows(of_stream, 1.0, vectors(of.offsets[task]))
            product(inputs.T, of_stream, vectors(of.inlet[task]), adds)
            of_inputs = vectors(of_views[member][rows])
            product(floats(of_stream), vectors(swapped.inlet[member]), of_inputs, False)
        task = claim(ticket)
