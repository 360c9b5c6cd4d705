"""Predictions of a large LightGBM model, a block of trees at a time.

LightGBM takes each row through every tree before the next row. Once the trees outgrow the cache,
nearly all of that time is spent waiting for memory. A block stays in the cache for all the rows.
"""

from collections.abc import Callable
from functools import partial, reduce

import lightgbm
import numpy as np
from scipy.special import expit, softmax

from qfbench.task.table import Floats, Reals

_LEAVES_IN_A_BLOCK = 16_384  # about half a megabyte
#: With fewer, the calls cost more than the cache saves.
_LEAST_BLOCKS, _LEAST_ROWS = 4, 16

Link = Callable[[Reals], Reals]

#: By objective, from the sum of the trees to a prediction. Any other is left to LightGBM.
_LINKS: dict[str, Link] = {
    "regression": np.asarray,
    "regression_l1": np.asarray,
    "binary": expit,
    "multiclass": partial(softmax, axis=1),
}


def predict_in_blocks(trees: lightgbm.Booster, matrix: Floats, threads: int) -> Reals:
    """What `trees.predict` gives, but for the order of a sum of doubles."""
    predict = partial(trees.predict, matrix, num_threads=threads)
    # Each call copies every row, so a block has at least a tree for each column.
    n_trees = max(_LEAVES_IN_A_BLOCK // trees.params["num_leaves"], matrix.shape[1])
    rounds = max(1, n_trees // trees.num_model_per_iteration())
    starts, link = range(0, trees.current_iteration(), rounds), _link(trees)
    if link is None or len(starts) < _LEAST_BLOCKS or len(matrix) < _LEAST_ROWS:
        return np.asarray(predict())
    blocks = (predict(start_iteration=at, num_iteration=rounds, raw_score=True) for at in starts)
    return link(reduce(np.add, map(np.asarray, blocks)))


def _link(trees: lightgbm.Booster) -> Link | None:
    params = trees.params
    if params["boosting"] == "rf" or params["reg_sqrt"] or params["sigmoid"] != 1:
        return None
    return _LINKS.get(params["objective"])
