"""Choosing crosses on a sample of the training rows, and checking them on validation rows.

A cross grows one part at a time while its gain does, from an id or from part of an earlier cross.
What it explains is then taken out of the residuals, so that the next must tell something new.
"""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from operator import itemgetter

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Schema
from qfbench.features.crosses import Cross, Crosses, Part, binnings
from qfbench.features.residuals import (
    CONFIRMED_SHARE,
    LEAST_SIGNIFICANCE,
    SMOOTHING_ROWS,
    Partition,
    Residuals,
    significance,
)
from qfbench.features.units import Folds
from qfbench.kernels.features import leave_unit_out, sort_by_cell
from qfbench.kernels.jit import in_parallel

_SMOOTH_BINS = 16  # what a model learns of a single column without help
_JAGGED = 1.5  # how much more single values must explain than pairs of them
_MOST_COLUMNS, _MOST_IDS, _MOST_STARTS = 16, 4, 12
_MOST_STEPS, _LEAST_GROWTH = 6, 1.02
_MOST_MISSES = 2
_RUNNER_UP = 1 / 3  # of the best first step's gain
_LEAST_SHARE = 0.0005  # of the residuals' sum of squares
# Layers learn few cells, and a smooth function of many numbers, better than such means do.
_LEAST_CELLS, _MOST_NUMERIC = 32, 3


class _Late(Exception):
    """The search has used its share of the time."""


def find_crosses(
    schema: Schema,
    residuals: Residuals,
    most: int,
    is_late: Callable[[], bool],
    barred: Collection[int],
    n_threads: int,
) -> Crosses:
    """Those found before it grew late. `barred` are numeric columns that may be in none.

    A table without a useful category gets only the single values of its jagged numbers.
    """
    search = _Search(schema, residuals, is_late, n_threads)
    with suppress(_Late):
        search.run(most, barred)
    return Crosses(tuple(search.found[:most]))


