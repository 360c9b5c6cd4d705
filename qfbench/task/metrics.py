"""The metrics by which models are stopped, tuned, explained and compared.

To add one, write a `Metric`, list it in `METRICS`, and give CatBoost's adapter its name there.
Throughout, `target` is (rows,) and holds values or the numbers of classes, and `predictions` is
(rows,) values in the target's own units or (rows, classes) probabilities.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import unknown
from qfbench.task.table import Task

Doubles = NDArray[np.float64]
Reals = NDArray[np.floating]

#: Probabilities are raised to this, so that one confident mistake has a finite log loss.
LEAST_PROBABILITY = 1e-15


@dataclass(frozen=True)
class Metric:
    """A score that is the mean over rows of `row_losses(target, predictions)`.

    A metric that is no such mean, as AUC is not, is a subclass with a `tally` of its own.
    """

    name: str  # in records and on the command line
    label: str  # in tables, figures and sentences
    row_losses: Callable[[Reals, Reals], Doubles]  # (rows,); the bootstrap resamples these
    higher_is_better: bool = False
    decimals: int | None = None  # None for a score in the target's units, which has any size
    tie_break: "Metric | None" = None  # a smooth loss that helps to stop on a score that jumps

    def score(self, target: Reals, predictions: Reals, weight: Reals | None = None) -> float:
        tally = self.tally()
        tally.add(target, predictions, weight)
        return tally.score

    def tally(self) -> "Tally":
        """For scoring rows that arrive a chunk at a time."""
        return Tally(self)

    def as_loss(self, score: float) -> float:
        """The score with the sign that makes lower better. Sort, subtract and minimise this."""
        return -score if self.higher_is_better else score


class Tally:
    """A metric's weighted mean over all the rows added so far. An overflow makes it infinite."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric
        self._total = self._weight = 0.0

    def add(self, target: Reals, predictions: Reals, weight: Reals | None = None) -> None:
        with np.errstate(over="ignore"):
            losses = self.metric.row_losses(target, predictions)
            self._total += float((losses if weight is None else weight * losses).sum())
        self._weight += len(losses) if weight is None else float(weight.sum(dtype=np.float64))

    @property
    def score(self) -> float:
        return self._total / self._weight if self._weight else np.nan


class ValidationTally:
    """The tallies of a metric and of its tie-break, whose `scores` go to the `Stopper`."""

    def __init__(self, metric: Metric) -> None:
        self._tallies = [each.tally() for each in (metric, metric.tie_break) if each is not None]

    def add(self, target: Reals, predictions: Reals, weight: Reals | None = None) -> None:
        for tally in self._tallies:
            tally.add(target, predictions, weight)

    @property
    def scores(self) -> list[float]:
        return [tally.score for tally in self._tallies]


def decisions(predictions: Reals) -> Doubles:
    """(rows,): the numbers of the likeliest classes, or the predicted values as they are."""
    return np.asarray(predictions if predictions.ndim == 1 else predictions.argmax(1), np.float64)


def _mistakes(target: Reals, predictions: Reals) -> Doubles:
    """1 for each wrong class. The numbers of the predicted classes will do for `predictions`."""
    return np.asarray(decisions(predictions) != target, np.float64)


def _log_losses(target: Reals, probabilities: Reals) -> Doubles:
    of_true_class = probabilities[np.arange(len(target)), target.astype(np.intp)]
    return -np.log(of_true_class.clip(LEAST_PROBABILITY), dtype=np.float64)


def _squared_errors(target: Reals, predictions: Reals) -> Doubles:
    return np.square(np.subtract(predictions, target, dtype=np.float64))


LOG_LOSS = Metric("log_loss", "log loss", _log_losses, decimals=4)
ERROR = Metric("error", "error rate", _mistakes, decimals=4, tie_break=LOG_LOSS)
MSE = Metric("mse", "MSE", _squared_errors)

#: The metrics that a run can be scored by.
METRICS = {metric.name: metric for metric in (ERROR, MSE)}


def default_metric(task: Task) -> Metric:
    """The paper's protocol."""
    return MSE if task == "regression" else ERROR


def metric_named(name: str) -> Metric:
    if name not in METRICS:
        raise unknown("metric", name, METRICS)
    return METRICS[name]
