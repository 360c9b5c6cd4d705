"""Gates, paths and responses (Eq. 2 to 5) for a tile of rows in one block, and their gradients.

A tree with one value in a leaf is walked directly. With several, the leaves' shares of a few rows
are multiplied by the leaves as matrices. An oblivious tree is walked as an ordinary one in which
all nodes at one depth have the same gate.

A walk takes one row through one tree, in each of 16 lanes. Node n has the children 2n + 1 and
2n + 2, the leaves follow the nodes, and a gate g sends g of what arrives to the left. The walks are
recursions. The subtrees at the bottom hold nearly all nodes, so their recursion is written out at
compile time and runs in registers. The high nodes above them are plain loops through memory.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from qfbench.kernels import Array
from qfbench.kernels.jit import inline, routine
from qfbench.kernels.optimizers import UpdateArrays
from qfbench.kernels.product import product
from qfbench.kernels.simd import (
    Cursor,
    Vector,
    cursor,
    maximum,
    minimum,
    prefetch,
    sigmoid,
    splat,
    sqrt,
    vectors,
    where_positive,
)

_SUBTREE_DEPTH = 4
_ROWS_AHEAD = 4  # how early the stored gates are asked for from main memory


class Layer(NamedTuple):
    """`TreeTensors` as arrays. Numba needs one type, so a missing array is one with no blocks."""

    weights: Array
    thresholds: Array
    log_temperatures: Array
    leaves: Array
    columns: Array  # uint32
    entmax: bool
    oblivious: bool


class Gradients(NamedTuple):
    """What the backward pass writes: the gradients of a `Layer` and of the inputs."""

    weights: Array  # no blocks if there is an `update`
    thresholds: Array
    log_temperatures: Array
    leaves: Array
    inputs: Array  # (shares, rows, features / lanes, lanes); no shares if it is not wanted
    update: UpdateArrays  # unless it is empty, it steps the weights at once


class Batch(NamedTuple):
    """What the forward pass reads and writes, and the backward pass reads."""

    inputs: Array  # (views, rows, features): each serves an equal run of blocks
    gates: Array  # (blocks, rows, gates, lanes); no blocks when no backward pass will follow
    cuts: Array  # (blocks, gates, lanes): where entmax cut each gate's logits off
    responses: Array  # (blocks, rows, values, lanes); going backward, their gradient


class Scratch(NamedTuple):
    """One thread's working space for a block, and for the `tile` rows that it takes at a time."""

    inputs: Array  # (tile, width): the block's own columns
    mixture: Array  # (width, gates, lanes): entmax of the weights, over the temperature
    offsets: Array  # (gates, lanes): minus the threshold, over the temperature
    logits: Array  # (tile, gates, lanes); going backward, their gradient
    reach: Array  # (few rows, nodes + leaves, lanes): the share of a row that arrives there
    by_node: Array  # (5, nodes + leaves, lanes): working space for the walks over one row
    sums: Array  # (2, gates, lanes)
    gradient: Array  # (width, gates, lanes): of the mixture, then of the weights
    transposed: Array  # (gates * lanes, width / lanes, lanes): the mixture
    input_gradient: Array  # (tile, width / lanes, lanes)


@routine
def route(layer: Layer, batch: Batch, scratch: Scratch, block: int, start: int, end: int) -> None:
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
            if layer.oblivious:
                for gate in range(n_gates):
                    gates[at + gate] = _entmoid(logits[at + gate] + offsets[gate])
            else:
                for gate in range(n_gates):
                    prefetch(gates + (at + gate + _ROWS_AHEAD * n_gates))
                    gates[at + gate] = sigmoid(logits[at + gate] + offsets[gate])
        for i in range(n_rows):
            own = _by_node(gates + (first + i) * n_gates, repeated, n_gates, layer.oblivious)
            if single:
                responses[first + i, 0] = _fold(own, cursor(leaves) + -n_nodes, values, n_nodes)
            else:
                _spread(own, cursor(reach[i]), n_nodes)
        if not single:
            product(
                reach[:n_rows, n_nodes:], leaves[:, :], responses[first : first + n_rows], False
            )


