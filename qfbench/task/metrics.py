"""The metrics by which models are stopped, tuned, explained and compared.

To add one, write its formula, and list a `Metric` or a `JointMetric` in `METRICS`. Throughout,
`target` is (rows,) and holds values or the numbers of classes, and `predictions` is (rows,) values
in the target's own units or (rows, classes) probabilities.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any, NamedTuple, get_args

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError, unknown
from qfbench.core.table import Doubles, Integers, Reals, Rows, Task

#: Probabilities are raised to this, so that one confident mistake has a finite log loss.
LEAST_PROBABILITY = 1e-15

_CLASSES: tuple[Task, ...] = ("binary", "multiclass")
_VALUES: tuple[Task, ...] = ("regression",)

#: A score, and its slopes (rows,): its derivative by every row's weight.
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


@dataclass(frozen=True)
class Metric:
    """A score that is the weighted mean over rows of `formula(target, predictions)`."""

    name: str  # in records and on the command line
    label: str  # in tables, figures and sentences
    formula: Callable[..., Any]
    higher_is_better: bool = False
    decimals: int | None = None  # None for a score in the target's units, which has any size
    highest: float = np.inf  # of all possible scores. None is below 0
    tie_break: "Metric | None" = None  # a smooth loss that helps to stop on a score that jumps
    tasks: tuple[Task, ...] = get_args(Task)
    needs_probabilities: bool = False  # or else its formula takes the `decisions`
    needs_groups: bool = False
    balances: bool = False  # it counts each class alike, however few rows that has
    class_factors: tuple[float, ...] = ()  # what probabilities are multiplied by: see `given`

    def given(self, class_shares: Sequence[float]) -> "Metric":
        """This metric for a model that was trained on classes in these shares."""
        factors = tuple(1 / share if share else 0.0 for share in class_shares)
        return replace(self, class_factors=factors) if self.balances else self

    def decisions(self, predictions: Reals) -> Doubles:
        """(rows,): the numbers of the classes that minimise it, or the predicted values."""
        if predictions.ndim == 1:
            return np.asarray(predictions, np.float64)
        scores = predictions * np.array(self.class_factors) if self.class_factors else predictions
        return np.asarray(scores.argmax(1), np.float64)

    def score(
        self,
        target: Reals,
        predictions: Reals,
        weight: Reals | None = None,
        group: Integers | None = None,
    ) -> float:
        tally = Tally(self)
        tally.add(target, predictions, weight, group)
        return tally.score

    def contributions(self, rows: Outcomes) -> Doubles:
        """(rows,): their weighted mean is the score, and under other weights it is near theirs."""
        return np.asarray(self.formula(rows.target, rows.predictions), np.float64)

    def as_loss(self, score: float) -> float:
        """The score with the sign that makes lower better. Sort, subtract and minimise this."""
        return -score if self.higher_is_better else score

    def clipped(self, score: float) -> float:
        """The nearest possible score, for the end of an interval."""
        return min(max(score, 0.0), self.highest)

    def require_task(self, task: Task, dataset: str) -> None:
        if task not in self.tasks:
            fitting = [metric.name for metric in METRICS.values() if task in metric.tasks]
            raise InputError(
                f"the metric {self.name} does not fit {dataset}, which is a {task} data set. "
                f"Choose from: {', '.join(fitting)}."
            )


class JointMetric(Metric):
    """A score of all rows together, equal to scikit-learn's with `sample_weight`.

    Its formula takes `Outcomes`, and gives the score and its slopes. Resampling rows changes their
    weights, so the slopes let the bootstrap do without sorting each resample. For AUC this is the
    method of DeLong, DeLong and Clarke-Pearson (1988).
    """

    def contributions(self, rows: Outcomes) -> Doubles:
        score, slopes = self.formula(rows)
        return np.asarray(score + rows.weight.sum() * slopes)


class Tally:
    """A metric's score over rows that arrive a chunk at a time. An overflow makes it infinite."""

    def __init__(self, metric: Metric) -> None:
        self._metric, self._total, self._weight = metric, 0.0, 0.0
        self._parts: list[Outcomes] = []  # only a `JointMetric` has to keep its rows

    @np.errstate(over="ignore", invalid="ignore")
    def add(
        self,
        target: Reals,
        predictions: Reals,
        weight: Reals | None = None,
        group: Integers | None = None,
    ) -> None:
        self._weight += len(target) if weight is None else float(weight.sum(dtype=np.float64))
        weights = np.ones(len(target)) if weight is None else np.asarray(weight, np.float64)
        if not self._metric.needs_probabilities:
            predictions = self._metric.decisions(predictions)
        rows = Outcomes(target, predictions, weights, group)
        if isinstance(self._metric, JointMetric):
            self._parts.append(rows)
        else:
            self._total += float((weights * self._metric.contributions(rows)).sum())

    @property
    def score(self) -> float:
        """Raises `UndefinedScore` if these rows can have none."""
        if not self._weight:
            raise UndefinedScore("none of them has a weight above 0")
        if not self._parts:
            return self._total / self._weight
        fields = zip(*self._parts, strict=True)
        joined: list[Any] = [None if own[0] is None else np.concatenate(own) for own in fields]
        with np.errstate(over="ignore", invalid="ignore"):
            return float(self._metric.formula(Outcomes(*joined))[0])


