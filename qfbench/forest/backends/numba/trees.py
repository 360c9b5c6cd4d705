"""A layer of trees, forward and backward: a block at a time, while it is in cache.

For each block, the weights give a mixture of features for each gate. Its product with a tile of
rows gives the logits, which `routing` takes on to the responses.

With bfloat16 the products are torch's, which knows each processor's units for them, and a tile is
the whole batch. Everything else, weights and optimizer included, is the same float32 code.
"""

import math
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.base import Backend, TreeTensors
from qfbench.forest.backends.numba.routing import (
    Batch,
    Gradients,
    Layer,
    Scratch,
    route,
    route_back,
)
from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import (
    TaskCounter,
    aligned_zeros,
    inline,
    kernel,
    next_task,
    routine,
    tasks,
)
from qfbench.kernels.optimizers import UpdateArrays, update_part
from qfbench.kernels.product import TILE_ROWS, product, transpose_padded
from qfbench.kernels.simd import (
    Vector,
    Vectors,
    exp,
    flat,
    floats,
    lane_max,
    maximum,
    splat,
    sqrt,
    vectors,
)
from qfbench.kernels.tensors import as_array, launch
from qfbench.training.optimizers import update_arrays

_NO_UPDATE = UpdateArrays(aligned_zeros(0, LANES), aligned_zeros(0, LANES), aligned_zeros(0))
_LEAST_SHARES = 8  # of the inputs' gradient; up to as many threads give the same bits
_MOST_NEWTON_STEPS = 30


def blocked_responses(backend: Backend, trees: TreeTensors, inputs: Tensor) -> Tensor:
    """The trees' responses as the kernels leave them: (blocks, rows, values, lanes)."""
    views = inputs[None] if inputs.ndim == 2 else inputs
    columns = np.empty((0, 0)) if trees.columns is None else trees.columns.numpy()
    if len(columns) and not 0 <= columns.min() <= columns.max() < views.shape[2]:
        raise ValueError(f"the blocks' columns must lie below {views.shape[2]}")
    temperatures = trees.log_temperatures if trees.shape.entmax else trees.thresholds.detach()[:0]
    parameters = trees.weights, trees.thresholds, temperatures, trees.leaves
    fixed = columns.astype(np.uint32), trees.shape.entmax, trees.shape.oblivious
    call = backend, trees, fixed, torch.is_grad_enabled()
    return _Responses.apply(call, views, *parameters)


class _Responses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], views: Tensor, *parameters: Tensor) -> Tensor:
        backend, trees, fixed, keeps_gates = context.call = call
        layer, take = Layer._make([*map(as_array, parameters), *fixed]), backend.memory.take
        (n_blocks, _, n_gates, _), n_rows = layer.weights.shape, views.shape[1]
        batch = Batch(
            as_array(views),
            take("gates", n_blocks if keeps_gates else 0, n_rows, n_gates, LANES),
            take("cuts", n_blocks, n_gates, LANES),
            take("responses", n_blocks, n_rows, layer.leaves.shape[2], LANES),
        )
        _run(_forward_bf16 if trees.bf16 else _forward, backend, trees, batch, layer)
        context.save_for_backward(views, *map(torch.from_numpy, batch[1:3]), *parameters)
        return torch.from_numpy(batch.responses)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        backend, trees, fixed, _ = context.call
        views, gates, cuts, *parameters = map(as_array, context.saved_tensors)
        layer, batch = Layer(*parameters, *fixed), Batch(views, gates, cuts, as_array(upstream))
        (n_views, n_rows, n_features), n_blocks = views.shape, len(layer.weights)
        take, n_shares = backend.memory.take, 0
        if context.needs_input_grad[1]:
            most_shares = min(max(_LEAST_SHARES, backend.n_threads), n_blocks)
            n_shares = n_views if n_views > 1 else most_shares
        of = Gradients(
            weights=take("of weights", 0 if trees.update else n_blocks, *layer.weights.shape[1:]),
            thresholds=np.zeros_like(layer.thresholds),
            log_temperatures=np.empty_like(layer.log_temperatures),
            leaves=np.zeros_like(layer.leaves),
            inputs=take("shares", n_shares, n_rows, math.ceil(n_features / LANES), LANES),
            update=update_arrays(trees.update) if trees.update else _NO_UPDATE,
        )
        _run(_backward_bf16 if trees.bf16 else _backward, backend, trees, batch, layer, of)
        of_views = None
        if n_shares:
            of_views = torch.from_numpy(of.inputs).flatten(2)[..., :n_features]
            of_views = of_views if n_views > 1 else of_views.sum(0, keepdim=True)
        return None, of_views, *(torch.from_numpy(g) if len(g) else None for g in of[:4])


