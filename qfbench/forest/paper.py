"""The attention-augmented differentiable forest of arXiv:2010.02921."""

from typing import Any

import torch
from torch import Tensor

from qfbench.forest.network import Network
from qfbench.forest.pooling import Pooling, TreeAttention
from qfbench.forest.settings import ForestSettings, checked_response_dim
from qfbench.forest.trees import Engine, Shape, Trees, feature_subsets

_LEAF_DEVIATION = 1.0
_LOGIT_DEVIATION = 1.0


class Forest(Network):
    """The forest as a torch module: (rows, n_features) -> (rows, n_outputs).

    It passes gradients to its inputs, so it can sit inside another network. `settings` are those of
    `ForestSettings` that shape the model: `Forest(28, 1, n_trees=256, attention="softmax")`.
    """

    def __init__(
        self,
        n_features: int,
        n_outputs: int = 1,
        *,
        generator: torch.Generator | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        chosen = ForestSettings.of_module(settings)
        response_dim = checked_response_dim(chosen.response_dim or n_outputs, n_outputs)
        shape = Shape(chosen.n_trees, chosen.depth, response_dim, chosen.selection)
        columns = feature_subsets(n_features, chosen.feature_fraction, shape.n_blocks, generator)
        self.trees = Trees(n_features, shape, Engine(chosen.kernel, chosen.precision), columns)
        self.trees.randomise(_LEAF_DEVIATION, generator)
        attention = None
        if chosen.attention != "none":
            attention = TreeAttention(chosen.n_trees, chosen.reduction, chosen.attention, generator)
        self.pooling = Pooling(n_outputs, attention)

    def members(self, inputs: Tensor) -> Tensor:
        output: Tensor = self.pooling(self.trees, inputs)
        return output

    def start_from(self, inputs: Tensor, generator: torch.Generator | None = None) -> None:
        self.trees.start_from(inputs, _LOGIT_DEVIATION, generator)

    def first_layer(self) -> tuple[Trees, TreeAttention | None]:
        return self.trees, self.pooling.attention
