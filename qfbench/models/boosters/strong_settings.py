"""What the strong boosters try, by the size of the table. `strong` says in which order.

Each has an L2 penalty, and LightGBM and XGBoost a cap on a leaf's value. Without those, a leaf of
rows that are all but certain takes a huge step, and training diverges.
"""

import math
from typing import NamedTuple

from qfbench.models.boosters.parameters import Params


class Size(NamedTuple):
    n_rows: int
    n_numeric: int
    has_classes: bool

    @property
    def depth(self) -> int:
        """That of a full tree with some hundreds of rows to a leaf."""
        return min(max(round(math.log2(self.n_rows / 500)), 4), 10)

    @property
    def rate(self) -> float:
        return round(min(max(0.15 * (self.n_rows / 200_000) ** 0.3, 0.05), 0.2), 3)

    @property
    def bins(self) -> int:
        """A narrow table can afford finer ones."""
        return min(max(16_384 // max(1, self.n_numeric), 255), 2047)

    @property
    def cap(self) -> Params:
        """On a logit. A regression's leaves are in the target's units, and cannot diverge."""
        return {"max_delta_step": 2.0} if self.has_classes else {}


class Tries(NamedTuple):
    first: Params
    slower: Params
    smaller: tuple[Params, ...]


def _slower(first: Params) -> Params:
    return first | {"learning_rate": round(first["learning_rate"] / 3, 3)}


def lightgbm_tries(size: Size) -> Tries:
    shared = size.cap | {"max_bin": size.bins}
    first = shared | {
        "learning_rate": size.rate,
        "num_leaves": 2 ** min(size.depth, 8 if size.n_rows < 1_000_000 else 10) - 1,
        "min_data_in_leaf": 10,
        "lambda_l2": 1.0,
        "cat_smooth": 1.0,
        "cat_l2": 1.0,
        "min_data_per_group": 10,
    }
    middle = shared | {
        "learning_rate": 0.04,
        "num_leaves": 2 ** max(5, size.depth - 2) - 1,
        "min_data_in_leaf": 20,
        "lambda_l2": 3.0,
        "feature_fraction": 0.8,
    }
    small = shared | {
        "learning_rate": 0.04,
        "num_leaves": 2 ** min(max(3, size.depth - 3), 5),
        "min_data_in_leaf": 50,
        "lambda_l2": 10.0,
        "feature_fraction": 0.5,
    }
    return Tries(first, _slower(first), (middle, small))


def xgboost_tries(size: Size) -> Tries:
    shared = size.cap | {"max_bin": size.bins}
    first = shared | {"learning_rate": size.rate, "max_depth": size.depth + 3, "reg_lambda": 1.0}
    middle = shared | {
        "learning_rate": 0.04,
        "max_depth": max(6, size.depth),
        "reg_lambda": 3.0,
        "colsample_bylevel": 0.7,
        "subsample": 0.8,
    }
    small = shared | {
        "learning_rate": 0.04,
        "max_depth": max(3, size.depth - 3),
        "reg_lambda": 10.0,
        "colsample_bytree": 0.5,
    }
    return Tries(first, _slower(first), (middle, small))


def catboost_tries(size: Size) -> Tries:
    """Its symmetric trees learn less in a round, so its rates are higher."""
    shared = {"border_count": size.bins - 1, "l2_leaf_reg": 3.0}
    first = shared | {"learning_rate": round(2 * size.rate, 3), "depth": min(size.depth + 2, 10)}
    small = shared | {"learning_rate": 0.06, "depth": max(5, size.depth - 2), "l2_leaf_reg": 6.0}
    return Tries(first, _slower(first), (small,))
