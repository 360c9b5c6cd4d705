"""Predictions of a large LightGBM model, a block of trees at a time.

LightGBM takes each row through every tree before the next row. Once the trees outgrow the cache,
nearly all of that time is spent waiting for memory. A block stays in the cache for all the rows.
"""

from collections.abc import Callable
from functools import partial

import lightgbm
import numpy as np

from qfbench.task.table import Floats, Reals

_TREES_IN_A_BLOCK = 64
#: With fewer, the calls cost more than the cache saves.
_LEAST_TREES, _LEAST_ROWS = 256, 16


def predict_in_blocks(trees: lightgbm.Booster, matrix: Floats, threads: int) -> Reals:
    """What `trees.predict` gives, but for the order of a sum of doubles."""
    predict = partial(trees.predict, matrix, num_threads=threads)
    link = _link(trees) if trees.num_trees() >= _LEAST_TREES else None
    if link is None or len(matrix) < _LEAST_ROWS:
        return np.asarray(predict())
    rounds = max(1, _TREES_IN_A_BLOCK // trees.num_model_per_iteration())
    starts = range(0, trees.current_iteration(), rounds)
    blocks = (predict(start_iteration=at, num_iteration=rounds, raw_score=True) for at in starts)
    return link(np.asarray(sum(blocks)))


def _link(trees: lightgbm.Booster) -> Callable[[Reals], Reals] | None:
    """From the sum of the trees to a prediction. Any but the usual three is left to LightGBM."""
    from scipy.special import expit, softmax  # some megabytes, which a small model does without

    params = trees.params
    if params["boosting"] == "rf" or params["reg_sqrt"] or params["sigmoid"] != 1:
        return None
    links = {"regression": np.asarray, "binary": expit, "multiclass": partial(softmax, axis=1)}
    return links.get(params["objective"])
