"""Prepared rows for the trainer, a chunk at a time, in memory that does not grow with the table."""

import os
import pickle
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import IO, Generic, NamedTuple, TypeVar

import numpy as np

from qfbench.core.machine import usable_memory_bytes
from qfbench.core.table import Floats, Rows, Table, chunks
from qfbench.features.plan import evenly, spread_sample
from qfbench.task.splits import group_hashes, last_group_of_sample

#: A table that is at most this large once prepared stays in memory.
_KEPT_BYTES = 32 << 20
#: A larger one goes to a file, if it takes at most this share of the free disk. Likewise of the
#: memory, as only the system's cache is sure to be faster than preparing the rows again.
_SHARE_FOR_FILE = 0.25


class Examples(NamedTuple):
    inputs: Floats  # (rows, width)
    target: Floats  # (rows,)
    weight: Floats  # (rows,)


class HeldOut(NamedTuple):
    inputs: Floats  # (rows, width)
    labels: Rows


Prepared = TypeVar("Prepared", Examples, HeldOut)


class PreparedChunks(Generic[Prepared]):
    """A table's chunks through `prepare`, which takes rows and the number of the first of them.

    With `most_rows`, it is a sample from all over the table: of rows, or of `whole_groups`.
    With a `folder`, chunks that are too many to keep wait there, in a file without a name.
    """

    def __init__(
        self,
        table: Table,
        prepare: Callable[[Rows, int], Prepared],
        width: int,
        most_rows: int | None = None,
        whole_groups: bool = False,
        folder: Path | None = None,
    ) -> None:
        self._table = table
        self._prepare: Callable[[Rows, int], Prepared] = prepare
        sizes = np.array(table.chunk_sizes)
        self._starts = np.cumsum(sizes) - sizes
        self._chosen, self.sizes = np.arange(len(sizes)), sizes
        self._last_group: np.uint64 | None = None  # the highest hash in a sample of groups
        if most_rows is not None and sizes.sum() > most_rows:
            if whole_groups:
                last = self._last_group = last_group_of_sample(table, most_rows)
                self.sizes = np.array([(group_hashes(r) <= last).sum() for _, r in chunks(table)])
            else:
                self._chosen, self.sizes = spread_sample(sizes, most_rows)
        n_bytes = int(self.sizes.sum()) * (width + 2) * 4
        self._keeps = n_bytes <= _KEPT_BYTES
        self._kept: dict[int, Prepared] = {}
        self._file: IO[bytes] | None = None
        self._offsets: dict[int, int] = {}  # of the chunks in the file
        if folder is not None and not self._keeps:
            with suppress(OSError):
                room = min(shutil.disk_usage(folder).free, usable_memory_bytes())
                if n_bytes <= _SHARE_FOR_FILE * room:
                    self._file = tempfile.TemporaryFile(dir=folder, prefix=".")  # noqa: SIM115
                    weakref.finalize(self, self._file.close)

    def __getitem__(self, index: int) -> Prepared:
        if index in self._kept:
            return self._kept[index]
        if self._file and index in self._offsets:
            self._file.seek(self._offsets[index])
            return pickle.load(self._file)
        chunk = int(self._chosen[index])
        rows = self._table.chunk(chunk)
        if self._last_group is not None:
            rows = rows.take(group_hashes(rows) <= self._last_group)
        elif self.sizes[index] < len(rows):
            rows = evenly(rows, self.sizes[index])
        examples = self._prepare(rows, int(self._starts[chunk]))
        if self._keeps:
            self._kept[index] = examples
        elif self._file:
            try:
                self._offsets[index] = self._file.seek(0, os.SEEK_END)
                pickle.dump(examples, self._file, protocol=5)  # which copies no array
                self._file.flush()
            except OSError:  # the disk has filled up since, and the checkpoints need it more
                with suppress(OSError):
                    self._file.close()
                self._file = None
        return examples

    def __iter__(self) -> Iterator[Prepared]:
        return (self[index] for index in np.flatnonzero(self.sizes).tolist())


class Batches:
    """An endless stream of rows, cut into batches. Each batch is a function of seed and step.

    An epoch takes the chunks in a new order, and each chunk's rows in a new order. A batch may span
    chunks and epochs, so all are of one size, and every row comes once an epoch.
    """

    def __init__(self, chunks: PreparedChunks[Examples], batch_size: int, seed: int) -> None:
        self._chunks, self._seed = chunks, seed
        self._n_rows = int(chunks.sizes.sum())
        self._size = min(batch_size, self._n_rows)
        self.steps_per_pass = self._n_rows / self._size
        self._span = range(0)  # the places in the stream that the current chunk fills
        self._current: tuple[Examples, np.ndarray] | None = None

    def __getitem__(self, step: int) -> Examples:
        """The batch for a step, from 0."""
        parts, place, end = [], step * self._size, (step + 1) * self._size
        while place < end:
            parts.append(self._from(place, end))
            place += len(parts[-1].target)
        if len(parts) == 1:
            return parts[0]
        return Examples(*map(np.concatenate, zip(*parts, strict=True)))

    def _from(self, place: int, end: int) -> Examples:
        """The rows from `place` to `end`, or to the end of that chunk."""
        if self._current is None or place not in self._span:
            self._current = None  # free it before the next one is read
            self._current = self._load(place)
        examples, order = self._current
        rows = order[place - self._span.start : end - self._span.start]
        return Examples(*(array.take(rows, axis=0) for array in examples))

    def _load(self, place: int) -> tuple[Examples, np.ndarray]:
        epoch, offset = divmod(place, self._n_rows)
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._chunks.sizes))
        ends = np.cumsum(self._chunks.sizes[order])
        turn = int(ends.searchsorted(offset, "right"))
        size, end = int(self._chunks.sizes[order[turn]]), place - offset + int(ends[turn])
        self._span = range(end - size, end)
        rows = np.random.default_rng([self._seed, epoch, turn + 1]).permutation(size)
        return self._chunks[int(order[turn])], rows
