"""Rows on their way into the store: in blocks, which are set aside on disk for the steps that must
see all of them. A `Pool` holds them for splitting, and a `Shuffler` for shuffling.
"""

import tempfile
import weakref
from array import array
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import ArrayLike, NDArray

from qfbench.core.table import Doubles, Integers, Reals
from qfbench.data.store.manifest import LABEL_TYPES
from qfbench.task.columns import one_array, to_arrow, to_numpy
from qfbench.task.splits import hash_numbers

_POOL_BLOCK_BYTES = 1 << 20

_BUCKET_BITS = 8
_N_BUCKETS = 1 << _BUCKET_BITS
_SHUFFLE_SEED = 0x5348_5546  # apart from the small seeds of splits
_RUN_BYTES = 8 << 20
_OUTPUT_BATCH_BYTES = 1 << 20
_MOST_SORTED_BYTES = 32 << 20

T = TypeVar("T")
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


def read_ahead(items: Iterator[T], depth: int = 2) -> Generator[T, None, None]:
    """Make `items`, none of which is None, in a thread. Closing the result ends that thread.

    `depth` items may wait for the caller while the next is being made.
    """
    thread = ThreadPoolExecutor(1, "read-ahead")
    try:
        pending = deque(thread.submit(next, items, None) for _ in range(depth + 1))
        while (item := pending.popleft().result()) is not None:
            pending.append(thread.submit(next, items, None))
            yield item
    finally:
        thread.shutdown(cancel_futures=True)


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


class Pool:
    """Rows that wait for their split, which follows from counts over all of them.

    Their labels are spooled apart too, so that counting does not read the features.
    """

    def __init__(self, folder: Path) -> None:
        self.n_rows = 0
        self._blocks, self._labels = Spool(folder), Spool(folder)
        self._waiting: list[Block] = []  # each block has a fixed cost, so small ones are joined
        self._waiting_bytes = 0

    def add(self, block: Block) -> None:
        self.n_rows += len(block)
        self._waiting.append(block)
        self._waiting_bytes += block.batch.nbytes
        if self._waiting_bytes >= _POOL_BLOCK_BYTES:
            self._flush()

    def labels(self) -> Iterator[Labels]:
        self._flush()
        return (Block(batch).labels for batch in self._labels)

    def counts(self, role: str, n_rows: int | None = None) -> tuple[NDArray[Any], Integers]:
        """The distinct values of a label, rising, and how many of the first `n_rows` have each."""
        found, left = [], self.n_rows if n_rows is None else n_rows
        for labels in self.labels():
            found.append(np.unique(labels[role][:left], return_counts=True))
            left = max(0, left - len(labels[role]))
        values, counts = map(np.concatenate, zip(*found, strict=True))
        distinct, positions = np.unique(values, return_inverse=True)
        return distinct, np.bincount(positions, counts).astype(np.int64)

    def blocks(self) -> Iterator[Block]:
        self._flush()
        return map(Block, self._blocks)

    def drain(self) -> Iterator[Block]:
        """The rows for the last time. Their labels can still be read."""
        self._flush()
        return map(Block, self._blocks.drain())

    def close(self) -> None:
        self._blocks.close()
        self._labels.close()

    def _flush(self) -> None:
        if self._waiting:
            block, self._waiting, self._waiting_bytes = Block.join(self._waiting), [], 0
            self._blocks.add(block.batch)
            self._labels.add(block.batch.select(list(block.labels)))


class Shuffler:
    """Gives rows back ordered by a hash of their number, however they were cut into batches.

    This is a radix sort on disk. Each run of rows is written as 256 buckets, by the hash's bits
    from `shift` up. A bucket is gathered from all runs, and sorted in memory or by its next bits.
    """

    def __init__(self, folder: Path, shift: int = 64 - _BUCKET_BITS) -> None:
        self.n_rows = 0
        self._folder, self._shift = folder, shift
        self._spool = Spool(folder)  # bucket b of run r is batch r * _N_BUCKETS + b
        self._bucket_bytes = np.zeros(_N_BUCKETS)
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0

    def add(self, batch: pa.RecordBatch) -> None:
        keys = hash_numbers(np.arange(self.n_rows, self.n_rows + len(batch)), _SHUFFLE_SEED)
        self._add_keyed(batch.append_column("key", to_arrow(keys)))
        self.n_rows += len(batch)

    def _add_keyed(self, batch: pa.RecordBatch) -> None:
        self._waiting.append(batch)
        self._waiting_bytes += batch.nbytes
        if self._waiting_bytes >= _RUN_BYTES:
            self._write_run()

    def drain(self) -> Iterator[pa.RecordBatch]:
        if self._waiting and not self._spool:
            yield from _sorted(self._waiting)
        else:
            if self._waiting:
                self._write_run()
            for bucket in np.flatnonzero(self._bucket_bytes).tolist():
                yield from self._sort_bucket(bucket)
        self.close()

    def close(self) -> None:
        self._waiting = []
        self._spool.close()

    def _write_run(self) -> None:
        run = pa.concat_batches(self._waiting)
        self._waiting, self._waiting_bytes = [], 0
        buckets = (_keys(run) >> np.uint64(self._shift)).astype(np.uint8)
        run = run.take(to_arrow(np.argsort(buckets, kind="stable")))
        sizes = np.bincount(buckets, minlength=_N_BUCKETS)
        for end, size in zip(np.cumsum(sizes).tolist(), sizes.tolist(), strict=True):
            self._spool.add(run.slice(end - size, size))
        self._bucket_bytes += sizes * (run.nbytes / len(run))

    def _sort_bucket(self, bucket: int) -> Iterator[pa.RecordBatch]:
        pieces = (self._spool[index] for index in range(bucket, len(self._spool), _N_BUCKETS))
        if self._bucket_bytes[bucket] <= _MOST_SORTED_BYTES or self._shift == 0:
            return _sorted(list(pieces))
        finer = Shuffler(self._folder, self._shift - _BUCKET_BITS)
        for piece in filter(len, pieces):
            finer._add_keyed(piece)
        return finer.drain()


def _keys(batch: pa.RecordBatch) -> NDArray[np.uint64]:
    return to_numpy(batch.column("key"), np.uint64)


def _sorted(batches: list[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Without their keys, and in small batches, to spare a second copy. Empties `batches`."""
    batch = pa.concat_batches(batches)
    batches.clear()
    order = np.argsort(_keys(batch))  # no two keys are equal
    batch = batch.drop_columns("key")
    for rows in np.array_split(order, min(len(order), batch.nbytes // _OUTPUT_BATCH_BYTES + 1)):
        yield batch.take(to_arrow(rows))
