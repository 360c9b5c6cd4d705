"""What a partition of the rows is worth: how well the rest of a row's cell predicts its residual.

The rest is the cell's training rows outside the row's own unit. Validation rows give the second
opinion that counts, as they lie apart from the training rows in every way that test rows do.
"""

from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Rows, Schema
from qfbench.features.crosses import Cross, cross_keys
from qfbench.features.units import Folds, Units, search

SMOOTHING_ROWS = 5.0
LEAST_SIGNIFICANCE = 5.0  # in standard errors
#: Validation confirms a gain if it sees this share of it. Later rows see less even of a real one.
CONFIRMED_SHARE = 0.25
_MOST_SIGNALS = 4


class Partition(NamedTuple):
    """A cross, and the cell of each row of a sample."""

    cross: Cross
    codes: NDArray[np.int32]
    n_cells: int

    @classmethod
    def of(cls, cross: Cross, sample: Rows) -> Self:
        if len(cross) == 1 and (edges := cross[0].edges) is not None:
            return cls(cross, cross[0].codes(sample).astype(np.int32), len(edges) + 2)
        return cls.by(cross_keys(cross, sample), cross)

    @classmethod
    def by(cls, keys: NDArray[np.integer], cross: Cross = ()) -> Self:
        if len(keys) and 0 <= keys.min() <= keys.max() < 2 * len(keys):  # these need no sorting
            numbers = (np.bincount(small := keys.astype(np.intp)) > 0).cumsum(dtype=np.int32)
            return cls(cross, numbers.take(small) - 1, int(numbers[-1]))
        distinct, _ = np.unique(keys, return_counts=True)  # far faster than with the inverse
        return cls(cross, search(distinct, keys, "left").astype(np.int32), len(distinct))


class Residuals:
    """Of the target or, of several classes, of a flag for each of the commonest.

    rows:       the first `n_train` are training rows, sorted by unit. Validation rows follow.
    units:      the number of each training row's unit.
    neighbours: (2, pairs): training rows of one group, or next to each other in time.
    clusters:   as in `Units.clusters`, and -1 where a row has none.
    terms:      (rows, 1 + signals): each row's weight, then its weighted residuals.
    """

    def __init__(self, schema: Schema, train: Rows, valid: Rows | None, units: Units) -> None:
        valid = train.take(slice(0)) if valid is None else valid
        train, valid = (units.declared(_with_weight(rows)) for rows in (train, valid))
        self.n_train, self.units, self._by_row = len(train), np.arange(len(train)), units.by_row
        if not units.by_row:
            order = np.argsort(numbers := _unit_numbers(train, units), kind="stable")
            train, self.units = train.take(order), numbers[order]
        self.neighbours = _neighbours(train, units)
        self.clusters = np.r_[_clusters(train, units, 0), _clusters(valid, units, len(train))]
        rows = self.rows = Rows.join(
            [replace(one, weight=_relative(one), group=None, time=None) for one in (train, valid)]
        )
        weights, target = rows.weights(), rows.labels()
        if schema.task == "multiclass":
            commonest = np.argsort(-np.bincount(train.labels().astype(np.intp)), kind="stable")
            signals = target[:, None] == commonest[:_MOST_SIGNALS]
        else:
            signals = target[:, None] / (np.abs(target).max() or 1)
        centred = signals - np.average(signals[: len(train)], 0, weights[: len(train)])
        self.terms = np.ascontiguousarray(np.column_stack([weights, centred * weights[:, None]]))

    def signals(self) -> list[NDArray[np.complex128]]:
        """The training rows' terms for each signal: the weight, plus i times the residual."""
        terms = self.terms[: self.n_train]
        return [terms[:, 0] + 1j * column for column in terms.T[1:]]

    def guesses(self, cells: Partition, *, by_row: bool = False) -> Doubles:
        """(rows, signals). With `by_row`, a training row is left out without its unit."""
        codes, own = cells.codes[: self.n_train], self.terms[: self.n_train]
        sums = sums_by(codes, own, cells.n_cells).take(cells.codes, axis=0)
        if not (self._by_row or by_row):
            pairs = Partition.by(self.units * cells.n_cells + codes)
            own = sums_by(pairs.codes, own, pairs.n_cells).take(pairs.codes, axis=0)
        sums[: self.n_train] -= own
        return np.asarray(sums[:, 1:] / (sums[:, :1] + SMOOTHING_ROWS))

    def agreement(self, guesses: Doubles) -> Doubles:
        """(rows,): positive where a guess points the way of the residual."""
        return np.asarray(np.einsum("ij,ij->i", guesses, self.terms[:, 1:]))

    def fitted(self, guesses: Doubles) -> Doubles:
        """The guesses times the factor that suits the training rows best, as a model would."""
        train = slice(self.n_train)
        squares = np.einsum("ij,ij,i->", guesses[train], guesses[train], self.terms[train, 0])
        return np.asarray(guesses * max(0.0, self.agreement(guesses)[train].sum()) / (squares or 1))

    def gains(self, guesses: Doubles) -> tuple[Doubles, Doubles]:
        """By how much the guesses lower the squared residual of each training and validation row.

        The unit is the mean square of the training rows.
        """
        weights, values = self.terms[: self.n_train, :1], self.terms[: self.n_train, 1:]
        squares = np.einsum("ij,ij,i->i", guesses, guesses, self.terms[:, 0])
        unit = (np.square(values) / weights).sum() / self.n_train or 1
        gains = (2 * self.agreement(guesses) - squares) / unit
        return gains[: self.n_train], gains[self.n_train :]

    def take_out(self, guesses: Doubles) -> None:
        self.terms[:, 1:] -= guesses * self.terms[:, :1]


