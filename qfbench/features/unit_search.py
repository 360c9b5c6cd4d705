"""Finding a table's units: those that it declares, or else those that its split gives away.

Rows in time order have a feature in which the validation rows lie past the training rows. Rows in
groups have features whose values training rows share with each other, and not with validation rows.
No label is read.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from qfbench.features.category_counts import locate
from qfbench.features.units import N_PERIODS, Units, hash_of, quantile_cuts
from qfbench.task.table import Rows, Table, chunks

_LEAST_SHARE_PAST, _LEAST_ROWS_PAST = 0.95, 10
_LEAST_SIGNIFICANCE = 5.0  # in standard errors
_LEAST_GROWTH = 1.02
_MOST_GROUP_COLUMNS = 8
_LARGEST_GROUP = 0.2  # as a share of the rows

_Counts = NDArray[np.intp]


def find_units(table: Table, train: Rows, valid: Rows | None, is_late: Callable[[], bool]) -> Units:
    """`train` is a sample of the training `table`, and `valid` of the validation rows."""
    if train.time is not None:
        by_group = train.group is not None and not _groups_last(table, valid, is_late)
        return Units(by_group, quantile_cuts(train.time, N_PERIODS))
    if train.group is not None or valid is None:
        return Units(by_group=train.group is not None)
    if clocks := [at for at in find_clocks(train, valid) if not _only_counts_rows(train, at)]:
        finest = max(clocks, key=lambda column: len(np.unique(train.numeric[:, column])))
        times = train.numeric[:, finest].astype(np.float64)
        return Units(period_starts=quantile_cuts(times, N_PERIODS), time_column=finest)
    columns = _group_columns(train, valid, is_late)
    return Units(by_group=bool(columns), group_columns=columns)


def find_clocks(train: Rows, valid: Rows) -> list[int]:
    """The numeric columns in which validation begins where training ends, as with a date."""
    latest = train.numeric.max(0)  # NaN if any is missing, which makes no clock
    begins_there = (valid.numeric >= latest).mean(0) >= _LEAST_SHARE_PAST
    goes_on = (valid.numeric > latest).sum(0) >= _LEAST_ROWS_PAST
    varies = (train.numeric < latest).mean(0) >= 0.5
    return list(np.flatnonzero(begins_there & goes_on & varies).tolist())


def _only_counts_rows(train: Rows, clock: int) -> bool:
    """Whether a clock is a row number, in whose order no other column changes."""
    values = train.numeric[:, clock]
    if (values != values.round()).any() or len(np.unique(values)) < len(values):
        return False
    early, late = (train.take(half) for half in np.array_split(values.argsort(), 2))
    others = (at for at in range(train.numeric.shape[1] + train.keys.shape[1]) if at != clock)
    return not any(_excess(*_twins(early, late, [column])) for column in others)


def _groups_last(train: Table, valid: Rows | None, is_late: Callable[[], bool]) -> bool:
    """Whether later rows belong to known groups, and so may see their own group's past."""
    if valid is None or valid.group is None:
        return False
    is_known = np.zeros(len(valid), bool)
    for _, rows in chunks(train):
        is_known |= np.isin(valid.group, np.asarray(rows.group))
        if is_known.mean() > 0.5 or is_late():
            break
    return bool(is_known.mean() > 0.5)


def _group_columns(train: Rows, valid: Rows, is_late: Callable[[], bool]) -> tuple[int, ...]:
    """Add columns for as long as that takes more twins from validation rows than from training's.

    A column that is constant within each group does so, and any other parts a group's rows too.
    """
    columns: list[int] = []
    best, n_columns = 0.0, train.numeric.shape[1] + train.keys.shape[1]
    while len(columns) < _MOST_GROUP_COLUMNS:
        choices = ([*columns, column] for column in range(n_columns))
        excesses = [0.0 if is_late() else _excess(*_twins(train, valid, one)) for one in choices]
        if max(excesses, default=0.0) <= best * _LEAST_GROWTH:
            break
        best = max(excesses)
        columns.append(excesses.index(best))
    in_train, in_valid = _twins(train, valid, columns)
    are_new = 2 * np.mean(in_valid > 0) < np.mean(in_train > 0)
    return tuple(columns) if are_new and in_train.max() < _LARGEST_GROUP * len(train) else ()


def _twins(train: Rows, valid: Rows, columns: list[int]) -> tuple[_Counts, _Counts]:
    """For each training and each validation row, in any order: the other training rows like it."""
    distinct, counts = np.unique(hash_of(train, columns), return_counts=True)
    places, found = locate(distinct, np.sort(hash_of(valid, columns)))
    return (counts - 1).repeat(counts), np.where(found, counts.take(places, mode="clip"), 0)


def _excess(in_train: _Counts, in_valid: _Counts) -> float:
    """How many more twins a training row has, on a log scale. 0 if chance could explain it."""
    of_train, of_valid = np.log1p(in_train), np.log1p(in_valid)
    excess = of_train.mean() - of_valid.mean()
    # Twins come in pairs, which doubles the variance among the training rows.
    variance = max(of_train.var(), of_valid.var()) * (2 / len(in_train) + 1 / len(in_valid))
    return float(excess) if excess > _LEAST_SIGNIFICANCE * np.sqrt(variance) else 0.0
