"""The Triton kernels behind the interface of a back end. The rest is the plain one's."""

from typing import Any

import torch
import triton
from torch import Tensor
from torch.autograd.function import once_differentiable
from triton import cdiv

from qfbench.forest.backends.plain import PlainBackend
from qfbench.forest.backends.triton import kernels
from qfbench.forest.layers import TreeStream
from qfbench.forest.trees import LayerShape, Trees
from qfbench.kernels import LANES
from qfbench.training.optimizers import Update

# MERGED functions:
# The Triton kernels as functions that autograd can differentiate.

_TILE_VALUES = 2048  # 16 for each thread of a program
_SHARED_ROWS = 32  # that one program adds to its part of the leaves' gradient


def tile_rows(shape: LayerShape) -> int:
    return min(max(1, _TILE_VALUES // (LANES * shape.n_leaves)), _SHARED_ROWS)


def _logits(seen: Tensor, mixtures: Tensor) -> Tensor:
    """(views, rows, width) and (views, its blocks, width, gates x lanes), in their precision."""
    return (seen[:, None] @ mixtures).float().contiguous()


class TreeResponses(torch.autograd.Function):
    """The arguments of `_logits`, offsets and leaves -> (blocks, rows, values, lanes)."""

    @staticmethod
    def forward(context: Any, shape: LayerShape, *tensors: Tensor) -> Tensor:
        seen, mixtures, offsets, leaves = tensors
        n_rows, tile = seen.shape[1], tile_rows(shape)
        out = leaves.new_empty(shape.n_blocks, n_rows, shape.response_dim, LANES)
        sizes = shape.response_dim, shape.depth, shape.oblivious, tile
        launch = kernels.respond[cdiv(n_rows, tile), shape.n_blocks]
        launch(_logits(seen, mixtures), offsets, leaves, out, n_rows, *sizes)
        context.shape = shape
        context.save_for_backward(*tensors)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        shape, (seen, mixtures, offsets, leaves) = context.shape, context.saved_tensors
        n_rows, tile, logits = seen.shape[1], tile_rows(shape), _logits(seen, mixtures)
        n_shares = cdiv(n_rows, _SHARED_ROWS)
        of_logits, of_leaves = torch.empty_like(logits), leaves.new_zeros(n_shares, *leaves.shape)
        arrays = logits, offsets, leaves, upstream.contiguous(), of_logits, of_leaves
        sizes = _SHARED_ROWS // tile, shape.response_dim, shape.depth, shape.oblivious, tile
        kernels.respond_back[n_shares, shape.n_blocks](*arrays, n_rows, *sizes)
        of_offsets, of_logits = of_logits.sum(2).view_as(offsets), of_logits.to(seen.dtype)
        of_seen = None
        if context.needs_input_grad[1]:
            of_seen = torch.einsum("vbrg,vbfg->vrf", of_logits, mixtures)
        return None, of_seen, seen.mT[:, None] @ of_logits, of_offsets, of_leaves.sum(0)


class StreamLayer(torch.autograd.Function):
    """The normalised stream, and one layer's weights, offsets and leaves -> what the layer adds.

    All have the members first, and the weights and the leaves are matrices.
    """

    @staticmethod
    def forward(context: Any, shape: LayerShape, *tensors: Tensor) -> Tensor:
        seen, weights, offsets, leaves = tensors
        reach = seen.new_empty(*seen.shape[:2], leaves.shape[1])
        _over_rows(kernels.spread, shape, seen @ weights, offsets, reach)
        context.shape = shape
        context.save_for_backward(*tensors)
        return reach @ leaves

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        seen, weights, offsets, leaves = context.saved_tensors
        logits, of_reach = seen @ weights, upstream @ leaves.mT
        reach, of_logits = torch.empty_like(of_reach), torch.empty_like(logits)
        _over_rows(kernels.spread_back, context.shape, logits, offsets, of_reach, reach, of_logits)
        of_offsets = of_logits.sum(1).view_as(offsets)
        return None, of_logits @ weights.mT, seen.mT @ of_logits, of_offsets, reach.mT @ upstream


def _over_rows(kernel: Any, shape: LayerShape, logits: Tensor, *others: Tensor) -> None:
    (n_members, n_rows, _), tile = logits.shape, tile_rows(shape)
    launch = kernel[cdiv(n_rows, tile), n_members * shape.n_blocks]
    launch(logits, *others, n_rows, shape.n_blocks, shape.depth, tile)


# MERGED backend:
# (its docstring heads the file)

_UPDATE_TILE = 1024


class TritonBackend(PlainBackend):
    name, takes = "triton", "float32 on an NVIDIA GPU"

    @staticmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool:
        """With TRITON_INTERPRET=1, Triton runs the kernels in NumPy, on any device."""
        is_compiled = isinstance(kernels.respond, triton.JITFunction)
        return dtype == torch.float32 and (device_type == "cuda" or not is_compiled)

    def responses(self, trees: Trees, inputs: Tensor) -> Tensor:
        if inputs.shape[-1] != trees.n_features:
            raise ValueError(f"expected (rows, {trees.n_features}), got {tuple(inputs.shape)}")
        if trees.columns is not None:
            seen = inputs[:, trees.columns].transpose(0, 1)
        else:
            seen = inputs if inputs.ndim == 3 else inputs[None]
        mixtures, offsets = trees.mixtures(), -trees.thresholds
        if trees.log_temperatures is not None:
            sharpness = torch.exp(-trees.log_temperatures)
            mixtures, offsets = mixtures * sharpness[:, None], offsets * sharpness
        mixtures = mixtures.flatten(2).unflatten(0, (len(seen), -1))
        if trees.options.precision == "bf16":
            seen, mixtures = seen.bfloat16(), mixtures.bfloat16()
        with torch.cuda.device_of(inputs):
            blocked = TreeResponses.apply(trees.shape, seen, mixtures, offsets, trees.leaves)
        return trees.by_tree(blocked).transpose(0, 1)

    def stream(self, stream: TreeStream, views: Tensor) -> Tensor:
        def layer(seen: Tensor, own: slice) -> Tensor:
            weights, leaves = stream.weights[own].flatten(2), stream.leaves[own].flatten(2)
            offsets = -stream.thresholds[own].contiguous()
            added: Tensor = StreamLayer.apply(stream.shape.layer, seen, weights, offsets, leaves)
            return added

        with torch.cuda.device_of(views):
            return stream.through(views, layer)

    def qhadam_step(self, weights: Tensor, gradient: Tensor, update: Update) -> None:
        size, (beta1, beta2, *others) = weights.numel(), map(float, update.coefficients)
        arrays = weights, gradient.contiguous(), *update.moments
        with torch.cuda.device_of(weights):
            launch = kernels.qhadam[(triton.cdiv(size, _UPDATE_TILE),)]
            launch(*arrays, size, 1 - beta1, 1 - beta2, *others, _UPDATE_TILE)

    @staticmethod
    def activations_per_tree(shape: LayerShape) -> int:
        return 2 * shape.n_gates + 2 * shape.response_dim
