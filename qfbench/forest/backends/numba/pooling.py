"""Tree attention (Eq. 9) and the weighted mean of the responses (Eq. 6), a tile of rows at a time.

Attention weighs each row's trees on its own, so the threads share out the rows. Only the gradients
of its two matrices sum over rows: those are a pass of their own, shared out by trees.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.base import Backend, PoolingTensors
from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import TaskCounter, inline, kernel, routine, tasks
from qfbench.kernels.product import product
from qfbench.kernels.simd import (
    Vector,
    Vectors,
    exp,
    flat,
    floats,
    lane_max,
    lane_sum,
    maximum,
    sigmoid,
    splat,
    vectors,
    where_positive,
)
from qfbench.kernels.tensors import as_array, launch

_KINDS = "none", "sigmoid", "softmax"
_NONE, _SIGMOID = 0, 1  # their places there
_TILE = 24  # rows
_TREES_A_TASK = 48


class Pool(NamedTuple):
    """Each member has an equal run of blocks, and gives an output of its own."""

    responses: Array  # (blocks, rows, response values, lanes)
    output: Array  # (rows, members, outputs); going backward, its gradient
    # Going backward, each of these two is the transpose of the other one going forward.
    narrowing: Array  # (blocks * lanes, hidden / lanes, lanes)
    widening: Array  # (hidden, blocks, lanes)
    kind: int
    shares: Array  # (blocks, lanes): each tree's part in its member's mean
    present: Array  # (blocks, lanes): 1 for a tree, 0 for the padding of the last block


class Stages(NamedTuple):
    """The attention block's activations, or their gradients. Without attention: no rows."""

    squeezed: Array  # (rows, blocks, lanes)
    hidden: Array  # (rows, hidden / lanes, lanes)
    weights: Array  # (rows, blocks, lanes)


def pool_blocks(
    backend: Backend, pooling: PoolingTensors, n_trees: int, responses: Tensor
) -> Tensor:
    """Responses (blocks, rows, values, lanes) -> (rows, members, outputs)."""
    both = torch.empty(2, 0, 0) if pooling.matrices is None else pooling.matrices
    if both.shape[1] % LANES or both.shape[2] % LANES:
        both = torch.nn.functional.pad(both, (0, -both.shape[2] % LANES, 0, -both.shape[1] % LANES))
    present = (np.arange(len(responses) * LANES) < n_trees).astype(np.float32).reshape(-1, LANES)
    shares = present * np.float32(pooling.n_members / n_trees)
    fixed = _KINDS.index(pooling.attention), shares, present
    return _Pooled.apply((backend, pooling, fixed), responses, both)


class _Pooled(torch.autograd.Function):
    """`both` holds the attention's matrices, padded to whole vectors."""

    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], responses: Tensor, both: Tensor) -> Tensor:
        backend, pooling, fixed = context.call = call
        output = np.empty((responses.shape[1], pooling.n_members, pooling.n_outputs), np.float32)
        pool = Pool(as_array(responses), output, _in_lanes(both[0]), _in_lanes(both[1].T), *fixed)
        stages = _stages(backend, pool, "attention")
        launch(backend.n_threads, lambda counter: _forward(counter, pool, stages))
        context.save_for_backward(responses, both, *map(torch.from_numpy, stages))
        return torch.from_numpy(output)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor | None]:
        (backend, _, fixed), (responses, both, *saved) = context.call, context.saved_tensors
        matrices = _in_lanes(both[1]), _in_lanes(both[0].T)
        pool = Pool(as_array(responses), as_array(upstream), *matrices, *fixed)
        stages, of = Stages(*map(as_array, saved)), _stages(backend, pool, "of attention")
        out = backend.memory.take("of responses", *responses.shape)
        launch(backend.n_threads, lambda counter: _backward(counter, pool, stages, of, out))
        if pool.kind == _NONE:
            return None, torch.from_numpy(out), None
        of_both = torch.empty(both.shape)
        in_lanes = _in_lanes(of_both)
        launch(backend.n_threads, lambda counter: _matrix_gradients(counter, stages, of, in_lanes))
        return None, torch.from_numpy(out), of_both