def _run(work: Any, backend: Backend, trees: TreeTensors, batch: Batch, *arrays: Any) -> None:
    """Run a pass on the back end's threads, each with a `Scratch` of its own."""
    n_blocks, width, n_gates, _ = trees.weights.shape
    n_places, padded = 2 * trees.shape.n_leaves - 1, math.ceil(width / LANES)
    # Narrow data wants its logits in the first caches; wide data, fewer passes over the weights.
    tile = batch.inputs.shape[1] if trees.bf16 else TILE_ROWS * (8 if width <= 128 else 43)

    def scratch() -> Scratch:
        return Scratch(
            inputs=aligned_zeros(tile, width),
            mixture=aligned_zeros(width, n_gates, LANES),
            offsets=aligned_zeros(n_gates, LANES),
            logits=aligned_zeros(tile, n_gates, LANES),
            reach=aligned_zeros(TILE_ROWS, n_places, LANES),
            by_node=aligned_zeros(5, n_places, LANES),
            sums=aligned_zeros(2, n_gates, LANES),
            gradient=aligned_zeros(width, n_gates, LANES),
            transposed=aligned_zeros(n_gates * LANES, padded, LANES),
            input_gradient=aligned_zeros(tile, padded, LANES),
        )

    own = partial(backend.memory.for_this_thread, tile, scratch)
    launch(min(backend.n_threads, n_blocks), lambda counter: work(counter, *arrays, batch, own()))


@inline
def _view_of(layer: Layer, batch: Batch, block: int) -> int:
    """Which of `batch.inputs` a block reads."""
    return block * len(batch.inputs) // len(layer.weights)


@inline
def _blocks_of(share: int, n_shares: int, n_views: int, n_blocks: int) -> tuple[int, int, int]:
    """The range of blocks that a share sums. With several views, a share is one view's."""
    if n_views == 1:
        return share, n_blocks, n_shares
    return share * n_blocks // n_shares, (share + 1) * n_blocks // n_shares, 1


@routine
def _gather(layer: Layer, inputs: Array, scratch: Scratch, block: int) -> bool:
    """Copy the block's own columns of a tile's inputs to the scratch. False if it sees them all."""
    if len(layer.columns) == 0:
        return False
    columns = layer.columns[block]
    for row in range(len(inputs)):
        for i in range(len(columns)):
            scratch.inputs[row, i] = inputs[row, columns[i]]
    return True


@kernel
def _forward(counter: TaskCounter, layer: Layer, batch: Batch, scratch: Scratch) -> None:
    n_rows, tile = batch.inputs.shape[1], len(scratch.logits)
    for block in tasks(counter, len(layer.weights)):
        _prepare_block(layer, batch, scratch, block, True)
        mixture = vectors(scratch.mixture if layer.entmax else layer.weights[block])
        for start in range(0, n_rows, tile):
            end = min(start + tile, n_rows)
            inputs = batch.inputs[_view_of(layer, batch, block)][start:end]
            if _gather(layer, inputs, scratch, block):
                inputs = scratch.inputs[: end - start]
            product(inputs, mixture, vectors(scratch.logits)[: end - start], False)
            route(layer, batch, scratch, block, start, end)


@routine
def _add_input_gradient(layer: Layer, scratch: Scratch, block: int, total: Array) -> None:
    """Add the block's part to a tile's `total` (rows, features / lanes, lanes)."""
    of_logits = floats(vectors(scratch.logits)[: len(total)])
    if len(layer.columns) == 0:
        product(of_logits, vectors(scratch.transposed), vectors(total), True)
        return
    own = vectors(scratch.input_gradient)[: len(total)]
    product(of_logits, vectors(scratch.transposed), own, False)
    source, target, columns = floats(own), floats(vectors(total)), layer.columns[block]
    for row in range(len(total)):
        for i in range(len(columns)):
            target[row, columns[i]] += source[row, i]


@routine
def _finish_block(layer: Layer, of: Gradients, batch: Batch, scratch: Scratch, block: int) -> None:
    """Hand the gradient of the block's weights over or, if there is an update, spend it at once."""
    if layer.entmax:
        _through_entmax(layer, of, batch, scratch, block)
    gradient, update = flat(vectors(scratch.gradient)), of.update
    if len(update.first):
        update_part(flat(vectors(layer.weights[block])), gradient, update, block * len(gradient))
    else:
        kept = flat(vectors(of.weights[block]))
        for i in range(len(kept)):
            kept[i] = gradient[i]