def validation_scores(metric: Metric, parts: Iterable[tuple[Rows, Reals]]) -> list[float]:
    """For the `Stopper`: the score and any tie-break of some rows and their predictions."""
    tallies = [Tally(each) for each in (metric, metric.tie_break) if each is not None]
    for rows, predictions in parts:
        for tally in tallies:
            tally.add(rows.labels(), predictions, rows.weight, rows.group)
    return [tally.score for tally in tallies]


def _mistakes(target: Reals, predictions: Reals) -> Doubles:
    return np.asarray(predictions != target, np.float64)


def _log_losses(target: Reals, probabilities: Reals) -> Doubles:
    of_true_class = probabilities[np.arange(len(target)), target.astype(np.intp)]
    return -np.log(of_true_class.clip(LEAST_PROBABILITY), dtype=np.float64)


def _absolute_errors(target: Reals, predictions: Reals) -> Doubles:
    return np.abs(np.subtract(predictions, target, dtype=np.float64))


def _squared_errors(target: Reals, predictions: Reals) -> Doubles:
    return np.square(_absolute_errors(target, predictions))


def root_mean_square(rows: Outcomes) -> Sloped:
    squares = _squared_errors(rows.target, rows.predictions)
    mean = float(np.average(squares, weights=rows.weight))
    root = mean**0.5
    return root, (squares - mean) / (2 * (root or 1.0) * rows.weight.sum())


def balanced_error(rows: Outcomes) -> Sloped:
    """The mean of the error rates of the classes that occur."""
    classes, wrong = rows.target.astype(np.intp), rows.predictions != rows.target
    totals = np.bincount(classes, rows.weight)
    n_classes, divisors = np.count_nonzero(totals), np.where(totals > 0, totals, np.inf)
    rates = np.bincount(classes, rows.weight * wrong) / divisors
    return float(rates.sum() / n_classes), (wrong - rates[classes]) / divisors[classes] / n_classes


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
    place, positive, negative = _by_score(members, scores, weight)
    n_positive, n_negative = positive.sum(), negative.sum()
    below = np.cumsum(negative) - negative / 2
    above = n_positive - np.cumsum(positive) + positive / 2
    area = (positive * below).sum() / (n_positive * n_negative)
    of_positive = (below / n_negative - area) / n_positive
    of_negative = (above / n_positive - area) / n_negative
    return float(area), np.where(members, of_positive[place], of_negative[place])


