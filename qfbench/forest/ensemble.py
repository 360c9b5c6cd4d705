"""The paper's forest and NODE as torch modules, and the base that forest-plus shares with them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from qfbench.core.errors import InputError
from qfbench.core.table import Schema
from qfbench.features.preprocessing import Preprocessor
from qfbench.forest import equations
from qfbench.forest.backends.base import Backend, LayerShape
from qfbench.forest.compute import ComputeOptions
from qfbench.forest.settings import ForestSettings, NodeSettings, checked_response_dim
from qfbench.forest.trees import Pooling, Rng, TreeAttention, Trees
from qfbench.kernels import LANES
from qfbench.kernels.jit import Buffers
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


class TreeNetwork(TrainableModule[S], ABC):
    """Any module whose work is done by layers of trees."""

    @abstractmethod
    def members(self, inputs: Tensor) -> Tensor: ...

    @abstractmethod
    def to_draw(self) -> "TreeEnsemble[Any]":
        """The forest that stands for this module when a user looks inside."""

    def forward(self, inputs: Tensor) -> Tensor:
        """Inputs should be of a size near 1. They are clipped at a billion, or sums overflow."""
        if inputs.ndim != 2:
            raise ValueError(f"expected (rows, features), got {tuple(inputs.shape)}")
        inputs = inputs.to(self.tree_layers()[0].weights.dtype).clamp(-1e9, 1e9)
        with torch.autocast(inputs.device.type, enabled=False):  # `precision` decides that
            return self.members(inputs).mean(1)

    def tree_layers(self) -> list[Trees]:
        return [module for module in self.modules() if isinstance(module, Trees)]

    def backend(self) -> Backend:
        trees = self.tree_layers()[0]
        return trees.options.backend(trees.weights, trees.memory)

    def compute_with(self, **changes: Any) -> Self:
        """Change fields of all layers' `ComputeOptions`."""
        for trees in self.tree_layers():
            trees.options = replace(trees.options, **changes)
        return self

    def release_memory(self) -> None:
        for module in self.modules():
            if hasattr(module, "memory"):
                module.memory = Buffers()  # type: ignore[assignment]


class TreeEnsemble(TreeNetwork[S]):
    """A forest that is trained as a whole."""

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
    def start_from(self, inputs: Tensor, generator: Rng = None) -> None:
        """Fit the gates' thresholds and scales to a first batch."""

    def to_draw(self) -> Self:
        return self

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

    def prediction_rows(self) -> int:
        trees = self.tree_layers()[0]
        width = trees.n_features * self.pooling.n_members
        rows = self.backend().prediction_rows(trees.shape, width)
        return min(max(rows, _LEAST_PREDICTED_ROWS), _MOST_PREDICTED_ROWS)

    @torch.no_grad()
    def shift_outputs(self, by: Tensor) -> None:
        """Add `by` (outputs,) to every leaf, so that training starts from the classes' prior."""
        for trees in self.tree_layers():
            trees.leaves[:, :, : len(by)] += by[:, None]


class Forest(TreeEnsemble[ForestSettings]):
    """The attention-augmented forest of arXiv:2010.02921: (rows, n_features) -> (rows, n_outputs).

    It passes gradients to its inputs, so it can sit inside another network. `settings` are those of
    `ForestSettings` that shape the model: `Forest(28, 1, n_trees=256, attention="softmax")`.
    """

    def __init__(
        self, n_features: int, n_outputs: int = 1, *, generator: Rng = None, **settings: Any
    ) -> None:
        super().__init__()
        chosen = ForestSettings.of_module(settings)
        shape = _forest_shape(chosen, n_outputs)
        width, columns = _subset_width(n_features, chosen), None
        if width < n_features:  # each block sees a random subset of the features
            order = torch.rand(shape.n_blocks, n_features, generator=generator).argsort(1)
            columns = order[:, :width].sort(1).values
        options = ComputeOptions(chosen.kernel, chosen.precision)
        self.trees = Trees(n_features, shape, options, columns)
        self.trees.randomise(leaf_deviation=1.0, generator=generator)
        attention = None
        if chosen.attention != "none":
            attention = TreeAttention(chosen.n_trees, chosen.reduction, chosen.attention, generator)
        self.pooling = Pooling(n_outputs, attention)

    @staticmethod
    def footprint(settings: ForestSettings, schema: Schema) -> Footprint:
        n_hidden = 0 if settings.attention == "none" else settings.n_trees // settings.reduction
        return Footprint(
            [_forest_shape(settings, settings.n_outputs(schema))],
            _subset_width(least_width(schema), settings),
            other_weights=2 * settings.n_trees * n_hidden,
        )

    def members(self, inputs: Tensor) -> Tensor:
        return self.pooling(self.trees, inputs)

    def start_from(self, inputs: Tensor, generator: Rng = None) -> None:
        self.trees.start_from(inputs, spread=1.0, generator=generator)


