"""A piecewise-linear map of each column, through its own knots."""

from qfbench.forest.kernels.jit import kernel
from qfbench.forest.kernels.layout import Array
from qfbench.forest.kernels.threads import Ticket, claim

N_KNOTS = 256  # a power of two: the search below halves it
_TILE = 512
_STRIP = 16  # columns whose knots stay in the first-level cache over a tile of rows


@kernel
def interpolate(
    ticket: Ticket, values: Array, columns: Array, knots: Array, levels: Array, out: Array
) -> None:
    """Map `values[:, columns[i]]` to `out[:, i]`. A gap becomes 0.

    `knots` (columns, N_KNOTS) ascend, and may repeat; `levels` holds the result at each. Beyond the
    first and last knot the map is flat, so huge and infinite values do no harm.
    """
    start = claim(ticket) * _TILE
    while start < len(values):
        for first in range(0, len(columns), _STRIP):
            for row in range(start, min(start + _TILE, len(values))):
                for i in range(first, min(first + _STRIP, len(columns))):
                    value, own = values[row, columns[i]], knots[i]
                    at = 0
                    for power in range(7, -1, -1):
                        at += (own[at + (1 << power)] <= value) << power
                    level = levels[i, at]
                    if at < N_KNOTS - 1 and value > own[at]:
                        along = (0.5 * value - 0.5 * own[at]) / (0.5 * own[at + 1] - 0.5 * own[at])
                        level += along * (levels[i, at + 1] - level)
                    out[row, i] = level if value == value else 0.0
        start = claim(ticket) * _TILE
