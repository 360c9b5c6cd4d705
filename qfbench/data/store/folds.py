"""Folds as views of a data set's files. A view holds one bit for each stored row, and no copy."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.core.errors import DamagedError, InputError
from qfbench.core.files import file_sha256
from qfbench.core.record import SPLIT_BY_TIME
from qfbench.core.table import Rows, Schema
from qfbench.data.store.manifest import OFFICIAL_FOLDS, SPLITS, SplitName, damaged_dataset
from qfbench.data.store.reader import Dataset, Split
from qfbench.task.columns import to_arrow
from qfbench.task.splits import BEGAN_EARLIER, FoldRule, Parts, fold_rule, hash_numbers

#: The number of a stored chunk, and some of the rows that a view has in it.
_Piece = tuple[int, range]

# More would mix better, but each stored chunk is read once an epoch for each of its pieces.
_MOST_PIECES = 4


@dataclass(frozen=True)
class FoldView:
    """One part of one fold, as a `Table`. `layout` has the pieces of each of its chunks."""

    stored: Sequence[tuple[Split, int]]
    masks: Sequence[NDArray[np.uint8]]  # packed bits, for each stored chunk
    layout: list[list[_Piece]]
    shuffled: bool

    @property
    def schema(self) -> Schema:
        return self.stored[0][0].schema

    @property
    def chunk_sizes(self) -> list[int]:
        return [sum(len(rows) for _, rows in pieces) for pieces in self.layout]

    def chunk(self, index: int) -> Rows:
        return self._gather(index, Split.chunk)

    def labels(self, index: int) -> Rows:
        return self._gather(index, Split.labels)

    def texts(self, index: int, column: int) -> pa.Array:
        pieces = self._pieces(index)
        return pa.concat_arrays([s.texts(at, column).take(to_arrow(own)) for s, at, own in pieces])

    def _pieces(self, index: int) -> Iterator[tuple[Split, int, NDArray[np.intp]]]:
        for chunk, piece in self.layout[index]:
            own = np.flatnonzero(np.unpackbits(self.masks[chunk]))
            yield *self.stored[chunk], own[piece.start : piece.stop : piece.step]

    def _gather(self, index: int, read: Callable[[Split, int], Rows]) -> Rows:
        parts = [read(split, at).take(own) for split, at, own in self._pieces(index)]
        rows = Rows.join(parts)
        parts.clear()
        return rows.take(_seeded_order(len(rows))) if self.shuffled else rows


class Folds:
    """The folds of the rows of `splits`, pooled. Raises `InputError` if they cannot be made."""

    def __init__(
        self, dataset: Dataset, n_folds: int, splits: Sequence[SplitName], *, official: bool = False
    ) -> None:
        self._cannot = f"{dataset.name} cannot have {n_folds} folds"
        #: For each fold that was viewed, the rows that it leaves out to keep groups apart.
        self.n_left_out: dict[int, int] = {}
        manifest = dataset.manifest
        how = str((manifest.imported or {}).get("split"))
        if how.startswith(SPLIT_BY_TIME) and manifest.time_column is None:
            raise InputError(
                f"{dataset.name} was imported by an earlier qfbench, which did not keep the times "
                "that folds need. Import it again with --force."
            )
        opened = [dataset.split(name) for name in splits]
        self._stored = [(split, at) for split in opened for at in range(len(split.chunk_sizes))]
        self._n_shuffled = len(opened[0].chunk_sizes)  # the training file's
        self._chunk_rows = max(size for split in opened for size in split.chunk_sizes)
        if official:
            self._rule: FoldRule = _AsPublished(dataset, self._stored)
            return
        try:
            self._rule = fold_rule(
                self._labels, dataset.schema, n_folds, groups_apart=manifest.groups_apart
            )
        except DamagedError:
            raise
        except InputError as error:
            raise InputError(f"{self._cannot}: {error}") from error

    def views(self, fold: int) -> dict[SplitName, FoldView]:
        masks: dict[SplitName, list[NDArray[np.uint8]]] = {name: [] for name in SPLITS}
        counts: dict[SplitName, list[int]] = {name: [] for name in SPLITS}
        left_out = np.zeros(len(SPLITS), np.intp)
        for roles in self._rule.roles(fold):
            for role, name in enumerate(SPLITS):
                masks[name].append(np.packbits(roles == role))
                counts[name].append(int((roles == role).sum()))
                left_out[role] += (roles == role + BEGAN_EARLIER).sum()
        self.n_left_out[fold], views = int(left_out.sum()), {}
        for name, n_left_out in zip(SPLITS, left_out, strict=True):
            if n_left_out > sum(counts[name]):
                raise InputError(
                    f"{self._cannot}: most {name} rows of fold {fold} belong to groups that began "
                    "earlier. Choose fewer folds, or import it again without --group or --time."
                )
            if not sum(counts[name]):
                raise InputError(
                    f"{self._cannot}: fold {fold} would have no {name} rows. Choose another "
                    "number of folds, or add rows or groups."
                )
            if name == "train":
                layout = self._mixed(counts[name])
            else:
                layout = [[(chunk, range(n))] for chunk, n in enumerate(counts[name]) if n]
            views[name] = FoldView(self._stored, masks[name], layout, shuffled=name == "train")
        return views

    def _labels(self) -> Iterator[Rows]:
        return (split.labels(at) for split, at in self._stored)

    def _mixed(self, counts: list[int]) -> list[list[_Piece]]:
        """A training chunk should be a fair sample, but only the training file is shuffled.

        So each takes its share of that file, and of the other files in pieces from here and there.
        """
        n_chunks = math.ceil(sum(counts) / self._chunk_rows)
        shuffled = [(chunk, range(counts[chunk])) for chunk in range(self._n_shuffled)]
        in_order = self._n_shuffled + _seeded_order(len(counts) - self._n_shuffled)
        step = min(n_chunks, _MOST_PIECES)
        scattered = [
            (chunk, range(first, counts[chunk], step))
            for first in range(step)
            for chunk in in_order.tolist()
        ]
        shares = zip(_shared_out(shuffled, n_chunks), _shared_out(scattered, n_chunks), strict=True)
        return [some + others for some, others in shares if some or others]


class _AsPublished:
    def __init__(self, dataset: Dataset, stored: Sequence[tuple[Split, int]]) -> None:
        path, official = dataset.folder / OFFICIAL_FOLDS, dataset.manifest.official_folds
        if not (official and path.is_file() and file_sha256(path) == official.sha256):
            raise damaged_dataset(dataset.folder, f"{path.name} is missing or has changed")
        self._roles, self._stored = np.load(path, mmap_mode="r"), stored

    def roles(self, fold: int) -> Iterator[Parts]:
        return (self._roles[fold][split.row_numbers(at)] for split, at in self._stored)


def _shared_out(pieces: list[_Piece], n_shares: int) -> list[list[_Piece]]:
    """The pieces in order, cut into shares of equal rows."""
    total, done = sum(len(rows) for _, rows in pieces), 0
    ends = [total * (number + 1) // n_shares for number in range(n_shares)]
    shares: list[list[_Piece]] = [[] for _ in ends]
    for chunk, rows in pieces:
        while rows:
            number = bisect_right(ends, done)
            taken, rows = rows[: ends[number] - done], rows[ends[number] - done :]
            shares[number].append((chunk, taken))
            done += len(taken)
    return shares


def _seeded_order(count: int) -> NDArray[np.intp]:
    return np.argsort(hash_numbers(np.arange(count), 0))
