"""The pooling kernels as an autograd function."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.numba import pooling as kernels
from qfbench.forest.backends.numba.pooling import Matrices, Pool, Stages
from qfbench.forest.pooling import Pooling
from qfbench.kernels import LANES, Array
from qfbench.kernels.tensors import as_array, launch

_KINDS = {"sigmoid": kernels.SIGMOID, "softmax": kernels.SOFTMAX}


def pool_blocks(pooling: Pooling, responses: Tensor, n_trees: int, n_threads: int) -> Tensor:
    """Responses (blocks, rows, values, lanes) -> (rows, members, outputs)."""
    both = torch.empty(2, 0, 0) if pooling.attention is None else pooling.attention.matrices
    if both.shape[1] % LANES or both.shape[2] % LANES:
        both = torch.nn.functional.pad(both, (0, -both.shape[2] % LANES, 0, -both.shape[1] % LANES))
    output: Tensor = _PoolingFunction.apply((pooling, n_trees, n_threads), responses, both)
    return output


class _PoolingFunction(torch.autograd.Function):
    """`both` is `TreeAttention.matrices`, padded to whole vectors."""

    @staticmethod
    def forward(
        context: Any, call: tuple[Pooling, int, int], responses: Tensor, both: Tensor
    ) -> Tensor:
        pooling, n_trees, n_threads = call
        n_blocks, n_rows = responses.shape[:2]
        present = (np.arange(n_blocks * LANES) < n_trees).astype(np.float32).reshape(-1, LANES)
        pool = Pool(
            kernels.NONE if pooling.attention is None else _KINDS[pooling.attention.kind],
            as_array(responses),
            present * np.float32(pooling.n_members / n_trees),
            present,
            np.empty((n_rows, pooling.n_members, pooling.n_outputs), np.float32),
        )
        matrices, stages = _matrices(both[0], both[1]), _stages(pooling, responses, both, "")
        launch(n_threads, lambda ticket: kernels.forward(ticket, pool, matrices, stages))
        # Arrays of the batch are kept as saved tensors alone, so that the backward pass frees them.
        context.call = pooling, n_threads, pool._replace(responses=None, output=None)
        context.save_for_backward(responses, both, *map(torch.from_numpy, stages))
        return torch.from_numpy(pool.output)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor | None]:
        pooling, n_threads, pool = context.call
        responses, both, *saved = context.saved_tensors
        pool = pool._replace(responses=as_array(responses), output=as_array(upstream))
        matrices, stages = _matrices(both[1], both[0]), Stages(*map(as_array, saved))
        of_stages = _stages(pooling, responses, both, "of ")
        out = pooling.memory.take("of responses", *responses.shape)
        launch(
            n_threads,
            lambda ticket: kernels.backward(ticket, pool, matrices, stages, of_stages, out),
        )
        if pooling.attention is None:
            return None, torch.from_numpy(out), None
        of_both = torch.empty(both.shape)
        target = _in_lanes(of_both)
        launch(
            n_threads, lambda ticket: kernels.matrix_gradients(ticket, stages, of_stages, target)
        )
        return None, torch.from_numpy(out), of_both


def _in_lanes(tensor: Tensor) -> Array:
    return as_array(tensor).reshape(*tensor.shape[:-1], tensor.shape[-1] // LANES, LANES)


def _matrices(narrowing: Tensor, widening_transposed: Tensor) -> Matrices:
    return Matrices(_in_lanes(narrowing), _in_lanes(widening_transposed.T))


def _stages(pooling: Pooling, responses: Tensor, both: Tensor, prefix: str) -> Stages:
    n_blocks, n_rows = len(responses), 0 if pooling.attention is None else responses.shape[1]
    return Stages(
        pooling.memory.take(prefix + "squeezed", n_rows, n_blocks, LANES),
        pooling.memory.take(prefix + "hidden", n_rows, both.shape[2] // LANES, LANES),
        pooling.memory.take(prefix + "weights", n_rows, n_blocks, LANES),
    )
