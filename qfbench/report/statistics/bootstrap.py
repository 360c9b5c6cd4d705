"""The paired test that says which differences between models are real, and how large they may be.

All models are scored on the same resampled test rows, so what they share cancels. To that variance
is added what seeds and folds show beyond it. Each pair's difference is divided by its standard
error, and set against the distribution of the largest such ratio over all pairs. That corrects for
the number of comparisons, and for the best being picked after looking: any pair could have turned
out to hold it. The tests check the p-values against the paired t-test and Tukey's test, and the
rate of false differences by simulation.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from qfbench.core.table import Doubles, Integers
from qfbench.task.splits import cut_in_order

LEVEL = 0.05
RESAMPLES = 2000
SEED = 0
#: Fewer seeds do not show their own spread. In `studies.false_differences`, equal methods then
#: differ in 45% of the trials with one seed, and in 10% with two.
ENOUGH_SEEDS = 3
#: Rows or groups are dealt at random into at most this many blocks. Sums of independent units are
#: independent, so the test stays valid, and its cost stops growing with the rows.
MOST_BLOCKS = 2048
#: Errors that are near in time are alike. Few, long periods hold most of that within them.
PERIODS, _FEWEST_PERIODS_A_FOLD = 20, 2
#: With fewer distinct times in all test rows, no difference could be shown, so time is ignored.
_FEWEST_MOMENTS = 5

_CRITICAL = int(LEVEL * (RESAMPLES + 1)) - 1  # among the resamples, the largest first
_ROUNDING = 1e-12  # relative; a difference this small is rounding, however steady it is
#: Rows of different folds train each other's models, which links their errors in a way that no
#: spread shows. That adds from nothing, for a stable learner, up to the rows' variance again.
#: This share keeps both kinds of `studies.false_differences` near the level.
_MUTUAL = 0.25

Units = Literal["rows", "groups", "time"]


@dataclass(frozen=True)
class Blocks:
    """The sets of test rows that the bootstrap draws whole."""

    of_row: NDArray[np.intp]  # (rows,), each row's block
    shares: Doubles  # (rows,), each row's share of all their weight
    units: Units

    @property
    def sizes(self) -> Doubles:
        return self.sums(np.ones(1))

    def sums(self, contributions: Doubles) -> Doubles:
        """(rows,) -> (blocks,), which add up to the score."""
        return np.asarray(np.bincount(self.of_row, self.shares * contributions), np.float64)


def cut_into_blocks(
    weight: Doubles,
    group: Integers | None,
    time: Doubles | None,
    n_folds: int = 1,
    copy: Integers | None = None,
) -> Blocks:
    """For the test rows of one of `n_folds`: periods, or else whole groups, or else rows.

    A row's copies are no further evidence, so they are drawn with it.
    """
    units: Units
    _, moments, counts = np.unique(
        [] if time is None else time, return_inverse=True, return_counts=True
    )
    if len(counts) * n_folds >= _FEWEST_MOMENTS:
        n_periods = max(_FEWEST_PERIODS_A_FOLD, math.ceil(PERIODS / n_folds))
        units, of_row = "time", cut_in_order(counts, [1] * min(n_periods, len(counts)))[moments]
    else:
        units = "rows" if group is None else "groups"
        if group is None and copy is not None:
            group = np.where(copy > 0, -copy, np.arange(len(weight)))
        own = np.arange(len(weight)) if group is None else np.unique(group, return_inverse=True)[1]
        order = np.random.default_rng(SEED).permutation(int(own.max()) + 1)
        of_row = (order % (MOST_BLOCKS // n_folds))[own]
    # A block of no weight could be all that a resample draws, so it joins its neighbour.
    numbers = np.maximum(np.cumsum(np.bincount(of_row, weight) > 0) - 1, 0)
    return Blocks(numbers[of_row], weight / weight.sum(), units)


class Difference(NamedTuple):
    """The test of two models. Their difference, plus or minus `margin`, is its interval."""

    p_value: float
    margin: float


class _Variance(NamedTuple):
    """One component of a difference's variance, and how many degrees of freedom it has."""

    value: float
    freedom: float


