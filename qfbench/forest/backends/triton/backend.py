"""The Triton kernels behind the interface of a back end. The rest is the plain one's."""

import torch
import triton
from torch import Tensor

from qfbench.forest.backends.plain import PlainBackend
from qfbench.forest.backends.triton import kernels
from qfbench.forest.backends.triton.functions import StreamLayer, TreeResponses
from qfbench.forest.stream import TreeStream
from qfbench.forest.trees import LayerShape, Trees
from qfbench.training.qhadam import Update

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
