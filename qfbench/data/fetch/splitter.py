"""Turning a source's parts into train, valid and test, by the card's rule."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.data.fetch.cards import Card, Part, Source
from qfbench.data.importing.apart import all_to, require_whole_groups, write_apart
from qfbench.data.importing.rows import NumberSample, narrowed
from qfbench.data.store.manifest import SplitName
from qfbench.data.store.spool import Block, Labels, Pool
from qfbench.data.store.writer import DatasetWriter, SplitRule, random_rule
from qfbench.task.splits import TEST, GroupSplit, Parts, hash_numbers, share_out

_MOST_SURPLUS = 1.25  # a draw holds this many times its rows before it thins them out


class Splitter:
    """A part that is already a split goes straight to the writer. One that must be cut waits in a
    pool until its rows are counted, because a sample's length is known only at its end.
    Unless the card is `as_published`, all parts wait, and are then stored as `import` stores them.
    """

    def __init__(self, card: Card, writer: DatasetWriter) -> None:
        self._card, self._writer, self._pool = card, writer, writer.new_pool()
        self._n_cut = 0  # the splits that the pool is cut into
        self._pools: dict[SplitName, Pool] = {"train": self._pool}
        self._sample = NumberSample(len(card.columns.numeric))
        self.offsets: dict[str, float] = {}
        self._draw = None
        if card.drawn_from:
            self._draw = BalancedDraw(card.split.total, len(card.classes), card.split.seed)

    def add(self, source: Source, part: Part, block: Block) -> None:
        is_published = self._card.as_published
        if part in ("all", "train") and not is_published:
            self._sample.add(block.numeric.T)
        if part == "all" or (part == "train" and "valid" not in source.parts):
            self._n_cut = 3 if part == "all" else 2
            (self._draw or self._pool).add(block)
        elif is_published:
            self._writer.write(part, block)
        else:
            if part not in self._pools:
                self._pools[part] = self._writer.new_pool()
            self._pools[part].add(block)

    def finish(self) -> None:
        pool, split, writer = self._pool, self._card.split, self._writer
        for block in self._draw.blocks() if self._draw else ():
            pool.add(block)
        rule, sizes = all_to("train"), []
        if self._n_cut:
            sizes = _sizes(pool.n_rows, [split.train, split.valid, split.test][: self._n_cut])
            if self._n_cut == 3 and split.test_is_last:
                sizes.pop()
                rule = _then_test(self._rule(sizes), sum(sizes))
            else:
                rule = self._rule(sizes)
        if self._card.as_published:
            writer.split_and_write(pool.drain(), rule, pool.n_rows)
            return
        if self._card.group:
            require_whole_groups(self._pools, "To score on known groups, remove `group`.")
        names = self._card.columns.numeric
        self.offsets = self._sample.offsets(names, set(names), writer.progress)
        finished = partial(narrowed, names=names, offsets=self.offsets)
        dealt = () if self._card.group else sizes
        write_apart(writer, self._pools, finished, rule, dealt)

    def _rule(self, sizes: list[int]) -> SplitRule:
        card, method, seed = self._card, self._card.split.method, self._card.split.seed
        if method != "groups" and (card.as_published or not card.group):
            classes = range(len(card.classes)) if method == "stratified" else ()
            return random_rule(self._pool, sizes, classes, seed)
        groups, counts = self._pool.counts("group")
        if len(groups) < len(sizes):
            raise InputError(
                f"the rows to split have {len(groups)} distinct {card.group}, and whole groups "
                f"must fill {len(sizes)} splits. Take more rows with --rows."
            )
        by_group = GroupSplit(groups, counts, sizes, seed)
        if card.classes and not card.as_published:
            blocks = ((labels["group"], labels["target"]) for labels in self._pool.labels())
            by_group.stratify(len(card.classes), blocks)
        return lambda labels: by_group.assign(labels["group"])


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


def _then_test(rule: SplitRule, n_rows: int) -> SplitRule:
    """`rule` for the first `n_rows` rows, and the test split for the rest."""

    def combined(labels: Labels) -> Parts:
        nonlocal n_rows
        first = rule({role: values[:n_rows] for role, values in labels.items()})
        n_rows -= len(first)
        return np.pad(first, (0, len(labels["target"]) - len(first)), constant_values=TEST)

    return combined


class BalancedDraw:
    """A seeded sample, with equally many rows of each class, of a source too long to store.

    Each row gets a hash of its number, and each class keeps the rows with the lowest.
    """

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
