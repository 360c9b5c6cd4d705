"""The back end in plain PyTorch. It runs on any device and dtype, and has second derivatives."""

import torch
from torch import Tensor

from qfbench.forest import equations
from qfbench.forest.backends.base import Backend
from qfbench.forest.layers import PiecewiseLinearEmbedding
from qfbench.forest.trees import LayerShape, Pooling, Trees


class PlainBackend(Backend):
    name, takes = "torch", "any tensor"

    @staticmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool:
        return True

    def responses(self, trees: Trees, inputs: Tensor) -> Tensor:
        return equations.responses(leaf_probabilities(trees, inputs), trees.by_tree(trees.leaves))

    def pool(self, pooling: Pooling, trees: Trees, inputs: Tensor) -> Tensor:
        return pooling.of_responses(trees(inputs))

    def embed(self, embedding: PiecewiseLinearEmbedding, inputs: Tensor, places: Tensor) -> Tensor:
        rises = embedding.rises
        n_members, n_curves, n_continuous, n_bins = rises.shape
        views = inputs.expand(n_members, -1, -1)
        if n_curves:
            heights = torch.nn.functional.pad(rises.cumsum(3), (1, 0))
            heights = heights - heights.mean(3, keepdim=True)
            bins = places.detach().long().clamp(0, n_bins - 1)
            features = torch.arange(n_continuous, device=bins.device)
            curves = heights[..., features, bins] + (places - bins) * rises[..., features, bins]
            first, *others = curves.unbind(1)
            bent = views[..., :n_continuous] + first
            views = torch.cat([bent, views[..., n_continuous:], *others], dim=2)
        return views * embedding.scales[:, None]

    @staticmethod
    def activations_per_tree(shape: LayerShape) -> int:
        return shape.n_gates + 3 * shape.n_leaves + 2 * shape.response_dim

    @staticmethod
    def prediction_rows(shape: LayerShape, input_width: int) -> int:
        return (1 << 24) // max(shape.n_trees * shape.n_leaves, input_width)


def leaf_probabilities(trees: Trees, inputs: Tensor) -> Tensor:
    """(rows, trees, leaves)."""
    logits = equations.gate_logits(
        trees.by_tree(trees.project(inputs)).transpose(0, 1),
        trees.by_tree(trees.thresholds),
        None if trees.log_temperatures is None else trees.by_tree(trees.log_temperatures),
    )
    gates = equations.entmoid15(logits) if trees.shape.oblivious else logits.sigmoid()
    return equations.leaf_probabilities(gates, trees.shape.depth, trees.shape.oblivious)