class _Search:
    def __init__(
        self, schema: Schema, residuals: Residuals, is_late: Callable[[], bool], n_threads: int
    ) -> None:
        self.found: list[Cross] = []
        self._schema, self._residuals, self._is_late = schema, residuals, is_late
        self._rows = residuals.rows
        self._n_threads, self._signals = n_threads, residuals.signals()
        self._singles: list[Partition] = []
        #: The last known gain of each single column within a start, by the start's name.
        self._known: dict[frozenset[str], list[float]] = {}

    def run(self, most: int, barred: Collection[int]) -> None:
        columns = self._best_columns(barred)
        for choices in columns:
            smooth = [cells for cells in choices if cells.n_cells <= _SMOOTH_BINS + 2]
            self._take_out((smooth or choices[:1])[-1])
        for choices in columns:
            if self._is_jagged(choices[-1]):
                self.found.append(choices[-1].cross)
        self._singles = [cells for choices in columns for cells in choices]
        ids = [cells for cells in self._singles if _count_ids(cells.cross)][:_MOST_IDS]
        pairs = self._pairs_of_ids(ids)
        try:
            self._grow_all(ids, most)
        finally:
            self.found += filter(self._is_new, pairs)

    def _grow_all(self, ids: list[Partition], most: int) -> None:
        starts: list[Partition] = []
        n_misses = 0
        while ids and len(self.found) < most and n_misses <= _MOST_MISSES:
            cells = self._grown(ids + starts)
            is_real, cross = self._take_out(cells), cells.cross
            suits = 1 < len(cross) <= _count_ids(cross) + _MOST_NUMERIC
            if is_real and suits and cells.n_cells > _LEAST_CELLS and self._is_new(cross):
                self.found.append(cross)
                starts = [*starts, *self._shortened(cross, len(cross))][:_MOST_STARTS]
            else:
                n_misses += 1

    def _pairs_of_ids(self, ids: list[Partition]) -> list[Cross]:
        """Those that gain nearly as much as any step does, before a cross is taken out.

        Customer x product leaves little of customer x kind of product in the residuals. Yet a
        model needs that pair too, for the many rows whose finer cell is new.
        """
        if not ids:
            return []
        least, gains = _RUNNER_UP * self._best_step(ids)[0], {}
        for start in ids:
            for other, gain in zip(
                self._singles, self._known[self._name(start.cross)], strict=True
            ):
                if _count_ids(other.cross) and other is not start and gain > least:
                    gains[tuple(sorted(start.cross + other.cross))] = gain
        best = sorted(gains, key=gains.__getitem__, reverse=True)[:_MOST_IDS]
        each = map(self._joined, best)
        return [one.cross for one in each if one.n_cells > _LEAST_CELLS and self._judged(one)[0]]

    def _gains(self, choices: list[Partition], within: Partition | None = None) -> list[float]:
        """By how much each choice's cells, or their pairs with `within`, can lower the squares."""
        if self._is_late():
            raise _Late
        n_rows = self._residuals.n_train
        whole = slice(n_rows), np.array([n_rows], np.uint32)
        order, ends = _by_cell(within, n_rows) if within else whole
        units, signals = self._residuals.units[order], [one[order] for one in self._signals]
        gains, tasks = [0.0] * len(choices), enumerate(choices)

        def work(_: object) -> None:
            for number, cells in tasks:
                rows = cells.codes[order].view(np.uint32), ends, units
                sums = np.zeros((2, cells.n_cells), complex)
                worth = sum(leave_unit_out(*rows, one, SMOOTHING_ROWS, sums) for one in signals)
                gains[number] = max(0.0, worth.imag) ** 2 / (worth.real or 1)

        in_parallel(self._n_threads, work)
        return gains

    def _take_out(self, cells: Partition) -> bool:
        """Remove what the cells explain. True if that is real."""
        is_real, guesses = self._judged(cells)
        self._residuals.take_out(guesses)
        self._signals = self._residuals.signals()
        return is_real

    def _judged(self, cells: Partition) -> tuple[bool, Doubles]:
        """Whether the cells' gain is no chance, no trifle and confirmed; and their guesses."""
        residuals, train = self._residuals, slice(self._residuals.n_train)
        guesses = residuals.fitted(residuals.guesses(cells))
        in_train, in_valid = residuals.gains(guesses)
        # Each pair of rows in a cell counts twice, which doubles the variance.
        found = significance(residuals.agreement(guesses)[train], residuals.clusters[train])
        is_real = found > LEAST_SIGNIFICANCE * math.sqrt(2)
        is_confirmed = not len(in_valid) or in_valid.mean() > CONFIRMED_SHARE * in_train.mean()
        return bool(is_real and in_train.mean() > _LEAST_SHARE and is_confirmed), guesses

    def _best_columns(self, barred: Collection[int]) -> list[list[Partition]]:
        """The columns that say most on their own, best first, each from coarse to fine."""
        train = self._rows.take(slice(self._residuals.n_train))
        varying = np.flatnonzero((train.keys != train.keys[0]).any(axis=0)).tolist()
        numeric = (at for at in range(len(self._schema.numeric)) if at not in barred)
        parts = [[Part(column)] for column in varying]
        parts += [binnings(column, train.numeric[:, column]) for column in numeric]
        best: list[tuple[float, list[Partition]]] = []
        for own in filter(None, parts):
            choices = [Partition.of((part,), self._rows) for part in own]
            best.append((max(self._gains(choices)), choices))
            best = sorted(best, key=itemgetter(0), reverse=True)[:_MOST_COLUMNS]
        return [choices for _, choices in best]

    def _is_jagged(self, finest: Partition) -> bool:
        """Whether a number's single values say more than pairs of neighbours, as a code's would."""
        if _count_ids(finest.cross) or finest.n_cells <= _LEAST_CELLS + 1:
            return False
        in_pairs = Partition((), (finest.codes + 1) // 2, finest.n_cells)
        alone, paired = self._gains([finest, in_pairs])
        return alone > _JAGGED * paired and self._take_out(finest)

    def _grown(self, starts: list[Partition]) -> Partition:
        """The best single column, or where the best step from it or from one of `starts` leads."""
        gain, cells = self._best(self._singles)
        starts = [cells, *starts]
        for _ in range(_MOST_STEPS):
            best, start, step = self._best_step(starts)
            if best <= gain * _LEAST_GROWTH:
                break
            (new,) = step.cross
            cross = (*(part for part in start.cross if not part.shares_column(new)), new)
            # An earlier part may have been chosen by chance, or have become a burden.
            gain, cells = self._best([*self._shortened(cross, len(cross) - 1), self._joined(cross)])
            if 2 * cells.n_cells > len(self._rows):  # any finer, and few new rows have a known cell
                break
            starts = [cells]
        return cells

    def _best_step(self, starts: list[Partition]) -> tuple[float, Partition, Partition]:
        """Gains seldom rise as more is taken out, so a step far behind is not measured again."""
        singles = self._singles
        known = [
            self._known.setdefault(self._name(start.cross), [math.inf] * len(singles))
            for start in starts
        ]
        best, hopes = (-1.0, starts[0], singles[0]), np.array(known)
        while hopes.max() > best[0]:
            i = int(hopes.max(axis=1).argmax())
            # A start's likeliest steps are measured together, as its rows must be sorted first.
            steps = np.flatnonzero((hopes[i] > best[0]) & (hopes[i] >= hopes[i].max() / 2))
            gains = self._gains([singles[j] for j in steps], starts[i])
            for j, gain in zip(steps, gains, strict=True):
                known[i][j], hopes[i, j] = gain, -1
                best = max(best, (gain, starts[i], singles[j]), key=itemgetter(0))
        return best

    def _best(self, choices: list[Partition]) -> tuple[float, Partition]:
        return max(zip(self._gains(choices), choices, strict=True), key=itemgetter(0))

    def _shortened(self, cross: Cross, n_parts: int) -> list[Partition]:
        """The cross without each of its first `n_parts` in turn."""
        others = (cross[:i] + cross[i + 1 :] for i in range(n_parts))
        return [self._joined(other) for other in others if other]

    def _joined(self, cross: Cross) -> Partition:
        """`Partition.of`, from the cells of the single columns."""
        keys, n_keys = np.zeros(len(self._rows), np.int64), 1
        for part in cross:
            single = next(one for one in self._singles if one.cross[0] is part)
            if len(cross) == 1:
                return single
            if n_keys * single.n_cells >= 1 << 63:
                _, keys[:], n_keys = Partition.by(keys)
            keys, n_keys = keys * single.n_cells + single.codes, n_keys * single.n_cells
        return Partition.by(keys, cross)

    def _is_new(self, cross: Cross) -> bool:
        return self._name(cross) not in map(self._name, self.found)

    def _name(self, cross: Cross) -> frozenset[str]:
        return frozenset(part.name(self._schema) for part in cross)


def _by_cell(cells: Partition, n_rows: int) -> tuple[Folds, NDArray[np.uint32]]:
    """The first rows in the order of their cells, and where those end.

    A row that is alone in its cell has no guess, and is left out.
    """
    codes, order = cells.codes[:n_rows], np.empty(n_rows, np.intp)
    sizes = np.bincount(codes)
    is_shared = sizes > 1
    ends = (sizes * is_shared).cumsum()
    sort_by_cell(codes, np.where(is_shared, ends - sizes, n_rows - 1), order)
    return order[: ends[-1]], ends[is_shared].astype(np.uint32)


def _count_ids(cross: Cross) -> int:
    return sum(part.edges is None for part in cross)
