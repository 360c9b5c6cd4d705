"""The Triton back end, for NVIDIA GPUs. What it does not replace runs in plain PyTorch.

The matrix products are torch's. A kernel takes their logits through gates, paths and responses in
registers, and the backward pass computes the logits again, so none is kept between the passes.

A program takes tiles of rows in one block of trees, as (rows, lanes, nodes). Arrays of the batch
are (groups, rows, blocks in a group, ..., lanes), and a group has one matrix product. `offsets`
are minus the thresholds, and `inside` masks the rows past the end.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton import cdiv

from qfbench.forest.backends.base import Backend, LayerShape, TreeTensors
from qfbench.kernels import LANES
from qfbench.training.optimizers import Update

_LANES = tl.constexpr(LANES)  # for the kernels
_TILE_VALUES = 2048  # 16 for each thread of a program
_SHARED_ROWS = 32  # that one program adds to its part of the leaves' gradient
_UPDATE_TILE = 1024


class TritonBackend(Backend):
    name, takes = "triton", "float32 on an NVIDIA GPU"

    @staticmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool:
        """With TRITON_INTERPRET=1, Triton runs the kernels in NumPy, on any device."""
        is_compiled = isinstance(respond, triton.JITFunction)
        return dtype == torch.float32 and (device_type == "cuda" or not is_compiled)

    def responses(self, trees: TreeTensors, inputs: Tensor) -> Tensor:
        if trees.columns is not None:
            seen = inputs[:, trees.columns].transpose(0, 1)
        else:
            seen = inputs if inputs.ndim == 3 else inputs[None]
        mixtures, offsets = trees.mixtures(), -trees.thresholds
        if trees.log_temperatures is not None:
            sharpness = torch.exp(-trees.log_temperatures)
            mixtures, offsets = mixtures * sharpness[:, None], offsets * sharpness
        mixtures = mixtures.flatten(2).unflatten(0, (len(seen), -1))
        if trees.bf16:
            seen, mixtures = seen.bfloat16(), mixtures.bfloat16()
        with torch.cuda.device_of(inputs):
            blocked = _TreeResponses.apply(trees.shape, seen, mixtures, offsets, trees.leaves)
        return trees.shape.by_tree(blocked).transpose(0, 1)

    def stream_layer(
        self, shape: LayerShape, seen: Tensor, weights: Tensor, offsets: Tensor, leaves: Tensor
    ) -> Tensor:
        with torch.cuda.device_of(seen):
            return _StreamLayer.apply(shape, seen, weights, offsets.contiguous(), leaves)

    def qhadam_step(self, weights: Tensor, gradient: Tensor, update: Update) -> None:
        size, (beta1, beta2, *others) = weights.numel(), map(float, update.coefficients)
        arrays = weights, gradient.contiguous(), *update.moments
        with torch.cuda.device_of(weights):
            launch = qhadam[(cdiv(size, _UPDATE_TILE),)]
            launch(*arrays, size, 1 - beta1, 1 - beta2, *others, _UPDATE_TILE)

    @staticmethod
    def activations_per_tree(shape: LayerShape) -> int:
        return 2 * shape.n_gates + 2 * shape.response_dim


def _tile_rows(shape: LayerShape) -> int:
    return min(max(1, _TILE_VALUES // (LANES * shape.n_leaves)), _SHARED_ROWS)


def _logits(seen: Tensor, mixtures: Tensor) -> Tensor:
    """(views, rows, width) and (views, its blocks, width, gates x lanes), in their precision."""
    return (seen[:, None] @ mixtures).float().contiguous()


class _TreeResponses(torch.autograd.Function):
    """The arguments of `_logits`, offsets and leaves -> (blocks, rows, values, lanes)."""

    @staticmethod
    def forward(context: Any, shape: LayerShape, *tensors: Tensor) -> Tensor:
        seen, mixtures, offsets, leaves = tensors
        n_rows, tile = seen.shape[1], _tile_rows(shape)
        out = leaves.new_empty(shape.n_blocks, n_rows, shape.response_dim, LANES)
        sizes = shape.response_dim, shape.depth, shape.oblivious, tile
        launch = respond[cdiv(n_rows, tile), shape.n_blocks]
        launch(_logits(seen, mixtures), offsets, leaves, out, n_rows, *sizes)
        context.shape = shape
        context.save_for_backward(*tensors)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        shape, (seen, mixtures, offsets, leaves) = context.shape, context.saved_tensors
        n_rows, tile, logits = seen.shape[1], _tile_rows(shape), _logits(seen, mixtures)
        n_shares = cdiv(n_rows, _SHARED_ROWS)
        of_logits, of_leaves = torch.empty_like(logits), leaves.new_zeros(n_shares, *leaves.shape)
        arrays = logits, offsets, leaves, upstream.contiguous(), of_logits, of_leaves
        sizes = _SHARED_ROWS // tile, shape.response_dim, shape.depth, shape.oblivious, tile
        respond_back[n_shares, shape.n_blocks](*arrays, n_rows, *sizes)
        of_offsets, of_logits = of_logits.sum(2).view_as(offsets), of_logits.to(seen.dtype)
        of_seen = None
        if context.needs_input_grad[1]:
            of_seen = torch.einsum("vbrg,vbfg->vrf", of_logits, mixtures)
        return None, of_seen, seen.mT[:, None] @ of_logits, of_offsets, of_leaves.sum(0)


class _StreamLayer(torch.autograd.Function):
    """The normalised stream, and one layer's weights, offsets and leaves -> what the layer adds.

    All have the members first, and the weights and the leaves are matrices.
    """

    @staticmethod
    def forward(context: Any, shape: LayerShape, *tensors: Tensor) -> Tensor:
        seen, weights, offsets, leaves = tensors
        reach = seen.new_empty(*seen.shape[:2], leaves.shape[1])
        _over_rows(spread, shape, seen @ weights, offsets, reach)
        context.shape = shape
        context.save_for_backward(*tensors)
        return reach @ leaves

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        seen, weights, offsets, leaves = context.saved_tensors
        logits, of_reach = seen @ weights, upstream @ leaves.mT
        reach, of_logits = torch.empty_like(of_reach), torch.empty_like(logits)
        _over_rows(spread_back, context.shape, logits, offsets, of_reach, reach, of_logits)
        of_offsets = of_logits.sum(1).view_as(offsets)
        return None, of_logits @ weights.mT, seen.mT @ of_logits, of_offsets, reach.mT @ upstream


def _over_rows(kernel: Any, shape: LayerShape, logits: Tensor, *others: Tensor) -> None:
    (n_members, n_rows, _), tile = logits.shape, _tile_rows(shape)
    launch = kernel[cdiv(n_rows, tile), n_members * shape.n_blocks]
    launch(logits, *others, n_rows, shape.n_blocks, shape.depth, tile)


@triton.jit
def _tile(first: int, n_rows: int, n_together: int, tile: tl.constexpr) -> tl.tensor:
    """Each row's number among all rows of all blocks, and whether it exists: (rows, 1, 1)."""
    block, rows = tl.program_id(1).to(tl.int64), first + tl.arange(0, tile)[:, None, None]
    return (block // n_together * n_rows + rows) * n_together + block % n_together, rows < n_rows


@triton.jit
def _at(array: tl.tensor, index: tl.tensor, n_vectors: int) -> tl.tensor:
    """The first vector of the entries `index`, of which each has `n_vectors`."""
    return array + index.to(tl.int64) * n_vectors * _LANES + tl.arange(0, _LANES)[None, :, None]


@triton.jit
def respond(
    logits: tl.tensor,
    offsets: tl.tensor,
    leaves: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_values: tl.constexpr,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Each tree's response (Eq. 5): (blocks, rows, values, lanes)."""
    n_gates: tl.constexpr = depth if oblivious else (1 << depth) - 1
    block = tl.program_id(1)
    rows, inside = _tile(tl.program_id(0) * tile, n_rows, 1, tile)
    reach = _down(
        _at(logits, rows, n_gates), _at(offsets, block, n_gates), inside, depth, oblivious
    )
    own = _at(leaves, block, n_values << depth) + _steps(1 << depth) * n_values
    for value in range(n_values):
        response = tl.sum(reach * tl.load(own + value * _LANES), 2, keep_dims=True)
        tl.store(_at(out, rows, n_values) + value * _LANES, response, inside)


@triton.jit
def respond_back(
    logits: tl.tensor,
    offsets: tl.tensor,
    leaves: tl.tensor,
    upstream: tl.tensor,
    of_logits: tl.tensor,
    of_leaves: tl.tensor,
    n_rows: int,
    n_tiles: tl.constexpr,
    n_values: tl.constexpr,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Each program adds `n_tiles` tiles to its own `of_leaves`, so the sums have a fixed order."""
    n_gates: tl.constexpr = depth if oblivious else (1 << depth) - 1
    share, block = tl.program_id(0), tl.program_id(1)
    limits, by_leaf = _at(offsets, block, n_gates), _steps(1 << depth) * n_values
    own = _at(leaves, block, n_values << depth) + by_leaf
    totals = _at(of_leaves, share * tl.num_programs(1) + block, n_values << depth) + by_leaf
    for number in range(n_tiles):
        rows, inside = _tile((share * n_tiles + number) * tile, n_rows, 1, tile)
        reach = _down(_at(logits, rows, n_gates), limits, inside, depth, oblivious)
        of_reach = tl.zeros_like(reach)
        for value in range(n_values):
            slopes = tl.load(_at(upstream, rows, n_values) + value * _LANES, inside, 0.0)
            of_reach += slopes * tl.load(own + value * _LANES)
            part = tl.sum(slopes * reach, 0, keep_dims=True)
            tl.atomic_add(totals + value * _LANES, part, sem="relaxed")
        gates, out = _at(logits, rows, n_gates), _at(of_logits, rows, n_gates)
        _up(gates, limits, inside, reach * of_reach, out, depth, oblivious)


@triton.jit
def spread(
    logits: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_together: int,
    depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """The leaves' probabilities, for wide leaves, which a matrix product then weighs."""
    n_gates: tl.constexpr = (1 << depth) - 1
    rows, inside = _tile(tl.program_id(0) * tile, n_rows, n_together, tile)
    limits = _at(offsets, tl.program_id(1), n_gates)
    reach = _down(_at(logits, rows, n_gates), limits, inside, depth, False)
    tl.store(_at(out, rows, 1 << depth) + _steps(1 << depth), reach, inside)


@triton.jit
def spread_back(
    logits: tl.tensor,
    offsets: tl.tensor,
    upstream: tl.tensor,
    out: tl.tensor,
    of_logits: tl.tensor,
    n_rows: int,
    n_together: int,
    depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Also fills `out` as `spread` does, as the leaves' gradient needs it."""
    n_gates: tl.constexpr = (1 << depth) - 1
    rows, inside = _tile(tl.program_id(0) * tile, n_rows, n_together, tile)
    gates, limits = _at(logits, rows, n_gates), _at(offsets, tl.program_id(1), n_gates)
    reach = _down(gates, limits, inside, depth, False)
    tl.store(_at(out, rows, 1 << depth) + _steps(1 << depth), reach, inside)
    sums = reach * tl.load(_at(upstream, rows, 1 << depth) + _steps(1 << depth), inside, 0.0)
    _up(gates, limits, inside, sums, _at(of_logits, rows, n_gates), depth, False)


@triton.jit
def qhadam(
    weights: tl.tensor,
    gradient: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    size: int,
    into_first: float,
    into_second: float,
    shrink: float,
    epsilon: float,
    of_gradient: float,
    of_first: float,
    of_square: float,
    of_second: float,
    tile: tl.constexpr,
) -> None:
    """`apply_qhadam` in one pass. It takes 1 - beta, which float32 rounds less."""
    at = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    inside = at < size
    now = tl.load(gradient + at, inside, 0.0)
    square = now * now
    first, second = tl.load(firsts + at, inside, 0.0), tl.load(seconds + at, inside, 0.0)
    first += into_first * (now - first)
    second += into_second * (square - second)
    tl.store(firsts + at, first, inside)
    tl.store(seconds + at, second, inside)
    scale = tl.sqrt(of_square * square + of_second * second) + epsilon
    step = (of_gradient * now + of_first * first) / scale
    tl.store(weights + at, shrink * tl.load(weights + at, inside, 0.0) - step, inside)


@triton.jit
def _steps(count: tl.constexpr) -> tl.tensor:
    """How far each of `count` neighbouring nodes lies from the first: (1, 1, count)."""
    return tl.arange(0, count)[None, None, :] * _LANES


@triton.jit
def _places(d: tl.constexpr, oblivious: tl.constexpr) -> tl.tensor:
    """How far the gates at depth `d` lie from a tree's first gate."""
    if oblivious:  # noqa: SIM108  # the two differ in shape, so only one may be compiled
        places = d * _LANES + _steps(1)
    else:
        places = ((1 << d) - 1) * _LANES + _steps(1 << d)
    return places


@triton.jit
def _gates(
    logits: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    d: tl.constexpr,
    oblivious: tl.constexpr,
) -> tl.tensor:
    at = _places(d, oblivious)
    x = tl.load(logits + at, inside, 0.0) + tl.load(offsets + at)
    if oblivious:
        x = tl.where(x > 2.0, 2.0, tl.where(x < -2.0, -2.0, x))  # a NaN comes through
        gates = 0.5 + 0.125 * x * tl.sqrt_rn(8.0 - x * x)
    else:
        gates = tl.sigmoid(x)
    return gates


@triton.jit
def _down(
    logits: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
) -> tl.tensor:
    """The share of each row that reaches each leaf. `logits` points at each first gate."""
    reach = tl.full(logits.shape, 1.0, tl.float32)
    for d in tl.static_range(depth):
        left = reach * _gates(logits, offsets, inside, d, oblivious)
        reach = tl.interleave(left, reach - left)
    return reach


@triton.jit
def _up(
    logits: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    sums: tl.tensor,
    of_logits: tl.tensor,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
) -> None:
    """Store the logits' gradient. `sums` is each leaf's share times the gradient of that share."""
    for d in tl.static_range(depth - 1, -1, -1):
        left, right = tl.split(tl.reshape(sums, (logits.shape[0], _LANES, 1 << d, 2)))
        sums = left + right
        gates = _gates(logits, offsets, inside, d, oblivious)
        slopes = left - gates * sums  # as they are for a sigmoid
        if oblivious:
            one, other = tl.sqrt(tl.maximum(gates, 0.0)), tl.sqrt(tl.maximum(1.0 - gates, 0.0))
            divisor = one * other * (one + other)
            slopes = tl.sum(slopes, 2, keep_dims=True) / tl.where(divisor > 0, divisor, 1.0)
            slopes = tl.where(divisor > 0, slopes, 0.0)
        tl.store(of_logits + _places(d, oblivious), slopes, inside)
