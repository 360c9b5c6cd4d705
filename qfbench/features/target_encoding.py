"""Target encoding: each category's mean target and count, in bounded memory.

`count_keys` finds a column's commonest categories in a first pass. `TargetSums` adds up their
targets by fold in a second. `Smoother` turns those sums into tables of `Means`: one for new rows,
and one for training rows, in which each fold sees only the other folds.
"""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Floats, Table, chunks
from qfbench.features.units import Folds, Units, search

Keys = NDArray[np.uint64]

#: A column with at most this many values is one-hot encoded instead.
MOST_ONE_HOT = 16
#: A category's mean counts as much as the prior once it has this many rows. Fixed, as a value
#: estimated from the labels would carry each row's label into its own encoding.
SMOOTHING = 10.0
#: A category with fewer rows counts as unseen. Else a model would hold one row's text and label.
LEAST_COUNT = 2

_LARGEST = float(np.finfo(np.float32).max)
_BLOCK_IDS = 16_384  # worked on at a time, to bound the temporary arrays
_LEAST_CAPACITY = 1024


def locate(known: Keys, keys: Keys) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Each key's place in the sorted array `known`, and whether it is really there."""
    places = search(known, keys, "left")
    found = known.take(places, mode="clip") == keys if len(known) else np.zeros(len(keys), bool)
    return places, found


@dataclass
class KeyCounts:
    """The commonest keys of a column, sorted (a Misra-Gries summary).

    Every key that occurs more than `floor` times is here, with a count that is at most `floor`
    too low. The floor stays 0 until the summary is cut, as it is past `capacity` keys.
    """

    capacity: int
    keys: Keys = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    floor: int = 0

    def add(self, column: Keys) -> None:
        keys, counts = np.unique(column, return_counts=True)
        places, found = locate(self.keys, keys)
        self.counts[places[found]] += counts[found]
        self.keys = np.insert(self.keys, places[~found], keys[~found])
        self.counts = np.insert(self.counts, places[~found], counts[~found])
        self.cut_to(self.capacity)

    def cut_to(self, n_keys: int) -> None:
        excess = len(self.keys) - n_keys
        if excess > 0:
            cut = int(np.partition(self.counts, excess - 1)[excess - 1])
            kept = self.counts > cut
            self.keys, self.counts = self.keys[kept], self.counts[kept] - cut
            self.floor += cut

    @property
    def repeated(self) -> Keys:
        return self.keys[self.counts >= LEAST_COUNT]

    def has_at_most(self, n_keys: int) -> bool:
        return self.floor == 0 and len(self.keys) <= n_keys


def count_keys(
    table: Table, capacity: int, in_all: int | None = None, is_late: Callable[[], bool] = bool
) -> tuple[list[KeyCounts], int]:
    """One summary per categorical column, and the chunks that were read before it grew late.

    The columns share the capacity `in_all`, so one with few keys leaves more to the others.
    Rows of no weight do not count.
    """
    columns = [KeyCounts(capacity) for _ in table.schema.categorical]
    n_chunks = 0
    for _, rows in chunks(table) if columns else ():
        keys = rows.keys if rows.weight is None else rows.keys[rows.weight > 0]
        for index, column in enumerate(columns):
            column.add(keys[:, index])
        if in_all is not None:
            _share(columns, in_all)
        n_chunks += 1
        if n_chunks < len(table.chunk_sizes) and is_late():
            break
    return columns, n_chunks


