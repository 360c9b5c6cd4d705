"""Target means per category: over all training rows, and with each fold left out in turn."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qfbench.features.category_counts import KeyCounts, Keys, locate
from qfbench.task.splits import salted_hash
from qfbench.task.table import Doubles, Floats

N_FOLDS = 5
#: A category's mean counts as much as the prior once it has this many rows. Fixed, as a value
#: estimated from the labels would carry each row's label into its own encoding.
SMOOTHING = 10.0

Folds = NDArray[np.intp]
_LARGEST = float(np.finfo(np.float32).max)


def folds_of(first_row: int, n_rows: int, salt: np.uint64) -> Folds:
    """The fold of each row: a hash of its number, so that chunks can be read in any order."""
    return (salted_hash(np.arange(first_row, first_row + n_rows), salt) % N_FOLDS).astype(np.intp)


@dataclass(frozen=True)
class Means:
    """keys: sorted (ids,). counts: (ids,). means: (ids, folds, outputs). prior: (folds, outputs).

    The table for new rows has a single fold, from which nothing is left out.
    """

    keys: Keys
    counts: NDArray[np.uint32]
    means: Floats
    prior: Floats

    def look_up(self, keys: Keys, folds: Folds) -> tuple[Floats, Floats]:
        """Means (rows, outputs) and counts (rows,); the prior and 0 for an unknown key."""
        places, found = locate(self.keys, keys)
        means, counts = self.prior.take(folds, axis=0), np.zeros(len(keys), np.float32)
        rows = np.flatnonzero(found)  # numbers select several times as fast as a mask
        places = places.take(rows)
        means[rows], counts[rows] = self.means[places, folds.take(rows)], self.counts.take(places)
        return means, counts


def priors(sums: Doubles) -> tuple[Doubles, Doubles]:
    """From sums (folds, 1 + outputs), each output's mean: over all folds, and without each."""

    def mean(totals: Doubles) -> Doubles:
        mass = totals[:, :1]
        return np.divide(totals[:, 1:], mass, out=np.zeros_like(totals[:, 1:]), where=mass > 0)

    others = np.stack([_other_folds(sums[None], fold)[0] for fold in range(N_FOLDS)])
    return mean(sums.sum(axis=0, keepdims=True)), mean(others)


class TargetSums:
    """Sums of weight and of weighted targets for one column's keys.

    Most ids occur once. Those need no sums per fold, as no other training row can learn from them.
    """

    def __init__(self, summary: KeyCounts, n_outputs: int) -> None:
        self._floor = summary.floor
        self._keys = summary.keys
        self._repeated = (summary.counts > 1) | (summary.floor > 0)
        # An id's place in `_fold_sums` if it is repeated, and in `_single_sums` if not.
        self._slots = np.empty(len(self._keys), np.int32)
        for group in (self._repeated, ~self._repeated):
            self._slots[group] = np.arange(group.sum())
        n_repeated = int(self._repeated.sum())
        self._counts = np.zeros(len(self._keys), np.uint32)
        self._fold_sums = np.zeros((n_repeated, N_FOLDS, 1 + n_outputs))
        self._single_sums = np.zeros((len(self._keys) - n_repeated, 1 + n_outputs), np.float32)

    def add(self, keys: Keys, folds: Folds, terms: Doubles) -> None:
        """`terms` is (rows, 1 + outputs): each row's weight, then its weighted targets."""
        places, found = locate(self._keys, keys)
        places, folds, terms = places[found], folds[found], terms[found]
        np.add.at(self._counts, places, np.uint32(1))
        repeated, slots = self._repeated[places], self._slots[places]
        np.add.at(self._fold_sums, (slots[repeated], folds[repeated]), terms[repeated])
        self._single_sums[slots[~repeated]] = _to_float32(terms[~repeated])

    def for_new_rows(self, prior: Doubles, pull: float, least_count: int) -> Means:
        sums = np.empty((len(self._keys), self._single_sums.shape[1]))
        sums[self._repeated] = self._fold_sums.sum(axis=1)
        sums[~self._repeated] = self._single_sums
        kept = self._counts >= max(least_count, self._floor + 1)
        means = _smooth(sums[kept], prior[0], pull)[:, None]
        return Means(self._keys[kept], self._counts[kept], means, _to_float32(prior))

    def for_training_rows(self, prior: Doubles, pull: float) -> Means:
        """A training row sees an id as a new row would, had that training row not been there."""
        others = self._counts[self._repeated].astype(np.int64) - 1
        kept = others > self._floor
        sums = self._fold_sums[kept]
        means = [_smooth(_other_folds(sums, fold), prior[fold], pull) for fold in range(N_FOLDS)]
        keys, counts = self._keys[self._repeated][kept], others[kept].astype(np.uint32)
        return Means(keys, counts, np.stack(means, axis=1), _to_float32(prior))


def _other_folds(sums: Doubles, fold: int) -> Doubles:
    """Added up rather than subtracted from a total, so that not even rounding leaks."""
    return sums[:, :fold].sum(axis=1) + sums[:, fold + 1 :].sum(axis=1)


def _smooth(sums: Doubles, prior: Doubles, pull: float) -> Floats:
    """The means of `sums`, with `prior` added at the weight `pull`."""
    return _to_float32((sums[:, 1:] + pull * prior) / (sums[:, :1] + pull))


def _to_float32(values: Doubles) -> Floats:
    return np.clip(values, -_LARGEST, _LARGEST).astype(np.float32)
