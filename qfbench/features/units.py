"""Units: the rows whose labels a training row must not see, because a new row would see none.

A row's unit is its group, its period of time, both, or else the row itself. Units are divided into
folds, and a training row is encoded from folds that hold no part of its unit.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Rows
from qfbench.task.splits import salted_hash

N_FOLDS = 5
N_PERIODS = 8
#: A test row lies well past the last label that it can see. So a training row skips up to this
#: many of the periods before its own, and the model learns how far to trust stale means.
_MOST_LAG = 3
_HALF_LIFE = 1.2  # in periods, of a row's weight in a recent mean
_N_SLICES = 128
_FEW_VALUES = 1024

Folds = NDArray[np.intp]


def hash_of(rows: Rows, columns: Iterable[int]) -> NDArray[np.uint64]:
    """One for each row's values in these columns. The numeric columns are counted first."""

    def bits(column: int) -> NDArray[np.unsignedinteger]:
        if column >= rows.numeric.shape[1]:
            return rows.keys[:, column - rows.numeric.shape[1]]
        values = rows.numeric[:, column] + np.float32(0)  # -0.0 is 0.0
        return np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)

    return joint_hash(len(rows), map(bits, columns))


def joint_hash(n_rows: int, columns: Iterable[NDArray[np.unsignedinteger]]) -> NDArray[np.uint64]:
    hashes = np.zeros(n_rows, np.uint64)
    for column in columns:
        hashes = salted_hash(hashes + column, np.uint64(1))
    return hashes


def search(known: NDArray[Any], values: NDArray[Any], side: Literal["left", "right"]) -> Folds:
    """`np.searchsorted` for values that are not NaN. Many are faster when all advance together."""
    if len(values) < _FEW_VALUES or not len(known):
        return known.searchsorted(values, side)
    precedes = np.less if side == "left" else np.less_equal
    values, places, size = np.ascontiguousarray(values), np.zeros(len(values), np.intp), len(known)
    while half := size // 2:
        places += precedes(known[half:].take(places), values) * half
        size -= half
    return np.asarray(places + precedes(known.take(places), values))


def quantile_cuts(values: NDArray[Any], n_parts: int) -> NDArray[Any]:
    """Where all but the first of up to `n_parts` equal parts begin. Equal values share a part."""
    ranked = np.sort(values)
    cuts = np.unique(ranked[np.arange(1, n_parts) * len(ranked) // n_parts])
    return np.asarray(cuts[cuts > ranked[0]])


@dataclass(frozen=True)
class Units:
    """By default each row is its own unit.

    period_starts: the times at which the second and later periods begin.
    group_columns: the features that stand in for a group, if the table declares none.
    time_column:   the numeric feature that stands in for the time, likewise.
    """

    by_group: bool = False
    period_starts: Doubles = field(default_factory=lambda: np.empty(0))
    group_columns: tuple[int, ...] = ()
    time_column: int | None = None

    @property
    def by_time(self) -> bool:
        return len(self.period_starts) > 0

    @property
    def by_row(self) -> bool:
        return not (self.by_group or self.by_time)

    def declared(self, rows: Rows) -> Rows:
        """With the group or time that the features stand in for. The other methods need these."""
        if self.time_column is not None:
            return replace(rows, time=rows.numeric[:, self.time_column].astype(np.float64))
        if not self.group_columns:
            return rows
        return replace(rows, group=hash_of(rows, self.group_columns).view(np.int64))

    def folds(self, rows: Rows, first_row: int, salt: np.uint64) -> Folds:
        """The fold of each of some consecutive training rows. Chunks may come in any order."""
        numbers = np.asarray(rows.group) if self.by_group else first_row + np.arange(len(rows))
        within = (salted_hash(numbers, salt) % np.uint64(self._folds_per_period)).astype(np.intp)
        return self.periods(rows) * self._folds_per_period + within

    def readers(self, rows: Rows, first_row: int, salt: np.uint64) -> Folds:
        """The fold whose means each of those rows gets: its own or, in time, an earlier one."""
        folds = self.folds(rows, first_row, salt)
        if not self.by_time:
            return folds
        n_lags = (folds // self._folds_per_period).clip(1, _MOST_LAG + 1).astype(np.uint64)
        lags = salted_hash(first_row + np.arange(len(rows)), salt) % n_lags
        return folds - lags.astype(np.intp) * self._folds_per_period

    def others(self) -> Doubles:
        """(folds + 1, folds): 1 where two folds share no unit. The last row is for new rows."""
        sizes = len(self.period_starts) + 1, self._folds_per_period
        periods, within = (1 - np.eye(size) if size > 1 else np.ones((1, 1)) for size in sizes)
        return np.vstack([np.kron(periods, within), np.ones(math.prod(sizes))])

    def visibility(self) -> Doubles:
        """(kinds of mean, folds + 1, folds): the weight that a fold's rows give each other fold.

        Without periods there is one mean, over the others. With them there are two, over the
        earlier periods: a plain one, and one in which recent periods count more. Later periods
        stay unseen, as they give labels away: that a customer comes back at all, for one.
        """
        others = self.others()
        if not self.by_time:
            return others[None]
        periods = np.arange(len(others)) // self._folds_per_period
        ages = periods[:, None] - periods[:-1] - 1
        earlier = others * (ages >= 0)
        return np.stack([earlier, earlier * 0.5 ** (ages / _HALF_LIFE)])

    def periods(self, rows: Rows) -> Folds:
        if not self.by_time:
            return np.zeros(len(rows), np.intp)
        return self.period_starts.searchsorted(np.asarray(rows.time), "right")

    def clusters(self, rows: Rows) -> Folds | None:
        """Numbers for the sets of rows whose errors go together, as a standard error must know.

        Those are the groups, or slices of time. None if the rows are independent, or do not say.
        """
        if self.by_time and rows.time is not None:
            return np.asarray(quantile_cuts(rows.time, _N_SLICES).searchsorted(rows.time, "right"))
        if self.by_group and rows.group is not None:
            return np.unique(rows.group, return_inverse=True)[1]
        return None

    @property
    def _folds_per_period(self) -> int:
        return 1 if self.by_time and not self.by_group else N_FOLDS

    def arrays(self) -> dict[str, NDArray[Any]]:
        time_column = [] if self.time_column is None else [self.time_column]
        return {
            "units.by_group": np.array([self.by_group], np.int64),
            "units.period_starts": self.period_starts,
            "units.group_columns": np.array(self.group_columns, np.int64),
            "units.time_column": np.array(time_column, np.int64),
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(
            bool(arrays["units.by_group"][0]),
            arrays["units.period_starts"],
            tuple(arrays["units.group_columns"].tolist()),
            next(iter(arrays["units.time_column"].tolist()), None),
        )
