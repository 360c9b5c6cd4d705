"""A seeded, balanced sample of a source that is far too long to store."""

import numpy as np
from numpy.typing import NDArray

from qfbench.data.store.block import Block
from qfbench.task.splits import hash_numbers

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