def _forest_shape(settings: ForestSettings, n_outputs: int) -> LayerShape:
    response_dim = checked_response_dim(settings.response_dim or n_outputs, n_outputs)
    return LayerShape(
        settings.n_trees, settings.depth, response_dim, settings.selection == "entmax"
    )


def _subset_width(n_features: int, settings: ForestSettings) -> int:
    return max(1, round(n_features * settings.feature_fraction))


class Node(TreeEnsemble[NodeSettings]):
    """Neural oblivious decision ensembles (Popov, Morozov and Babenko, arXiv:1909.06312).

    Each layer of oblivious trees sees the features and all earlier layers' responses. The output is
    the mean over all trees of a response's first values. The others serve later layers only, so the
    last layer does without them.
    """

    def __init__(
        self, n_features: int, n_outputs: int = 1, *, generator: Rng = None, **settings: Any
    ) -> None:
        super().__init__()
        chosen = NodeSettings.of_module(settings)
        self._layers = []
        for shape in _node_shapes(chosen, n_outputs):
            layer = Trees(n_features, shape, ComputeOptions(chosen.kernel, chosen.precision))
            layer.randomise(leaf_deviation=1.0, generator=generator)
            self._layers.append(layer)
            n_features += shape.n_trees * shape.response_dim
        self.layers = nn.ModuleList(self._layers)
        self.pooling = Pooling(n_outputs)

    @staticmethod
    def footprint(settings: NodeSettings, schema: Schema) -> Footprint:
        layers = _node_shapes(settings, settings.n_outputs(schema))
        return Footprint(layers, least_width(schema), n_copies=4 + settings.snapshots)

    def members(self, inputs: Tensor) -> Tensor:
        *earlier, last = self._layers
        total: Tensor = inputs.new_zeros(())
        for layer in earlier:
            responses = layer(inputs)
            mean = equations.pooled(responses[..., : self.pooling.n_outputs], None, n_members=1)
            total = total + mean * layer.shape.n_trees
            inputs = torch.cat([inputs, responses.flatten(1)], dim=1)
        total = total + self.pooling(last, inputs) * last.shape.n_trees
        return total / sum(layer.shape.n_trees for layer in self._layers)

    @torch.no_grad()
    def start_from(self, inputs: Tensor, generator: Rng = None) -> None:
        for layer in self._layers:
            layer.start_from(inputs, "range", generator)
            if layer is not self._layers[-1]:
                inputs = torch.cat([inputs, layer(inputs).flatten(1)], dim=1)


def _node_shapes(settings: NodeSettings, n_outputs: int) -> list[LayerShape]:
    """The trees are shared out evenly; the first layers take any that are left over."""
    response_dim = checked_response_dim(settings.response_dim or max(3, n_outputs + 1), n_outputs)
    if settings.n_layers > settings.n_trees:
        raise InputError("n_trees is the total over all layers: make it at least n_layers.")
    each, left_over = divmod(settings.n_trees, settings.n_layers)
    dims = [response_dim] * (settings.n_layers - 1) + [n_outputs]
    return [
        LayerShape(each + 1 if layer < left_over else each, settings.depth, dim, oblivious=True)
        for layer, dim in enumerate(dims)
    ]