@kernel
def _backward(
    counter: TaskCounter, layer: Layer, of: Gradients, batch: Batch, scratch: Scratch
) -> None:
    """A share of the inputs' gradient sums fixed blocks, whichever thread takes it."""
    n_rows, tile, n_blocks = batch.inputs.shape[1], len(scratch.logits), len(layer.weights)
    n_shares = len(of.inputs) if len(of.inputs) else n_blocks
    for share in tasks(counter, n_shares):
        if len(of.inputs):
            of.inputs[share][:] = 0
        first, end_block, stride = _blocks_of(share, n_shares, len(batch.inputs), n_blocks)
        for block in range(first, end_block, stride):
            _prepare_block(layer, batch, scratch, block, False)
            if len(of.inputs):
                mixture = scratch.mixture if layer.entmax else layer.weights[block]
                transpose_padded(mixture, scratch.transposed)
            for start in range(0, n_rows, tile):
                end = min(start + tile, n_rows)
                route_back(layer, of, batch, scratch, block, start, end)
                inputs = batch.inputs[_view_of(layer, batch, block)][start:end]
                if _gather(layer, inputs, scratch, block):
                    inputs = scratch.inputs[: end - start]
                of_logits = vectors(scratch.logits)[: end - start]
                product(inputs.T, of_logits, vectors(scratch.gradient), start > 0)
                if len(of.inputs):
                    _add_input_gradient(layer, scratch, block, of.inputs[share][start:end])
            _finish_block(layer, of, batch, scratch, block)


# Entmax-1.5 of logits z is max(z / 2 - cut, 0) ** 2, with the cut that makes it sum to 1.


@inline
def _excess(logit: Vector, cut: Vector) -> Vector:
    """The square root of an entmax weight."""
    return maximum(0.0, 0.5 * logit - cut)


@routine
def _find_cuts(logits: Vectors, cuts: Vectors, sums: Vectors) -> None:
    """Solve for the cuts (gates,) of `logits` (width, gates), without sorting.

    The norm of the excess is convex and falling in the cut, and nearly straight. So Newton's method
    climbs to where it is 1 in a few steps, from any start at which it is larger.
    """
    width, n_gates = logits.shape
    totals, squares = sums[0], sums[1]
    for gate in range(n_gates):
        cuts[gate] = logits[0, gate]
    for feature in range(width):
        for gate in range(n_gates):
            cuts[gate] = maximum(cuts[gate], logits[feature, gate])
    for gate in range(n_gates):
        cuts[gate] = 0.5 * cuts[gate] - 1.0
    for _ in range(_MOST_NEWTON_STEPS):
        for gate in range(n_gates):
            totals[gate] = squares[gate] = splat(0.0)
        for feature in range(width):
            for gate in range(n_gates):
                excess = _excess(logits[feature, gate], cuts[gate])
                totals[gate] += excess
                squares[gate] += excess * excess
        largest = splat(0.0)
        for gate in range(n_gates):
            norm = sqrt(squares[gate])
            cuts[gate] += (norm - 1.0) * norm / totals[gate]
            largest = maximum(largest, norm)
        if not lane_max(largest) > 1.0001:  # the step just taken has squared that error
            break


@routine
def _prepare_block(layer: Layer, batch: Batch, scratch: Scratch, block: int, solve: bool) -> None:
    """Fill the scratch's offsets and, with entmax, its mixture. `solve` finds the cuts anew."""
    thresholds, offsets = vectors(layer.thresholds[block]), vectors(scratch.offsets)
    if not layer.entmax:
        for gate in range(len(offsets)):
            offsets[gate] = 0.0 - thresholds[gate]
        return
    logits, cuts = vectors(layer.weights[block]), vectors(batch.cuts[block])
    if solve:
        _find_cuts(logits, cuts, vectors(scratch.sums))
    log_temperatures = vectors(layer.log_temperatures[block])
    scales, mixture = vectors(scratch.sums[0]), vectors(scratch.mixture)
    for gate in range(len(offsets)):
        scales[gate] = exp(0.0 - log_temperatures[gate])
        offsets[gate] = 0.0 - thresholds[gate] * scales[gate]
    for feature in range(len(logits)):
        for gate in range(len(offsets)):
            excess = _excess(logits[feature, gate], cuts[gate])
            mixture[feature, gate] = excess * excess * scales[gate]


