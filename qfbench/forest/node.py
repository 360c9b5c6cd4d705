"""Neural oblivious decision ensembles (Popov, Morozov and Babenko, arXiv:1909.06312)."""

from typing import Any

import torch
from torch import Tensor, nn

from qfbench.core.errors import InputError
from qfbench.forest.backends.choice import ComputeOptions
from qfbench.forest.ensemble import Footprint, TreeEnsemble, least_width
from qfbench.forest.pooling import Pooling
from qfbench.forest.settings import NodeSettings, checked_response_dim
from qfbench.forest.trees import LayerShape, Rng, Trees
from qfbench.task.table import Schema
from qfbench.training.averaging import Averaging, Snapshots, Weights


class Node(TreeEnsemble[NodeSettings]):
    """Layers of oblivious trees. Each sees the features and all earlier layers' responses.

    The output is the mean over all trees of a response's first values. The others serve later
    layers only, so the last layer does without them.
    """

    def __init__(
        self, n_features: int, n_outputs: int = 1, *, generator: Rng = None, **settings: Any
    ) -> None:
        super().__init__()
        chosen = NodeSettings.of_module(settings)
        self._layers = []
        for shape in _shapes(chosen, n_outputs):
            layer = Trees(n_features, shape, ComputeOptions(chosen.kernel, chosen.precision))
            layer.randomise(1.0, generator)
            self._layers.append(layer)
            n_features += shape.n_trees * shape.response_dim
        self.layers = nn.ModuleList(self._layers)
        self.pooling = Pooling(n_outputs)

    @staticmethod
    def footprint(settings: NodeSettings, schema: Schema) -> Footprint:
        layers = _shapes(settings, settings.n_outputs(schema))
        return Footprint(layers, least_width(schema), n_copies=4 + settings.snapshots)

    def members(self, inputs: Tensor) -> Tensor:
        *earlier, last = self._layers
        total: Tensor = inputs.new_zeros(())
        for layer in earlier:
            responses = layer(inputs)
            total = total + self.pooling.of_responses(responses) * layer.shape.n_trees
            inputs = torch.cat([inputs, responses.flatten(1)], dim=1)
        total = total + self.pooling(last, inputs) * last.shape.n_trees
        return total / sum(layer.shape.n_trees for layer in self._layers)

    @torch.no_grad()
    def start_from(self, inputs: Tensor, generator: Rng = None) -> None:
        for layer in self._layers:
            layer.start_from(inputs, "range", generator)
            if layer is not self._layers[-1]:
                inputs = torch.cat([inputs, layer(inputs).flatten(1)], dim=1)

    def averaging(self, settings: NodeSettings, weights: Weights) -> Averaging:
        return Snapshots(weights, settings.snapshots, settings.validate_every)


def _shapes(settings: NodeSettings, n_outputs: int) -> list[LayerShape]:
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
