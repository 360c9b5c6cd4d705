"""Rows on their way into the store."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from qfbench.core.table import Floats, Schema
from qfbench.task.columns import one_array, to_arrow, to_floats, to_numpy

_NUMERIC, _TARGET, _GROUP, _WEIGHT, _TIME, _FIRST_CATEGORY = range(6)
_FLOAT = pa.float32()


@dataclass(frozen=True)
class Block:
    """Some rows. A row's numbers are packed into one Arrow value, so that slicing, shuffling and
    spooling cost the same for 2,000 columns as for two.
    """

    batch: pa.RecordBatch

    @classmethod
    def of(
        cls,
        numeric: ArrayLike,
        target: ArrayLike,
        categories: Sequence[pa.Array | pa.ChunkedArray] = (),
        group: ArrayLike | None = None,
        weight: ArrayLike | None = None,
        time: ArrayLike | None = None,
    ) -> "Block":
        """numeric: (rows, numeric columns), NaN where missing. target: the value or class's number.
        categories: one array of text per categorical column, null where missing. The rest are as
        in `Rows`.
        """
        with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite
            values = np.ascontiguousarray(numeric, np.float32)
        n_rows, width = values.shape
        packed = pa.Array.from_buffers(
            pa.binary(4 * width), n_rows, [None, pa.py_buffer(values.reshape(-1))]
        )
        columns = [packed, to_arrow(np.asarray(target, np.float64))]
        for given, dtype in (group, np.int64), (weight, np.float64), (time, np.float64):
            columns.append(
                pa.nulls(n_rows) if given is None else to_arrow(np.asarray(given, dtype))
            )
        columns += [one_array(texts.cast(pa.large_string())) for texts in categories]
        return cls(pa.RecordBatch.from_arrays(columns, [str(n) for n in range(len(columns))]))

    @classmethod
    def from_arrow(
        cls,
        features: pa.RecordBatch | pa.Table,
        schema: Schema,
        target: ArrayLike,
        group: ArrayLike | None = None,
    ) -> "Block":
        """Take the schema's columns from `features` by name. Nulls are missing values."""
        numeric = np.empty((len(schema.numeric), features.num_rows), np.float32)
        for values, name in zip(numeric, schema.numeric, strict=True):
            column = features.column(name)
            column = column if column.type == _FLOAT else column.cast(_FLOAT, safe=False)
            values[:] = to_floats(column, np.float32)
        return cls.of(numeric.T, target, [features.column(n) for n in schema.categorical], group)

    @classmethod
    def join(cls, blocks: Sequence["Block"]) -> "Block":
        return cls(pa.concat_batches([block.batch for block in blocks]))

    def __len__(self) -> int:
        return self.batch.num_rows

    @property
    def numeric(self) -> Floats:
        packed = self.batch.column(_NUMERIC)
        width = packed.type.byte_width // 4
        if width == 0:
            return np.empty((len(self), 0), np.float32)
        return to_numpy(packed, np.dtype((np.float32, (width,))))

    @property
    def target(self) -> NDArray[np.float64]:
        return to_numpy(self.batch.column(_TARGET), np.float64)

    @property
    def group(self) -> NDArray[np.int64] | None:
        return self._optional(_GROUP, np.int64)

    @property
    def weight(self) -> NDArray[np.float64] | None:
        return self._optional(_WEIGHT, np.float64)

    @property
    def time(self) -> NDArray[np.float64] | None:
        return self._optional(_TIME, np.float64)

    @property
    def extras(self) -> dict[str, NDArray[Any]]:
        """Those of the group, the weight and the time that the rows have, in that order."""
        every = {"group": self.group, "weight": self.weight, "time": self.time}
        return {name: values for name, values in every.items() if values is not None}

    def _optional(self, position: int, dtype: type) -> NDArray[Any] | None:
        column = self.batch.column(position)
        return None if column.type == pa.null() else to_numpy(column, dtype)

    def with_target(self, target: NDArray[np.float64]) -> "Block":
        return Block(self.batch.set_column(_TARGET, str(_TARGET), to_arrow(target)))

    @property
    def categories(self) -> list[pa.Array]:
        return self.batch.columns[_FIRST_CATEGORY:]

    def without_numeric(self) -> "Block":
        """The other columns, copied, so that they do not keep the numbers' memory alive."""
        rest = Block(self.batch.set_column(_NUMERIC, "0", pa.nulls(len(self))))
        return rest.take(np.arange(len(self)))

    def slice(self, start: int, stop: int | None = None) -> "Block":
        return Block(self.batch[start:stop])

    def take(self, rows: NDArray[Any]) -> "Block":
        """The rows at these positions, or those where a boolean array is true."""
        positions = np.flatnonzero(rows) if rows.dtype == bool else rows
        return Block(self.batch.take(to_arrow(positions)))
