"""Folds as views of a data set's files. A view holds one bit for each stored row, and no copy."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.core.errors import DamagedError, InputError
from qfbench.core.table import Rows, Schema
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.reader import Dataset, Split
from qfbench.task.columns import to_arrow
from qfbench.task.copies import without_seen_copies
from qfbench.task.splits import BEGAN_EARLIER, TEST, Parts, fold_rule, hash_numbers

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
        if manifest.lacks_times:  # folds that ignored the time would train on the future
            raise InputError(
                f"{dataset.name} was imported by an earlier qfbench, which did not keep the times "
                "that folds need. Import it again with --force."
            )
        opened = [dataset.split(name) for name in splits]
        self._stored = [(split, at) for split in opened for at in range(len(split.chunk_sizes))]
        self._roles: Callable[[int], Iterator[Parts]]  # of a fold's rows, for each stored chunk
        if official:
            roles = dataset.official_roles()
            self._roles = lambda fold: (roles[fold][s.row_numbers(at)] for s, at in self._stored)
            return
        try:
            flags = {"groups_apart": manifest.groups_apart, "old_folds": manifest.old_folds}
            self._roles = fold_rule(self._labels, dataset.schema, n_folds, **flags).roles
        except DamagedError:
            raise
        except InputError as error:
            raise InputError(f"{self._cannot}: {error}") from error
        if manifest.copy_column and (manifest.group_column or manifest.time_column):
            self._roles = partial(self._without_seen_copies, self._roles)

    def views(self, fold: int) -> dict[SplitName, FoldView]:
        masks: dict[SplitName, list[NDArray[np.uint8]]] = {name: [] for name in SPLITS}
        counts: dict[SplitName, list[int]] = {name: [] for name in SPLITS}
        left_out = np.zeros(len(SPLITS), np.intp)
        for roles in self._roles(fold):
            for role, name in enumerate(SPLITS):
                masks[name].append(np.packbits(roles == role))
                counts[name].append(int((roles == role).sum()))
                left_out[role] += (roles == role + BEGAN_EARLIER).sum()
        self.n_left_out[fold], views = int(left_out.sum()), dict[SplitName, FoldView]()
        for name, n_left_out in zip(SPLITS, left_out, strict=True):
            if n_left_out > sum(counts[name]):
                raise InputError(
                    f"{self._cannot}: most {name} rows of fold {fold} belong to groups that began "
                    "earlier. Choose fewer folds. Or import it again: without --time to score on "
                    "new groups, or without --group to score on the future of known groups."
                )
            if not sum(counts[name]):
                raise InputError(
                    f"{self._cannot}: fold {fold} would have no {name} rows. Choose another "
                    "number of folds, or add rows or groups."
                )
            if name == "train":
                views[name] = _training_view(self._stored, masks[name])
            else:
                layout = [[(chunk, range(n))] for chunk, n in enumerate(counts[name]) if n]
                views[name] = FoldView(self._stored, masks[name], layout, shuffled=False)
        return views

    def _without_seen_copies(
        self, roles: Callable[[int], Iterator[Parts]], fold: int
    ) -> Iterator[Parts]:
        copies = [np.asarray(rows.copy) for rows in self._labels()]
        kept = without_seen_copies(np.concatenate(list(roles(fold))), np.concatenate(copies))
        return iter(np.split(kept, np.cumsum([len(one) for one in copies[:-1]], dtype=np.intp)))

    def _labels(self) -> Iterator[Rows]:
        return (split.labels(at) for split, at in self._stored)


def pooled(tables: Sequence[Split | FoldView]) -> FoldView:
    """The rows of several splits, or of several parts of a fold, as one training table."""
    masks: dict[tuple[Split, int], NDArray[Any]] = {}
    for table in tables:
        if isinstance(table, Split):
            sizes = enumerate(table.chunk_sizes)
            masks |= {(table, at): np.packbits(np.ones(size, bool)) for at, size in sizes}
        else:
            pairs = zip(table.stored, table.masks, strict=True)
            masks |= {chunk: mask | masks.get(chunk, 0) for chunk, mask in pairs}
    return _training_view(list(masks), list(masks.values()))


def with_held_out(view: FoldView) -> tuple[FoldView, FoldView]:
    """Its rows less a tenth or so, and that tenth: whole groups or, in time, the latest rows."""
    places = [np.flatnonzero(np.unpackbits(mask)) for mask in view.masks]

    def labels() -> Iterator[Rows]:
        return (s.labels(at).take(own) for (s, at), own in zip(view.stored, places, strict=True))

    for n_folds in 9, 2:
        with suppress(InputError):
            roles = fold_rule(labels, view.schema, n_folds, groups_apart=False).roles(n_folds - 1)
            held = [np.zeros(8 * len(mask), bool) for mask in view.masks]
            for mask, own, role in zip(held, places, roles, strict=True):
                mask[own[role == TEST]] = True
            masks = list(map(np.packbits, held))
            rest = [every ^ mask for every, mask in zip(view.masks, masks, strict=True)]
            return _training_view(view.stored, rest), _training_view(view.stored, masks)
    raise InputError("this model stops on held-out rows, and the rows have too few times for that.")


def _training_view(stored: Sequence[tuple[Split, int]], masks: list[NDArray[np.uint8]]) -> FoldView:
    counts = [int(np.bitwise_count(mask).sum()) for mask in masks]
    return FoldView(stored, masks, _training_layout(stored, counts), shuffled=True)


def _training_layout(stored: Sequence[tuple[Split, int]], counts: list[int]) -> list[list[_Piece]]:
    """Lay out training rows, of which stored chunk i has `counts[i]`, as new chunks.

    Each new chunk must be a fair sample. The training split is stored shuffled, so any stretch of
    it is one. The other splits are in their file's order, which may be sorted. So their chunks are
    taken in a seeded order, and each is thinned into pieces: with four pieces, one has rows 0, 4,
    8..., and the next has rows 1, 5, 9... Every new chunk then gets an equal share of both kinds.
    """
    n_chunks = math.ceil(sum(counts) / max(split.chunk_sizes[at] for split, at in stored))
    n_train, n_pieces = len(stored[0][0].chunk_sizes), min(n_chunks, _MOST_PIECES)
    from_train = [(chunk, range(counts[chunk])) for chunk in range(n_train)]
    other_chunks = (n_train + _seeded_order(len(counts) - n_train)).tolist()
    from_others = [
        (chunk, range(piece, counts[chunk], n_pieces))
        for piece in range(n_pieces)
        for chunk in other_chunks
    ]
    shares = zip(_cut(from_train, n_chunks), _cut(from_others, n_chunks), strict=True)
    return [some + others for some, others in shares if some or others]


def _cut(pieces: list[_Piece], n_shares: int) -> list[list[_Piece]]:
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
