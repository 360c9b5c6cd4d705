"""`feature_importances_`: how far the predictions move when one column is shuffled."""

from typing import Any

import numpy as np

from qfbench.estimators.user_data import UserTable
from qfbench.task.table import Doubles, Rows
from qfbench.training.learner import Learner

_PREDICTED_ROWS, _LEAST_ROWS, _MOST_ROWS = 20_000, 16, 256


def feature_importances(learner: Learner[Any], table: UserTable) -> Doubles:
    """Each column's share of the mean squared change, in the order of the caller's columns."""
    places = table.columns
    n_columns = len(places.numeric) + len(places.categorical)
    size = min(max(_PREDICTED_ROWS // n_columns, _LEAST_ROWS), _MOST_ROWS)
    sample = places.read(table.matrix, table.order[:size])
    rows = Rows(sample.numeric.copy(), sample.keys)
    unshuffled, changes = learner.predict(rows), np.zeros(n_columns)
    for matrix, own in (rows.numeric, places.numeric), (rows.keys, places.categorical):
        for column, place in zip(matrix.T, own, strict=True):
            column[:] = np.roll(column, len(rows) // 2)
            moved = (learner.predict(rows) - unshuffled) / (learner.target.scale.unit or 1)
            changes[place] = np.square(moved).mean()
            column[:] = np.roll(column, -(len(rows) // 2))
    return changes / (changes.sum() or 1)
