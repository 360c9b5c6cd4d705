"""The passes of `passes`, with their matrix products in bfloat16.

Those products are torch's, which knows each processor's bfloat16 units. Everything else, weights
and optimizer included, is the same float32 code. A tile is the whole batch.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import torch
from torch import Tensor

from qfbench.forest.backends.numba import passes, routing
from qfbench.forest.backends.numba import passes as selection
from qfbench.forest.backends.numba.routing import Batch, Gating, Gradients, Layer, Scratch
from qfbench.kernels import Array
from qfbench.kernels.jit import Ticket, claim, kernel

_prepare_block = kernel(selection.prepare_block.py_func)
_route = kernel(routing.route.py_func)
_route_back = kernel(routing.route_back.py_func)
_finish_block = kernel(passes.finish_block.py_func)


@kernel
def _claim(ticket: Ticket) -> int:
    return int(claim(ticket))


def _tasks(ticket: Ticket, n_tasks: int) -> Iterator[int]:
    while (task := _claim(ticket)) < n_tasks:
        yield task


def _matrix(array: Array) -> Tensor:
    return torch.from_numpy(array).flatten(1)


def _views(layer: Layer, batch: Batch, transposed: bool) -> Callable[[int], Tensor]:
    """A block's inputs in bfloat16. Blocks that share a view share its conversion."""

    @lru_cache(maxsize=1)
    def converted(view: int) -> Tensor:
        inputs = _matrix(batch.inputs[view]).bfloat16()
        return inputs.T.contiguous() if transposed else inputs

    return lambda block: converted(passes.view_of.py_func(layer, batch, block))


def _columns(gating: Gating, block: int) -> Tensor | slice:
    return torch.from_numpy(gating.columns[block]).long() if len(gating.columns) else slice(None)


def _mixture(layer: Layer, gating: Gating, scratch: Scratch, block: int) -> Tensor:
    return _matrix(scratch.mixture if gating.entmax else layer.weights[block]).bfloat16()


def forward(ticket: Ticket, layer: Layer, gating: Gating, batch: Batch, scratch: Scratch) -> None:
    view = _views(layer, batch, transposed=False)
    for block in _tasks(ticket, len(layer.weights)):
        inputs = view(block)
        _prepare_block(layer, gating, batch, scratch, block, True)
        logits = inputs[:, _columns(gating, block)] @ _mixture(layer, gating, scratch, block)
        _matrix(scratch.logits).copy_(logits)
        _route(layer, gating, batch, scratch, block, 0, len(inputs))


def backward(
    ticket: Ticket, layer: Layer, out: Gradients, gating: Gating, batch: Batch, scratch: Scratch
) -> None:
    (_, n_rows, n_features), n_blocks = batch.inputs.shape, len(layer.weights)
    view, of_inputs = _views(layer, batch, transposed=True), out.inputs
    n_shares = len(of_inputs) or n_blocks
    for share in _tasks(ticket, n_shares):
        of_inputs[share : share + 1] = 0
        for block in range(*passes.blocks_of.py_func(share, n_shares, len(batch.inputs), n_blocks)):
            _prepare_block(layer, gating, batch, scratch, block, False)
            _route_back(layer, out, gating, batch, scratch, block, 0, n_rows)
            of_logits, columns = _matrix(scratch.logits).bfloat16(), _columns(gating, block)
            _matrix(scratch.gradient).copy_(view(block)[columns] @ of_logits)
            if len(of_inputs):
                part = of_logits @ _mixture(layer, gating, scratch, block).T
                _matrix(of_inputs[share])[:, :n_features][:, columns] += part
            _finish_block(layer, out, gating, batch, scratch, block)
