"""The rows that statistics are fitted on, and those that judge them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qfbench.task.table import Rows, Table, chunks, count_rows

_SAMPLE_VALUES = 1 << 22
_LEAST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 8192, 100_000


def first_rows(train: Table, most_rows: int = _MOST_SAMPLE_ROWS) -> Rows:
    """A sample of bounded size. A training table is shuffled, so its first rows are a fair one."""
    size = _sample_size(train, most_rows)
    arrays: dict[str, Any] = {"weight": np.ones(size)}
    for start, rows in chunks(train):
        for name, part in vars(rows).items():
            if part is not None:
                if name not in arrays:
                    arrays[name] = np.empty((size, *part.shape[1:]), part.dtype)
                arrays[name][start : start + len(rows)] = part[: size - start]
        if start + len(rows) >= size:
            break
    return Rows(**arrays)


def spread_rows(table: Table, most_rows: int) -> Rows:
    """A sample of bounded size from all over a table that need not be shuffled."""
    size = _sample_size(table, most_rows, _SAMPLE_VALUES // 2)
    chosen, sizes = spread_sample(np.array(table.chunk_sizes), size)
    pairs = zip(chosen.tolist(), sizes.tolist(), strict=True)
    return Rows.join([evenly(table.chunk(chunk), size) for chunk, size in pairs])


def spread_sample(sizes: NDArray[np.intp], n_rows: int) -> tuple[NDArray[np.intp], ...]:
    """Evenly spaced chunks, and how many rows to take of each: fair even for a sorted table."""
    n_chunks = min(len(sizes), max(16, math.ceil(n_rows / sizes.max())))
    chosen = np.linspace(0, len(sizes) - 1, n_chunks).astype(np.intp)
    share = min(1.0, n_rows / sizes[chosen].sum())
    return chosen, np.ceil(sizes[chosen] * share).astype(np.intp)


def evenly(rows: Rows, n_rows: int) -> Rows:
    return rows.take(np.linspace(0, len(rows) - 1, n_rows).astype(np.intp))


def _sample_size(table: Table, most_rows: int, n_values: int = _SAMPLE_VALUES) -> int:
    schema = table.schema
    fitting = n_values // max(1, len(schema.numeric) + 2 * len(schema.categorical))
    return min(count_rows(table), max(_LEAST_SAMPLE_ROWS, min(fitting, most_rows)))
