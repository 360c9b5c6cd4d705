"""Tree attention (Eq. 9) and the weighted mean of the responses (Eq. 6), a tile of rows at a time.

Attention weighs each row's trees on its own, so the threads share out the rows. Only the gradients
of its two matrices sum over rows: those are a pass of their own, shared out by trees.
"""

from typing import NamedTuple

from qfbench.forest.backends.numba.activations import exp, sigmoid
from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import Ticket, claim, inline, kernel, routine
from qfbench.kernels.product import product
from qfbench.kernels.simd import (
    Vector,
    Vectors,
    flat,
    floats,
    lane_max,
    lane_sum,
    maximum,
    splat,
    vectors,
    where_positive,
)

NONE, SIGMOID, SOFTMAX = range(3)
_TILE = 24
_TREES_A_TASK = 48


class Pool(NamedTuple):
    """Each member has an equal run of blocks, and gives an output of its own."""

    kind: int
    responses: Array  # (blocks, rows, response values, lanes)
    shares: Array  # (blocks, lanes): each tree's part in its member's mean
    present: Array  # (blocks, lanes): 1 for a tree, 0 for the padding of the last block
    output: Array  # (rows, members, outputs); going backward, its gradient


class Stages(NamedTuple):
    """The attention block's activations, or their gradients. Without attention: no rows."""

    squeezed: Array  # (rows, blocks, lanes)
    hidden: Array  # (rows, hidden / lanes, lanes)
    weights: Array  # (rows, blocks, lanes)


class Matrices(NamedTuple):
    """Going backward, each is the transpose of the other one going forward."""

    narrowing: Array  # (blocks * lanes, hidden / lanes, lanes)
    widening: Array  # (hidden, blocks, lanes)


@inline
def _part(pool: Pool, stages: Stages, row: int, block: int) -> tuple[Vector, Vector]:
    """The share of a block's trees in a row's mean, and their attention weights."""
    share = vectors(pool.shares)[block]
    return share, splat(1.0) if pool.kind == NONE else vectors(stages.weights)[row, block]


@routine
def _softmax(scores: Vectors, present: Vectors) -> None:
    """Make one row's scores (blocks,) into weights that average 1 over the trees."""
    highest, total, n_trees = splat(-3e38), splat(0.0), splat(0.0)
    for block in range(len(scores)):
        highest = maximum(highest, scores[block] + (present[block] - 1.0) * 1e38)
    shift = lane_max(highest)
    for block in range(len(scores)):
        scores[block] = exp(scores[block] - shift) * present[block]
        total += scores[block]
        n_trees += present[block]
    scale = lane_sum(n_trees) / lane_sum(total)
    for block in range(len(scores)):
        scores[block] *= scale


@routine
def _attend(pool: Pool, matrices: Matrices, stages: Stages, start: int, end: int) -> None:
    responses = vectors(pool.responses)
    squeezed, hidden = vectors(stages.squeezed)[start:end], vectors(stages.hidden)[start:end]
    weights = vectors(stages.weights)[start:end]
    n_blocks, _, n_values = responses.shape
    for block in range(n_blocks):
        for row in range(end - start):
            total = splat(0.0)
            for value in range(n_values):
                total += responses[block, start + row, value]
            squeezed[row, block] = total * (1 / n_values)
    product(floats(squeezed), vectors(matrices.narrowing), hidden, False)
    for i in range(hidden.size):
        flat(hidden)[i] = maximum(0.0, flat(hidden)[i])
    product(floats(hidden), vectors(matrices.widening), weights, False)
    if pool.kind == SIGMOID:
        for i in range(weights.size):
            flat(weights)[i] = 2.0 * sigmoid(flat(weights)[i])
    else:
        for row in range(end - start):
            _softmax(weights[row], vectors(pool.present))


