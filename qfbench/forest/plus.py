"""forest-plus: an ensemble of small forests, each over its own learned view of the features."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn

from qfbench.core.table import Schema
from qfbench.features.preprocessing import Preprocessor
from qfbench.forest.backends.base import LayerShape
from qfbench.forest.compute import ComputeOptions
from qfbench.forest.embedding import N_BINS, PiecewiseLinearEmbedding, view_width
from qfbench.forest.ensemble import Footprint, TreeEnsemble, least_width
from qfbench.forest.settings import ForestPlusSettings
from qfbench.forest.trees import Pooling, Rng, Trees, TreeStream
from qfbench.training.module import ParameterGroup

_LEAF_DEVIATION = 0.1
# The changes of a gate's weights add up in its logit, so gates wider than this get a lower rate.
_MOST_WIDTH_AT_FULL_RATE = 64
# Very wide tables start from fewer rows, so that the start needs no more memory than a step.
_LEAST_START_ROWS, _MOST_START_VALUES = 256, 1 << 22
_MOST_PREDICTED_VALUES = 1 << 20


class ForestPlus(TreeEnsemble[ForestPlusSettings]):
    """(rows, n_features) -> (rows, n_outputs). `settings` are those of `ForestPlusSettings`.

    The first `n_continuous` features, by default all, are standard normal and are embedded.
    """

    columns: Tensor | None  # of the inputs, if it reads only some

    def __init__(
        self,
        n_features: int,
        n_outputs: int = 1,
        *,
        n_continuous: int | None = None,
        generator: Rng = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._settings = chosen = ForestPlusSettings.of_module(settings)
        n_continuous = n_features if n_continuous is None else n_continuous
        sizes = n_features, n_continuous, chosen.n_curves(n_continuous)
        self.embedding = PiecewiseLinearEmbedding(chosen.n_members, *sizes, generator)
        self.embedding.scales.requires_grad_(chosen.feature_scaling)
        n_values = chosen.response_dim or n_outputs
        shape = LayerShape(chosen.n_trees, chosen.depth, n_values, entmax=False)
        width, self.stream = view_width(*sizes), None
        if chosen.n_layers > 1:
            layers = chosen.n_layers - 1, _stream_shape(chosen)
            self.stream = TreeStream(width, chosen.n_members, *layers, generator)
            width = chosen.stream_width
        self.trees = Trees(width, shape, ComputeOptions(chosen.kernel, chosen.precision))
        self.trees.randomise(_LEAF_DEVIATION, generator)
        self.pooling = Pooling(n_values, n_members=chosen.n_members)
        self.readout = None
        if chosen.response_dim:
            self.readout = _Readout(chosen.n_members, n_values, n_outputs, generator)
        self.register_buffer("columns", None, persistent=False)
        self._sharpness = chosen.sharpness(n_features)

    @classmethod
    def reading(cls, features: Preprocessor, n_outputs: int, **arguments: Any) -> Self:
        """With `skips_crosses`, it takes the same rows but leaves those columns unread."""
        if not arguments.pop("skips_crosses", False):
            return cls(features.width, n_outputs, n_continuous=features.n_continuous, **arguments)
        columns = torch.from_numpy(features.uncrossed)
        n_continuous = int((columns < features.n_continuous).sum())
        module = cls(len(columns), n_outputs, n_continuous=n_continuous, **arguments)
        module.columns = columns
        return module

    @staticmethod
    def footprint(settings: ForestPlusSettings, schema: Schema) -> Footprint:
        n_continuous = len(schema.numeric)
        n_curves = settings.n_curves(n_continuous)
        width = view_width(least_width(schema), n_continuous, n_curves)
        weights = settings.n_members * n_curves * n_continuous * N_BINS
        activations = 2 * settings.n_members * width
        if n_layers := settings.n_layers - 1:  # of the stream
            layer, n_inputs, width = _stream_shape(settings), width + 1, settings.stream_width
            weights += settings.n_members * (n_inputs * width + n_layers * layer.n_weights(width))
            per_layer = width + layer.n_trees * layer.n_gates
            activations += settings.n_members * (n_layers * per_layer + 2 * width)
        n_outputs = settings.n_outputs(schema)
        if settings.response_dim:
            weights += settings.n_members * (settings.response_dim + 1) * n_outputs
            activations += 2 * settings.n_members * n_outputs
        last = LayerShape(settings.n_trees, settings.depth, settings.response_dim or n_outputs)
        return Footprint([last], width, weights, activations)

    def tree_layers(self) -> list[Trees]:
        return [self.trees]

    def _views(self, inputs: Tensor) -> Tensor:
        read = inputs if self.columns is None else inputs.index_select(1, self.columns)
        views: Tensor = self.embedding(read, self.trees.options)
        return views

    def tree_inputs(self, inputs: Tensor) -> Tensor:
        views = self._views(inputs)
        return views if self.stream is None else self.stream(views, self.trees.options)

    def tree_input_names(self, names: list[str]) -> list[str]:
        if self.stream is None:
            read = names if self.columns is None else [names[i] for i in self.columns.tolist()]
            return self.embedding.names(read)
        return [f"stream value {i + 1}" for i in range(self.trees.n_features)]

    def members(self, inputs: Tensor) -> Tensor:
        output: Tensor = self.pooling(self.trees, self.tree_inputs(inputs))
        return output if self.readout is None else self.readout(output)

    def leaf_outputs(self, tree: int) -> Tensor:
        leaves = super().leaf_outputs(tree)
        if self.readout is None:
            return leaves
        member = tree // self._settings.trees_per_member
        return leaves @ self.readout.matrices[member] + self.readout.offsets[member]

    def prediction_rows(self) -> int:
        if self.readout is None:
            return super().prediction_rows()
        fitting = max(1, _MOST_PREDICTED_VALUES // self.readout.offsets.numel())
        return min(super().prediction_rows(), fitting)

    @torch.no_grad()
    def shift_outputs(self, by: Tensor) -> None:
        if self.readout is None:
            super().shift_outputs(by)
        else:
            self.readout.offsets.add_(by)

    def start_with_jumps(self, heights: Tensor) -> None:
        """`heights` are `initial_jumps` for all the continuous inputs."""
        if self.columns is not None:
            heights = heights[:, self.columns[self.columns < heights.shape[1]]]
        if self.embedding.rises.numel():
            self.embedding.start_with_jumps(heights)

    @torch.no_grad()
    def start_from(self, inputs: Tensor, generator: Rng = None) -> None:
        n_rows = max(_LEAST_START_ROWS, _MOST_START_VALUES // self.embedding.scales.numel())
        if self.stream is not None:
            self.stream.start_from(self._views(inputs[:n_rows]))
        self.trees.start_from(self.tree_inputs(inputs[:n_rows]), self._sharpness, generator)

    def parameter_groups(self, settings: ForestPlusSettings) -> dict[str, ParameterGroup]:
        of_gates = min(1, math.sqrt(_MOST_WIDTH_AT_FULL_RATE / self.trees.n_features))
        orthogonal = settings.orthogonal_steps
        groups = {
            "embedding.rises": ParameterGroup(0.2, weight_decay_multiplier=0),
            "embedding.scales": ParameterGroup(4, weight_decay_multiplier=0),
            "trees.weights": ParameterGroup(of_gates, muon=orthogonal),
            "trees.thresholds": ParameterGroup(1, weight_decay_multiplier=0),
            "trees.leaves": ParameterGroup(settings.leaf_pace, weight_decay_multiplier=0),
        }
        if self.readout is not None:
            groups["readout.matrices"] = ParameterGroup(4, weight_decay_multiplier=0)
            groups["readout.offsets"] = ParameterGroup(1, weight_decay_multiplier=0)
        if self.stream is None:
            return groups
        return groups | {
            "embedding.rises": ParameterGroup(1),
            "embedding.scales": ParameterGroup(1, weight_decay_multiplier=0),
            "stream.inlet": ParameterGroup(0.5, muon=orthogonal),
            "stream.offsets": ParameterGroup(0.5, weight_decay_multiplier=0),
            "stream.weights": ParameterGroup(1, muon=orthogonal),
            "stream.thresholds": ParameterGroup(1, weight_decay_multiplier=0),
            "stream.leaves": ParameterGroup(0.3, muon=orthogonal),
        }


class _Readout(nn.Module):
    """Each member's own linear map: (rows, members, values) -> (rows, members, outputs).

    With it a leaf holds a few values, so that the trees do not pay for each of many classes.
    """

    def __init__(self, n_members: int, n_values: int, n_outputs: int, generator: Rng) -> None:
        super().__init__()
        matrices = torch.randn(n_members, n_values, n_outputs, generator=generator)
        self.matrices = nn.Parameter(matrices * n_values**-0.5)
        self.offsets = nn.Parameter(torch.zeros(n_members, 1, n_outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.offsets, values.transpose(0, 1), self.matrices).transpose(0, 1)


def _stream_shape(settings: ForestPlusSettings) -> LayerShape:
    """That of each layer before the last."""
    sizes = settings.stream_trees, settings.stream_depth, settings.stream_width
    return LayerShape(*sizes, entmax=False)
