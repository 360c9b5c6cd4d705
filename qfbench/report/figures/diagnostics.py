"""The numbers behind the figures of predictions, from a cell's stored test rows."""

from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from sklearn.metrics import precision_recall_curve, roc_curve

from qfbench.core.record import PREDICTIONS
from qfbench.report.cells import Cell
from qfbench.task.predictions import reading_predictions
from qfbench.task.table import Doubles

MOST_ROWS = 100_000

_MOST_VALUES = 1 << 21
_POINTS, _BINS = 200, 10

Curve = tuple[Doubles, Doubles]


class Predicted(NamedTuple):
    """`values` are (rows,) amounts or (rows, classes) probabilities."""

    target: Doubles
    values: Doubles
    weight: Doubles

    def as_two_classes(self) -> tuple[Doubles, Doubles, Doubles]:
        """Truth, score and weight. Of several classes, each row is asked about each in turn."""
        n_classes = self.values.shape[1]
        if n_classes == 2:
            return self.target, self.values[:, 1], self.weight
        truth = self.target[:, None] == np.arange(n_classes)
        return truth.ravel().astype(np.float64), self.values.ravel(), self.weight.repeat(n_classes)


def read_predicted(cell: Cell) -> Predicted | None:
    """Of the first seed, with its folds pooled. None if unreadable, which the tables report."""
    runs, parts = [run for run in cell.scored if run.record.seed == cell.seeds[0]], []
    with suppress(OSError, LookupError, ValueError, pa.ArrowException):
        for run in runs:
            with reading_predictions(run.folder / PREDICTIONS) as stored:
                target, weight = stored.column("target"), stored.weights()
                most = min(MOST_ROWS, _MOST_VALUES // max(1, stored.n_classes)) // len(runs)
                rows = np.random.default_rng(0).permutation(len(target))[: max(1, most)]
                names = [f"probability_{n}" for n in range(stored.n_classes)]
                values = np.column_stack([stored.column(n)[rows] for n in names or ["prediction"]])
                weight = np.ones(len(rows)) if weight is None else weight[rows]
                parts.append((target[rows], values if names else values[:, 0], weight))
        found = Predicted(*map(np.concatenate, zip(*parts, strict=True))) if parts else None
        return found if found and np.isfinite(found.values).all() else None
    return None


def roc(predicted: Predicted) -> Curve | None:
    truth, score, weight = predicted.as_two_classes()
    if not 0 < truth @ weight < weight.sum():
        return None
    false_share, true_share, _ = roc_curve(truth, score, sample_weight=weight)
    return _thinned(false_share, true_share)


def precision_and_recall(predicted: Predicted) -> Curve | None:
    truth, score, weight = predicted.as_two_classes()
    if not truth @ weight:
        return None
    precision, recall, _ = precision_recall_curve(truth, score, sample_weight=weight)
    return _thinned(recall[-2::-1], precision[-2::-1])  # the last point has no threshold


def calibration(predicted: Predicted) -> Curve:
    """In bins of equal rows. scikit-learn's own curve takes no weights."""
    target, values, weight = predicted
    if values.shape[1] == 2:
        truth, score = target, values[:, 1]
    else:
        truth, score = target == values.argmax(1), values.max(1)
    bins = np.quantile(score, np.linspace(0, 1, _BINS + 1)[1:-1]).searchsorted(score)
    totals, scores, truths = (np.bincount(bins, weight * x) for x in (1, score, truth))
    filled = totals > 0
    return scores[filled] / totals[filled], truths[filled] / totals[filled]


def confusion(predicted: Predicted) -> Doubles:
    """(true, predicted): the rows' weights."""
    target, values, weight = predicted
    totals = np.zeros((values.shape[1],) * 2)
    np.add.at(totals, (target.astype(np.intp), values.argmax(1)), weight)
    return totals


def _thinned(x: Doubles, y: Doubles) -> Curve:
    """Points that are evenly spaced along the curve."""
    length = np.append(0, np.cumsum(np.hypot(np.diff(x), np.diff(y))))
    kept = np.unique(length.searchsorted(np.linspace(0, length[-1], _POINTS)))
    return x[kept], y[kept]
