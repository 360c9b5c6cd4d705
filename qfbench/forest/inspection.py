"""Looking inside a fitted forest: its attention over rows, and one tree in the features' names."""

import numpy as np
import torch
from torch import Tensor

from qfbench.core.errors import InputError
from qfbench.core.explanation import ForestView, Gate, TreeDrawing, TreeWeight
from qfbench.forest.learner import ForestLearner
from qfbench.forest.trees import Trees
from qfbench.kernels import LANES
from qfbench.task.table import Rows

_MAIN_FEATURES = 3
_PART_ROWS, _SPREAD_ROWS = 256, 2048


@torch.no_grad()
def look_inside(learner: ForestLearner, rows: Rows, tree: int | None = None) -> ForestView:
    """Draws `tree` or, by default, the one whose weighted response varies most over `rows`."""
    module = learner.module
    trees, attention = module.tree_layers()[0], module.pooling.attention
    if tree is not None and not 0 <= tree < trees.shape.n_trees:
        raise InputError(f"there is no tree {tree}. Choose from 0 to {trees.shape.n_trees - 1}.")
    inputs = torch.from_numpy(learner.preprocessor.transform(rows, learner.config.n_threads))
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
    names = module.tree_input_names(learner.preprocessor.names)
    gates = _gates(trees, tree, names, _spreads(learner, inputs, tree))
    return ForestView(
        attention=_summaries(torch.cat(weights).cpu().numpy()) if weights else [],
        tree=TreeDrawing(tree=tree, gates=gates, leaves=module.leaf_outputs(tree).tolist()),
    )


def _spreads(learner: ForestLearner, inputs: Tensor, tree: int) -> Tensor | None:
    """The deviation of each column of the tree's own view, if it has one.

    A view shrinks a useless feature and leaves its weights large, so weights alone would mislead.
    """
    module, seen = learner.module, []
    for part in inputs[:_SPREAD_ROWS].to(module.device).split(_PART_ROWS):
        views = module.tree_inputs(part)
        if views.ndim == 2:
            return None
        seen.append(views[module.tree_layers()[0].view_of(tree // LANES, len(views))].clone())
    return torch.cat(seen).std(0, correction=0)


def _summaries(weights: np.ndarray) -> list[TreeWeight]:
    columns = zip(weights.mean(0), weights.std(0), *np.percentile(weights, [5, 95], 0), strict=True)
    return [
        TreeWeight(tree=tree, mean=mean, std=std, low=low, high=high)
        for tree, (mean, std, low, high) in enumerate(columns)
    ]


def _gates(trees: Trees, tree: int, names: list[str], spreads: Tensor | None) -> list[Gate]:
    block, lane = divmod(tree, LANES)
    mixtures = trees.mixtures(slice(block, block + 1))[0, :, :, lane].T
    if spreads is not None:
        mixtures = mixtures * spreads
    if trees.columns is not None:
        names = [names[column] for column in trees.columns[block].tolist()]
    thresholds = trees.thresholds[block, :, lane].tolist()
    gates = [_gate(mixture, at, names) for mixture, at in zip(mixtures, thresholds, strict=True)]
    if trees.shape.oblivious:
        gates = [gate for level, gate in enumerate(gates) for _ in range(2**level)]
    return gates


def _gate(mixture: Tensor, threshold: float, names: list[str]) -> Gate:
    sizes, main = mixture.abs().topk(min(_MAIN_FEATURES, len(mixture)))
    return Gate(
        features=[(names[i], float(mixture[i])) for i in main.tolist() if mixture[i] != 0],
        threshold=threshold,
        share=float(sizes.sum() / mixture.abs().sum().clamp_min(1e-30)),
    )
