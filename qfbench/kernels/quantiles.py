"""A piecewise-linear map of each column, through its own knots."""

import numpy as np

from qfbench.kernels import Array
from qfbench.kernels.jit import inline, kernel
from qfbench.kernels.threads import Ticket, claim

_HALVINGS = 8
N_KNOTS = 2**_HALVINGS
#: Smaller numbers are subnormal, and slow on some processors. They count as 0.
LEAST_NORMAL = np.finfo(np.float32).smallest_normal
_TILE = 512
STRIP = 16  # columns whose knots stay in the first-level cache over a tile of rows


@inline
def _map_strip(values: Array, knots: Array, levels: Array, places: Array) -> None:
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
        level = levels[i, at] + along * (levels[i, after] - levels[i, at])
        values[i] = level if value == value else 0.0


@kernel
def interpolate(
    ticket: Ticket,
    values: Array,
    columns: Array,
    knots: Array,
    levels: Array,
    out: Array,
    places: Array,
) -> None:
    """Map `values[:, columns[i]]` to `out[:, i]`. A missing value becomes 0.

    `knots` (columns, N_KNOTS) ascend, and may repeat; `levels` holds the result at each. Beyond the
    first and last knot the map is flat, so huge and infinite values do no harm. `places` is the
    thread's working space: uint32 (STRIP,).
    """
    start = claim(ticket) * _TILE
    while start < len(values):
        for first in range(0, len(columns), STRIP):
            strip = slice(first, min(first + STRIP, len(columns)))
            for row in range(start, min(start + _TILE, len(values))):
                own = out[row][strip]
                for i in range(len(own)):
                    value = values[row, columns[first + i]]
                    own[i] = 0 if abs(value) < LEAST_NORMAL else value
                _map_strip(own, knots[strip], levels[strip], places)
        start = claim(ticket) * _TILE