@routine
def route_back(
    layer: Layer, of: Gradients, batch: Batch, scratch: Scratch, block: int, start: int, end: int
) -> None:
    """From the gradient of the responses to that of the logits, for the rows start to end.

    It adds to the gradients of the leaves and thresholds.
    """
    leaves, of_leaves = vectors(layer.leaves[block]), vectors(of.leaves[block])
    reach, upstream = vectors(scratch.reach), vectors(batch.responses[block])[start:end]
    n_gates, n_nodes, single = len(scratch.offsets), len(leaves) - 1, leaves.shape[1] == 1
    gates, of_logits = cursor(batch.gates[block][start:]), cursor(scratch.logits)
    of_thresholds = cursor(of.thresholds[block])
    repeated, of_nodes = cursor(scratch.by_node[0]), cursor(scratch.by_node[1])
    space = cursor(scratch.by_node[2]), cursor(scratch.by_node[3])

    for first in range(0, end - start, len(reach)):
        n_rows = min(len(reach), end - start - first)
        if not single:
            for i in range(n_rows):
                own = _by_node(gates + (first + i) * n_gates, repeated, n_gates, layer.oblivious)
                _spread(own, cursor(reach[i]), n_nodes)
            slopes, at_leaves = upstream[first : first + n_rows, :], reach[:n_rows, n_nodes:]
            product(at_leaves.T, slopes, of_leaves[:, :], True)
            # From here on a leaf holds one value: the loss's slope in its share of the row.
            product(slopes, leaves[:, :].T, at_leaves, False)
        for i in range(n_rows):
            at = (first + i) * n_gates
            own = _by_node(gates + at, repeated, n_gates, layer.oblivious)
            values = cursor(leaves) + -n_nodes if single else cursor(reach[i])
            sums = cursor(of_leaves) + -n_nodes if single else cursor(scratch.by_node[4])
            at_root = upstream[first + i, 0] if single else splat(1.0)
            out = of_nodes if layer.oblivious else of_logits + at
            _back(own, values, sums, out, space, n_nodes, at_root)
            if layer.oblivious:
                _sum_by_depth(of_nodes, gates + at, of_logits + at, n_gates)
            for gate in range(n_gates):
                prefetch(gates + (at + gate + _ROWS_AHEAD * n_gates))
                of_thresholds[gate] -= of_logits[at + gate]


@inline
def _entmoid(x: Vector) -> Vector:
    """Entmax-1.5 of (x, 0): NODE's gate, which is exactly 0 or 1 beyond -2 and 2."""
    x = minimum(2.0, maximum(-2.0, x))
    return minimum(1.0, maximum(0.0, 0.5 + 0.125 * x * sqrt(8.0 - x * x)))


@inline
def _entmoid_over_sigmoid_slope(gate: Vector) -> Vector:
    """The slope of the entmoid where it equals `gate`, over gate * (1 - gate); 0 if it is shut."""
    left, right = sqrt(gate), sqrt(1.0 - gate)
    return where_positive(left * right, 1.0 / (left * right * (left + right)))


@inline
def _by_node(gates: Cursor, repeated: Cursor, n_gates: int, oblivious: bool) -> Cursor:
    """One row's gate at each node."""
    if not oblivious:
        return gates
    for d in range(n_gates):
        gate = gates[d]
        for node in range((1 << d) - 1, (2 << d) - 1):
            repeated[node] = gate
    return repeated


@inline
def _sum_by_depth(by_node: Cursor, gates: Cursor, of_logits: Cursor, depth: int) -> None:
    """From the gradients that sigmoids at all nodes would have to those of each depth's entmoid."""
    for d in range(depth):
        total = splat(0.0)
        for node in range((1 << d) - 1, (2 << d) - 1):
            total += by_node[node]
        of_logits[d] = total * _entmoid_over_sigmoid_slope(gates[d])


def _written_out(at_node: Callable[[Any], Any], at_leaf: Any) -> Any:
    """The recursion from a node `_SUBTREE_DEPTH` above the leaves."""
    walk = at_leaf
    for _ in range(_SUBTREE_DEPTH):
        walk = inline(at_node(walk))
    return walk


@inline
def _high_nodes(n_nodes: int) -> tuple[int, bool]:
    """How many nodes the loops take, and whether written-out subtrees lie below them."""
    deep = n_nodes >= 2**_SUBTREE_DEPTH - 1
    return (n_nodes >> _SUBTREE_DEPTH if deep else n_nodes), deep


