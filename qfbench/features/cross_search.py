"""Choosing crosses on a sample of the training rows.

A cross grows one part at a time while its gain does, from an id or from part of an earlier cross.
What it explains is then taken out of the residuals, so that the next must tell something new.
"""

from itertools import product
from operator import itemgetter

import numpy as np

from qfbench.features.cross_gains import Partition, Residuals
from qfbench.features.crosses import Cross, Crosses, Part
from qfbench.features.sample import first_rows
from qfbench.task.table import Floats, Rows, Schema, Table

_MOST_ROWS = 250_000  # the more rows, the finer the crosses that can be seen to pay
_BINS = 4, 16, 64, 256, 1024  # nested, so that finer bins of a column refine a cross
_SMOOTH_BINS = 16  # what a model learns of a single column without help
_JAGGED = 1.5  # how much more single values must explain than pairs of them
_MOST_COLUMNS, _MOST_IDS, _MOST_STARTS = 16, 4, 12
_MOST_STEPS, _LEAST_GROWTH = 6, 1.02
_MOST_MISSES = 2
# Layers learn few cells, and a smooth function of many numbers, better than such means do.
_LEAST_CELLS, _MOST_NUMERIC = 32, 3


def find_crosses(train: Table, most: int) -> Crosses:
    """A table without a useful category gets only the single values of its jagged numbers."""
    if not most:
        return Crosses()
    schema, sample = train.schema, first_rows(train, _MOST_ROWS)
    sample = sample.take(sample.weights() > 0)
    residuals = Residuals(schema, sample)
    columns = _best_columns(schema, sample, residuals)
    for choices in columns:
        smooth = [cells for cells in choices if cells.n_cells <= _SMOOTH_BINS + 1] or choices[:1]
        residuals.take_out(smooth[-1])
    found = [choices[-1].cross for choices in columns if _is_jagged(choices[-1], residuals)]
    singles = [cells for choices in columns for cells in choices]
    ids = [cells for cells in singles if _count_ids(cells.cross)][:_MOST_IDS]
    starts: list[Partition] = []
    n_misses = 0
    while ids and len(found) < most and n_misses <= _MOST_MISSES:
        cells = _grown(ids + starts[:_MOST_STARTS], singles, sample, residuals)
        is_real, cross = residuals.take_out(cells), cells.cross
        suits = 1 < len(cross) <= _count_ids(cross) + _MOST_NUMERIC and cells.n_cells > _LEAST_CELLS
        is_new = _names(cross, schema) not in [_names(earlier, schema) for earlier in found]
        if is_real and suits and is_new:
            found.append(cross)
            starts += _shortened(cross, sample)
        else:
            n_misses += 1
    return Crosses(tuple(found[:most]))


def _best_columns(schema: Schema, sample: Rows, residuals: Residuals) -> list[list[Partition]]:
    """The columns that say most on their own, best first, each from coarse to fine."""
    parts = [[Part(column)] for column in range(len(schema.categorical))]
    parts += [_binnings(column, values) for column, values in enumerate(sample.numeric.T)]
    best: list[tuple[float, list[Partition]]] = []
    for own in filter(None, parts):
        choices = [Partition.of((part,), sample) for part in own]
        best.append((max(map(residuals.gain, choices)), choices))
        best = sorted(best, key=itemgetter(0), reverse=True)[:_MOST_COLUMNS]
    return [choices for _, choices in best]


def _binnings(column: int, values: Floats) -> list[Part]:
    """Bins of equally many rows. The finest have one value each, if there are few enough values."""
    values = np.sort(values[~np.isnan(values)])
    distinct = np.unique(values)
    parts: list[Part] = []
    for n_bins in _BINS if len(distinct) > 1 else ():
        if len(distinct) <= 2 * n_bins:
            return [*parts, Part(column, distinct[1:])]
        parts.append(Part(column, np.unique(values[np.arange(1, n_bins) * len(values) // n_bins])))
    return parts


def _is_jagged(finest: Partition, residuals: Residuals) -> bool:
    """Whether a number's single values say more than pairs of neighbours, as a code's would."""
    if _count_ids(finest.cross) or finest.n_cells <= _LEAST_CELLS:
        return False
    in_pairs = Partition((), finest.codes // 2, finest.n_cells)
    is_better = residuals.gain(finest) > _JAGGED * residuals.gain(in_pairs)
    return is_better and residuals.take_out(finest)


def _grown(
    starts: list[Partition], singles: list[Partition], sample: Rows, residuals: Residuals
) -> Partition:
    """The best single column, or what the best step from it or from one of `starts` leads to."""
    gain, cells = _best(singles, residuals)
    starts = [cells, *starts]
    for _ in range(_MOST_STEPS):
        gains = ((residuals.gain(b, a), a, b) for a, b in product(starts, singles))
        best, start, step = max(gains, key=itemgetter(0))
        if best <= gain * _LEAST_GROWTH:
            break
        (new,) = step.cross
        cross = (*(part for part in start.cross if not part.shares_column(new)), new)
        # An earlier part may have been chosen by chance, or have become a burden.
        gain, cells = _best(
            [*_shortened(cross, sample)[:-1], Partition.of(cross, sample)], residuals
        )
        starts = [cells]
    return cells


def _best(choices: list[Partition], residuals: Residuals) -> tuple[float, Partition]:
    return max(((residuals.gain(cells), cells) for cells in choices), key=itemgetter(0))


def _shortened(cross: Cross, sample: Rows) -> list[Partition]:
    """The cross without each of its parts in turn."""
    others = (cross[:i] + cross[i + 1 :] for i in range(len(cross)))
    return [Partition.of(other, sample) for other in others if other]


def _count_ids(cross: Cross) -> int:
    return sum(part.edges is None for part in cross)


def _names(cross: Cross, schema: Schema) -> set[str]:
    return {part.name(schema) for part in cross}
