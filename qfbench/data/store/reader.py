"""Reading a prepared data set a chunk at a time, in memory that does not grow with its rows."""

import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qfbench.core.errors import DamagedError, InputError
from qfbench.core.files import file_sha256
from qfbench.core.table import Integers, Rows, Schema, Table
from qfbench.data.store.manifest import (
    FINGERPRINT_KEY,
    LABEL_TYPES,
    OFFICIAL_FOLDS,
    Manifest,
    Origin,
    SplitName,
    damaged_dataset,
    dataset_folder,
    read_manifest,
    split_path,
)
from qfbench.task.columns import category_keys, one_array, to_numpy

# Columns are read this many at a time, so that Arrow never holds a second copy of a chunk.
_SLAB_COLUMNS = 32


class StoredTable(Table, Protocol):
    """A split, or a part of a fold."""

    def labels(self, index: int) -> Rows:
        """A chunk without its features, and without their cost."""

    def texts(self, index: int, column: int) -> pa.Array:
        """One categorical column of a chunk as it is spelt, in any order: a dictionary array."""


def each_labels(table: StoredTable) -> Iterator[Rows]:
    return map(table.labels, range(len(table.chunk_sizes)))


class Split:
    """One split as a `StoredTable`. A chunk is a row group of its file, or one of its part files.

    The columns are the numeric features, the categorical ones, and the labels.
    """

    def __init__(self, folder: Path, manifest: Manifest, name: SplitName) -> None:
        self.schema = manifest.columns
        self._path, self._stored = split_path(folder, name), manifest.splits[name]
        self._files = list(manifest.files(folder, name))
        self._roles = [role for role in LABEL_TYPES if getattr(manifest, f"{role}_column", None)]
        self._n_features = len(self.schema.numeric) + len(self.schema.categorical)
        last = max(0, len(self._stored.parts) - 1)  # a copy that was cut short lacks that one
        # A run goes on if its data set is replaced. There may be more parts than a process may
        # open, so each is kept alive by a mapping, which costs no memory until it is read.
        self._mapped: dict[Path, pa.Buffer] = {}
        for path in self._files if self._stored.parts else ():
            with suppress(OSError), pa.memory_map(str(path)) as file:
                self._mapped[path] = file.read_buffer()
        with self._reading():
            self._opened = last, self._open(last)
        footer = self._opened[1].metadata
        self.chunk_sizes: Sequence[int] = [n_rows for n_rows, _ in self._stored.parts] or [
            footer.row_group(group).num_rows for group in range(footer.num_row_groups)
        ]

    def chunk(self, index: int) -> Rows:
        n_rows, n_numeric = self.chunk_sizes[index], len(self.schema.numeric)
        numeric = np.empty((n_rows, n_numeric), np.float32)
        for first in range(0, n_numeric, _SLAB_COLUMNS):
            last = min(first + _SLAB_COLUMNS, n_numeric)
            slab = [to_numpy(c, np.float32) for c in self._read(index, range(first, last))]
            numeric[:, first:last] = np.stack(slab).T
        keys = np.empty((n_rows, len(self.schema.categorical)), np.uint64, order="F")
        for column in range(keys.shape[1]):
            keys[:, column] = category_keys(self.texts(index, column))
        return replace(self.labels(index), numeric=numeric, keys=keys)

    def labels(self, index: int) -> Rows:
        n_rows, labels = self.chunk_sizes[index], dict[str, NDArray[Any]]()
        for position, role in enumerate(self._roles, self._n_features):
            stored = "int32" if role == "target" and self.schema.classes else LABEL_TYPES[role]
            labels[role] = to_numpy(self._column(index, position), stored).astype(LABEL_TYPES[role])
        return Rows(np.empty((n_rows, 0), np.float32), np.empty((n_rows, 0), np.uint64), **labels)

    def texts(self, index: int, column: int) -> pa.Array:
        return self._column(index, len(self.schema.numeric) + column)

    def row_numbers(self, index: int) -> Integers:
        """For a data set with official folds: where a chunk's rows stood in their source."""
        return to_numpy(self._column(index, self._n_features + len(self._roles)), np.int64)

    def _column(self, index: int, column: int) -> pa.Array:
        return one_array(self._read(index, [column])[0])

    def _read(self, index: int, columns: Sequence[int]) -> list[pa.ChunkedArray]:
        index = range(len(self.chunk_sizes))[index]  # a negative index counts from the end
        part, group = (index, 0) if self._stored.parts else (0, index)
        with self._reading():
            opened, file = self._opened
            if opened != part:
                self._opened = part, (file := self._open(part))
            return file.reader.read_row_group(group, columns, use_threads=False).columns

    def _open(self, part: int) -> pq.ParquetFile:
        path = self._files[0 if self._stored.parts_joined else part]
        try:
            return self._checked(pa.OSFile(str(path)), part)
        except (pa.ArrowException, OSError, DamagedError):
            if path not in self._mapped:
                raise
            return self._checked(pa.BufferReader(self._mapped[path]), part)

    def _checked(self, whole: pa.NativeFile, part: int) -> pq.ParquetFile:
        """The part in `whole`, unless that is a file of another data set."""
        stored, expected = self._stored, self._stored.fingerprint.encode()
        if stored.parts_joined:
            sizes = [size for _, size in stored.parts]
            file = self._parquet(_Stretch(whole, sum(sizes[:part]), sizes[part]))
            found = whole.read_at(len(expected), sum(sizes))
        else:
            file = self._parquet(whole)
            found = (file.metadata.metadata or {}).get(FINGERPRINT_KEY)
        if found != expected:
            why = f"{self._path.name} is not the file that its manifest describes"
            raise damaged_dataset(self._path.parent, why)
        return file

    def _parquet(self, file: "pa.NativeFile | _Stretch") -> pq.ParquetFile:
        texts = range(len(self.schema.numeric), self._n_features)
        return pq.ParquetFile(
            file, read_dictionary=texts, pre_buffer=False, page_checksum_verification=True
        )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, PermissionError):
            raise
        except (pa.ArrowException, OSError) as error:
            why = str(error).partition("\n")[0]
            raise damaged_dataset(self._path.parent, f"{self._path.name}: {why}") from error