@inline
def _flow_down(gates: Cursor, flows: Cursor, n_high: int, at_root: Vector) -> None:
    flows[0] = at_root
    for node in range(n_high):
        left = flows[node] * gates[node]
        flows[2 * node + 1], flows[2 * node + 2] = left, flows[node] - left


# Down: the share of the row that reaches each leaf (Eq. 3).


@inline
def _spread_leaf(gates: Cursor, reach: Cursor, node: int, share: Vector) -> None:
    reach[node] = share


def _spread_node(below: Any) -> Any:
    def walk(gates: Cursor, reach: Cursor, node: int, share: Vector) -> None:
        left = share * gates[node]
        below(gates, reach, 2 * node + 1, left)
        below(gates, reach, 2 * node + 2, share - left)

    return walk


_spread_low = _written_out(_spread_node, _spread_leaf)


@inline
def _spread(gates: Cursor, reach: Cursor, n_nodes: int) -> None:
    """Fill `reach` at the leaves."""
    n_high, deep = _high_nodes(n_nodes)
    _flow_down(gates, reach, n_high, splat(1.0))
    if deep:
        for node in range(n_high, 2 * n_high + 1):
            _spread_low(gates, reach, node, reach[node])


# Up: a node's value is the gated mean of its children's. At the root, that is the response (Eq. 5).


@inline
def _fold_leaf(gates: Cursor, leaves: Cursor, node: int) -> Vector:
    return leaves[node]


def _fold_node(below: Any) -> Any:
    def walk(gates: Cursor, leaves: Cursor, node: int) -> Vector:
        left, right = below(gates, leaves, 2 * node + 1), below(gates, leaves, 2 * node + 2)
        return right + gates[node] * (left - right)

    return walk


_fold_low = _written_out(_fold_node, _fold_leaf)


@inline
def _fold(gates: Cursor, leaves: Cursor, values: Cursor, n_nodes: int) -> Vector:
    """The response of a tree with one value a leaf. `values` is working space."""
    n_high, deep = _high_nodes(n_nodes)
    for node in range(n_high, 2 * n_high + 1):
        values[node] = _fold_low(gates, leaves, node) if deep else leaves[node]
    for node in range(n_high - 1, -1, -1):
        right = values[2 * node + 2]
        values[node] = right + gates[node] * (values[2 * node + 1] - right)
    return values[0]


# Down and up: a logit's gradient is flow * g * (1 - g) * (left value - right value), and a leaf's
# is its flow, where flow is the root's gradient times the share of the row that arrives.


@inline
def _back_leaf(
    gates: Cursor, leaves: Cursor, of_leaves: Cursor, of_logits: Cursor, node: int, flow: Vector
) -> Vector:
    of_leaves[node] += flow
    return leaves[node]


def _back_node(below: Any) -> Any:
    def walk(
        gates: Cursor, leaves: Cursor, of_leaves: Cursor, of_logits: Cursor, node: int, flow: Vector
    ) -> Vector:
        gate = gates[node]
        to_right = flow - flow * gate
        left = below(gates, leaves, of_leaves, of_logits, 2 * node + 1, flow * gate)
        right = below(gates, leaves, of_leaves, of_logits, 2 * node + 2, to_right)
        lift = gate * (left - right)
        of_logits[node] = to_right * lift
        return right + lift

    return walk


_back_low = _written_out(_back_node, _back_leaf)


@inline
def _back(
    gates: Cursor,
    leaves: Cursor,
    of_leaves: Cursor,
    of_logits: Cursor,
    space: tuple[Cursor, Cursor],
    n_nodes: int,
    at_root: Vector,
) -> None:
    """Fill `of_logits` and add to `of_leaves`, for a tree with one value a leaf."""
    flows, values = space
    n_high, deep = _high_nodes(n_nodes)
    _flow_down(gates, flows, n_high, at_root)
    for node in range(n_high, 2 * n_high + 1):
        if deep:
            values[node] = _back_low(gates, leaves, of_leaves, of_logits, node, flows[node])
        else:
            values[node] = _back_leaf(gates, leaves, of_leaves, of_logits, node, flows[node])
    for node in range(n_high - 1, -1, -1):
        right = values[2 * node + 2]
        lift = gates[node] * (values[2 * node + 1] - right)
        of_logits[node] = (flows[node] - flows[node] * gates[node]) * lift
        values[node] = right + lift
