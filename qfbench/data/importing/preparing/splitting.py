"""Which split each row of the main file goes to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.data.splits import GroupDealer, Parts, RandomDealer, StratifiedDealer, share_out
from qfbench.data.store.block import Block

_SEED = 0

Deal = Callable[[Block], Parts]


def proportions(*, has_valid: bool, has_test: bool) -> list[int]:
    """Train, valid and test in fifths. A split that has its own file takes no rows."""
    valid, test = int(not has_valid), int(not has_test)
    return [5 - valid - test, valid, test]


def at_random(n_rows: int, weights: Sequence[int]) -> Deal:
    dealer = RandomDealer(share_out(n_rows, weights), _SEED)
    return lambda block: dealer.deal(len(block))


def by_class(counts: Sequence[int], weights: Sequence[int]) -> Deal:
    dealer = StratifiedDealer(counts, share_out(sum(counts), weights), _SEED)
    return lambda block: dealer.deal(block.target)


@dataclass
class ValueCounts:
    """The distinct values of a column, in order, and the rows of each."""

    _values: list[NDArray[np.int64]] = field(default_factory=list)
    _counts: list[NDArray[np.int64]] = field(default_factory=list)

    def add(self, values: NDArray[np.int64]) -> None:
        distinct, counts = np.unique(values, return_counts=True)
        self._values.append(distinct)
        self._counts.append(counts)

    def total(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        values, where = np.unique(np.concatenate(self._values), return_inverse=True)
        return values, np.bincount(where, np.concatenate(self._counts)).astype(np.int64)


def ordinals(times: NDArray[np.float64]) -> NDArray[np.int64]:
    """Integers in the order of `times`, so that a time can travel as a block's group."""
    bits = (times + 0.0).view(np.int64)
    return np.where(bits < 0, bits ^ np.int64(2**63 - 1), bits)


def by_group(column: str, tally: ValueCounts, weights: Sequence[int]) -> Deal:
    groups, counts = tally.total()
    _require_enough(f"--group {column!r}", len(groups), weights)
    dealer = GroupDealer(groups, counts, weights, _SEED)
    return lambda block: dealer.deal(np.asarray(block.group))


def by_time(column: str, tally: ValueCounts, weights: Sequence[int]) -> Deal:
    """The earliest rows train and the latest test. Rows of one moment stay together."""
    moments, counts = tally.total()
    _require_enough(f"--time {column!r}", len(moments), weights)
    used = np.flatnonzero(weights)
    row_ends = np.cumsum(share_out(int(counts.sum()), weights))[used[:-1]]
    middles = np.cumsum(counts) - counts / 2
    cuts = [0]
    for parts_left, row_end in zip(range(len(used) - 1, 0, -1), row_ends, strict=True):
        nearest = int(np.searchsorted(middles, row_end))
        cuts.append(min(max(nearest, cuts[-1] + 1), len(moments) - parts_left))
    firsts = moments[cuts[1:]]
    return lambda block: used[np.searchsorted(firsts, np.asarray(block.group), side="right")]


def _require_enough(flag: str, n_values: int, weights: Sequence[int]) -> None:
    if n_values < (needed := np.count_nonzero(weights)):
        raise InputError(
            f"{flag} has {n_values} distinct value{'s' * (n_values != 1)}, and {needed} splits "
            "need one each. Choose another column."
        )
