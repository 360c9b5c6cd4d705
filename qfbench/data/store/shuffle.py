"""Shuffling more rows than fit in memory."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.data.spool import Spool
from qfbench.task.arrays import to_arrow, to_numpy
from qfbench.task.splits import hash_numbers

_BUCKET_BITS = 8
_N_BUCKETS = 1 << _BUCKET_BITS
_SHUFFLE_SEED = 0x5348_5546  # apart from the small seeds of splits
_RUN_BYTES = 8 << 20
_OUTPUT_BATCH_BYTES = 1 << 20
_MOST_SORTED_BYTES = 32 << 20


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
