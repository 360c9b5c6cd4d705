"""The tree kernels as an autograd function, with gradients for the weights and the inputs."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.numba import bf16, passes
from qfbench.forest.backends.numba.layout import Batch, Gating, Gradients, Layer, Scratch
from qfbench.forest.trees import Trees
from qfbench.kernels import LANES
from qfbench.kernels.buffers import aligned_zeros
from qfbench.kernels.product import TILE_ROWS
from qfbench.kernels.qhadam import UpdateArrays
from qfbench.kernels.tensors import as_array, launch
from qfbench.training.backends import update_arrays

_NO_UPDATE = UpdateArrays(aligned_zeros(0, LANES), aligned_zeros(0, LANES), aligned_zeros(0))
_LEAST_SHARES = 8  # of the inputs' gradient; up to as many threads give the same bits


def blocked_responses(trees: Trees, inputs: Tensor, n_threads: int) -> Tensor:
    """The trees' responses as the kernels leave them: (blocks, rows, response_dim, lanes)."""
    # The kernels check no bounds.
    views = inputs[None] if inputs.ndim == 2 else inputs
    if views.shape[2:] != (trees.n_features,) or trees.shape.n_blocks % len(views):
        raise ValueError(f"expected (rows, {trees.n_features}), got {tuple(inputs.shape)}")
    columns = np.empty((0, 0)) if trees.columns is None else trees.columns.numpy()
    if len(columns) and not 0 <= columns.min() <= columns.max() < trees.n_features:
        raise ValueError(f"the blocks' columns must lie below {trees.n_features}")
    gating = Gating(columns.astype(np.uint32), trees.entmax, trees.shape.oblivious)
    temperatures = trees.log_temperatures if trees.entmax else trees.thresholds.detach()[:0]
    parameters = trees.weights, trees.thresholds, temperatures, trees.leaves
    call = trees, gating, n_threads, torch.is_grad_enabled()
    responses: Tensor = _TreesFunction.apply(call, views, *parameters)
    return responses


class _TreesFunction(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, call: tuple[Any, ...], views: Tensor, *parameters: Tensor) -> Tensor:
        trees, gating, n_threads, keep_gates = call
        layer = Layer(*map(as_array, parameters))
        n_blocks, _, n_gates, _ = layer.weights.shape
        take, n_rows = trees.memory.take, views.shape[1]
        batch = Batch(
            as_array(views),
            take("gates", n_blocks if keep_gates else 0, n_rows, n_gates, LANES),
            take("cuts", n_blocks, n_gates, LANES),
            take("responses", n_blocks, n_rows, layer.leaves.shape[2], LANES),
        )
        half = trees.options.precision == "bf16"
        run = bf16.forward if half else passes.forward
        launch(
            min(n_threads, n_blocks),
            lambda ticket: run(ticket, layer, gating, batch, _scratch(trees, layer, n_rows, half)),
        )
        context.call = trees, gating, n_threads, half, trees.pending_update
        kept = torch.from_numpy(batch.gates), torch.from_numpy(batch.cuts)
        context.save_for_backward(views, *kept, *parameters)
        return torch.from_numpy(batch.responses)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        trees, gating, n_threads, half, update = context.call
        views, gates, cuts, *parameters = map(as_array, context.saved_tensors)
        layer, batch = Layer(*parameters), Batch(views, gates, cuts, as_array(upstream))
        (n_views, n_rows, n_features), n_blocks = views.shape, len(layer.weights)
        take, n_shares = trees.memory.take, 0
        if context.needs_input_grad[1]:
            n_shares = n_views if n_views > 1 else min(max(_LEAST_SHARES, n_threads), n_blocks)
        out = Gradients(
            weights=take("of weights", 0 if update else n_blocks, *layer.weights.shape[1:]),
            thresholds=np.empty_like(layer.thresholds),
            log_temperatures=np.empty_like(layer.log_temperatures),
            leaves=np.empty_like(layer.leaves),
            inputs=take("shares", n_shares, n_rows, math.ceil(n_features / LANES), LANES),
            update=update_arrays(update) if update else _NO_UPDATE,
        )
        run = bf16.backward if half else passes.backward
        launch(
            min(n_threads, n_blocks),
            lambda ticket: run(
                ticket, layer, out, gating, batch, _scratch(trees, layer, n_rows, half)
            ),
        )
        of_views = None
        if n_shares:
            of_views = torch.from_numpy(out.inputs).flatten(2)[..., :n_features]
            of_views = of_views if n_views > 1 else of_views.sum(0, keepdim=True)
        return None, of_views, *(torch.from_numpy(g) if len(g) else None for g in out[:4])


def _scratch(trees: Trees, layer: Layer, n_rows: int, whole_batch: bool) -> Scratch:
    _, width, n_gates, _ = layer.weights.shape
    n_places, padded = 2 * layer.leaves.shape[1] - 1, math.ceil(width / LANES)
    # Narrow data wants its logits in the first caches; wide data, fewer passes over the weights.
    tile = n_rows if whole_batch else TILE_ROWS * (8 if width <= 128 else 43)
    return trees.memory.for_this_thread(
        tile,
        lambda: Scratch(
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
        ),
    )
