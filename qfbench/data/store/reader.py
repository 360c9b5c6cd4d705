"""Reading a prepared data set a chunk at a time, in memory that does not grow with its rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.core.errors import InputError
from qfbench.core.table import Integers, Rows, Schema, Table
from qfbench.data.store.manifest import (
    FINGERPRINT_KEY,
    Manifest,
    Origin,
    SplitName,
    damaged_dataset,
    dataset_folder,
    read_manifest,
    split_path,
)
from qfbench.data.store.segments import Segment
from qfbench.task.columns import category_keys, one_array, to_numpy

# Columns are read this many at a time, so that Arrow never holds a second copy of a chunk.
_SLAB_COLUMNS = 32


class Split:
    """One Parquet file as a `Table`. A chunk is a row group.

    The file's columns are the numeric features, the categorical ones, the target, and any
    group, weight and time.
    """

    def __init__(self, folder: Path, manifest: Manifest, name: SplitName) -> None:
        self._path = split_path(folder, name)
        self._manifest, described = manifest, manifest.splits[name]
        self._n_features = len(self.schema.numeric) + len(self.schema.categorical)
        self._segment_ends = [end for _, end in described.segments]
        self._sizes = [n_rows for n_rows, _ in described.segments]
        self._last_segment: tuple[int, pq.ParquetFile] = (-1, None)
        expected = described.fingerprint.encode()
        with self._reading():
            self._file = pa.OSFile(str(self._path))
            if described.segments:
                found = self._file.read_at(len(expected), self._segment_ends[-1])
            else:
                self._whole = _parquet(self._file)
                footer = self._whole.metadata
                found = (footer.metadata or {}).get(FINGERPRINT_KEY)
                self._sizes = [footer.row_group(i).num_rows for i in range(footer.num_row_groups)]
        if found != expected:
            raise damaged_dataset(
                folder, f"{self._path.name} is not the file that its manifest describes"
            )

    @property
    def schema(self) -> Schema:
        return self._manifest.columns

    @property
    def chunk_sizes(self) -> Sequence[int]:
        return self._sizes

    def chunk(self, index: int) -> Rows:
        n_rows, n_numeric = self._sizes[index], len(self.schema.numeric)
        numeric = np.empty((n_rows, n_numeric), np.float32)
        for first in range(0, n_numeric, _SLAB_COLUMNS):
            last = min(first + _SLAB_COLUMNS, n_numeric)
            slab = [to_numpy(column, np.float32) for column in self._read(index, first, last)]
            numeric[:, first:last] = np.stack(slab).T
        keys = np.empty((n_rows, len(self.schema.categorical)), np.uint64)
        for column in range(keys.shape[1]):
            keys[:, column] = category_keys(self._column(index, n_numeric + column))
        return replace(self.labels(index), numeric=numeric, keys=keys)

    def labels(self, index: int) -> Rows:
        """A chunk without its features, and without their cost."""
        manifest, n_rows = self._manifest, self._sizes[index]
        columns = {
            "target": manifest.target_column,
            "group": manifest.group_column,
            "weight": manifest.weight_column,
            "time": manifest.time_column,
        }
        arrays: dict[str, Any] = {}
        for position, role in enumerate(filter(columns.get, columns), self._n_features):
            dtype: type = np.int64 if role == "group" else np.float64
            stored = np.int32 if role == "target" and self.schema.classes else dtype
            arrays[role] = to_numpy(self._column(index, position), stored).astype(dtype)
        return Rows(np.empty((n_rows, 0), np.float32), np.empty((n_rows, 0), np.uint64), **arrays)

    def texts(self, index: int, column: int) -> pa.Array:
        """A chunk of one categorical column, as it is spelt."""
        return one_array(self._column(index, len(self.schema.numeric) + column))

    def row_numbers(self, index: int) -> Integers:
        """For a data set with official folds: where a chunk's rows stood in their source."""
        return to_numpy(self._column(index, self._n_features + 1), np.int64)

    def _column(self, index: int, column: int) -> pa.ChunkedArray:
        return self._read(index, column, column + 1)[0]

    def _read(self, index: int, first: int, last: int) -> list[pa.ChunkedArray]:
        index = range(len(self._sizes))[index]  # a negative index counts from the end
        with self._reading():
            if self._segment_ends:
                parquet, group = self._segment(index), 0
            else:
                parquet, group = self._whole, index
            return parquet.reader.read_row_group(
                group, column_indices=range(first, last), use_threads=False
            ).columns

    def _segment(self, index: int) -> pq.ParquetFile:
        opened, parquet = self._last_segment
        if opened != index:
            start = self._segment_ends[index - 1] if index else 0
            parquet = _parquet(Segment(self._file, start, self._segment_ends[index]))
            self._last_segment = index, parquet
        return parquet

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, PermissionError):
            raise
        except (pa.ArrowException, OSError) as error:
            why = str(error).partition("\n")[0]
            raise damaged_dataset(self._path.parent, f"{self._path.name}: {why}") from error


class StoredTable(Table, Protocol):
    """A split, or a part of a fold."""

    def labels(self, index: int) -> Rows: ...

    def texts(self, index: int, column: int) -> pa.Array:
        """Those of one chunk and categorical column, in any order."""


def each_labels(table: StoredTable) -> Iterator[Rows]:
    return map(table.labels, range(len(table.chunk_sizes)))


def _parquet(file: pa.NativeFile | Segment) -> pq.ParquetFile:
    return pq.ParquetFile(file, pre_buffer=False, page_checksum_verification=True)


@dataclass(frozen=True)
class Dataset:
    name: str
    folder: Path
    manifest: Manifest

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def time_fingerprint(self) -> str | None:
        """Stands for all that decides periods and rolling folds, and is not in `fingerprint`."""
        if self.manifest.time_column is None:
            return None
        digests = [str(file.time_fingerprint) for file in self.manifest.splits.values()]
        return " ".join([*digests, str(self.manifest.groups_apart)])

    @property
    def origin(self) -> Origin:
        return self.manifest.origin

    @property
    def schema(self) -> Schema:
        return self.manifest.columns

    def split(self, name: SplitName) -> Split:
        """Open a split. Its file stays open for as long as the result is kept."""
        return Split(self.folder, self.manifest, name)


def open_dataset(data_dir: Path, name: str) -> Dataset:
    """Read the manifest, and check that the three files are there. No row is read."""
    folder = dataset_folder(data_dir, name)
    if not folder.is_dir():
        raise InputError(
            f"the data set {name!r} is not prepared in {data_dir}. See `qfbench list datasets`."
        )
    return Dataset(name, folder, read_manifest(folder))
