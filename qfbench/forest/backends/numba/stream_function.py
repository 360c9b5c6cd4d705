"""The kernels of a `TreeStream` as a function that autograd can differentiate."""

import math
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.numba import stream as kernels
from qfbench.forest.backends.numba.stream import (
    TILE,
    StreamArrays,
    StreamSpace,
    StreamTrace,
    Transposed,
)
from qfbench.forest.stream import TreeStream
from qfbench.kernels import LANES, Array
from qfbench.kernels.buffers import Buffers, aligned_zeros
from qfbench.kernels.tensors import as_array, launch
from qfbench.kernels.threads import Ticket

#: The backward pass is cut into this many tasks, on any number of threads, so its sums are alike.
_LEAST_TASKS = 4


def run_stream(stream: TreeStream, views: Tensor, n_threads: int) -> Tensor:
    tensors = views, *(getattr(stream, name) for name in StreamArrays._fields)
    keeps = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
    out: Tensor = _StreamFunction.apply(stream.memory, n_threads, keeps, *tensors)
    return out


class _StreamFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, buffers: Buffers, n_threads: int, keeps: bool, *tensors: Tensor
    ) -> Tensor:
        views, own = as_array(tensors[0]), StreamArrays(*map(as_array, tensors[1:]))
        n_members, n_rows, _ = views.shape
        out = buffers.take("out", n_members, n_rows, *own.offsets.shape[1:])
        kept = None
        if keeps:
            shapes = _trace_shapes(own, n_members * math.ceil(n_rows / TILE))
            kept = StreamTrace(*(buffers.take(name, *shape) for name, shape in shapes.items()))

        def work(ticket: Ticket) -> None:
            space, passing = _for_this_thread(buffers, own)
            kernels.forward(ticket, views, own, out, kept or passing, space)

        launch(n_threads, work)
        result = torch.from_numpy(out.reshape(n_members, n_rows, -1))
        context.buffers, context.n_threads = buffers, n_threads
        context.save_for_backward(result, *tensors, *map(torch.from_numpy, kept or ()))
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        out, views, *rest = map(as_array, context.saved_tensors)
        n_own, buffers = len(StreamArrays._fields), context.buffers
        own, trace = StreamArrays(*rest[:n_own]), StreamTrace(*rest[n_own:])
        n_members, n_rows, n_features = views.shape
        n_shares = min(math.ceil(_LEAST_TASKS / n_members), math.ceil(n_rows / TILE))
        swapped = Transposed(*(_room(buffers, n, getattr(own, n)) for n in Transposed._fields))
        launch(context.n_threads, lambda ticket: kernels.transpose(ticket, own, swapped))
        of = StreamArrays(
            *(
                buffers.take(f"of {name}", n_shares * len(array), *array.shape[1:])
                for name, array in own._asdict().items()
            )
        )
        of_views = buffers.take("of views", n_members, n_rows, *swapped.inlet.shape[2:])
        out, slopes = (a.reshape(n_members, n_rows, -1, LANES) for a in (out, as_array(upstream)))

        def work(ticket: Ticket) -> None:
            space, _ = _for_this_thread(buffers, own)
            kernels.backward(ticket, views, swapped, out, trace, slopes, of_views, of, space)

        launch(context.n_threads, work)
        shares = (torch.from_numpy(array).unflatten(0, (n_shares, -1)) for array in of)
        sums = (each.sum(0) if n_shares > 1 else each[0] for each in shares)
        return None, None, None, torch.from_numpy(of_views).flatten(2)[..., :n_features], *sums


def _room(buffers: Buffers, name: str, matrices: Array) -> Array:
    """For the transposes of `matrices`."""
    n_matrices, n_rows, n_vectors, _ = matrices.shape
    shape = n_matrices, n_vectors * LANES, math.ceil(n_rows / LANES), LANES
    return buffers.take(f"swapped {name}", *shape)


def _trace_shapes(own: StreamArrays, n_entries: int) -> dict[str, tuple[int, ...]]:
    n_layers = len(own.weights) // len(own.inlet)
    return {
        "normalised": (n_entries, n_layers, TILE, *own.offsets.shape[1:]),
        "factors": (n_entries, n_layers + 1, TILE),
        "gates": (n_entries, n_layers, TILE, *own.thresholds.shape[1:]),
    }


def _for_this_thread(buffers: Buffers, own: StreamArrays) -> tuple[StreamSpace, StreamTrace]:
    def make() -> tuple[StreamSpace, StreamTrace]:
        space = StreamSpace(
            aligned_zeros(2, TILE, *own.offsets.shape[1:]),
            aligned_zeros(2, TILE, own.leaves.shape[1] // LANES, LANES),
            aligned_zeros(TILE, *own.thresholds.shape[1:]),
        )
        return space, StreamTrace(*(aligned_zeros(*s) for s in _trace_shapes(own, 1).values()))

    return buffers.for_this_thread(own.weights.shape, make)
