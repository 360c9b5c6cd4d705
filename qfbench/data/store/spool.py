"""Rows set aside on disk: kept in order, or given back shuffled."""

import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.data.splits import hash_numbers
from qfbench.data.store.arrays import to_arrow, to_numpy
from qfbench.data.store.block import Block

_BUCKET_BITS = 8
_SHUFFLE_SEED = 0x5348_5546  # apart from the small seeds of splits
_RUN_BYTES = 8 << 20
_GIVEN_BYTES = 1 << 20
_MOST_SORTED_BYTES = 32 << 20


class _BatchFile:
    """Record batches in a file without a name, which even a killed process leaves no trace of."""

    def __init__(self, folder: Path) -> None:
        self._file = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        self._schema: pa.Schema | None = None
        self.size = 0

    def append(self, batch: pa.RecordBatch) -> int:
        """Write a batch, and return where it ends."""
        self._schema = batch.schema
        self.size += self._file.write(batch.serialize())
        return self.size

    def read(self, start: int, end: int) -> pa.RecordBatch:
        self._file.seek(start)
        return pa.ipc.read_record_batch(pa.py_buffer(self._file.read(end - start)), self._schema)

    def close(self) -> None:
        with suppress(OSError):  # a full disk fails the last flush, of bytes that nobody wants
            self._file.close()


class Spool:
    """Keeps blocks on disk, to be read once, in the order they came."""

    def __init__(self, folder: Path) -> None:
        self._file = _BatchFile(folder)
        self._ends = [0]
        self.n_rows = 0

    def add(self, block: Block) -> None:
        self._ends.append(self._file.append(block.batch))
        self.n_rows += len(block)

    def last(self, n_rows: int) -> Iterator[Block]:
        """A look at the last rows, in blocks from the end backwards."""
        for start, end in reversed(list(pairwise(self._ends))):
            if n_rows <= 0:
                return
            block = Block(self._file.read(start, end))
            yield block.slice(max(0, len(block) - n_rows))
            n_rows -= len(block)

    def drain(self) -> Iterator[Block]:
        for start, end in pairwise(self._ends):
            yield Block(self._file.read(start, end))
        self.close()

    def close(self) -> None:
        self._file.close()


class Shuffler:
    """Gives rows back ordered by a hash of their number, however they were cut into blocks."""

    def __init__(self, folder: Path) -> None:
        self._sorter = _KeySorter(folder, shift=64 - _BUCKET_BITS)
        self.n_rows = 0

    def add(self, block: Block) -> None:
        keys = hash_numbers(np.arange(self.n_rows, self.n_rows + len(block)), _SHUFFLE_SEED)
        self._sorter.add(block.batch.append_column("key", to_arrow(keys)))
        self.n_rows += len(block)

    def drain(self) -> Iterator[Block]:
        for batch in self._sorter.drain():
            yield Block(batch.drop_columns("key"))

    def close(self) -> None:
        self._sorter.close()


class _KeySorter:
    """A radix sort on disk. Each run of rows is written as 256 buckets, by the key's bits from
    `shift` up. A bucket is then gathered from all runs, and sorted in memory or by its next bits.
    """

    def __init__(self, folder: Path, shift: int) -> None:
        self._folder, self._shift = folder, shift
        self._file = _BatchFile(folder)
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._runs: list[NDArray[np.int64]] = []  # the byte offsets around each run's buckets

    def add(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self._waiting_bytes += batch.nbytes
        if self._waiting_bytes >= _RUN_BYTES:
            self._write_run()

    def drain(self) -> Iterator[pa.RecordBatch]:
        if self._waiting and not self._runs:
            yield from _sorted(self._waiting)
        elif self._runs:
            if self._waiting:
                self._write_run()
            offsets = np.stack(self._runs)
            for bucket in range(1 << _BUCKET_BITS):
                spans = offsets[:, bucket : bucket + 2]
                yield from self._sort_bucket(spans[spans[:, 0] < spans[:, 1]])
        self.close()

    def close(self) -> None:
        self._waiting = []
        self._file.close()

    def _write_run(self) -> None:
        run = _joined(self._waiting)
        self._waiting, self._waiting_bytes = [], 0
        buckets = (_keys(run) >> np.uint64(self._shift)).astype(np.uint8)
        run = run.take(to_arrow(np.argsort(buckets, kind="stable")))
        offsets, first = [self._file.size], 0
        for size in np.bincount(buckets, minlength=1 << _BUCKET_BITS).tolist():
            offsets.append(self._file.append(run.slice(first, size)) if size else offsets[-1])
            first += size
        self._runs.append(np.array(offsets))

    def _sort_bucket(self, spans: NDArray[np.int64]) -> Iterator[pa.RecordBatch]:
        pieces = (self._file.read(start, end) for start, end in spans.tolist())
        if np.diff(spans).sum() > _MOST_SORTED_BYTES and self._shift > 0:
            finer = _KeySorter(self._folder, self._shift - _BUCKET_BITS)
            for piece in pieces:
                finer.add(piece)
            yield from finer.drain()
        elif len(spans):
            yield from _sorted(list(pieces))


def _joined(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    return Block.join([Block(batch) for batch in batches]).batch


def _keys(batch: pa.RecordBatch) -> NDArray[np.uint64]:
    return to_numpy(batch.column("key"), np.uint64)


def _sorted(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """In small batches, so that no second copy of all is made. Empties `batches`."""
    batch = _joined(batches)
    batches.clear()
    order = np.argsort(_keys(batch))  # no two keys are equal
    for rows in np.array_split(order, min(len(order), batch.nbytes // _GIVEN_BYTES + 1)):
        yield batch.take(to_arrow(rows))
