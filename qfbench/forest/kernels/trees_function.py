"""The tree kernels as an autograd function, with gradients for the weights and the inputs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.kernels import LANES, bf16, passes
from qfbench.forest.kernels.buffers import Buffers, aligned_zeros
from qfbench.forest.kernels.layout import Batch, Form, Layer, Scratch, Update
from qfbench.forest.kernels.product import TILE_ROWS
from qfbench.forest.kernels.threads import Ticket, in_parallel

_NO_UPDATE = Update(aligned_zeros(0, LANES), aligned_zeros(0, LANES), aligned_zeros(0))
_LEAST_SHARES = 8  # of the inputs' gradient; up to as many threads give the same bits


@dataclass(frozen=True)
class Plan:
    """How to run a layer. With an `update`, the backward pass steps the weights itself."""

    form: Form
    buffers: Buffers
    n_threads: int
    bf16: bool
    keep_gates: bool
    update: Update | None


def as_array(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().numpy()


class TreesFunction(torch.autograd.Function):
    """(views, rows, features) -> responses (blocks, rows, outputs, lanes)."""

    @staticmethod
    def forward(context: Any, plan: Plan, inputs: Tensor, *parameters: Tensor) -> Tensor:
        layer = Layer(*map(as_array, parameters))
        n_blocks, _, n_gates, _ = layer.weights.shape
        take, n_rows = plan.buffers.take, inputs.shape[1]
        batch = Batch(
            as_array(inputs),
            take("gates", n_blocks if plan.keep_gates else 0, n_rows, n_gates, LANES),
            take("cuts", n_blocks, n_gates, LANES),
            take("responses", n_blocks, n_rows, layer.leaves.shape[2], LANES),
        )
        run = bf16.forward if plan.bf16 else passes.forward

        def work(ticket: Ticket) -> None:
            run(ticket, layer, plan.form, batch, _scratch(plan, layer, n_rows))

        in_parallel(min(plan.n_threads, n_blocks), work)
        context.plan = plan
        kept = torch.from_numpy(batch.gates), torch.from_numpy(batch.cuts)
        context.save_for_backward(inputs, *kept, *parameters)
        return torch.from_numpy(batch.responses)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        plan: Plan = context.plan
        inputs, gates, cuts, *parameters = map(as_array, context.saved_tensors)
        layer, batch = Layer(*parameters), Batch(inputs, gates, cuts, as_array(upstream))
        (n_views, n_rows, n_features), n_blocks = inputs.shape, len(layer.weights)
        gradients = Layer(
            plan.buffers.take(
                "of weights", 0 if plan.update else n_blocks, *layer.weights.shape[1:]
            ),
            *map(np.empty_like, layer[1:]),
        )
        n_shares = n_views if n_views > 1 else min(max(_LEAST_SHARES, plan.n_threads), n_blocks)
        n_shares *= context.needs_input_grad[1]
        shares = plan.buffers.take("shares", n_shares, n_rows, -(-n_features // LANES), LANES)
        run, update = bf16.backward if plan.bf16 else passes.backward, plan.update or _NO_UPDATE

        def work(ticket: Ticket) -> None:
            scratch = _scratch(plan, layer, n_rows)
            run(ticket, layer, gradients, update, plan.form, batch, scratch, shares)

        in_parallel(min(plan.n_threads, n_blocks), work)
        of_inputs = None
        if n_shares:
            of_inputs = torch.from_numpy(shares).flatten(2)[..., :n_features]
            of_inputs = of_inputs if n_views > 1 else of_inputs.sum(0, keepdim=True)
        return None, of_inputs, *(torch.from_numpy(g) if len(g) else None for g in gradients)


def _scratch(plan: Plan, layer: Layer, n_rows: int) -> Scratch:
    _, width, n_gates, _ = layer.weights.shape
    n_places, padded = 2 * layer.leaves.shape[1] - 1, -(-width // LANES)
    # Narrow data wants its logits in the first caches; wide data, fewer passes over the weights.
    tile = n_rows if plan.bf16 else TILE_ROWS * (8 if width <= 128 else 43)
    return plan.buffers.for_this_thread(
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
