"""Counting the keys of categorical columns, a chunk at a time and in bounded memory."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from qfbench.task.table import Table, chunks

Keys = NDArray[np.uint64]

_BUCKET_BITS = 12
_BUCKETS = 2**_BUCKET_BITS
_LEAST_CAPACITY = 1024


def locate(known: Keys, keys: Keys) -> tuple[NDArray[np.intp], NDArray[np.bool_]]:
    """Each key's place in the sorted array `known`, and whether it is really there."""
    places = np.searchsorted(known, keys) if len(known) < _BUCKETS else _search(known, keys)
    found = known.take(places, mode="clip") == keys if len(known) else np.zeros(len(keys), bool)
    return places, found


def _search(known: Keys, keys: Keys) -> NDArray[np.intp]:
    """A faster `np.searchsorted`: keys are hashes, so their first bits say where to look."""
    shift = 64 - _BUCKET_BITS
    starts = known.searchsorted(np.arange(_BUCKETS, dtype=np.uint64) << shift)
    places = starts.take((keys >> shift).astype(np.intp))
    longest_bucket = int(np.diff(starts, append=len(known)).max())
    for power in reversed(range(longest_bucket.bit_length())):  # a binary search, all keys at once
        is_further = known.take(places + (2**power - 1), mode="clip") < keys
        places += is_further.astype(np.intp) << power
    return places.clip(max=len(known))


@dataclass
class KeyCounts:
    """The commonest keys of a column, sorted (a Misra-Gries summary).

    Every key that occurs more than `floor` times is here, with a count that is at most `floor`
    too low. The floor stays 0 until the summary is cut, as it is past `capacity` keys.
    """

    capacity: int
    keys: Keys = field(default_factory=lambda: np.empty(0, np.uint64))
    counts: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))
    floor: int = 0

    def add(self, column: Keys) -> None:
        keys, counts = np.unique(column, return_counts=True)
        places, found = locate(self.keys, keys)
        self.counts[places[found]] += counts[found]
        self.keys = np.insert(self.keys, places[~found], keys[~found])
        self.counts = np.insert(self.counts, places[~found], counts[~found])
        self.cut_to(self.capacity)

    def cut_to(self, n_keys: int) -> None:
        excess = len(self.keys) - n_keys
        if excess > 0:
            cut = int(np.partition(self.counts, excess - 1)[excess - 1])
            kept = self.counts > cut
            self.keys, self.counts = self.keys[kept], self.counts[kept] - cut
            self.floor += cut

    def has_at_most(self, n_keys: int) -> bool:
        return self.floor == 0 and len(self.keys) <= n_keys


def count_keys(
    table: Table, capacity: int, in_all: int | None = None, is_late: Callable[[], bool] = bool
) -> tuple[list[KeyCounts], int]:
    """One summary per categorical column, and the chunks that were read before it grew late.

    The columns share the capacity `in_all`, so one with few keys leaves more to the others.
    Rows of no weight do not count.
    """
    columns = [KeyCounts(capacity) for _ in table.schema.categorical]
    n_chunks = 0
    for _, rows in chunks(table) if columns else ():
        keys = rows.keys if rows.weight is None else rows.keys[rows.weight > 0]
        for index, column in enumerate(columns):
            column.add(keys[:, index])
        if in_all is not None:
            _share(columns, in_all)
        n_chunks += 1
        if n_chunks < len(table.chunk_sizes) and is_late():
            break
    return columns, n_chunks


def _share(columns: list[KeyCounts], in_all: int) -> None:
    """Cut the largest summaries to one size, at which all of them fit."""
    for n_before, column in enumerate(sorted(columns, key=lambda one: len(one.keys))):
        column.cut_to(max(_LEAST_CAPACITY, in_all // (len(columns) - n_before)))
        in_all -= len(column.keys)
