"""The text of each category that a model was trained on. The model itself knows only hashes."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.data.store.reader import StoredTable
from qfbench.task.arrays import to_arrow
from qfbench.task.keys import category_keys

CATEGORIES = "categories.parquet"

_COLUMNS = pa.schema([("column", pa.int64()), ("text", pa.large_string())])


def write_categories(folder: Path, train: StoredTable) -> None:
    """A column and a chunk at a time, so that this adds nothing to a run's peak memory."""
    with pq.ParquetWriter(folder / CATEGORIES, _COLUMNS, compression="zstd") as writer:
        for column in range(len(train.schema.categorical)):
            seen = np.empty(0, np.uint64)
            for index in range(len(train.chunk_sizes)):
                texts = train.texts(index, column)
                keys, firsts = np.unique(category_keys(texts), return_index=True)
                is_new = ~np.isin(keys, seen, assume_unique=True)
                if is_new.any():
                    seen = np.concatenate([seen, keys[is_new]])
                    new = texts.take(to_arrow(firsts[is_new]))
                    writer.write_table(
                        pa.table([to_arrow(np.full(len(new), column)), new], _COLUMNS.names)
                    )


def read_categories(folder: Path, n_columns: int) -> list[list[str]]:
    table = pq.read_table(folder / CATEGORIES).drop_null()
    columns = table["column"].to_numpy()
    return [table["text"].filter(columns == column).to_pylist() for column in range(n_columns)]
