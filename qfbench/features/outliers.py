"""Keeping a few huge targets out of the statistics of a model whose loss ignores their size."""

from dataclasses import replace

import numpy as np

from qfbench.task.table import ChangedTable, Doubles, Table, chunks

#: How far a target may lie outside the middle 98% of them, in widths of that range.
_REACH = 10


def without_outliers(train: Table) -> Table:
    """The table with huge targets clipped. Fit scales and target means to it, but not the loss.

    The bounds are from the first chunk that varies, which is a fair sample.
    """
    for _, rows in chunks(train):
        low, high = _middle(np.sort(rows.labels()))
        if low == high:  # nearly all are one value, as claims are 0
            low, high = _middle(np.unique(rows.labels()))
        if low < high:
            bounds = low - _REACH * (high - low), high + _REACH * (high - low)
            break
    else:
        return train
    return ChangedTable(train, lambda rows: replace(rows, target=rows.labels().clip(*bounds)))


def _middle(ranked: Doubles) -> tuple[float, float]:
    n_outside = min(max(1, len(ranked) // 100), (len(ranked) - 1) // 2)
    return ranked[n_outside], ranked[-1 - n_outside]
