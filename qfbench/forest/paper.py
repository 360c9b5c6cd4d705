"""The attention-augmented differentiable forest of arXiv:2010.02921."""

from typing import Any

from torch import Tensor

from qfbench.forest.backends.choice import ComputeOptions
from qfbench.forest.ensemble import Footprint, TreeEnsemble, least_width
from qfbench.forest.pooling import Pooling, TreeAttention
from qfbench.forest.settings import ForestSettings, checked_response_dim
from qfbench.forest.trees import LayerShape, Rng, Trees, feature_subsets, subset_width
from qfbench.task.table import Schema

_LEAF_DEVIATION = 1.0
_LOGIT_DEVIATION = 1.0


class Forest(TreeEnsemble[ForestSettings]):
    """The forest as a torch module: (rows, n_features) -> (rows, n_outputs).

    It passes gradients to its inputs, so it can sit inside another network. `settings` are those of
    `ForestSettings` that shape the model: `Forest(28, 1, n_trees=256, attention="softmax")`.
    """

    def __init__(
        self, n_features: int, n_outputs: int = 1, *, generator: Rng = None, **settings: Any
    ) -> None:
        super().__init__()
        chosen = ForestSettings.of_module(settings)
        shape, options = _shape(chosen, n_outputs), ComputeOptions(chosen.kernel, chosen.precision)
        columns = feature_subsets(n_features, chosen.feature_fraction, shape.n_blocks, generator)
        self.trees = Trees(n_features, shape, options, columns)
        self.trees.randomise(_LEAF_DEVIATION, generator)
        attention = None
        if chosen.attention != "none":
            attention = TreeAttention(chosen.n_trees, chosen.reduction, chosen.attention, generator)
        self.pooling = Pooling(n_outputs, attention)

    @staticmethod
    def footprint(settings: ForestSettings, schema: Schema) -> Footprint:
        n_hidden = 0 if settings.attention == "none" else settings.n_trees // settings.reduction
        return Footprint(
            [_shape(settings, settings.n_outputs(schema))],
            subset_width(least_width(schema), settings.feature_fraction),
            other_weights=2 * settings.n_trees * n_hidden,
        )

    def members(self, inputs: Tensor) -> Tensor:
        output: Tensor = self.pooling(self.trees, inputs)
        return output

    def start_from(self, inputs: Tensor, generator: Rng = None) -> None:
        self.trees.start_from(inputs, _LOGIT_DEVIATION, generator)


def _shape(settings: ForestSettings, n_outputs: int) -> LayerShape:
    response_dim = checked_response_dim(settings.response_dim or n_outputs, n_outputs)
    return LayerShape(settings.n_trees, settings.depth, response_dim, settings.selection)
