"""The Numba kernels behind the interface of a back end."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.base import Backend
from qfbench.forest.backends.numba import bf16, passes
from qfbench.forest.backends.numba import pooling as pooling_kernels
from qfbench.forest.backends.numba import stream as stream_kernels
from qfbench.forest.backends.numba.embedding import EmbeddingFunction
from qfbench.forest.backends.numba.pooling import Matrices, Pool, Stages
from qfbench.forest.backends.numba.routing import Batch, Gating, Gradients, Layer, Scratch
from qfbench.forest.backends.numba.stream import (
    TILE,
    StreamArrays,
    StreamSpace,
    StreamTrace,
    Transposed,
)
from qfbench.forest.layers import PiecewiseLinearEmbedding, TreeStream
from qfbench.forest.trees import LayerShape, Pooling, Trees
from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import Buffers, Ticket, aligned_zeros
from qfbench.kernels.optimizers import UpdateArrays
from qfbench.kernels.product import TILE_ROWS
from qfbench.kernels.tensors import as_array, launch
from qfbench.training.optimizers import NumbaTrainingBackend, update_arrays

# MERGED trees_function:
# The tree kernels as an autograd function, with gradients for the weights and the inputs.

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


# MERGED pooling_function:
# The pooling kernels as an autograd function.

_KINDS = {"sigmoid": pooling_kernels.SIGMOID, "softmax": pooling_kernels.SOFTMAX}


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
            pooling_kernels.NONE if pooling.attention is None else _KINDS[pooling.attention.kind],
            as_array(responses),
            present * np.float32(pooling.n_members / n_trees),
            present,
            np.empty((n_rows, pooling.n_members, pooling.n_outputs), np.float32),
        )
        matrices, stages = _matrices(both[0], both[1]), _stages(pooling, responses, both, "")
        launch(n_threads, lambda ticket: pooling_kernels.forward(ticket, pool, matrices, stages))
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
            lambda ticket: pooling_kernels.backward(ticket, pool, matrices, stages, of_stages, out),
        )
        if pooling.attention is None:
            return None, torch.from_numpy(out), None
        of_both = torch.empty(both.shape)
        target = _in_lanes(of_both)
        launch(
            n_threads,
            lambda ticket: pooling_kernels.matrix_gradients(ticket, stages, of_stages, target),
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


# MERGED stream_function:
# The kernels of a `TreeStream` as a function that autograd can differentiate.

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
            stream_kernels.forward(ticket, views, own, out, kept or passing, space)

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
        launch(context.n_threads, lambda ticket: stream_kernels.transpose(ticket, own, swapped))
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
            stream_kernels.backward(ticket, views, swapped, out, trace, slopes, of_views, of, space)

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


# MERGED backend:
# (its docstring heads the file)


class NumbaBackend(NumbaTrainingBackend, Backend):
    name, takes = "numba", "float32 on the CPU"
    has_own_threads = True

    @staticmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool:
        return device_type == "cpu" and dtype == torch.float32

    def responses(self, trees: Trees, inputs: Tensor) -> Tensor:
        return trees.by_tree(blocked_responses(trees, inputs, self.n_threads)).transpose(0, 1)

    def pool(self, pooling: Pooling, trees: Trees, inputs: Tensor) -> Tensor:
        responses = blocked_responses(trees, inputs, self.n_threads)
        return pool_blocks(pooling, responses, trees.shape.n_trees, self.n_threads)

    def embed(self, embedding: PiecewiseLinearEmbedding, inputs: Tensor, places: Tensor) -> Tensor:
        tensors = inputs, places, embedding.rises, embedding.scales
        views: Tensor = EmbeddingFunction.apply(embedding.memory, self.n_threads, *tensors)
        return views

    def stream(self, stream: TreeStream, views: Tensor) -> Tensor:
        return run_stream(stream, views, self.n_threads)

    @staticmethod
    def activations_per_tree(shape: LayerShape) -> int:
        return shape.n_gates + 2 * shape.response_dim

    @staticmethod
    def prediction_rows(shape: LayerShape, input_width: int) -> int:
        return (1 << 22) // max(shape.n_trees * shape.response_dim, input_width)