def _mean_precision(members: _Mask, scores: Reals, weight: Doubles) -> Sloped:
    """The mean, over positives, of the precision among the rows that score at least as high."""
    place, positive, negative = _by_score(members, scores, weight)
    hits, called = (np.cumsum(part[::-1])[::-1] for part in (positive, positive + negative))
    called = np.where(called > 0, called, np.inf)
    precision, n_positive = hits / called, positive.sum()
    mean = (positive * precision).sum() / n_positive
    # A row also changes the precision of every positive at or below its place.
    of_negative = -np.cumsum(positive * precision / called)
    of_positive = of_negative + np.cumsum(positive / called) + precision - mean
    return float(mean), np.where(members, of_positive[place], of_negative[place]) / n_positive


def _by_score(
    members: _Mask, scores: Reals, weight: Doubles
) -> tuple[NDArray[np.intp], Reals, Reals]:
    """Each row's place among the distinct scores, and each place's weight of either kind."""
    place = np.unique(scores, return_inverse=True)[1]
    positive, negative = (np.bincount(place, weight * kind) for kind in (members, ~members))
    return place, np.asarray(positive, np.float64), np.asarray(negative, np.float64)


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


LOG_LOSS = Metric(
    "log_loss", "log loss", _log_losses, decimals=4, tasks=_CLASSES, needs_probabilities=True
)
_OF_CLASSES: dict[str, Any] = {
    "decimals": 4,
    "highest": 1,
    "tie_break": LOG_LOSS,
    "tasks": _CLASSES,
}
_OF_RANKS: dict[str, Any] = {"higher_is_better": True, "decimals": 4, "needs_probabilities": True}

ERROR = Metric("error", "error rate", _mistakes, **_OF_CLASSES)
BALANCED_ERROR = JointMetric(
    "balanced_error", "balanced error", balanced_error, balances=True, **_OF_CLASSES
)
AUC = JointMetric(
    "auc", "AUC", partial(_each_against_the_rest, area_under_curve), **_OF_CLASSES | _OF_RANKS
)
AVERAGE_PRECISION = JointMetric(
    "average_precision",
    "average precision",
    partial(_each_against_the_rest, _mean_precision),
    **_OF_CLASSES | _OF_RANKS,
)
MSE = Metric("mse", "MSE", _squared_errors, tasks=_VALUES)
RMSE = JointMetric("rmse", "RMSE", root_mean_square, tasks=_VALUES)
MAE = Metric("mae", "MAE", _absolute_errors, tasks=_VALUES)

#: The metrics that a run can be scored by, besides `ndcg@K`.
METRICS = {
    metric.name: metric
    for metric in (ERROR, BALANCED_ERROR, LOG_LOSS, AUC, AVERAGE_PRECISION, MSE, RMSE, MAE)
}


def class_shares(labels: Iterable[Rows], n_classes: int) -> tuple[float, ...]:
    """Each class's share of the rows' weight. Without classes, no row is read."""
    totals = np.zeros(n_classes)
    for rows in labels if n_classes else ():
        totals += np.bincount(rows.labels().astype(np.intp), rows.weight, n_classes)
    return tuple((totals / totals.sum()).tolist())


def is_lopsided(commonest_share: float) -> bool:
    """Whether one class is so common that the error rate says little."""
    return commonest_share >= 0.9 - 1e-9  # a share of exactly that may have been rounded


def chosen_metric(name: str | None, task: Task, shares: Sequence[float] = ()) -> Metric:
    """By default that of the paper's protocol, unless the classes' `shares` are lopsided."""
    if name is not None:
        return metric_named(name)
    if task == "regression":
        return MSE
    return LOG_LOSS if is_lopsided(max(shares, default=0)) else ERROR


def metric_named(name: str) -> Metric:
    if found := re.fullmatch(r"ndcg@([1-9][0-9]{0,8})", name):
        return _ndcg(int(found[1]))
    if name not in METRICS:
        raise unknown("metric", name, [*METRICS, "ndcg@10"])
    return METRICS[name]


@cache
def _ndcg(depth: int) -> Metric:
    formula = partial(ndcg, depth)
    names = f"ndcg@{depth}", f"NDCG@{depth}"
    return JointMetric(*names, formula, highest=1, needs_groups=True, **_OF_RANKS)
