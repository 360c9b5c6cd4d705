"""Looking inside a fitted forest: its attention over rows, and one tree in the features' names."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from qfbench.core.errors import InputError
from qfbench.core.explanation import ColumnRule, ForestView, Gate, TreeDrawing, TreeWeight
from qfbench.features.preprocessing import Preprocessor
from qfbench.forest.ensemble import TreeEnsemble
from qfbench.kernels import LANES

_MAIN_FEATURES = 3
_ONE_COLUMN = 0.9
_PART_ROWS, _SPREAD_ROWS = 256, 2048


@torch.no_grad()
def look_inside(
    module: TreeEnsemble[Any], preprocessor: Preprocessor, inputs: Tensor, tree: int | None = None
) -> ForestView:
    """Draws `tree` or, by default, the one whose weighted response varies most over `inputs`."""
    trees, attention = module.tree_layers()[0], module.pooling.attention
    if tree is not None and not 0 <= tree < trees.shape.n_trees:
        raise InputError(f"there is no tree {tree}. Choose from 0 to {trees.shape.n_trees - 1}.")
    weights, sums, squares = [], torch.zeros(()), torch.zeros(())
    for part in inputs.to(module.device).split(_PART_ROWS):
        responses = trees(module.tree_inputs(part))
        if attention is not None:
            weights.append(attention(responses))
            responses = responses * weights[-1][..., None]
        sums = sums + responses.double().sum(0)
        squares = squares + responses.double().square().sum(0)
    if tree is None:
        tree = int((squares - sums.square() / len(inputs)).sum(1).argmax())
    gates = _gates(module, preprocessor, inputs[:_SPREAD_ROWS], tree)
    return ForestView(
        attention=_summaries(torch.cat(weights).cpu().numpy()) if weights else [],
        tree=TreeDrawing(tree=tree, gates=gates, leaves=module.leaf_outputs(tree).tolist()),
    )


def _spreads(module: TreeEnsemble[Any], inputs: Tensor, tree: int) -> Tensor | None:
    """The deviation of each column of the tree's own view, if it has one.

    A view shrinks a useless feature and leaves its weights large, so weights alone would mislead.
    """
    seen = []
    for part in inputs.to(module.device).split(_PART_ROWS):
        views = module.tree_inputs(part)
        if views.ndim == 2:
            return None
        seen.append(views[module.tree_layers()[0].shape.view_of(tree // LANES, len(views))].clone())
    return torch.cat(seen).std(0, correction=0)


def _summaries(weights: np.ndarray) -> list[TreeWeight]:
    columns = zip(weights.mean(0), weights.std(0), *np.percentile(weights, [5, 95], 0), strict=True)
    return [
        TreeWeight(tree=tree, mean=mean, std=std, low=low, high=high)
        for tree, (mean, std, low, high) in enumerate(columns)
    ]


def _gates(
    module: TreeEnsemble[Any], preprocessor: Preprocessor, inputs: Tensor, tree: int
) -> list[Gate]:
    trees, (block, lane) = module.tree_layers()[0], divmod(tree, LANES)
    mixtures = trees.tensors().mixtures(slice(block, block + 1))[0, :, :, lane].T
    names, spreads = module.tree_input_names(preprocessor.names), _spreads(module, inputs, tree)
    if spreads is not None:
        mixtures = mixtures * spreads
    places = range(len(names)) if trees.columns is None else trees.columns[block].tolist()
    names, thresholds = [names[at] for at in places], trees.thresholds[block, :, lane].tolist()
    gates = [_gate(mixture, at, names) for mixture, at in zip(mixtures, thresholds, strict=True)]
    if spreads is None:  # the gates read the features themselves
        for gate, mixture in zip(gates, mixtures.cpu(), strict=True):
            gate.rule = _rule(preprocessor, mixture, gate.threshold, places, inputs)
    if trees.shape.oblivious:
        gates = [gate.model_copy() for depth, gate in enumerate(gates) for _ in range(2**depth)]
    return gates


def _gate(mixture: Tensor, threshold: float, names: list[str]) -> Gate:
    sizes, main = mixture.abs().topk(min(_MAIN_FEATURES, len(mixture)))
    return Gate(
        features=[(names[i], float(mixture[i])) for i in main.tolist() if mixture[i] != 0],
        threshold=threshold,
        share=float(sizes.sum() / mixture.abs().sum().clamp_min(1e-30)),
    )


def _rule(
    preprocessor: Preprocessor,
    mixture: Tensor,
    threshold: float,
    places: Sequence[int],
    inputs: Tensor,
) -> ColumnRule | None:
    """For a gate with nearly all its weight on one column. The others are taken at their means."""
    main = int(mixture.abs().argmax())
    place, weight, means = places[main], float(mixture[main]), inputs.mean(0)[list(places)]
    if abs(weight) <= _ONE_COLUMN * float(mixture.abs().sum()):
        return None
    at = float(means[main] + (threshold - mixture @ means) / weight)
    value = preprocessor.value_at(place, at)
    if value is None and not (place >= preprocessor.n_continuous and 0 < at < 1):
        return None  # a target mean has no units of the user's
    return ColumnRule(column=preprocessor.names[place], above=weight > 0, value=value)
