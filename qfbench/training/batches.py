"""Prepared rows for the trainer, a chunk at a time, in memory that does not grow with the table."""

from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from qfbench.core.table import Floats, Rows, Table, chunks
from qfbench.features.plan import evenly, spread_sample
from qfbench.task.splits import group_hashes, last_group_of_sample

#: A table that is at most this large once prepared is prepared only once.
_KEPT_BYTES = 32 << 20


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
    """

    def __init__(
        self,
        table: Table,
        prepare: Callable[[Rows, int], Prepared],
        width: int,
        most_rows: int | None = None,
        whole_groups: bool = False,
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
        self._keeps = self.sizes.sum() * (width + 2) * 4 <= _KEPT_BYTES
        self._kept: dict[int, Prepared] = {}

    def __getitem__(self, index: int) -> Prepared:
        if index in self._kept:
            return self._kept[index]
        chunk = int(self._chosen[index])
        rows = self._table.chunk(chunk)
        if self._last_group is not None:
            rows = rows.take(group_hashes(rows) <= self._last_group)
        elif self.sizes[index] < len(rows):
            rows = evenly(rows, self.sizes[index])
        examples = self._prepare(rows, int(self._starts[chunk]))
        if self._keeps:
            self._kept[index] = examples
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
