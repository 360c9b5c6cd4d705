"""The metrics by which models are stopped, tuned, explained and compared.

To add one, write its formula, and list a `Metric` or a `JointMetric` in `METRICS`. Throughout,
`target` is (rows,) and holds values or the numbers of classes, and `predictions` is (rows,) values
in the target's own units or (rows, classes) probabilities.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any, get_args

import numpy as np

from qfbench.core.errors import InputError, unknown
from qfbench.task import joint_scores
from qfbench.task.joint_scores import Outcomes, UndefinedScore, decisions
from qfbench.task.table import Doubles, Integers, Reals, Rows, Task

#: Probabilities are raised to this, so that one confident mistake has a finite log loss.
LEAST_PROBABILITY = 1e-15
#: With this share of the rows in one class, the error rate says little.
LOPSIDED = 0.9

_CLASSES: tuple[Task, ...] = ("binary", "multiclass")
_VALUES: tuple[Task, ...] = ("regression",)


@dataclass(frozen=True)
class Metric:
    """A score that is the weighted mean over rows of `formula(target, predictions)`."""

    name: str  # in records and on the command line
    label: str  # in tables, figures and sentences
    formula: Callable[..., Any]
    higher_is_better: bool = False
    decimals: int | None = None  # None for a score in the target's units, which has any size
    tie_break: "Metric | None" = None  # a smooth loss that helps to stop on a score that jumps
    tasks: tuple[Task, ...] = get_args(Task)
    needs_probabilities: bool = False  # or else the predicted classes will do
    needs_groups: bool = False

    def score(
        self,
        target: Reals,
        predictions: Reals,
        weight: Reals | None = None,
        group: Integers | None = None,
    ) -> float:
        tally = self.tally()
        tally.add(target, predictions, weight, group)
        return tally.score

    def contributions(self, rows: Outcomes) -> Doubles:
        """(rows,): their weighted mean is the score, and under other weights it is near theirs."""
        return np.asarray(self.formula(rows.target, rows.predictions), np.float64)

    def tally(self) -> "Tally":
        """For scoring rows that arrive a chunk at a time."""
        return Tally(self)

    def as_loss(self, score: float) -> float:
        """The score with the sign that makes lower better. Sort, subtract and minimise this."""
        return -score if self.higher_is_better else score

    def require_task(self, task: Task, dataset: str) -> None:
        if task not in self.tasks:
            fitting = [metric.name for metric in METRICS.values() if task in metric.tasks]
            raise InputError(
                f"the metric {self.name} does not fit {dataset}, which is a {task} data set. "
                f"Choose from: {', '.join(fitting)}."
            )


class JointMetric(Metric):
    """A score of all rows together. Its formula is one of `joint_scores`."""

    def contributions(self, rows: Outcomes) -> Doubles:
        score, slopes = self.formula(rows)
        return np.asarray(score + rows.weight.sum() * slopes)

    def tally(self) -> "Tally":
        return _JointTally(self)


class Tally:
    """A metric's score over all the rows added so far. An overflow makes it infinite."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self._total = self._weight = 0.0

    def add(
        self,
        target: Reals,
        predictions: Reals,
        weight: Reals | None = None,
        group: Integers | None = None,
    ) -> None:
        self._weight += len(target) if weight is None else float(weight.sum(dtype=np.float64))
        weights = np.ones(len(target)) if weight is None else np.asarray(weight, np.float64)
        with np.errstate(over="ignore", invalid="ignore"):
            self._take(Outcomes(target, predictions, weights, group))

    @property
    def score(self) -> float:
        """Raises `UndefinedScore` if these rows can have none."""
        if not self._weight:
            raise UndefinedScore("none of them has a weight above 0")
        with np.errstate(over="ignore", invalid="ignore"):
            return self._result()

    def _take(self, rows: Outcomes) -> None:
        self._total += float((rows.weight * self.metric.contributions(rows)).sum())

    def _result(self) -> float:
        return self._total / self._weight


