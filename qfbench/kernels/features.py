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


@kernel
def sort_by_cell(cells: Array, places: Array, order: Array) -> None:
    """A stable counting sort of the rows into `order`. `places` says where each cell begins."""
    for row in range(len(cells)):
        cell = np.uint32(cells[row])
        order[np.uint32(places[cell])] = row
        places[cell] += 1


@inline
def _worth(own: complex, cell: complex, pull: float) -> complex:
    """The weighted guess x guess and guess x signal of some rows, from the rest of their cell."""
    guess = (cell.imag - own.imag) / (cell.real - own.real + pull)
    return complex(guess * guess * own.real, guess * own.imag)


@kernel
def leave_unit_out(
    codes: Array, ends: Array, units: Array, terms: Array, pull: float, sums: Array
) -> complex:
    """Divide cells by `codes`. A row's guess is its cell's mean without its unit, pulled towards 0.

    The rows are sorted by cell and then by unit, so that the sums in use stay in the cache. `ends`
    says where each cell ends. `terms` holds a row's weight and weighted signal as a complex number.
    `sums` (2, codes), of a cell and of a unit, is zero before and after. Returns the `_worth`.
    """
    of_cell, of_unit = sums[0], sums[1]
    total, start = 0j, np.uint32(0)
    for end in ends:
        for row in range(start, end):
            of_cell[codes[row]] += terms[row]
        first = start
        while first < end:
            last = np.uint32(first + 1)
            while last < end and units[last] == units[first]:
                last = np.uint32(last + 1)
            if last == first + 1:
                total += _worth(terms[first], of_cell[codes[first]], pull)
            else:
                for row in range(first, last):
                    of_unit[codes[row]] += terms[row]
                is_long = last > first + len(of_unit)  # then the codes are fewer than the rows
                for i in range(len(of_unit) if is_long else np.int64(last - first)):
                    code = i if is_long else codes[first + i]
                    total += _worth(of_unit[code], of_cell[code], pull)
                    of_unit[code] = 0
            first = last
        is_long = end > start + len(of_cell)
        for i in range(len(of_cell) if is_long else np.int64(end - start)):
            of_cell[i if is_long else codes[start + i]] = 0
        start = end
    return total