@kernel
def forward(ticket: Ticket, pool: Pool, matrices: Matrices, stages: Stages) -> None:
    responses = vectors(pool.responses)
    n_rows, n_members, n_outputs = pool.output.shape
    size = len(responses) // n_members
    start = claim(ticket) * _TILE
    while start < n_rows:
        end = min(start + _TILE, n_rows)
        if pool.kind != NONE:
            _attend(pool, matrices, stages, start, end)
        for member in range(n_members):
            for row in range(start, end):
                for output in range(n_outputs):
                    total = splat(0.0)
                    for block in range(member * size, (member + 1) * size):
                        share, weight = _part(pool, stages, row, block)
                        total += share * weight * responses[block, row, output]
                    pool.output[row, member, output] = lane_sum(total)
        start = claim(ticket) * _TILE


@routine
def _through_scores(kind: int, weights: Vectors, gradient: Vectors) -> None:
    """From the gradient of one row's weights (blocks,) to that of its scores, in place."""
    if kind == SIGMOID:
        for block in range(len(weights)):
            gradient[block] *= weights[block] * (1.0 - 0.5 * weights[block])
        return
    weighted, total = splat(0.0), splat(0.0)
    for block in range(len(weights)):
        weighted += weights[block] * gradient[block]
        total += weights[block]
    mean = lane_sum(weighted) / lane_sum(total)
    for block in range(len(weights)):
        gradient[block] = weights[block] * (gradient[block] - mean)


@routine
def _attend_back(
    pool: Pool, matrices: Matrices, stages: Stages, gradients: Stages, start: int, end: int
) -> None:
    responses, of_weights = vectors(pool.responses), vectors(gradients.weights)
    size = len(responses) // pool.output.shape[1]
    for block in range(len(responses)):
        for row in range(start, end):
            upstream, total = pool.output[row, block // size], splat(0.0)
            for output in range(len(upstream)):
                total += upstream[output] * responses[block, row, output]
            of_weights[row, block] = total * _part(pool, stages, row, block)[0]
    for row in range(start, end):
        _through_scores(pool.kind, vectors(stages.weights)[row], of_weights[row])
    hidden, of_hidden = vectors(stages.hidden)[start:end], vectors(gradients.hidden)[start:end]
    product(floats(of_weights[start:end]), vectors(matrices.narrowing), of_hidden, False)
    for i in range(hidden.size):
        flat(of_hidden)[i] = where_positive(flat(hidden)[i], flat(of_hidden)[i])
    of_squeezed = vectors(gradients.squeezed)[start:end]
    product(floats(of_hidden), vectors(matrices.widening), of_squeezed, False)


@kernel
def backward(
    ticket: Ticket, pool: Pool, matrices: Matrices, stages: Stages, gradients: Stages, out: Array
) -> None:
    """Fill `out` with the gradient of the responses."""
    of_responses = vectors(out)
    n_blocks, n_rows, n_values = of_responses.shape
    size = n_blocks // pool.output.shape[1]
    start = claim(ticket) * _TILE
    while start < n_rows:
        end = min(start + _TILE, n_rows)
        if pool.kind != NONE:
            _attend_back(pool, matrices, stages, gradients, start, end)
        for block in range(n_blocks):
            for row in range(start, end):
                share, weight = _part(pool, stages, row, block)
                upstream, squeezed = pool.output[row, block // size], splat(0.0)
                if pool.kind != NONE:
                    squeezed = vectors(gradients.squeezed)[row, block] * (1 / n_values)
                for value in range(n_values):
                    direct = upstream[value] if value < len(upstream) else upstream.dtype.type(0)
                    of_responses[block, row, value] = squeezed + share * weight * direct
        start = claim(ticket) * _TILE


@kernel
def matrix_gradients(ticket: Ticket, stages: Stages, gradients: Stages, out: Array) -> None:
    """Fill `out` (2, trees, hidden / lanes, lanes): for narrowing, and widening transposed."""
    squeezed, of_scores = floats(vectors(stages.squeezed)), floats(vectors(gradients.weights))
    n_trees = stages.squeezed.shape[1] * LANES
    start = claim(ticket) * _TREES_A_TASK
    while start < n_trees:
        trees = slice(start, min(start + _TREES_A_TASK, n_trees))
        product(squeezed[:, trees].T, vectors(gradients.hidden), vectors(out[0])[trees], False)
        product(of_scores[:, trees].T, vectors(stages.hidden), vectors(out[1])[trees], False)
        start = claim(ticket) * _TREES_A_TASK
