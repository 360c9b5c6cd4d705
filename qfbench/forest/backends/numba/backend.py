"""The Numba kernels behind the interface of a back end."""

import torch
from torch import Tensor

from qfbench.forest.backends.base import Backend
from qfbench.forest.backends.numba.embedding import EmbeddingFunction
from qfbench.forest.backends.numba.pooling_function import pool_blocks
from qfbench.forest.backends.numba.stream_function import run_stream
from qfbench.forest.backends.numba.trees_function import blocked_responses
from qfbench.forest.embedding import PiecewiseLinearEmbedding
from qfbench.forest.pooling import Pooling
from qfbench.forest.stream import TreeStream
from qfbench.forest.trees import LayerShape, Trees
from qfbench.training.backends import NumbaTrainingBackend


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
