"""What the other rows of its cell say about each row."""

import numpy as np

from qfbench.kernels import Array
from qfbench.kernels.jit import inline, kernel

#: With more pairs of codes than 2 to this power, some share their sums.
MOST_CELL_BITS = 19


@inline
def _cell(first: Array, second: Array, n_second: int, row: int, sums: Array) -> int:
    """The number of cells in `sums` is a power of two."""
    pair = np.uint64(first[row]) * np.uint64(n_second) + np.uint64(second[row])
    scattered = pair + (pair >> np.uint64(MOST_CELL_BITS)) * np.uint64(0x9E3779B1)
    return int(np.intp(scattered & np.uint64(len(sums) - 1)))


@kernel
def leave_one_out(
    first: Array, second: Array, n_second: int, terms: Array, pull: float, sums: Array, out: Array
) -> tuple[float, float]:
    """A row's guess is the mean of the other rows with its pair of int32 codes, pulled towards 0.

    `terms` (rows, 1 + signals) holds each row's weight and its weighted signals. `sums` has as many
    columns, and is zero before and after. All of these are float64. The guesses go to `out`
    (rows, signals), if it has rows. Returns the weighted sums of guess x signal and guess x guess.
    """
    n_rows, n_terms = terms.shape
    for row in range(n_rows):
        cell = _cell(first, second, n_second, row, sums)
        for i in range(n_terms):
            sums[cell, i] += terms[row, i]
    agreement = squares = 0.0
    for row in range(n_rows):
        cell = _cell(first, second, n_second, row, sums)
        mass = sums[cell, 0] - terms[row, 0] + pull
        for i in range(1, n_terms):
            guess = (sums[cell, i] - terms[row, i]) / mass
            agreement += guess * terms[row, i]
            squares += guess * guess * terms[row, 0]
            if len(out):
                out[row, i - 1] = guess
    sums[:] = 0
    return agreement, squares
