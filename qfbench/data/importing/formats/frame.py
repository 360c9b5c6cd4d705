"""A data frame in memory, read as its Parquet file would be."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import pyarrow as pa

from qfbench.data.importing.formats.raw import CellBatch, RawTable, typed_batch_rows
from qfbench.task.arrays import decoded, one_array


def read_frame(frame: pd.DataFrame) -> RawTable:
    step = typed_batch_rows(frame.shape[1])

    def batches() -> Iterator[CellBatch]:
        for start in range(0, len(frame), step):
            part = frame.iloc[start : start + step]
            columns = [_to_arrow(column) for _, column in part.items()]
            yield CellBatch(columns, np.arange(start + 1, start + len(part) + 1))

    return RawTable("the data frame", list(map(str, frame.columns)), batches, line_word="row")


def _to_arrow(column: pd.Series) -> pa.Array:
    """A column that mixes kinds of values becomes text, as in a CSV file."""
    try:
        values = pa.array(column, from_pandas=True)
    except (pa.ArrowException, TypeError, OverflowError):
        values = pa.array(
            column.astype(object).map(str, na_action="ignore"), pa.string(), from_pandas=True
        )
    return decoded(one_array(values))