def _share(columns: list[KeyCounts], in_all: int) -> None:
    """Cut the largest summaries to one size, at which all of them fit."""
    for n_before, column in enumerate(sorted(columns, key=lambda one: len(one.keys))):
        column.cut_to(max(_LEAST_CAPACITY, in_all // (len(columns) - n_before)))
        in_all -= len(column.keys)


@dataclass(frozen=True)
class Means:
    """keys: sorted (ids,). values: (ids, folds, width). unseen: (folds, width).

    The table for new rows has a single fold, from which nothing is left out.
    """

    keys: Keys
    values: Floats
    unseen: Floats

    def look_up(self, keys: Keys, folds: Folds) -> Floats:
        """(rows, width)."""
        places, found = locate(self.keys, keys)
        if not len(self.keys):
            return self.unseen.take(folds, axis=0)
        n_folds, width = self.unseen.shape
        out = self.values.reshape(-1, width).take(places * n_folds + folds, axis=0, mode="clip")
        rows = np.flatnonzero(~found)  # numbers select several times as fast as a mask
        out[rows] = self.unseen.take(folds.take(rows), axis=0)
        return out


class Smoother:
    """Turns sums into the means and counts that some readers get: each fold's rows, or new rows.

    Sums are (terms, ids, folds). The terms are the rows, their weight, and their weighted targets.
    A fold that a reader must not see gets the factor 0, so that not even rounding leaks.
    """

    def __init__(self, totals: Doubles, units: Units, smoothing: float, *, for_new: bool) -> None:
        """`totals` (terms, folds) are the sums over all rows."""
        readers = slice(-1, None) if for_new else slice(-1)
        visibility = units.visibility()
        self._visibility, self._units, self._for_new = visibility[:, readers], units, for_new
        self._pull = smoothing * totals[1].sum() / max(totals[0].sum(), 1)  # the prior's weight
        # Sums over some folds are scaled to all, so that a mean is smoothed as a new row's is.
        n_folds = visibility.sum(axis=2)
        shares = np.ones_like(n_folds) if units.by_row else n_folds / n_folds[:, -1:]
        self._scales = _ratio(np.ones_like(shares), shares)[:, readers]  # (kinds of mean, readers)
        # The first period has no earlier one, and takes its prior from those that follow.
        seen, others = totals @ self._visibility[0].T, totals @ units.others()[readers].T
        seen = np.where(seen[1] > 0, seen, others)
        self._prior = _ratio(seen[2:], seen[1])[:, None]  # (outputs, 1, readers)

    def table(self, keys: Keys, sums: Doubles, least_count: int) -> Means:
        """An id is unseen for each reader that sees fewer than `least_count` of its rows."""
        unseen = self._values(np.zeros((len(sums), 1, sums.shape[2])), 1)[0]
        values = np.empty((len(keys), *unseen.shape), np.float32)
        for start in range(0, len(keys), _BLOCK_IDS):
            block = slice(start, start + _BLOCK_IDS)
            values[block] = self._values(sums[:, block], least_count)
        return Means(keys, values, unseen)

    def _values(self, sums: Doubles, least_count: int) -> Floats:
        """(ids, readers, width): for each kind of mean, its outputs and then a log count."""
        each, parts = [sums @ weights.T for weights in self._visibility], []
        if self._units.by_row and not self._for_new:  # a count has no label, so only the row goes
            each[0][0] = sums[0].sum(axis=1, keepdims=True) - 1
        is_known = each[0][0] >= least_count
        for seen, scale in zip(each, self._scales, strict=True):
            seen *= is_known * scale
            counts, mass, targets = seen[0], seen[1], seen[2:]
            means = _ratio(targets + self._pull * self._prior, mass + self._pull)
            means = np.where(is_known, means, self._prior).clip(-_LARGEST, _LARGEST)
            parts += [*means, np.log1p(counts.astype(np.float32))]
        return np.stack(parts, axis=2, dtype=np.float32)


class TargetSums:
    """The sums by fold for one column's keys."""

    def __init__(self, summary: KeyCounts, n_terms: int, n_folds: int) -> None:
        self._least_count = max(LEAST_COUNT, summary.floor + 1)
        self._keys = summary.keys if summary.floor else summary.repeated
        self._fold_sums = np.zeros((n_terms, len(self._keys), n_folds))

    def add(self, keys: Keys, folds: Folds, terms: Doubles) -> None:
        """`terms` is (terms, rows)."""
        places, found = locate(self._keys, keys)
        rows = np.flatnonzero(found)
        cells = places[rows] * self._fold_sums.shape[2] + folds[rows]
        for sums, term in zip(self._fold_sums, terms, strict=True):
            np.add.at(sums.reshape(-1), cells, term[rows])

    def means(self, smoother: Smoother) -> Means:
        """A training row sees an id as a new row would, had its unit not been there.

        Past the floor every id is kept, so whether one is known says nothing of the row's own unit.
        """
        kept = self._fold_sums[0].sum(axis=1) >= self._least_count
        sums = self._fold_sums if kept.all() else self._fold_sums[:, kept]
        return smoother.table(self._keys[kept], sums, self._least_count)

    def lie_in_one_fold(self) -> bool:
        """Whether each id does, as the ids of the units themselves do."""
        return bool((np.count_nonzero(self._fold_sums[0], axis=1) <= 1).all())


def _ratio(sums: Doubles, mass: Doubles) -> Doubles:
    return np.divide(sums, mass, out=np.zeros_like(sums), where=mass > 0)