class _JointTally(Tally):
    """It has to keep its rows."""

    def __init__(self, metric: Metric) -> None:
        super().__init__(metric)
        self._parts: list[Outcomes] = []

    def _take(self, rows: Outcomes) -> None:
        self._parts.append(rows)

    def _result(self) -> float:
        return float(self.metric.formula(Outcomes.join(self._parts))[0])


class ValidationTally:
    """The tallies of a metric and of its tie-break, whose `scores` go to the `Stopper`."""

    def __init__(self, metric: Metric) -> None:
        self._tallies = [each.tally() for each in (metric, metric.tie_break) if each is not None]

    def add(self, labels: Rows, predictions: Reals) -> None:
        for tally in self._tallies:
            tally.add(labels.labels(), predictions, labels.weight, labels.group)

    @property
    def scores(self) -> list[float]:
        return [tally.score for tally in self._tallies]


def _mistakes(target: Reals, predictions: Reals) -> Doubles:
    return np.asarray(decisions(predictions) != target, np.float64)


def _log_losses(target: Reals, probabilities: Reals) -> Doubles:
    of_true_class = probabilities[np.arange(len(target)), target.astype(np.intp)]
    return -np.log(of_true_class.clip(LEAST_PROBABILITY), dtype=np.float64)


def _absolute_errors(target: Reals, predictions: Reals) -> Doubles:
    return np.abs(np.subtract(predictions, target, dtype=np.float64))


def _squared_errors(target: Reals, predictions: Reals) -> Doubles:
    return np.square(_absolute_errors(target, predictions))


LOG_LOSS = Metric(
    "log_loss", "log loss", _log_losses, decimals=4, tasks=_CLASSES, needs_probabilities=True
)
_OF_CLASSES: dict[str, Any] = {"decimals": 4, "tie_break": LOG_LOSS, "tasks": _CLASSES}
_OF_RANKS: dict[str, Any] = {"higher_is_better": True, "decimals": 4, "needs_probabilities": True}

ERROR = Metric("error", "error rate", _mistakes, **_OF_CLASSES)
BALANCED_ERROR = JointMetric(
    "balanced_error", "balanced error", joint_scores.balanced_error, **_OF_CLASSES
)
AUC = JointMetric("auc", "AUC", joint_scores.auc, **_OF_CLASSES | _OF_RANKS)
AVERAGE_PRECISION = JointMetric(
    "average_precision",
    "average precision",
    joint_scores.average_precision,
    **_OF_CLASSES | _OF_RANKS,
)
MSE = Metric("mse", "MSE", _squared_errors, tasks=_VALUES)
RMSE = JointMetric("rmse", "RMSE", joint_scores.root_mean_square, tasks=_VALUES)
MAE = Metric("mae", "MAE", _absolute_errors, tasks=_VALUES)

#: The metrics that a run can be scored by, besides `ndcg@K`.
METRICS = {
    metric.name: metric
    for metric in (ERROR, BALANCED_ERROR, LOG_LOSS, AUC, AVERAGE_PRECISION, MSE, RMSE, MAE)
}


def default_metric(task: Task) -> Metric:
    """The paper's protocol."""
    return MSE if task == "regression" else ERROR


def chosen_metric(name: str | None, task: Task) -> Metric:
    return default_metric(task) if name is None else metric_named(name)


def metric_named(name: str) -> Metric:
    if found := re.fullmatch(r"ndcg@([1-9][0-9]{0,8})", name):
        return _ndcg(int(found[1]))
    if name not in METRICS:
        raise unknown("metric", name, [*METRICS, "ndcg@10"])
    return METRICS[name]


@cache
def _ndcg(depth: int) -> Metric:
    formula = partial(joint_scores.ndcg, depth)
    return JointMetric(f"ndcg@{depth}", f"NDCG@{depth}", formula, needs_groups=True, **_OF_RANKS)
