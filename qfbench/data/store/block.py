"""Rows on their way into the store, in a form that is cheap to slice, shuffle and spool."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from qfbench.core.table import Doubles, Reals
from qfbench.data.store.manifest import LABEL_TYPES
from qfbench.task.columns import one_array, to_arrow, to_numpy

#: Those of `LABEL_TYPES` that some rows have, in that order.
Labels = dict[str, NDArray[Any]]


@dataclass(frozen=True)
class Block:
    """Some rows. The batch's columns are the numbers, each categorical feature, and the labels.

    A row's numbers are packed into one Arrow value, so that moving rows about costs the same for
    2,000 columns as for two. That column is named after the numbers' type.
    """

    batch: pa.RecordBatch

    @classmethod
    def of(
        cls,
        numeric: ArrayLike,
        target: ArrayLike,
        categories: Sequence[pa.Array | pa.ChunkedArray] = (),
        *,
        dtype: type = np.float32,
        **labels: ArrayLike | None,
    ) -> "Block":
        """numeric: (rows, numeric columns), NaN where missing. target: the value or class's number.
        categories: one array of text per categorical column, null where missing.
        """
        with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite
            values: Reals = np.ascontiguousarray(numeric, dtype)
        row = pa.binary(values.itemsize * values.shape[1])
        packed = pa.Array.from_buffers(row, len(values), [None, pa.py_buffer(values.reshape(-1))])
        columns = {values.dtype.name: packed}
        for number, texts in enumerate(categories):
            columns[str(number)] = one_array(texts.cast(pa.large_string()))
        labels["target"] = target
        for role, kind in LABEL_TYPES.items():
            if labels.get(role) is not None:
                columns[role] = to_arrow(np.asarray(labels[role], kind))
        return cls(pa.RecordBatch.from_arrays(list(columns.values()), list(columns)))

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        return blocks[0] if len(blocks) == 1 else cls(pa.concat_batches([b.batch for b in blocks]))

    def __len__(self) -> int:
        return self.batch.num_rows

    @property
    def numeric(self) -> Reals:
        packed, dtype = self.batch.column(0), np.dtype(self.batch.field(0).name)
        if width := packed.type.byte_width // dtype.itemsize:
            return to_numpy(packed, np.dtype((dtype, (width,))))
        return np.empty((len(self), 0), dtype)

    @property
    def categories(self) -> list[pa.Array]:
        return [column for column in self.batch.columns if column.type == pa.large_string()]

    @property
    def labels(self) -> Labels:
        roles = [name for name in self.batch.column_names if name in LABEL_TYPES]
        return {role: to_numpy(self.batch[role], LABEL_TYPES[role]) for role in roles}

    @property
    def target(self) -> Doubles:
        return to_numpy(self.batch["target"], np.float64)

    def slice(self, start: int, stop: int | None = None) -> "Block":
        return Block(self.batch[start:stop])

    def take(self, which: NDArray[np.bool_]) -> "Block":
        return Block(self.batch.take(to_arrow(np.flatnonzero(which))))
