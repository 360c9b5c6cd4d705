"""Two experiments on the layers of forest-plus, in plain PyTorch. A config names their adapters.

Everything else is the model's own: inputs, sizes, optimizers and schedule.
"""

from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor, nn

from qfbench.forest.compute import ComputeOptions
from qfbench.forest.equations import leaf_probabilities, normalised
from qfbench.forest.plus import ForestPlus
from qfbench.forest.settings import ForestPlusSettings
from qfbench.forest.trees import TreeStream
from qfbench.models.forest_plus import ForestPlusModel
from qfbench.training.module import ParameterGroup

# This, and the size of the units' outputs, were tuned on covertype's validation rows.
_MAP_PACE = 2
_REDUCTION = 4  # the paper's 16 would leave a layer of 16 trees one hidden unit


class _VariantStream(TreeStream):
    """As `Backend.stream`, with a subclass's own `respond` for the trees of a layer."""

    def forward(self, views: Tensor, options: ComputeOptions) -> Tensor:
        values = torch.baddbmm(self.offsets.flatten(1)[:, None], views, self.inlet.flatten(2))
        n_layers = len(self.weights) // len(views)
        for layer in range(n_layers):
            own = slice(layer, None, n_layers)  # this layer's matrices, one for each member
            weights, thresholds = self.weights[own].flatten(2), self.thresholds[own].flatten(1)
            logits = torch.baddbmm(-thresholds[:, None], normalised(values), weights)
            values = values + self.respond(logits, own)
        return normalised(values)


class _ReluStream(_VariantStream):
    """Each gate becomes a ReLU unit, and takes a leaf's vector as its outgoing weights."""

    def respond(self, logits: Tensor, own: slice) -> Tensor:
        return logits.relu() @ self.leaves[own][:, : logits.shape[2]].flatten(2)


class _AttendingStream(_VariantStream):
    """The paper's Eq. 9 weighs the trees of each layer. The weights are 1 at the start."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        n_matrices, n_trees = len(self.weights), self.shape.n_trees
        n_hidden = n_trees // _REDUCTION
        # The mean of a response's many values is small, so these start large.
        narrowing = torch.randn(n_matrices, n_trees, n_hidden, generator=arguments[-1])
        self.narrowing = nn.Parameter(narrowing * self.shape.response_dim**0.5)
        self.widening = nn.Parameter(torch.zeros(n_matrices, n_hidden, n_trees))

    def respond(self, logits: Tensor, own: slice) -> Tensor:
        gates = logits.sigmoid().unflatten(2, (self.shape.n_blocks, self.shape.n_gates, -1))
        reach = leaf_probabilities(gates.mT, self.shape.depth).mT  # (..., blocks, leaves, lanes)
        leaves = self.leaves[own].flatten(2)
        means = (reach * leaves.mean(2).unflatten(1, reach.shape[2:])[:, None]).sum(3)
        scores = (means.flatten(2) @ self.narrowing[own]).relu() @ self.widening[own]
        weights = 2 * scores.sigmoid().view_as(means)
        return (reach * weights[..., None, :]).flatten(2) @ leaves


class _WithStream(ForestPlus):
    kind: type[TreeStream]

    def __init__(self, *sizes: int, generator: torch.Generator, **settings: Any) -> None:
        with patch("qfbench.forest.plus.TreeStream", self.kind):
            super().__init__(*sizes, generator=generator, **settings)


class _AttendingPlus(_WithStream):
    kind = _AttendingStream

    def parameter_groups(self, settings: ForestPlusSettings) -> dict[str, ParameterGroup]:
        groups = {"stream.narrowing": ParameterGroup(8, 0), "stream.widening": ParameterGroup(1, 0)}
        return super().parameter_groups(settings) | groups


class _ReluPlus(_WithStream):
    """No tree is left: a linear map reads the output, and the last layer's leaves are its bias."""

    kind = _ReluStream

    def __init__(self, *sizes: int, **settings: Any) -> None:
        super().__init__(*sizes, **settings)
        shape = self.pooling.n_members, self.trees.n_features, self.pooling.n_outputs
        self.linear_map = nn.Parameter(torch.zeros(shape))

    def members(self, inputs: Tensor) -> Tensor:
        biases = self.trees.leaves.mean((1, 3)).unflatten(0, (len(self.linear_map), -1)).mean(1)
        return (self.tree_inputs(inputs) @ self.linear_map).transpose(0, 1) + biases

    def parameter_groups(self, settings: ForestPlusSettings) -> dict[str, ParameterGroup]:
        groups = {"linear_map": ParameterGroup(_MAP_PACE, 0), "trees.leaves": ParameterGroup(1, 0)}
        return super().parameter_groups(settings) | groups


class ReluLayers(ForestPlusModel):
    module_class = _ReluPlus


class AttendingLayers(ForestPlusModel):
    module_class = _AttendingPlus
