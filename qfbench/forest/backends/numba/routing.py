"""Gates, paths and responses (Eq. 2 to 5) for a tile of rows in one block, and their gradients.

A tree with one output is walked directly. With several, the leaves' shares of a few rows are
multiplied by the leaves' responses as matrices. An oblivious tree is walked as an ordinary one
whose gates repeat along each level.
"""

from qfbench.forest.backends.numba.activations import entmoid, entmoid_over_sigmoid_slope, sigmoid
from qfbench.forest.backends.numba.layout import Batch, Gating, Gradients, Layer, Scratch
from qfbench.forest.backends.numba.walks import back, fold, spread
from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import inline, routine
from qfbench.kernels.product import product
from qfbench.kernels.simd import splat
from qfbench.kernels.vector_arrays import Cursor, cursor, prefetch, vectors

_ROWS_AHEAD = 4  # how early the stored gates are asked for from main memory


@inline
def _by_node(gates: Cursor, repeated: Cursor, n_gates: int, oblivious: bool) -> Cursor:
    """One row's gate at each node."""
    if not oblivious:
        return gates
    for level in range(n_gates):
        gate = gates[level]
        for node in range((1 << level) - 1, (2 << level) - 1):
            repeated[node] = gate
    return repeated


@inline
def _sum_levels(by_node: Cursor, gates: Cursor, of_logits: Cursor, depth: int) -> None:
    """From the gradients that sigmoids at all nodes would have to those of each level's entmoid."""
    for level in range(depth):
        total = splat(0.0)
        for node in range((1 << level) - 1, (2 << level) - 1):
            total += by_node[node]
        of_logits[level] = total * entmoid_over_sigmoid_slope(gates[level])


@routine
def route(
    layer: Layer, gating: Gating, batch: Batch, scratch: Scratch, block: int, start: int, end: int
) -> None:
    """From the scratch's logits to the batch's gates and responses, for the rows start to end."""
    leaves, reach = vectors(layer.leaves[block]), vectors(scratch.reach)
    responses = vectors(batch.responses[block])[start:end, :]
    n_gates, n_nodes, single = len(scratch.offsets), len(leaves) - 1, leaves.shape[1] == 1
    logits, offsets = cursor(scratch.logits), cursor(scratch.offsets)
    gates = cursor(batch.gates[block][start:]) if len(batch.gates) else logits
    repeated, values = cursor(scratch.by_node[0]), cursor(scratch.by_node[1])

    for first in range(0, end - start, len(reach)):
        n_rows = min(len(reach), end - start - first)
        for at in range(first * n_gates, (first + n_rows) * n_gates, n_gates):
            if gating.oblivious:
                for gate in range(n_gates):
                    gates[at + gate] = entmoid(logits[at + gate] + offsets[gate])
            else:
                for gate in range(n_gates):
                    prefetch(gates + (at + gate + _ROWS_AHEAD * n_gates))
                    gates[at + gate] = sigmoid(logits[at + gate] + offsets[gate])
        for i in range(n_rows):
            own = _by_node(gates + (first + i) * n_gates, repeated, n_gates, gating.oblivious)
            if single:
                responses[first + i, 0] = fold(own, cursor(leaves) + -n_nodes, values, n_nodes)
            else:
                spread(own, cursor(reach[i]), n_nodes)
        if not single:
            product(
                reach[:n_rows, n_nodes:], leaves[:, :], responses[first : first + n_rows], False
            )


@inline
def _clear(array: Array) -> None:
    at = cursor(array)
    for i in range(array.size // LANES):
        at[i] = splat(0.0)


@routine
def route_back(
    layer: Layer,
    gradients: Gradients,
    gating: Gating,
    batch: Batch,
    scratch: Scratch,
    block: int,
    start: int,
    end: int,
) -> None:
    """From the gradient of the responses to that of the logits, for the rows start to end.

    The gradients of the leaves and thresholds add up over the tiles, from the one at row 0.
    """
    if start == 0:
        _clear(gradients.leaves[block])
        _clear(gradients.thresholds[block])
    leaves, of_leaves = vectors(layer.leaves[block]), vectors(gradients.leaves[block])
    reach, upstream = vectors(scratch.reach), vectors(batch.responses[block])[start:end]
    n_gates, n_nodes, single = len(scratch.offsets), len(leaves) - 1, leaves.shape[1] == 1
    gates, of_logits = cursor(batch.gates[block][start:]), cursor(scratch.logits)
    of_thresholds = cursor(gradients.thresholds[block])
    repeated, of_nodes = cursor(scratch.by_node[0]), cursor(scratch.by_node[1])
    space = cursor(scratch.by_node[2]), cursor(scratch.by_node[3])

    for first in range(0, end - start, len(reach)):
        n_rows = min(len(reach), end - start - first)
        if not single:
            for i in range(n_rows):
                own = _by_node(gates + (first + i) * n_gates, repeated, n_gates, gating.oblivious)
                spread(own, cursor(reach[i]), n_nodes)
            slopes, at_leaves = upstream[first : first + n_rows, :], reach[:n_rows, n_nodes:]
            product(at_leaves.T, slopes, of_leaves[:, :], True)
            # From here on a leaf holds one value: the loss's slope in its share of the row.
            product(slopes, leaves[:, :].T, at_leaves, False)
        for i in range(n_rows):
            at = (first + i) * n_gates
            own = _by_node(gates + at, repeated, n_gates, gating.oblivious)
            values = cursor(leaves) + -n_nodes if single else cursor(reach[i])
            sums = cursor(of_leaves) + -n_nodes if single else cursor(scratch.by_node[4])
            at_root = upstream[first + i, 0] if single else splat(1.0)
            out = of_nodes if gating.oblivious else of_logits + at
            back(own, values, sums, out, space, n_nodes, at_root)
            if gating.oblivious:
                _sum_levels(of_nodes, gates + at, of_logits + at, n_gates)
            for gate in range(n_gates):
                prefetch(gates + (at + gate + _ROWS_AHEAD * n_gates))
                of_thresholds[gate] -= of_logits[at + gate]
