"""Keeping distinct numbers distinct in float32, which has about seven digits."""

from typing import NamedTuple

import numpy as np

from qfbench.task.table import Doubles

_MOST_MERGED = 0.01  # of a column's distinct values; measured ones merge now and then by chance
_ROUNDING = 1e-14  # relative; 0.1 + 0.2 and 0.3 are one value
_SAMPLE_VALUES, _LEAST_ROWS, _MOST_ROWS = 1 << 20, 256, 8192


class Offset(NamedTuple):
    value: float  # to subtract from the column: 0 unless that keeps values apart
    still_merges: bool


def sample_rows(n_columns: int) -> int:
    """How many first rows to judge by, and at most as many again from all over the table."""
    return min(max(_SAMPLE_VALUES // max(1, n_columns), _LEAST_ROWS), _MOST_ROWS)


def offset_for(sample: Doubles) -> Offset:
    values = np.unique(sample[np.abs(sample) < np.finfo(np.float32).max / 2])
    gaps = np.diff(values, prepend=-np.inf)
    values = values[(gaps >= 1) | (gaps > _ROUNDING * np.abs(values))]
    if len(values) < 2 or (merged := _merged_share(values)) <= _MOST_MERGED:
        return Offset(0.0, False)
    middle = float(values[len(values) // 2])
    if (left := _merged_share(values - middle)) < merged / 2:
        return Offset(middle, left > _MOST_MERGED)
    return Offset(0.0, True)


def merging_warning(column: object) -> str:
    return (
        f"column {column!r} has distinct numbers that float32 merges, as it has about seven "
        "digits. If the last digits matter, give them a column of their own, or read it as "
        "categories."
    )


def _merged_share(values: Doubles) -> float:
    return float(np.mean(np.diff(values.astype(np.float32)) == 0))
