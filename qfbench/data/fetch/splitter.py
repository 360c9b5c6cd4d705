"""Turning a source's parts into train, valid and test, by the card's rule."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.fetch.cards import Card, Part, Source
from qfbench.data.store.block import Block
from qfbench.data.store.manifest import SPLITS, SplitName
from qfbench.data.store.spool import Spool, read_ahead
from qfbench.data.store.writer import DatasetWriter
from qfbench.task.splits import (
    GroupSplit,
    Parts,
    RandomSplit,
    StratifiedSplit,
    hash_numbers,
    share_out,
)

# MERGED draw:
# A seeded, balanced sample of a source that is far too long to store.

_MOST_SURPLUS = 1.25


class BalancedDraw:
    """Each row gets a hash of its number, and each class keeps the rows with the lowest."""

    def __init__(self, n_rows: int, n_classes: int, seed: int) -> None:
        self._each, self._seed, self._n_seen = n_rows // n_classes, seed, 0
        self._limits = np.full(n_classes, np.iinfo(np.uint64).max)
        self._blocks: list[Block] = []
        self._hashes: list[NDArray[np.uint64]] = []

    def add(self, block: Block) -> None:
        hashes = hash_numbers(self._n_seen + np.arange(len(block)), self._seed)
        self._n_seen += len(block)
        if (may_stay := hashes <= self._limits[block.target.astype(np.intp)]).any():
            self._blocks.append(block.take(may_stay))
            self._hashes.append(hashes[may_stay])
        if sum(map(len, self._hashes)) > _MOST_SURPLUS * self._each * len(self._limits):
            self._keep(self._each)

    def blocks(self) -> list[Block]:
        """In the source's order. If one class has too few rows, so have the others."""
        if self._blocks:
            counts = np.bincount(self._classes(), minlength=len(self._limits))
            self._keep(min(self._each, int(counts[counts > 0].min())))
        return self._blocks

    def _classes(self) -> NDArray[np.intp]:
        return np.concatenate([block.target for block in self._blocks]).astype(np.intp)

    def _keep(self, each: int) -> None:
        hashes, classes = np.concatenate(self._hashes), self._classes()
        for number in range(len(self._limits)):
            if len(own := hashes[classes == number]) >= each:
                self._limits[number] = np.partition(own, each - 1)[each - 1]
        stays = hashes <= self._limits[classes]
        self._blocks, self._hashes = [Block.join(self._blocks).take(stays)], [hashes[stays]]


# MERGED splitter:
# (its docstring heads the file)

_POOL_BLOCK_BYTES = 1 << 20


class Splitter:
    """A part that is already a split goes straight to the writer. One that must be cut waits in a
    pool on disk until its rows are counted, because a sample's length is known only at its end.
    """

    def __init__(self, card: Card, writer: DatasetWriter) -> None:
        self._card, self._writer = card, writer
        self._pool = Spool(writer.folder)
        self._pool_holds_test = False
        self._waiting: list[Block] = []  # each block has a fixed cost, so small ones are joined
        self._counts: Counter[int] = Counter()  # the pool's rows by class, or by group
        self._draw = None
        if card.drawn_from:
            self._draw = BalancedDraw(card.split.total, len(card.classes), card.split.seed)

    def add(self, source: Source, part: Part, block: Block) -> None:
        if part != "all" and (part != "train" or "valid" in source.parts):
            self._writer.write(part, block)
            return
        self._pool_holds_test = part == "all"
        if self._draw:
            self._draw.add(block)
            return
        self._waiting.append(block)
        if sum(waiting.batch.nbytes for waiting in self._waiting) >= _POOL_BLOCK_BYTES:
            self._pool_waiting()

    def _pool_waiting(self) -> None:
        if self._waiting:
            block, self._waiting = Block.join(self._waiting), []
            self._pool.add(block.batch)
            self._counts.update(self._count(block))

    def finish(self, progress: Progress) -> None:
        if self._draw:
            self._waiting = self._draw.blocks()
        self._pool_waiting()
        total, rule = self._pool.n_rows, self._card.split
        if total == 0:
            return
        weights = [rule.train, rule.valid]
        if self._pool_holds_test:
            weights.append(rule.test)
        sizes = _sizes(total, weights)
        n_last = sizes.pop() if self._pool_holds_test and rule.test_is_last else 0
        self._uncount_last(n_last)
        with (
            closing(read_ahead(self._dealt(sizes, n_last))) as dealt,
            progress.start("splitting", "rows") as activity,
        ):
            done = 0
            for split, block in dealt:
                self._writer.write(split, block)
                done += len(block)
                activity.advance(done, total)

    def _uncount_last(self, n_rows: int) -> None:
        """Take the pool's last rows out of the counts, as they are not dealt out."""
        backwards = map(Block, reversed(self._pool))
        while n_rows > 0:
            block = next(backwards)
            self._counts.subtract(self._count(block.slice(max(0, len(block) - n_rows))))
            n_rows -= len(block)

    def _dealt(self, sizes: list[int], n_last: int) -> Iterator[tuple[SplitName, Block]]:
        """The pool's last `n_last` rows are the test split, and the others are dealt out."""
        deal, done, total = self._dealer(sizes), 0, self._pool.n_rows
        for block in map(Block, self._pool.drain()):
            cut = max(0, total - n_last - done)
            head = block.slice(0, cut)
            parts = deal(head)
            for number in range(len(sizes)):
                yield SPLITS[number], head.take(parts == number)
            yield "test", block.slice(cut)
            done += len(block)

    def close(self) -> None:
        self._pool.close()

    def _count(self, block: Block) -> dict[int, int]:
        by_method = {"stratified": block.target, "groups": block.group}
        if (values := by_method.get(self._card.split.method)) is None:
            return {}
        distinct, counts = np.unique(values.astype(np.int64), return_counts=True)
        return dict(zip(distinct.tolist(), counts.tolist(), strict=True))

    def _dealer(self, sizes: list[int]) -> Callable[[Block], Parts]:
        rule, counts = self._card.split, self._counts
        if rule.method == "stratified":
            by_class = [counts[number] for number in range(len(self._card.classes))]
            stratified = StratifiedSplit(by_class, sizes, rule.seed)
            return lambda block: stratified.assign(block.target)
        if rule.method == "groups":
            if len(counts) < len(sizes):
                raise InputError(
                    f"the rows to split have {len(counts)} distinct {self._card.group}, and whole "
                    f"groups must fill {len(sizes)} splits. Take more rows with --rows."
                )
            grouped = GroupSplit(list(counts), list(counts.values()), sizes, rule.seed)
            return lambda block: grouped.assign(np.asarray(block.group))
        at_random = RandomSplit(sizes, rule.seed)
        return lambda block: at_random.assign(len(block))


def _sizes(total: int, weights: list[int]) -> list[int]:
    """`total` in the proportions of `weights`, with at least one row for each."""
    if total < len(weights):
        raise InputError(
            f"too few rows ({total}) for {len(weights)} splits. Take more with --rows, from a "
            "file that has them."
        )
    sizes = share_out(total, weights)
    while 0 in sizes:
        sizes[sizes.index(max(sizes))] -= 1
        sizes[sizes.index(0)] = 1
    return sizes