class _Stretch(io.RawIOBase):
    """Some bytes of a file, as a file."""

    def __init__(self, file: pa.NativeFile, start: int, size: int) -> None:
        self._file, self._start, self._size, self._at = file, start, size, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._at
        data = self._file.read_at(left if size < 0 else min(size, left), self._start + self._at)
        self._at += len(data)
        return data


@dataclass(frozen=True)
class Dataset:
    name: str
    folder: Path
    manifest: Manifest

    @property
    def fingerprint(self) -> str:
        return self.manifest.fingerprint

    @property
    def origin(self) -> Origin:
        return self.manifest.origin

    @property
    def schema(self) -> Schema:
        return self.manifest.columns

    def split(self, name: SplitName) -> Split:
        """Open a split. Its rows stay readable for as long as the result is kept."""
        return Split(self.folder, self.manifest, name)

    def official_roles(self) -> NDArray[np.uint8]:
        """(repeats * folds, rows): the role of the row with each number, in each official fold."""
        path, official = self.folder / OFFICIAL_FOLDS, self.manifest.official_folds
        if not (official and path.is_file() and file_sha256(path) == official.sha256):
            raise damaged_dataset(self.folder, f"{path.name} is missing or has changed")
        return np.asarray(np.load(path, mmap_mode="r"))


def open_dataset(data_dir: Path, name: str) -> Dataset:
    """Read the manifest, and check that the files are there. No row is read."""
    folder = dataset_folder(data_dir, name)
    if not folder.is_dir():
        raise InputError(
            f"the data set {name!r} is not prepared in {data_dir}. See `qfbench list datasets`."
        )
    return Dataset(name, folder, read_manifest(folder))
