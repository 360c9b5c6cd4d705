"""The passes of `passes`, with their matrix products in bfloat16.

Those products are torch's, which knows each processor's bfloat16 units. Everything else, weights
and optimizer included, is the same float32 code. A tile is the whole batch.
"""

from collections.abc import Callable, Iterator
from functools import lru_cache

import torch
from torch import Tensor

from qfbench.forest.kernels import passes, routing, selection
from qfbench.forest.kernels.jit import kernel
from qfbench.forest.kernels.layout import Array, Batch, Form, Layer, Scratch, Update, view_of
from qfbench.forest.kernels.threads import Ticket, claim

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


def _views(batch: Batch, n_blocks: int, transposed: bool) -> Callable[[int], Tensor]:
    """A block's inputs in bfloat16. Blocks that share a view share its conversion."""

    @lru_cache(maxsize=1)
    def converted(view: int) -> Tensor:
        inputs = _matrix(batch.inputs[view]).bfloat16()
        return inputs.T.contiguous() if transposed else inputs

    return lambda block: converted(view_of(block, len(batch.inputs), n_blocks))


def _columns(form: Form, block: int) -> Tensor | slice:
    return torch.from_numpy(form.columns[block]).long() if len(form.columns) else slice(None)


def _mixture(layer: Layer, form: Form, scratch: Scratch, block: int) -> Tensor:
    return _matrix(scratch.mixture if form.entmax else layer.weights[block]).bfloat16()


def forward(ticket: Ticket, layer: Layer, form: Form, batch: Batch, scratch: Scratch) -> None:
    n_blocks, view = len(layer.weights), _views(batch, len(layer.weights), transposed=False)
    for block in _tasks(ticket, n_blocks):
        inputs = view(block)
        _prepare_block(layer, form, batch, scratch, block, True)
        logits = inputs[:, _columns(form, block)] @ _mixture(layer, form, scratch, block)
        _matrix(scratch.logits).copy_(logits)
        _route(layer, form, batch, scratch, block, 0, len(inputs))


def backward(
    ticket: Ticket,
    layer: Layer,
    gradients: Layer,
    update: Update,
    form: Form,
    batch: Batch,
    scratch: Scratch,
    of_inputs: Array,
) -> None:
    (_, n_rows, n_features), n_blocks = batch.inputs.shape, len(layer.weights)
    view = _views(batch, n_blocks, transposed=True)
    n_shares = len(of_inputs) or n_blocks
    for share in _tasks(ticket, n_shares):
        of_inputs[share : share + 1] = 0
        for block in range(*passes.blocks_of.py_func(share, n_shares, len(batch.inputs), n_blocks)):
            _prepare_block(layer, form, batch, scratch, block, False)
            _route_back(layer, gradients, form, batch, scratch, block, 0, n_rows)
            of_logits, columns = _matrix(scratch.logits).bfloat16(), _columns(form, block)
            _matrix(scratch.gradient).copy_(view(block)[columns] @ of_logits)
            if len(of_inputs):
                part = of_logits @ _mixture(layer, form, scratch, block).T
                _matrix(of_inputs[share])[:, :n_features][:, columns] += part
            _finish_block(layer, gradients, update, form, batch, scratch, block)
