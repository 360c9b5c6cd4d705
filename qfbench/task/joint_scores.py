"""The scores that are no mean over rows, each equal to scikit-learn's with `sample_weight`.

Each function gives the score, and its derivative by every row's weight. Resampling rows changes
their weights, so those slopes let the bootstrap do without sorting each resample. For AUC this is
the method of DeLong, DeLong and Clarke-Pearson (1988).
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.task.table import Doubles, Integers, Reals

#: A score, and its slopes (rows,).
Sloped = tuple[float, Doubles]
_Mask = NDArray[np.bool_]


class UndefinedScore(InputError):
    """These rows have no such score, whatever is predicted. The message is the reason alone."""

    def explained(self, rows: str, metric: str) -> str:
        return f"{rows} have no {metric}, as {self}. Choose another metric, or other rows."


class Outcomes(NamedTuple):
    target: Reals
    predictions: Reals
    weight: Doubles
    group: Integers | None

    @staticmethod
    def join(parts: Sequence["Outcomes"]) -> "Outcomes":
        target, predictions, weight, group = zip(*parts, strict=True)
        groups = None if group[0] is None else np.concatenate(group)
        return Outcomes(
            np.concatenate(target), np.concatenate(predictions), np.concatenate(weight), groups
        )


def decisions(predictions: Reals) -> Doubles:
    """(rows,): the numbers of the likeliest classes, or the predicted values as they are."""
    return np.asarray(predictions if predictions.ndim == 1 else predictions.argmax(1), np.float64)


def root_mean_square(rows: Outcomes) -> Sloped:
    squares = np.square(np.subtract(rows.predictions, rows.target, dtype=np.float64))
    mean = float(np.average(squares, weights=rows.weight))
    root = mean**0.5
    return root, (squares - mean) / (2 * (root or 1.0) * rows.weight.sum())


def balanced_error(rows: Outcomes) -> Sloped:
    """The mean of the error rates of the classes that occur."""
    classes, wrong = rows.target.astype(np.intp), decisions(rows.predictions) != rows.target
    totals = np.bincount(classes, rows.weight)
    n_classes, divisors = np.count_nonzero(totals), np.where(totals > 0, totals, np.inf)
    rates = np.bincount(classes, rows.weight * wrong) / divisors
    return float(rates.sum() / n_classes), (wrong - rates[classes]) / divisors[classes] / n_classes


def auc(rows: Outcomes) -> Sloped:
    return _each_against_the_rest(area_under_curve, rows)


def average_precision(rows: Outcomes) -> Sloped:
    return _each_against_the_rest(_mean_precision, rows)


def scored_classes(target: Reals, weight: Doubles, n_classes: int) -> list[int]:
    """Of two classes, the second. Of more, those that occur. None, if only one occurs."""
    present: list[int] = np.flatnonzero(np.bincount(target.astype(np.intp), weight)).tolist()
    if len(present) < 2:
        return []
    return [1] if n_classes == 2 else present


def _each_against_the_rest(
    of_one: Callable[[_Mask, Reals, Doubles], Sloped], rows: Outcomes
) -> Sloped:
    if not (scored := scored_classes(rows.target, rows.weight, rows.predictions.shape[1])):
        raise UndefinedScore("they hold only one class")
    score, slopes = 0.0, np.zeros(len(rows.target))
    for number in scored:
        own, own_slopes = of_one(rows.target == number, rows.predictions[:, number], rows.weight)
        score, slopes = score + own, slopes + own_slopes
    return score / len(scored), slopes / len(scored)


def area_under_curve(members: _Mask, scores: Reals, weight: Doubles) -> Sloped:
    """The chance that a positive outranks a negative, with ties counting half."""
    level, positive, negative = _by_level(members, scores, weight)
    n_positive, n_negative = positive.sum(), negative.sum()
    below = np.cumsum(negative) - negative / 2
    above = n_positive - np.cumsum(positive) + positive / 2
    area = (positive * below).sum() / (n_positive * n_negative)
    of_positive = (below / n_negative - area) / n_positive
    of_negative = (above / n_positive - area) / n_negative
    return float(area), np.where(members, of_positive[level], of_negative[level])


def _mean_precision(members: _Mask, scores: Reals, weight: Doubles) -> Sloped:
    """The mean, over positives, of the precision among the rows that score at least as high."""
    level, positive, negative = _by_level(members, scores, weight)
    hits, called = (np.cumsum(part[::-1])[::-1] for part in (positive, positive + negative))
    called = np.where(called > 0, called, np.inf)
    precision, n_positive = hits / called, positive.sum()
    mean = (positive * precision).sum() / n_positive
    # A row also changes the precision of every positive at or below its level.
    of_negative = -np.cumsum(positive * precision / called)
    of_positive = of_negative + np.cumsum(positive / called) + precision - mean
    return float(mean), np.where(members, of_positive[level], of_negative[level]) / n_positive


def _by_level(
    members: _Mask, scores: Reals, weight: Doubles
) -> tuple[NDArray[np.intp], Reals, Reals]:
    """Each row's place among the distinct scores, and each place's weight of either kind."""
    level = np.unique(scores, return_inverse=True)[1]
    positive, negative = (np.bincount(level, weight * kind) for kind in (members, ~members))
    return level, np.asarray(positive, np.float64), np.asarray(negative, np.float64)


def ndcg(depth: int, rows: Outcomes) -> Sloped:
    """The mean over groups, each weighted by its rows' mean weight. The gain is the target.

    Tied rows share the mean of their discounts, and a group without a relevant row scores 0.
    """
    if rows.group is None:
        raise UndefinedScore("they have no groups")
    if rows.target.min() < 0:
        raise UndefinedScore(f"a relevance cannot be negative, and one is {rows.target.min():g}")
    scores = rows.predictions
    if scores.ndim == 2:  # the expected number of the class
        scores = (scores * np.arange(scores.shape[1])).sum(axis=1)
    _, of_row, sizes = np.unique(rows.group, return_inverse=True, return_counts=True)
    # From here on, the rows are sorted by group, and best first within each.
    groups = np.repeat(np.arange(len(sizes)), sizes)
    ranks = np.arange(len(groups)) - (np.cumsum(sizes) - sizes)[groups]
    discounts = np.where(ranks < depth, 1 / np.log2(ranks + 2), 0)
    ideal = np.bincount(groups, rows.target[np.lexsort((-rows.target, of_row))] * discounts)
    order = np.lexsort((-scores, of_row))
    ties = np.cumsum((ranks == 0) | (np.diff(scores[order], prepend=0) != 0)) - 1
    shared = (np.bincount(ties, discounts) / np.bincount(ties))[ties]
    of_groups = np.bincount(groups, rows.target[order] * shared) / np.where(ideal > 0, ideal, 1)
    weights = np.bincount(of_row, rows.weight) / sizes
    mean = float(np.average(of_groups, weights=weights))
    return mean, ((of_groups - mean) / sizes / weights.sum())[of_row]
