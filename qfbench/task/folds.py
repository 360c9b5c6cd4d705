"""Folds: which of the pooled rows train, validate and test in each.

A rule reads the rows' labels a chunk at a time, and follows from them alone, so that every model on
every machine gets the same folds. A fifth of a fold's other rows validate, chosen by the same rule.
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.wording import counted
from qfbench.task.splits import GroupStarts, Parts, cut_in_order, hash_numbers, permute
from qfbench.task.table import Rows, Schema

TRAIN, VALID, TEST, UNUSED = range(4)
#: Added to the role of a row that is left out, because its group began in an earlier part.
LEFT_OUT = 4

#: Reads all rows anew, in chunks. They need no features.
Labels = Callable[[], Iterator[Rows]]

_SEED = 0x464F_4C44
_TRAIN_TO_VALID = [4, 1]
_MOST_UNITS = 1 << 16


class FoldRule(Protocol):
    def roles(self, fold: int) -> Iterator[Parts]:
        """For each chunk, the role of each row in this fold: `TRAIN`, `VALID` and so on."""


def fold_rule(labels: Labels, schema: Schema, n_folds: int, *, groups_apart: bool) -> FoldRule:
    """Raises `InputError` if the rows cannot fill the folds. See `Manifest.groups_apart`."""
    first = next(labels())
    if first.time is not None:
        return _Rolling(labels, n_folds, groups_apart and first.group is not None)
    if first.group is not None:
        return _ByGroup(labels, n_folds)
    return _Stratified(labels, schema, n_folds)


def with_validation(roles: NDArray[np.uint8], classes: NDArray[Any]) -> NDArray[np.uint8]:
    """A publisher's fold, in which a fifth of each class's training rows validate."""
    own = np.flatnonzero(roles == TRAIN)
    lined_up = own[np.lexsort([hash_numbers(own, _SEED), classes[own]])]
    roles, step = roles.copy(), sum(_TRAIN_TO_VALID)
    roles[lined_up[step - 1 :: step]] = VALID
    return roles


class _Stratified:
    """The rows line up class by class, each class in a seeded order, and are dealt out in turn."""

    def __init__(self, labels: Labels, schema: Schema, n_folds: int) -> None:
        self._labels, self._n_classes, self._n_folds = labels, schema.n_classes, n_folds
        self._counts = np.zeros(max(1, schema.n_classes), np.intp)
        for rows in labels():
            self._counts += np.bincount(self._classes(rows), minlength=len(self._counts))
        rarest = min(np.flatnonzero(self._counts).tolist(), key=self._counts.__getitem__)
        if (count := int(self._counts[rarest])) < n_folds:
            whose = f"its class {schema.classes[rarest]!r}" if schema.classes else "it"
            raise InputError(
                f"{whose} has {counted(count, 'row')}, and each fold needs one to test on. "
                "Choose fewer folds, or add rows."
            )

    def roles(self, fold: int) -> Iterator[Parts]:
        starts, dealt = np.cumsum(self._counts) - self._counts, np.zeros_like(self._counts)
        for rows in self._labels():
            classes, places = self._classes(rows), np.empty(len(rows), np.intp)
            for label in np.unique(classes).tolist():
                own = np.flatnonzero(classes == label)
                numbers = dealt[label] + np.arange(len(own))
                within = permute(numbers, int(self._counts[label]), _SEED + label)
                places[own] = starts[label] + within.astype(np.intp)
                dealt[label] += len(own)
            tested_before = (places - fold + self._n_folds - 1) // self._n_folds
            validates = (places - tested_before) % sum(_TRAIN_TO_VALID) == 0
            yield np.where(places % self._n_folds == fold, TEST, np.where(validates, VALID, TRAIN))

    def _classes(self, rows: Rows) -> Parts:
        return rows.labels().astype(np.intp) if self._n_classes else np.zeros(len(rows), np.intp)


class _ByGroup:
    """The groups form a seeded ring. A fold tests on one stretch, and validates just before it."""

    def __init__(self, labels: Labels, n_folds: int) -> None:
        self._labels, self._units = labels, _Units(labels, self._keys)
        if len(self._units) < n_folds:
            raise InputError(
                f"it has {counted(len(self._units), 'group')}, and each fold needs one to test "
                "on. Choose fewer folds."
            )
        self._folds = cut_in_order(self._units.counts, [1] * n_folds)

    def roles(self, fold: int) -> Iterator[Parts]:
        roles = np.full(len(self._units), TEST)
        others = np.r_[np.flatnonzero(self._folds > fold), np.flatnonzero(self._folds < fold)]
        roles[others] = cut_in_order(self._units.counts[others], _TRAIN_TO_VALID)
        return (roles[self._units.of(self._keys(rows))] for rows in self._labels())

    @staticmethod
    def _keys(rows: Rows) -> NDArray[np.uint64]:
        return hash_numbers(np.asarray(rows.group), _SEED)


class _Rolling:
    """Time is cut into one period more than there are folds, and the first is never tested on."""

    def __init__(self, labels: Labels, n_folds: int, groups_apart: bool) -> None:
        self._labels, self._units = labels, _Units(labels, self._times)
        if len(self._units) < n_folds + 2:
            raise InputError(
                f"it has {counted(len(self._units), 'distinct time')}, and they need "
                f"{n_folds + 2}: one for each to test on, and two earlier ones. Choose fewer folds."
            )
        self._periods = cut_in_order(self._units.counts, [1] * (n_folds + 1))
        if self._periods[1]:  # the first fold needs one moment to train on, and one to validate
            counts = self._units.counts[2:]
            self._periods = np.r_[0, 0, 1 + cut_in_order(counts, [1] * n_folds)]
        self._starts = None
        if groups_apart:
            self._starts = GroupStarts((rows.group, rows.time) for rows in labels())

    def roles(self, fold: int) -> Iterator[Parts]:
        roles, earlier = np.where(self._periods == fold + 1, TEST, UNUSED), self._periods <= fold
        roles[earlier] = cut_in_order(self._units.counts[earlier], _TRAIN_TO_VALID)
        for rows in self._labels():
            own = roles[self._units.of(self._times(rows))]
            if self._starts is not None:
                own[own != roles[self._units.of(self._starts.of(rows.group))]] += LEFT_OUT
            yield own

    @staticmethod
    def _times(rows: Rows) -> NDArray[np.float64]:
        times = np.asarray(rows.time)
        if np.isnan(times).any():
            raise InputError(
                "some rows of its --valid or --test file have no time. Give each row one, and "
                "import it again with --force."
            )
        return times


class _Units:
    """The distinct keys in order, with their rows. To bound memory, neighbours may be one unit."""

    def __init__(self, labels: Labels, keys_of: Callable[[Rows], NDArray[Any]]) -> None:
        lowest, counts, has_merged = None, np.empty(0, np.int64), False
        for keys in map(keys_of, labels()):
            every = keys if lowest is None else np.concatenate([lowest, keys])
            lowest, places = np.unique(every, return_inverse=True)
            counts = np.bincount(places, np.r_[counts, np.ones(len(keys))]).astype(np.int64)
            if len(lowest) > _MOST_UNITS:
                merged = (np.cumsum(counts) - counts) * (_MOST_UNITS // 2) // counts.sum()
                firsts = np.unique(merged, return_index=True)[1]
                lowest, counts = lowest[firsts], np.add.reduceat(counts, firsts)
                has_merged = True
        self._lowest, self.counts = np.asarray(lowest), counts
        if has_merged:  # a later key may have cut a merged unit, whose rows all stayed on the left
            counts[:] = 0
            for keys in map(keys_of, labels()):
                counts += np.bincount(self.of(keys), minlength=len(counts))

    def __len__(self) -> int:
        return len(self.counts)

    def of(self, keys: NDArray[Any]) -> Parts:
        return np.searchsorted(self._lowest, keys, side="right") - 1