def significance(values: Doubles, clusters: Folds | None = None) -> float:
    """The mean of `values`, in its standard errors. The rows of a cluster count as one draw."""
    spread = values - values.mean()
    if clusters is not None:
        inside = clusters >= 0
        spread = np.r_[spread[~inside], np.bincount(clusters[inside], spread[inside])]
    return float(values.sum() / (np.sqrt(np.square(spread).sum()) or np.inf))


def sums_by(codes: NDArray[np.integer], terms: Doubles, n_cells: int) -> Doubles:
    """(cells, terms)."""
    if terms.shape[1] == 2:  # as complex numbers, in one pass
        sums = np.zeros((n_cells, 2))
        np.add.at(sums.view(complex)[:, 0], codes, np.ascontiguousarray(terms).view(complex)[:, 0])
        return sums
    return np.column_stack([np.bincount(codes, term, n_cells) for term in terms.T])


def _unit_numbers(train: Rows, units: Units) -> Folds:
    """With both groups and periods, all rows of a group count to the first period of any."""
    if not units.by_group:
        return units.periods(train)
    groups = Partition.by(np.asarray(train.group))
    if not units.by_time:
        return groups.codes.astype(np.intp)
    firsts = np.full(groups.n_cells, len(units.period_starts))
    np.minimum.at(firsts, groups.codes, units.periods(train))
    return firsts[groups.codes]


def _neighbours(train: Rows, units: Units) -> Folds:
    if units.by_row:
        return np.empty((2, 0), np.intp)
    places = np.asarray(train.group if units.by_group else train.time)
    order = np.argsort(places, kind="stable")
    pairs = np.stack([order[:-1], order[1:]])
    return pairs[:, np.diff(places[order]) == 0] if units.by_group else pairs


def _clusters(rows: Rows, units: Units, first: int) -> Folds:
    clusters = units.clusters(rows) if len(rows) else None
    return np.full(len(rows), -1) if clusters is None else first + clusters


def _with_weight(rows: Rows) -> Rows:
    return rows if rows.weights().all() else rows.take(rows.weights() > 0)


def _relative(rows: Rows) -> Doubles:
    return rows.weights() * len(rows) / (rows.weights().sum() or 1)
