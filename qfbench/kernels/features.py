"""The inner loops of `features`: the quantile transform, and scoring a cross of two columns."""

import numpy as np

from qfbench.kernels import Array
from qfbench.kernels.jit import TaskCounter, inline, kernel, tasks

_HALVINGS = 8
N_KNOTS = 2**_HALVINGS
#: Smaller numbers are subnormal, and slow on some processors. They count as 0.
LEAST_NORMAL = np.finfo(np.float32).smallest_normal
_TILE = 512
STRIP = 16  # columns whose knots stay in the first-level cache over a tile of rows
#: A cross has a cell for each pair of codes. With more pairs than 2 to this power, some share one.
MOST_CELL_BITS = 19


@inline
def _map_strip(values: Array, knots: Array, heights: Array, places: Array) -> None:
    """Map one row's `values` (columns,) in place. The searches advance together, to overlap."""
    for i in range(len(values)):
        places[i] = 0
    for power in range(_HALVINGS - 1, -1, -1):
        step = np.uint32(1 << power)
        for i in range(len(values)):
            places[i] += np.uint32(knots[i, np.uint32(places[i] + step)] <= values[i]) << power
    for i in range(len(values)):
        value, at = values[i], places[i]
        after, knot = min(np.uint32(at + 1), np.uint32(N_KNOTS - 1)), np.float64(knots[i, at])
        along = min(1.0, max(0.0, (value - knot) / (knots[i, after] - knot + 1e-300)))
        height = heights[i, at] + along * (heights[i, after] - heights[i, at])
        values[i] = height if value == value else 0.0


@kernel
def interpolate(
    counter: TaskCounter,
    values: Array,
    columns: Array,
    knots: Array,
    heights: Array,
    out: Array,
    places: Array,
) -> None:
    """Map `values[:, columns[i]]` to `out[:, i]`, linearly between knots. NaN becomes 0.

    `knots` (columns, N_KNOTS) ascend, and may repeat; `heights` holds the result at each. Beyond
    the first and last knot the map is flat, so huge and infinite values do no harm. `places` is
    the thread's working space: uint32 (STRIP,).
    """
    for start in tasks(counter, len(values), _TILE):
        for first in range(0, len(columns), STRIP):
            strip = slice(first, min(first + STRIP, len(columns)))
            for row in range(start, min(start + _TILE, len(values))):
                own = out[row][strip]
                for i in range(len(own)):
                    value = values[row, columns[first + i]]
                    own[i] = 0 if abs(value) < LEAST_NORMAL else value
                _map_strip(own, knots[strip], heights[strip], places)


@inline
def _move(cells: Array, terms: Array, start: int, end: int, sign: float, sums: Array) -> None:
    for row in range(start, end):
        for i in range(terms.shape[1]):
            sums[cells[row], i] += sign * terms[row, i]


@kernel
def pair_cells(first: Array, second: Array, n_second: int, n_cells: int, cells: Array) -> None:
    """Fill `cells` with one of `n_cells`, a power of two, for each pair of int32 codes."""
    for row in range(len(cells)):
        pair = np.uint64(first[row]) * np.uint64(n_second) + np.uint64(second[row])
        scattered = pair + (pair >> np.uint64(MOST_CELL_BITS)) * np.uint64(0x9E3779B1)
        cells[row] = scattered & np.uint64(n_cells - 1)


@kernel
def leave_unit_out(
    cells: Array, unit_ends: Array, terms: Array, pull: float, sums: Array
) -> tuple[float, float]:
    """A row's guess is the mean over its cell without its own unit, pulled towards 0.

    The rows are sorted by unit. `terms` (rows, 1 + signals) holds each row's weight and its
    weighted signals. `sums` has as many columns, and is zero before and after. Both are float64.
    Returns the weighted sums of guess x signal and guess x guess.
    """
    _move(cells, terms, 0, len(cells), 1.0, sums)
    agreement = squares = 0.0
    start = 0
    for end in unit_ends:
        is_alone = end == start + 1  # then it is quicker to subtract as the sums are read
        if not is_alone:
            _move(cells, terms, start, end, -1.0, sums)
        for row in range(start, end):
            cell = cells[row]
            mass = sums[cell, 0] - is_alone * terms[row, 0] + pull
            for i in range(1, terms.shape[1]):
                guess = (sums[cell, i] - is_alone * terms[row, i]) / mass
                agreement += guess * terms[row, i]
                squares += guess * guess * terms[row, 0]
        if not is_alone:
            _move(cells, terms, start, end, 1.0, sums)
        start = end
    sums[:] = 0
    return agreement, squares