def _in_lanes(tensor: Tensor) -> Array:
    return as_array(tensor).reshape(*tensor.shape[:-1], tensor.shape[-1] // LANES, LANES)


def _stages(backend: Backend, pool: Pool, name: str) -> Stages:
    n_blocks, n_rows = len(pool.responses), 0 if pool.kind == _NONE else len(pool.output)
    sizes = enumerate((n_blocks, pool.narrowing.shape[1], n_blocks))
    return Stages(*(backend.memory.take(f"{name} {i}", n_rows, n, LANES) for i, n in sizes))


@inline
def _part(pool: Pool, stages: Stages, row: int, block: int) -> tuple[Vector, Vector]:
    """The share of a block's trees in a row's mean, and their attention weights."""
    share = vectors(pool.shares)[block]
    return share, splat(1.0) if pool.kind == _NONE else vectors(stages.weights)[row, block]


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
def _attend(pool: Pool, stages: Stages, start: int, end: int) -> None:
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
    product(floats(squeezed), vectors(pool.narrowing), hidden, False)
    for i in range(hidden.size):
        flat(hidden)[i] = maximum(0.0, flat(hidden)[i])
    product(floats(hidden), vectors(pool.widening), weights, False)
    if pool.kind == _SIGMOID:
        for i in range(weights.size):
            flat(weights)[i] = 2.0 * sigmoid(flat(weights)[i])
    else:
        for row in range(end - start):
            _softmax(weights[row], vectors(pool.present))


@kernel
def _forward(counter: TaskCounter, pool: Pool, stages: Stages) -> None:
    responses = vectors(pool.responses)
    n_rows, n_members, n_outputs = pool.output.shape
    size = len(responses) // n_members
    for start in tasks(counter, n_rows, _TILE):
        end = min(start + _TILE, n_rows)
        if pool.kind != _NONE:
            _attend(pool, stages, start, end)
        for member in range(n_members):
            for row in range(start, end):
                for output in range(n_outputs):
                    total = splat(0.0)
                    for block in range(member * size, (member + 1) * size):
                        share, weight = _part(pool, stages, row, block)
                        total += share * weight * responses[block, row, output]
                    pool.output[row, member, output] = lane_sum(total)


@routine
def _through_scores(kind: int, weights: Vectors, gradient: Vectors) -> None:
    """From the gradient of one row's weights (blocks,) to that of its scores, in place."""
    if kind == _SIGMOID:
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
def _attend_back(pool: Pool, stages: Stages, of: Stages, start: int, end: int) -> None:
    responses, of_weights = vectors(pool.responses), vectors(of.weights)
    size = len(responses) // pool.output.shape[1]
    for block in range(len(responses)):
        for row in range(start, end):
            upstream, total = pool.output[row, block // size], splat(0.0)
            for output in range(len(upstream)):
                total += upstream[output] * responses[block, row, output]
            of_weights[row, block] = total * _part(pool, stages, row, block)[0]
    for row in range(start, end):
        _through_scores(pool.kind, vectors(stages.weights)[row], of_weights[row])
    hidden, of_hidden = vectors(stages.hidden)[start:end], vectors(of.hidden)[start:end]
    product(floats(of_weights[start:end]), vectors(pool.narrowing), of_hidden, False)
    for i in range(hidden.size):
        flat(of_hidden)[i] = where_positive(flat(hidden)[i], flat(of_hidden)[i])
    of_squeezed = vectors(of.squeezed)[start:end]
    product(floats(of_hidden), vectors(pool.widening), of_squeezed, False)


@kernel
def _backward(counter: TaskCounter, pool: Pool, stages: Stages, of: Stages, out: Array) -> None:
    """Fill `out` with the gradient of the responses."""
    of_responses = vectors(out)
    n_blocks, n_rows, n_values = of_responses.shape
    size = n_blocks // pool.output.shape[1]
    for start in tasks(counter, n_rows, _TILE):
        end = min(start + _TILE, n_rows)
        if pool.kind != _NONE:
            _attend_back(pool, stages, of, start, end)
        for block in range(n_blocks):
            for row in range(start, end):
                share, weight = _part(pool, stages, row, block)
                upstream, squeezed = pool.output[row, block // size], splat(0.0)
                if pool.kind != _NONE:
                    squeezed = vectors(of.squeezed)[row, block] * (1 / n_values)
                for value in range(n_values):
                    direct = upstream[value] if value < len(upstream) else upstream.dtype.type(0)
                    of_responses[block, row, value] = squeezed + share * weight * direct


@kernel
def _matrix_gradients(counter: TaskCounter, stages: Stages, of: Stages, out: Array) -> None:
    """Fill `out` (2, trees, hidden / lanes, lanes): for narrowing, and widening transposed."""
    squeezed, of_scores = floats(vectors(stages.squeezed)), floats(vectors(of.weights))
    n_trees = stages.squeezed.shape[1] * LANES
    for start in tasks(counter, n_trees, _TREES_A_TASK):
        trees = slice(start, min(start + _TREES_A_TASK, n_trees))
        product(squeezed[:, trees].T, vectors(of.hidden), vectors(out[0])[trees], False)
        product(of_scores[:, trees].T, vectors(stages.hidden), vectors(out[1])[trees], False)
