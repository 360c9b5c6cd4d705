"""What the rows of its cell that lie in other units say about each row."""

import numpy as np

from qfbench.kernels import Array
from qfbench.kernels.jit import inline, kernel

#: With more pairs of codes than 2 to this power, some share their sums.
MOST_CELL_BITS = 19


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
