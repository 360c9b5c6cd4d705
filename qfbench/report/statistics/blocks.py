"""The blocks of test rows that the bootstrap draws whole."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from qfbench.report.statistics.bootstrap import SEED
from qfbench.task.splits import cut_in_order
from qfbench.task.table import Doubles, Integers

#: Rows or groups are dealt at random into at most this many blocks. Sums of independent units are
#: independent, so the test stays valid, and its cost stops growing with the rows.
MOST_BLOCKS = 2048
#: Errors that are near in time are alike. Few, long periods hold most of that within them.
PERIODS, _FEWEST_PERIODS_A_FOLD = 20, 2
#: With fewer distinct times in all test rows, no difference could be shown, so time is ignored.
_FEWEST_MOMENTS = 5

Units = Literal["rows", "groups", "time"]


@dataclass(frozen=True)
class Blocks:
    """`of_row` is each row's block, (rows,). `shares` is each row's share of all their weight."""

    of_row: NDArray[np.intp]
    shares: Doubles
    units: Units

    @property
    def sizes(self) -> Doubles:
        return self.sums(np.ones(1))

    def sums(self, contributions: Doubles) -> Doubles:
        """(rows,) -> (blocks,), which add up to the score."""
        return np.asarray(np.bincount(self.of_row, self.shares * contributions), np.float64)


def cut_into_blocks(
    weight: Doubles, group: Integers | None, time: Doubles | None, n_folds: int = 1
) -> Blocks:
    """For the test rows of one of `n_folds`: periods, or else whole groups, or else rows."""
    units: Units
    _, moments, counts = np.unique(
        [] if time is None else time, return_inverse=True, return_counts=True
    )
    if len(counts) * n_folds >= _FEWEST_MOMENTS:
        n_periods = max(_FEWEST_PERIODS_A_FOLD, math.ceil(PERIODS / n_folds))
        units, of_row = "time", cut_in_order(counts, [1] * min(n_periods, len(counts)))[moments]
    else:
        units = "rows" if group is None else "groups"
        own = np.arange(len(weight)) if group is None else np.unique(group, return_inverse=True)[1]
        order = np.random.default_rng(SEED).permutation(int(own.max()) + 1)
        of_row = (order % (MOST_BLOCKS // n_folds))[own]
    # A block of no weight could be all that a resample draws, so it joins its neighbour.
    numbers = np.maximum(np.cumsum(np.bincount(of_row, weight) > 0) - 1, 0)
    return Blocks(numbers[of_row], weight / weight.sum(), units)
