"""The paired bootstrap that says which models cannot be told from the best.

All models are scored on the same resampled test set, so what they share cancels. Each pair's
difference is divided by its standard error, and set against the distribution of the largest such
ratio over all pairs. That corrects for the number of comparisons, and for the best being picked
after looking: any pair could have turned out to hold it. The tests check the p-values against the
paired t-test and Tukey's test, and the rate of false differences by simulation.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from qfbench.task.metrics import Doubles

LEVEL = 0.05
RESAMPLES = 2000
SEED = 0
#: Units are dealt at random into at most this many blocks, and whole blocks are resampled. Sums of
#: independent units are independent, so the test stays valid and its cost stops growing with rows.
MOST_BLOCKS = 2048

_ROUNDING = 1e-12  # relative; a difference this small is rounding, however steady it is


@dataclass(frozen=True)
class Blocks:
    """`of_row` is each test row's block, (rows,); `sizes` is each block's row count, (blocks,)."""

    of_row: NDArray[np.intp]
    sizes: Doubles

    def sums(self, losses: Doubles) -> Doubles:
        """(rows,) -> (blocks,)"""
        return np.asarray(np.bincount(self.of_row, losses, len(self.sizes)), np.float64)


def deal_into_blocks(n_rows: int, groups: NDArray[np.generic] | None = None) -> Blocks:
    """Deal out the rows, or whole groups of rows where there are groups."""
    units = np.arange(n_rows) if groups is None else np.unique(groups, return_inverse=True)[1]
    order = np.random.default_rng(SEED).permutation(int(units.max()) + 1)
    of_row = (order % MOST_BLOCKS)[units]
    return Blocks(of_row, np.bincount(of_row).astype(np.float64))


def p_values_against_best(sums: Doubles, sizes: Doubles, best: int) -> Doubles:
    """The corrected p-value of each model's difference from model `best`: (models,).

    `sums` holds each model's summed loss in each block, (models, blocks), for two blocks or more.
    """
    counts, uncertainty = _resamples(len(sizes))
    sums = sums / (np.abs(sums).max() or 1.0)  # so that no square overflows
    means = sums.sum(axis=1) / sizes.sum()  # (models,)
    shifts = (sums @ counts.T) / (sizes @ counts.T) - means[:, None]  # (models, resamples)
    noise = np.maximum(_ROUNDING * np.abs(means), np.finfo(np.float64).tiny)  # (models,)
    largest = np.zeros(RESAMPLES)
    for model in range(len(sums) - 1):
        differences = shifts[model + 1 :] - shifts[model]  # (later models, resamples)
        errors = np.maximum(differences.std(axis=1), noise[model + 1 :] + noise[model])
        np.maximum(largest, (np.abs(differences) / errors[:, None]).max(axis=0), out=largest)
    errors = np.maximum((shifts - shifts[best]).std(axis=1), noise + noise[best])
    observed = np.maximum(np.abs(means - means[best]) - noise, 0) / errors
    as_large = (largest * uncertainty >= observed[:, None]).sum(axis=1)
    return np.asarray((as_large + 1) / (RESAMPLES + 1))


@lru_cache(maxsize=1)
def _resamples(n_blocks: int) -> tuple[Doubles, Doubles]:
    """How often each block is drawn, (resamples, blocks), and Student's factor, (resamples,).

    A standard error taken from few blocks is itself uncertain, and too small on average. The
    factor widens the reference distribution by as much; it tends to 1 as blocks grow in number.
    """
    random = np.random.default_rng(SEED)
    counts = np.empty((RESAMPLES, n_blocks))
    for resample in counts:
        resample[:] = np.bincount(random.integers(n_blocks, size=n_blocks), minlength=n_blocks)
    return counts, np.sqrt(n_blocks / random.chisquare(n_blocks - 1, RESAMPLES))