class PairedTest:
    """A model's score is its `sums` over blocks of test rows, divided by the blocks' `sizes`.

    sums:  for each model, (seeds, blocks). There must be two blocks or more.
    sizes: (blocks,). Those of each fold add up to the same.
    folds: (blocks,), the fold of each. If they are `rolling`, no fold trains an earlier one.
    n_repeats: how often the folds go through the same rows, which is no new evidence on those.
    """

    def __init__(
        self,
        sums: Sequence[Doubles],
        sizes: Doubles,
        folds: NDArray[np.intp],
        *,
        rolling: bool = False,
        n_repeats: int = 1,
    ) -> None:
        self._mutual = 0.0 if rolling else _MUTUAL
        counts, self._student = _resamples(len(sizes))
        self._n_blocks, self._n_folds = len(sizes), int(folds.max()) + 1
        self._unit = float(max(np.abs(own).max() for own in sums)) or 1.0  # no square overflows
        sums = [own / self._unit for own in sums]
        averaged = np.stack([own.mean(axis=0) for own in sums])  # (models, blocks)
        self._means = averaged.sum(axis=1) / sizes.sum()  # (models,)
        self._shifts = (averaged @ counts.T) / (sizes @ counts.T) - self._means[:, None]
        self._shifts *= n_repeats**0.5
        self._folds_a_repeat = self._n_folds // n_repeats
        self._noise = np.maximum(_ROUNDING * np.abs(self._means), np.finfo(np.float64).tiny)

        in_fold = np.eye(self._n_folds)[folds]  # (blocks, folds)
        self._by_fold = (averaged @ in_fold) / (sizes @ in_fold) - self._means[:, None]
        if self._n_folds > 1:  # a seed's luck with a fold is counted among the folds
            sums, sizes = [own @ in_fold for own in sums], sizes @ in_fold
        self._of_seeds = [_seed_variance(own, sizes) for own in sums]
        self._largest = self._largest_ratios()

    def difference(self, one: int, other: int) -> Difference:
        if one == other:
            return Difference(1.0, 0.0)
        variance, student = self._variance(
            self._shifts[one] - self._shifts[other],
            _pooled(self._of_seeds[one], self._of_seeds[other]),
            self._by_fold[one] - self._by_fold[other],
        )
        error = max(variance**0.5, self._noise[one] + self._noise[other])
        observed = max(abs(self._means[one] - self._means[other]) - self._noise[one], 0) / error
        by_chance = np.sort(self._largest * student)[::-1]
        p_value = ((by_chance >= observed).sum() + 1) / (RESAMPLES + 1)
        critical = by_chance[_CRITICAL]
        return Difference(float(p_value), float(critical * error * self._unit))

    def margin(self, one: int) -> float | None:
        """Half the width of the interval of one model's own score, which has no correction.

        None if every block scores alike: no mistake on a few rows does not show a perfect model.
        """
        shifts = self._shifts[one]
        if (of_rows := shifts.std()) <= self._noise[one]:
            return None
        variance, student = self._variance(shifts, self._of_seeds[one], self._by_fold[one])
        by_chance = np.sort(np.abs(shifts) / of_rows * student)[::-1]
        return float(by_chance[_CRITICAL] * variance**0.5 * self._unit)

    def _variance(
        self, shifts: Doubles, of_seeds: _Variance, by_fold: Doubles
    ) -> tuple[float, Doubles]:
        """That of the test rows, plus what seeds and folds add. Also Student's factor for it."""
        of_rows, components = float(np.var(shifts)), [of_seeds]
        if (n_folds := self._n_folds) > 1:
            between = float(np.var(by_fold, ddof=1))
            # What the test rows do not explain comes from the training rows. Folds share those, so
            # it averages out far less than 1 / K would say (Nadeau and Bengio, 2003).
            of_training = between - self._folds_a_repeat * of_rows
            overlap = 1 / max(1, self._folds_a_repeat - 1)
            components.append(_Variance(of_training * (1 / n_folds + overlap), n_folds - 1))
            components.append(_Variance(self._mutual * of_rows, self._n_blocks - 1))
        if not (components := [component for component in components if component.value > 0]):
            return of_rows, self._student
        unbiased = of_rows * self._n_blocks / (self._n_blocks - 1)
        components.append(_Variance(unbiased, self._n_blocks - 1))
        variance = sum(component.value for component in components)
        # A harmonic mean. Satterthwaite's rule trusts the variance of a few seeds too much.
        freedom = variance / sum(part.value / part.freedom for part in components)
        chi_squares = np.random.default_rng(SEED).chisquare(freedom, RESAMPLES)
        return variance, np.sqrt(freedom / chi_squares)

    def _largest_ratios(self) -> Doubles:
        """(resamples,): the largest chance difference of any pair, in its own deviations."""
        random, n_models = np.random.default_rng([SEED, 1]), len(self._means)
        of_seeds = np.sqrt([[component.value] for component in self._of_seeds])
        shifts = self._shifts + of_seeds * random.standard_normal((n_models, RESAMPLES))
        if self._n_folds > 1:
            draws = random.standard_normal((self._n_folds, RESAMPLES))
            shifts += self._by_fold @ draws / self._n_folds
        largest = np.zeros(RESAMPLES)
        for model in range(n_models - 1):
            differences = shifts[model + 1 :] - shifts[model]  # (later models, resamples)
            noise = self._noise[model + 1 :] + self._noise[model]
            errors = np.maximum(differences.std(axis=1), noise)
            np.maximum(largest, (np.abs(differences) / errors[:, None]).max(axis=0), out=largest)
        return largest


def _pooled(one: _Variance, other: _Variance) -> _Variance:
    """The sum, with the degrees of freedom of Welch's test."""
    total = one.value + other.value
    if not total:
        return one
    return _Variance(total, 1 / sum((s.value / total) ** 2 / s.freedom for s in (one, other)))


def _seed_variance(sums: Doubles, sizes: Doubles) -> _Variance:
    """Of a model's mean score, from seeds that are better or worse on all blocks alike.

    Seeds also differ by their luck with single blocks. That is counted already, and comes off.
    """
    n_seeds, n_blocks = sums.shape
    if n_seeds == 1:
        return _Variance(0.0, 1)
    apart = (sums - sums.mean(axis=0)) / sizes.sum()  # (seeds, blocks)
    scores = apart.sum(axis=1)
    luck = (
        np.square(apart - np.outer(scores, sizes / sizes.sum())).sum() * n_blocks / (n_blocks - 1)
    )
    excess = max(0.0, float(np.square(scores).sum() - luck))
    return _Variance(excess / (n_seeds - 1) / n_seeds, n_seeds - 1)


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