@routine
def _through_entmax(
    layer: Layer, of: Gradients, batch: Batch, scratch: Scratch, block: int
) -> None:
    """Carry the gradients of the mixture and of the dividing threshold back to the parameters."""
    logits, cuts = vectors(layer.weights[block]), vectors(batch.cuts[block])
    gradient, offsets = vectors(scratch.gradient), vectors(scratch.offsets)
    totals, means = vectors(scratch.sums[0]), vectors(scratch.sums[1])
    of_thresholds = vectors(of.thresholds[block])
    of_temperatures = vectors(of.log_temperatures[block])
    width, n_gates = logits.shape

    for gate in range(n_gates):
        totals[gate] = means[gate] = of_temperatures[gate] = splat(0.0)
    for feature in range(width):
        for gate in range(n_gates):
            excess = _excess(logits[feature, gate], cuts[gate])
            weighted = excess * gradient[feature, gate]
            totals[gate] += excess
            means[gate] += weighted
            of_temperatures[gate] += excess * weighted

    scales = totals
    for gate in range(n_gates):
        means[gate] /= totals[gate]
        scales[gate] = exp(0.0 - vectors(layer.log_temperatures[block])[gate])
        # A logit is proportional to 1 / temperature: sum its gradient times itself over the rows.
        of_temperatures[gate] = (
            offsets[gate] * of_thresholds[gate] - scales[gate] * of_temperatures[gate]
        )
        of_thresholds[gate] *= scales[gate]
    for feature in range(width):
        for gate in range(n_gates):
            excess = _excess(logits[feature, gate], cuts[gate])
            centred = gradient[feature, gate] - means[gate]
            gradient[feature, gate] = excess * scales[gate] * centred


# The passes in bfloat16. Python calls the same routines, with torch's products between them.

_call_prepare_block, _call_route, _call_route_back, _call_finish_block = (
    kernel(each.py_func) for each in (_prepare_block, route, route_back, _finish_block)
)


@kernel
def _call_next_task(counter: TaskCounter) -> int:
    return int(next_task(counter))


def _matrix(array: Array) -> Tensor:
    return torch.from_numpy(array).flatten(1)


def _views(layer: Layer, batch: Batch, transposed: bool) -> Callable[[int], Tensor]:
    """A block's inputs in bfloat16. Blocks that share a view share its conversion."""

    @lru_cache(maxsize=1)
    def converted(view: int) -> Tensor:
        inputs = _matrix(batch.inputs[view]).bfloat16()
        return inputs.T.contiguous() if transposed else inputs

    return lambda block: converted(_view_of.py_func(layer, batch, block))


def _columns(layer: Layer, block: int) -> Tensor | slice:
    return torch.from_numpy(layer.columns[block]).long() if len(layer.columns) else slice(None)


def _mixture(layer: Layer, scratch: Scratch, block: int) -> Tensor:
    return _matrix(scratch.mixture if layer.entmax else layer.weights[block]).bfloat16()


def _forward_bf16(counter: TaskCounter, layer: Layer, batch: Batch, scratch: Scratch) -> None:
    view = _views(layer, batch, transposed=False)
    while (block := _call_next_task(counter)) < len(layer.weights):
        inputs = view(block)
        _call_prepare_block(layer, batch, scratch, block, True)
        logits = inputs[:, _columns(layer, block)] @ _mixture(layer, scratch, block)
        _matrix(scratch.logits).copy_(logits)
        _call_route(layer, batch, scratch, block, 0, len(inputs))


def _backward_bf16(
    counter: TaskCounter, layer: Layer, of: Gradients, batch: Batch, scratch: Scratch
) -> None:
    (_, n_rows, n_features), n_blocks = batch.inputs.shape, len(layer.weights)
    view = _views(layer, batch, transposed=True)
    n_shares = len(of.inputs) or n_blocks
    while (share := _call_next_task(counter)) < n_shares:
        of.inputs[share : share + 1] = 0
        for block in range(*_blocks_of.py_func(share, n_shares, len(batch.inputs), n_blocks)):
            _call_prepare_block(layer, batch, scratch, block, False)
            _call_route_back(layer, of, batch, scratch, block, 0, n_rows)
            of_logits, columns = _matrix(scratch.logits).bfloat16(), _columns(layer, block)
            _matrix(scratch.gradient).copy_(view(block)[columns] @ of_logits)
            if len(of.inputs):
                part = of_logits @ _mixture(layer, scratch, block).T
                _matrix(of.inputs[share])[:, :n_features][:, columns] += part
            _call_finish_block(layer, of, batch, scratch, block)
