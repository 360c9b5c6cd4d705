"""Walks over one tree for one row (in each of 16 lanes).

Nodes are numbered level by level: node n has the children 2n + 1 and 2n + 2, and the leaves follow
the nodes. A gate g sends g of what arrives to the left. Every cursor here is indexed by node.

Each walk is a recursion. The lowest four levels hold nearly all nodes: for them it is written out
at compile time, and runs in registers. The levels above are plain loops through memory.
"""

from collections.abc import Callable
from typing import Any

from qfbench.kernels.jit import inline
from qfbench.kernels.simd import Vector, splat
from qfbench.kernels.vector_arrays import Cursor

_LOW_LEVELS = 4


def _written_out(at_node: Callable[[Any], Any], at_leaf: Any) -> Any:
    """The recursion from a node `_LOW_LEVELS` above the leaves."""
    walk = at_leaf
    for _ in range(_LOW_LEVELS):
        walk = inline(at_node(walk))
    return walk


@inline
def _high_nodes(n_nodes: int) -> tuple[int, bool]:
    """How many nodes the loops take, and whether written-out levels lie below them."""
    deep = n_nodes >= 2**_LOW_LEVELS - 1
    return (n_nodes >> _LOW_LEVELS if deep else n_nodes), deep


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
def spread(gates: Cursor, reach: Cursor, n_nodes: int) -> None:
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
def fold(gates: Cursor, leaves: Cursor, values: Cursor, n_nodes: int) -> Vector:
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
def back(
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
