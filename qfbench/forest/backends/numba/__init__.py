"""The fused CPU back end.

Trees are taken 16 at a time, as a *block*. The trees of a block lie side by side in the lanes of
one vector, so each kernel reads like scalar code for one tree and runs for sixteen. Nothing needs
transposing or summing across lanes, and a batch may have any number of rows.

Each module has an autograd function, and then its kernels. `of_x` is the loss's gradient in `x`.
"""

import torch
from torch import Tensor

from qfbench.forest.backends.base import (
    Backend,
    LayerShape,
    PoolingTensors,
    StreamTensors,
    TreeTensors,
)
from qfbench.forest.backends.numba.embedding import Embedded
from qfbench.forest.backends.numba.pooling import pool_blocks
from qfbench.forest.backends.numba.stream import Streamed
from qfbench.forest.backends.numba.trees import blocked_responses
from qfbench.training.optimizers import NumbaTrainingBackend


class NumbaBackend(Backend, NumbaTrainingBackend):
    name, takes = "numba", "float32 on the CPU"
    has_own_threads = True

    @staticmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool:
        return device_type == "cpu" and dtype == torch.float32

    def responses(self, trees: TreeTensors, inputs: Tensor) -> Tensor:
        return trees.shape.by_tree(blocked_responses(self, trees, inputs)).transpose(0, 1)

    def pool(self, pooling: PoolingTensors, trees: TreeTensors, inputs: Tensor) -> Tensor:
        responses = blocked_responses(self, trees, inputs)
        return pool_blocks(self, pooling, trees.shape.n_trees, responses)

    def embed(self, inputs: Tensor, places: Tensor, rises: Tensor, scales: Tensor) -> Tensor:
        return Embedded.apply(self, inputs, places, rises, scales)

    def stream(self, shape: LayerShape, stream: StreamTensors, views: Tensor) -> Tensor:
        keeps_trace = torch.is_grad_enabled() and any(t.requires_grad for t in (views, *stream))
        return Streamed.apply(self, keeps_trace, views, *stream)

    @staticmethod
    def activations_per_tree(shape: LayerShape) -> int:
        return shape.n_gates + 2 * shape.response_dim

    @staticmethod
    def prediction_rows(shape: LayerShape, input_width: int) -> int:
        return (1 << 22) // max(shape.n_trees * shape.response_dim, input_width)
