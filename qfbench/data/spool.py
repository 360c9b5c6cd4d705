"""Rows set aside on disk, for a step that must see all of them before it can pass any on."""

import tempfile
import weakref
from array import array
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO

import pyarrow as pa


class Spool:
    """A list of record batches in a file without a name, so that a kill leaves nothing behind.

    Each batch may have its own columns. Add them all before reading any; they can then be read
    any number of times. Without a `folder`, the file is in the system's temporary folder.
    """

    def __init__(self, folder: Path | None = None) -> None:
        self.n_rows = 0
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._close_file = weakref.finalize(self, _discard, self._file)
        self._offsets = array("q", [0])
        self._schemas: list[pa.Schema] = []

    def add(self, batch: pa.RecordBatch) -> None:
        self._offsets.append(self._offsets[-1] + self._file.write(batch.serialize()))
        schema = batch.schema
        if self._schemas and schema == self._schemas[-1]:
            schema = self._schemas[-1]  # a copy for each batch would grow with the rows
        self._schemas.append(schema)
        self.n_rows += batch.num_rows

    def __len__(self) -> int:
        """The number of batches."""
        return len(self._schemas)

    def __getitem__(self, index: int) -> pa.RecordBatch:
        start, end = self._offsets[index : index + 2]
        self._file.seek(start)
        message = pa.py_buffer(self._file.read(end - start))
        return pa.ipc.read_record_batch(message, self._schemas[index])

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        return (self[index] for index in range(len(self)))

    def drain(self) -> Iterator[pa.RecordBatch]:
        """The batches for the last time: the disk space is freed at their end."""
        yield from self
        self.close()

    def close(self) -> None:
        self._close_file()


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # a full disk fails the last flush, of bytes that nobody wants
        file.close()
