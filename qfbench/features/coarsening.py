"""Keeping a model from recognising a training row's group or moment by one of its columns.

A column that is constant within a unit lets any flexible model learn each unit's mean by heart,
which is noise to every new row. So a column is blanked if its values predict the training rows,
fail on the validation rows, show no real effect, and are not missed by a small model.

A clock, such as a date, is cut into a few steps: enough for a drift, and too few to know a day.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import MISSING, Doubles, Floats, Rows
from qfbench.features.crosses import binnings
from qfbench.features.residuals import (
    CONFIRMED_SHARE,
    LEAST_SIGNIFICANCE,
    Partition,
    Residuals,
    significance,
    sums_by,
)
from qfbench.features.target_encoding import MOST_ONE_HOT
from qfbench.features.units import N_PERIODS, Folds, hash_of, quantile_cuts, search

_LEAST_SHARE = 0.002  # of the target's variance, that a column must seem to explain
#: In standard errors. Pure noise passes each of the first two about once in fifty times.
_HAS_EFFECT, _MISSED_TOGETHER, _FALLS_SHORT = 2.5, 1.0, 3.0
_JAGGED = 4.0  # how much more a number's single values explain than its bins, if it is a name
_CLOCKS_HARM = 0.05  # less is borne, as a drift shows more in the test rows than in validation
_MOST_TRIED_ALONE = 6
_LAST_STEPS = 8, 16, 32, 64, 128  # a clock's last step holds one in so many rows

# The small model
_ROUNDS, _DEPTH, _RATE, _N_BINS = 30, 5, 0.25, 64
_MOST_COLUMNS = 20  # drawn anew for each depth of each tree
_MOST_SPLIT_ROWS = 16_384  # that choose a tree's splits. All rows decide its leaves.
_PENALTY = 20.0  # in rows


@dataclass(frozen=True)
class Coarsening:
    """`blank` counts the numeric columns first. `steps` has each clock's ends and values (2, n)."""

    blank: tuple[int, ...] = ()
    steps: dict[int, Floats] = field(default_factory=dict)

    @classmethod
    def find(cls, residuals: Residuals, clocks: Sequence[int], is_late: Callable[[], bool]) -> Self:
        rows = residuals.rows
        n_columns = rows.numeric.shape[1] + rows.keys.shape[1]
        steps = {column: _steps(residuals, column) for column in clocks}
        others = (column for column in range(n_columns) if column not in clocks and not is_late())
        suspects = [column for column in others if _is_suspect(residuals, column)]
        if not _any_varies(rows, besides=suspects):
            return cls((), steps)
        # The small model knows an id by its mean alone, and that has been seen to fail.
        ids = (column for column in suspects if column >= rows.numeric.shape[1])
        blank = [column for column in ids if _n_values(rows, column) > _N_BINS]
        if (rest := [column for column in suspects if column not in blank]) and not is_late():
            blank += _harmful(cls(tuple(blank), steps).apply(rows), residuals, rest, is_late)
        found = cls(tuple(sorted(blank)), steps)
        can_go = clocks and _any_varies(rows, besides=[*blank, *clocks]) and not is_late()
        if can_go and _clocks_mislead(found.apply(rows), residuals, clocks):
            return cls(tuple(sorted([*blank, *clocks])))
        return found

    def apply(self, rows: Rows) -> Rows:
        """A value past a clock's last step stays as it is, for a model that can follow a trend."""
        if not (self.blank or self.steps):
            return rows
        numeric, keys = rows.numeric.copy(), rows.keys.copy("K")
        for column in self.blank:
            if column < numeric.shape[1]:
                numeric[:, column] = 0
            else:
                keys[:, column - numeric.shape[1]] = MISSING
        for column, (ends, values) in self.steps.items():
            own = numeric[:, column]
            inside = own <= ends[-1]
            own[inside] = values[search(ends, own[inside], "left")]
        return replace(rows, numeric=numeric, keys=keys)

    def moved_to(self, rows: Rows) -> Self:
        """With steps that cover these rows, which go on later. Each last step keeps its share."""
        steps = {}
        for column, (ends, _) in self.steps.items():
            times = np.sort(rows.numeric[np.isfinite(rows.numeric[:, column]), column])
            in_last = np.mean(ends.searchsorted(times[times <= ends[-1]]) == len(ends) - 1)
            last_start = times[int((1 - in_last) * (len(times) - 1))]
            steps[column] = _steps_of(times, [last_start] if last_start > times[0] else [])
        return replace(self, steps=steps)

    def arrays(self) -> dict[str, NDArray[Any]]:
        steps = {f"steps.{column}": array for column, array in self.steps.items()}
        return steps | {"blank": np.array(self.blank, np.int64)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        steps = {int(name[6:]): x for name, x in arrays.items() if name.startswith("steps.")}
        return cls(tuple(map(int, arrays["blank"])), steps)


def _is_suspect(residuals: Residuals, column: int) -> bool:
    rows, values = residuals.rows, Partition.by(hash_of(residuals.rows, [column]))
    if not _fails_on_validation(residuals, values):
        return False
    coarse = []
    if column < rows.numeric.shape[1]:
        parts = binnings(column, rows.numeric[: residuals.n_train, column])[:2]
        coarse = [Partition.of((part,), rows) for part in parts]
    if coarse and not _names_units(residuals, values, coarse[-1]):
        return False
    clusters = _clusters(residuals, [column])
    return not any(_has_effect(residuals, cells, clusters) for cells in [values, *coarse])


def _names_units(residuals: Residuals, values: Partition, bins: Partition) -> bool:
    """Whether a number is constant within a unit, or says far more by its value than by its size.

    Any other is a measurement, such as a temperature, that only happens to differ between units.
    """
    first, second = values.codes[residuals.neighbours]
    if 2 * (first == second).sum() >= len(first):  # or nothing is known of the units
        return True
    guesses = (residuals.guesses(cells, by_row=True) for cells in (values, bins))
    by_value, by_size = (residuals.gains(residuals.fitted(one))[0].mean() for one in guesses)
    return bool(by_value > _JAGGED * by_size)


def _fails_on_validation(residuals: Residuals, values: Partition) -> bool:
    """By the standard errors of independent rows, so that it is not true of a table of those."""
    guesses = residuals.guesses(values, by_row=True)
    in_train, in_valid = residuals.gains(residuals.fitted(guesses))
    if in_train.mean() < _LEAST_SHARE or in_valid.mean() > CONFIRMED_SHARE * in_train.mean():
        return False
    found = significance(residuals.agreement(guesses)[: residuals.n_train])
    variance = max(in_train.var(), in_valid.var()) * (2 / len(in_train) + 1 / len(in_valid))
    falls_short = in_train.mean() - in_valid.mean() > _FALLS_SHORT * math.sqrt(variance)
    return bool(found > LEAST_SIGNIFICANCE * math.sqrt(2) and falls_short)


def _has_effect(residuals: Residuals, cells: Partition, clusters: Folds) -> bool:
    """Whether the cells predict the rows of other units beyond chance."""
    agreement = residuals.agreement(residuals.guesses(cells))
    if residuals.clusters[0] < 0:  # without units, only validation rows are sure to lie in others
        valid = slice(residuals.n_train, None)
        return significance(agreement[valid], clusters[valid]) > _HAS_EFFECT
    return significance(agreement, clusters) > _HAS_EFFECT * math.sqrt(2)


def _harmful(
    rows: Rows, residuals: Residuals, suspects: list[int], is_late: Callable[[], bool]
) -> list[int]:
    """A column without an effect of its own may still have one together with others."""
    model = SmallModel(rows, residuals)
    clusters = _clusters(residuals, suspects)[residuals.n_train :]
    with_all = model.losses(without=())

    def are_missed(columns: list[int], by: float) -> bool:
        return significance(model.losses(without=columns) - with_all, clusters) > by

    # A column of few values can do little harm, so it gets the benefit of the doubt.
    has_many = any(_n_values(rows, column) > MOST_ONE_HOT for column in suspects)
    if not are_missed(suspects, _MISSED_TOGETHER if has_many else 0.0):
        return suspects
    harmful: list[int] = []
    for column in suspects if 1 < len(suspects) <= _MOST_TRIED_ALONE else ():
        if not is_late() and not are_missed([*harmful, column], 0.0):
            harmful.append(column)
    return harmful


def _clocks_mislead(rows: Rows, residuals: Residuals, clocks: Sequence[int]) -> bool:
    """As when training ends in a low season, whose mean every later row would get."""
    model, clusters = SmallModel(rows, residuals), residuals.clusters[residuals.n_train :]
    with_them, without = model.losses(without=()), model.losses(without=clocks)
    is_clear = significance(with_them - without, clusters) > _FALLS_SHORT
    return bool(is_clear and without.sum() < (1 - _CLOCKS_HARM) * with_them.sum())


def _any_varies(rows: Rows, besides: Sequence[int]) -> bool:
    """The libraries need one column to split."""
    columns = range(rows.numeric.shape[1] + rows.keys.shape[1])
    return any(_n_values(rows, column) > 1 for column in columns if column not in besides)


def _clusters(residuals: Residuals, columns: list[int]) -> Folds:
    """Where a row's unit is unknown, the rows with its values in `columns` stand in for it."""
    known, values = residuals.clusters, Partition.by(hash_of(residuals.rows, columns))
    return np.where(known < 0, len(known) + values.codes, known)


def _n_values(rows: Rows, column: int) -> int:
    return len(np.unique(hash_of(rows, [column])))


def _steps(residuals: Residuals, column: int) -> Floats:
    """Every later row gets the last step's mean, so validation chooses how long that step is."""
    times = residuals.rows.numeric[: residuals.n_train, column]
    train, valid = np.split(residuals.terms, [residuals.n_train])

    def distance(start: np.float32) -> float:
        last, later = train[times >= start].sum(axis=0), valid.sum(axis=0)
        return float(np.square(last[1:] / last[0] - later[1:] / later[0]).sum())

    lasts = [cut for n_parts in _LAST_STEPS for cut in quantile_cuts(times, n_parts)[-1:]]
    steps = _steps_of(ranked := np.sort(times), sorted(lasts, key=distance)[:1])
    # A training row outside the sample may lie anywhere before the first validation row.
    later = residuals.rows.numeric[residuals.n_train :, column]
    first_later = later[later > ranked[-1]].min(initial=np.inf)
    steps[0, -1] = np.nextafter(first_later, ranked[-1])
    return steps


def _steps_of(ranked: Floats, more_starts: list[np.float32]) -> Floats:
    starts = np.union1d(quantile_cuts(ranked, N_PERIODS), more_starts)
    parts = np.split(ranked, ranked.searchsorted(starts))
    return np.array([[part[-1] for part in parts], [part[len(part) // 2] for part in parts]])


class SmallModel:
    """A few boosted trees, which show in a second or so whether some columns help on validation.

    A run may load no library but its own model's, or its peak memory would mean nothing, so these
    are written in NumPy.
    """

    def __init__(self, rows: Rows, residuals: Residuals) -> None:
        """`rows` are those of `residuals`, as a model would get them."""
        self._n_train, self._terms = residuals.n_train, residuals.terms
        bins = [self._binned(column) for column in rows.numeric.T]
        for cells in map(Partition.by, rows.keys.T):
            means = residuals.guesses(cells)[:, 0]
            if cells.n_cells <= _N_BINS:  # one for each category, as a booster orders them
                means = (np.bincount(cells.codes, means) / np.bincount(cells.codes))[cells.codes]
            bins.append(self._binned(means))
        self._bins = np.stack(bins)  # (columns, rows)

    def losses(self, without: Collection[int]) -> Doubles:
        """Each validation row's squared error. The numeric columns are counted first."""
        random, terms = np.random.default_rng(0), self._terms.copy()
        train, valid = slice(self._n_train), slice(self._n_train, None)
        stride, numbers = math.ceil(self._n_train / _MOST_SPLIT_ROWS), np.arange(len(terms))
        for tree in range(_ROUNDS):
            nodes, some = np.zeros(len(terms), np.intp), slice(tree % stride, self._n_train, stride)
            their_bins, their_terms = self._bins[:, some].copy(), terms[some].copy()
            for depth in range(_DEPTH):
                drawn = random.permutation(len(self._bins))[:_MOST_COLUMNS].tolist()
                columns = [column for column in drawn if column not in without]
                if columns:
                    column, last = _splits(their_bins, columns, nodes[some], their_terms, 2**depth)
                    bins = self._bins.take((column * len(nodes)).take(nodes) + numbers)
                    nodes = 2 * nodes + (bins > last.take(nodes))
            sums = sums_by(nodes[train], terms[train], 2**_DEPTH)
            terms[:, 1:] -= (_RATE * sums[:, 1:] / (sums[:, :1] + _PENALTY))[nodes] * terms[:, :1]
        return np.asarray(np.square(terms[valid, 1:]).sum(axis=1) / terms[valid, 0])

    def _binned(self, values: NDArray[np.floating]) -> NDArray[np.uint8]:
        values = np.nan_to_num(values, nan=-np.inf)
        cuts = quantile_cuts(values[: self._n_train], _N_BINS)
        return search(cuts, values, "right").astype(np.uint8)


def _splits(
    bins: NDArray[np.uint8], columns: list[int], nodes: Folds, terms: Doubles, n_nodes: int
) -> tuple[Folds, Folds]:
    """For each node, the column and the last bin on the left at which these rows gain most."""
    starts = nodes * _N_BINS
    sums = np.stack([sums_by(starts + bins[at], terms, n_nodes * _N_BINS) for at in columns])
    left = sums.reshape(len(columns), n_nodes, _N_BINS, -1).transpose(3, 1, 0, 2).cumsum(axis=3)
    sides = left, left[..., -1:] - left  # each (terms, nodes, columns, bins)
    gains = np.add(*(np.square(side[1:]).sum(axis=0) / (side[0] + _PENALTY) for side in sides))
    best, last_left = np.divmod(gains.reshape(n_nodes, -1).argmax(axis=1), _N_BINS)
    return np.take(columns, best), last_left
