"""forest-plus: an ensemble of small forests, each over its own learned view of the features."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from qfbench.forest.embedding import N_BINS, Embedding, view_width
from qfbench.forest.network import Network, Pace
from qfbench.forest.pooling import Pooling, TreeAttention
from qfbench.forest.settings import ForestPlusSettings, Settings
from qfbench.forest.steps import Part, sharp_steps
from qfbench.forest.trees import Engine, Shape, Trees
from qfbench.training.averaging import Average, MovingAverage

_LEAF_DEVIATION = 0.1
# A step moves a logit by its weights' steps added up, so gates wider than this learn more slowly.
_NARROW = 64
# Very wide tables start from fewer rows, so that the start needs no more memory than a step.
_LEAST_START_ROWS, _MOST_START_VALUES = 256, 1 << 22


class ForestPlus(Network):
    """(rows, n_features) -> (rows, n_outputs). `settings` are those of `ForestPlusSettings`.

    The first `n_continuous` features, by default all, are standard normal and get curves.
    """

    def __init__(
        self,
        n_features: int,
        n_outputs: int = 1,
        *,
        n_continuous: int | None = None,
        generator: torch.Generator | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._settings = chosen = ForestPlusSettings.of_module(settings)
        n_continuous = n_features if n_continuous is None else n_continuous
        sizes = n_features, n_continuous, chosen.n_curves(n_continuous)
        self.embedding = Embedding(chosen.n_members, *sizes, generator)
        self.embedding.scales.requires_grad_(chosen.feature_scaling)
        shape = Shape(chosen.n_trees, chosen.depth, n_outputs, "dense")
        self.trees = Trees(view_width(*sizes), shape, Engine(chosen.kernel, chosen.precision))
        self.trees.randomise(_LEAF_DEVIATION, generator)
        self.pooling = Pooling(n_outputs, n_groups=chosen.n_members)
        self._sharpness = chosen.sharpness(n_features)

    def tree_inputs(self, inputs: Tensor) -> Tensor:
        views: Tensor = self.embedding(inputs, self.trees.engine)
        return views

    def tree_input_names(self, names: list[str]) -> list[str]:
        return self.embedding.names(names)

    def members(self, inputs: Tensor) -> Tensor:
        output: Tensor = self.pooling(self.trees, self.tree_inputs(inputs))
        return output

    def start_from_labels(self, parts: Iterable[Part]) -> None:
        if self._settings.start_steps and self.embedding.rises.numel():
            placed = ((self.embedding.places(x), signals, weights) for x, signals, weights in parts)
            steps = sharp_steps(placed, N_BINS)
            self.embedding.add_to_last_curves(steps * self._settings.start_steps)

    @torch.no_grad()
    def start_from(self, inputs: Tensor, generator: torch.Generator | None = None) -> None:
        n_rows = max(_LEAST_START_ROWS, _MOST_START_VALUES // self.embedding.scales.numel())
        views = self.tree_inputs(inputs[:n_rows])
        self.trees.start_from(views, self._sharpness, generator)

    def first_layer(self) -> tuple[Trees, TreeAttention | None]:
        return self.trees, None

    def pace(self, parameter: str, settings: Settings) -> Pace:
        assert isinstance(settings, ForestPlusSettings)
        of_weights = min(1, math.sqrt(_NARROW / self.trees.n_features))
        return {
            "embedding.rises": Pace(0.2, 0),
            "embedding.scales": Pace(4, 0),
            "trees.weights": Pace(of_weights, 1, settings.orthogonal_steps),
            "trees.thresholds": Pace(1, 0),
            "trees.leaves": Pace(settings.leaf_pace, 0),
        }[parameter]

    def average(self, settings: Settings) -> Average:
        assert isinstance(settings, ForestPlusSettings)
        return MovingAverage(settings.average_decay) if settings.average_decay else Average()
