"""The pooling kernels as an autograd function."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.kernels import LANES, pooling
from qfbench.forest.kernels.buffers import Buffers
from qfbench.forest.kernels.layout import Array
from qfbench.forest.kernels.threads import in_parallel
from qfbench.forest.kernels.trees_function import as_array

_KINDS = {"none": pooling.NONE, "sigmoid": pooling.SIGMOID, "softmax": pooling.SOFTMAX}


@dataclass(frozen=True)
class Plan:
    attention: str
    shares: Array
    present: Array
    n_groups: int
    n_outputs: int
    buffers: Buffers
    n_threads: int


class PoolingFunction(torch.autograd.Function):
    """Responses (blocks, rows, values, lanes) -> (rows, groups, outputs).

    The attention block's matrices come as one tensor (2, trees, hidden), padded to whole vectors:
    the narrowing one, and the transpose of the widening one.
    """

    @staticmethod
    def forward(context: Any, plan: Plan, responses: Tensor, both: Tensor) -> Tensor:
        output = np.empty((responses.shape[1], plan.n_groups, plan.n_outputs), np.float32)
        pool, stages = _pool(plan, responses, output), _stages(plan, responses, both, "")
        matrices = _matrices(both[0], both[1])
        in_parallel(plan.n_threads, lambda ticket: pooling.forward(ticket, pool, matrices, stages))
        context.plan = plan
        context.save_for_backward(responses, both, *map(torch.from_numpy, stages))
        return torch.from_numpy(output)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor | None]:
        plan: Plan = context.plan
        responses, both, *saved = context.saved_tensors
        pool, stages = (
            _pool(plan, responses, as_array(upstream)),
            pooling.Stages(*map(as_array, saved)),
        )
        matrices, gradients = _matrices(both[1], both[0]), _stages(plan, responses, both, "of ")
        out = plan.buffers.take("of responses", *responses.shape)
        in_parallel(
            plan.n_threads,
            lambda ticket: pooling.backward(ticket, pool, matrices, stages, gradients, out),
        )
        if plan.attention == "none":
            return None, torch.from_numpy(out), None
        of_both = torch.empty(both.shape)
        blocked = _in_lanes(of_both)
        in_parallel(
            plan.n_threads,
            lambda ticket: pooling.matrix_gradients(ticket, stages, gradients, blocked),
        )
        return None, torch.from_numpy(out), of_both


def _in_lanes(tensor: Tensor) -> Array:
    return as_array(tensor).reshape(*tensor.shape[:-1], tensor.shape[-1] // LANES, LANES)


def _pool(plan: Plan, responses: Tensor, output: Array) -> pooling.Pool:
    kind = _KINDS[plan.attention]
    return pooling.Pool(kind, as_array(responses), plan.shares, plan.present, output)


def _matrices(narrowing: Tensor, widening_transposed: Tensor) -> pooling.Matrices:
    return pooling.Matrices(_in_lanes(narrowing), _in_lanes(widening_transposed.T))


def _stages(plan: Plan, responses: Tensor, both: Tensor, prefix: str) -> pooling.Stages:
    n_blocks, n_rows = len(responses), 0 if plan.attention == "none" else responses.shape[1]
    return pooling.Stages(
        plan.buffers.take(prefix + "squeezed", n_rows, n_blocks, LANES),
        plan.buffers.take(prefix + "hidden", n_rows, both.shape[2] // LANES, LANES),
        plan.buffers.take(prefix + "weights", n_rows, n_blocks, LANES),
    )
