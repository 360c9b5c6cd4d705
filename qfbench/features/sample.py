"""The rows that statistics are fitted on."""

import numpy as np

from qfbench.task.table import Rows, Table, chunks, count_rows

_SAMPLE_VALUES = 1 << 22
_LEAST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 8192, 100_000


def first_rows(train: Table, most_rows: int = _MOST_SAMPLE_ROWS) -> Rows:
    """A sample of bounded size. A training table is shuffled, so its first rows are a fair one."""
    schema = train.schema
    fitting = _SAMPLE_VALUES // max(1, len(schema.numeric) + 2 * len(schema.categorical))
    size = min(count_rows(train), max(_LEAST_SAMPLE_ROWS, min(fitting, most_rows)))
    sample = Rows(
        np.empty((size, len(schema.numeric)), np.float32),
        np.empty((size, len(schema.categorical)), np.uint64),
        np.empty(size),
        np.ones(size),
    )
    for start, rows in chunks(train):
        for name, whole in vars(sample).items():
            if whole is not None and (part := getattr(rows, name)) is not None:
                whole[start : start + len(rows)] = part[: size - start]
        if start + len(rows) >= size:
            break
    return sample
