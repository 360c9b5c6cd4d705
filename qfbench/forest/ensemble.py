"""What the three models made of soft trees have in common."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor

from qfbench.features.preprocessing import Preprocessor
from qfbench.forest.backends.base import Backend
from qfbench.forest.embedding import PiecewiseLinearEmbedding
from qfbench.forest.jumps import LabelledRows
from qfbench.forest.pooling import Pooling
from qfbench.forest.stream import TreeStream
from qfbench.forest.trees import LayerShape, Rng, Trees
from qfbench.kernels import LANES
from qfbench.task.table import Schema
from qfbench.training.module import S, TrainableModule

_LEAST_PREDICTED_ROWS, _MOST_PREDICTED_ROWS = 96, 2016  # whole tiles of the kernels


@dataclass(frozen=True)
class Footprint:
    """What a model holds in training. Each layer reads all that the last one read and gave."""

    layers: list[LayerShape]
    input_width: int
    other_weights: int = 0
    other_activations: int = 0  # for each row
    n_copies: int = 4  # of the weights: themselves, two moments, and the best so far

    def n_weights(self) -> int:
        total, width = self.other_weights, self.input_width
        for shape in self.layers:
            total += shape.n_weights(width)
            width += shape.n_trees * shape.response_dim
        return total

    def n_values(self, batch_size: int, backend: type[Backend]) -> int:
        """All copies of the weights, and one batch's activations."""
        of_trees = sum(s.n_blocks * LANES * backend.activations_per_tree(s) for s in self.layers)
        return self.n_copies * self.n_weights() + batch_size * (of_trees + self.other_activations)


def least_width(schema: Schema) -> int:
    """The width of the preprocessed rows, estimated as a column for each feature."""
    return max(1, len(schema.numeric) + len(schema.categorical))


class TreeEnsemble(TrainableModule[S], ABC):
    pooling: Pooling

    @classmethod
    def reading(cls, features: Preprocessor, n_outputs: int, **arguments: Any) -> Self:
        """A module for the rows that `features` gives."""
        return cls(features.width, n_outputs, **arguments)

    @staticmethod
    @abstractmethod
    def footprint(settings: S, schema: Schema) -> Footprint:
        """The model's estimate of its own size, without building it."""

    @abstractmethod
    def members(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def start_from(self, inputs: Tensor, generator: Rng = None) -> None:
        """Fit the gates' thresholds and scales to a first batch."""

    def start_from_labels(self, parts: Iterable[LabelledRows]) -> None:
        """Called before `start_from`, with a sample of the training rows."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Inputs should be of a size near 1. They are clipped at a billion, or sums overflow."""
        if inputs.ndim != 2:
            raise ValueError(f"expected (rows, features), got {tuple(inputs.shape)}")
        inputs = inputs.to(self.tree_layers()[0].weights.dtype).clamp(-1e9, 1e9)
        with torch.autocast(inputs.device.type, enabled=False):  # `precision` decides that
            return self.members(inputs).mean(1)

    def tree_layers(self) -> list[Trees]:
        return [module for module in self.modules() if isinstance(module, Trees)]

    def tree_inputs(self, inputs: Tensor) -> Tensor:
        """What the first layer reads: (rows, features), or a view of them for each member."""
        return inputs

    def tree_input_names(self, names: list[str]) -> list[str]:
        """The names of `tree_inputs`, given those of the features."""
        return names

    def leaf_outputs(self, tree: int) -> Tensor:
        """What each leaf of a tree in the first layer stands for: (leaves, values)."""
        block, lane = divmod(tree, LANES)
        return self.tree_layers()[0].leaves[block, :, :, lane]

    def backend(self) -> Backend:
        trees = self.tree_layers()[0]
        return trees.options.backend(trees.weights)

    def prediction_rows(self) -> int:
        trees = self.tree_layers()[0]
        rows = self.backend().prediction_rows(
            trees.shape, trees.n_features * self.pooling.n_members
        )
        return min(max(rows, _LEAST_PREDICTED_ROWS), _MOST_PREDICTED_ROWS)

    @torch.no_grad()
    def shift_outputs(self, by: Tensor) -> None:
        """Add `by` (outputs,) to every leaf, so that training starts from the classes' prior."""
        for trees in self.tree_layers():
            trees.leaves[:, :, : len(by)] += by[:, None]

    def compute_with(self, **changes: Any) -> Self:
        """Change fields of all layers' `ComputeOptions`."""
        for trees in self.tree_layers():
            trees.options = replace(trees.options, **changes)
        return self

    def release_memory(self) -> None:
        for module in self.modules():
            if isinstance(module, Trees | Pooling | PiecewiseLinearEmbedding | TreeStream):
                module.memory.release()
