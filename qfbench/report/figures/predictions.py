"""Figures of the test predictions: curves and a confusion matrix for classes, and residuals."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import plotnine as p9
import pyarrow as pa
from sklearn.metrics import precision_recall_curve, roc_curve

from qfbench.core.record import PREDICTIONS
from qfbench.core.table import Doubles
from qfbench.report.figures.canvas import (
    GREY,
    Axes,
    Figure,
    FigureSize,
    Panels,
    share_matrix,
    shortened,
)
from qfbench.report.grid import Cell, Grid
from qfbench.report.selection import class_names
from qfbench.task.predictions import reading_predictions

_MOST_READ_ROWS, _MOST_READ_VALUES = 100_000, 1 << 21  # of one model
_POINTS, _BINS = 200, 10
_MOST_DOTS, _MOST_CLASSES, _MOST_MATRICES = 1000, 12, 12
_EACH_IN_TURN = "With several classes, each is set against the rest, and all are pooled."
_GUIDE: dict[str, Any] = {"linetype": "dashed", "color": GREY, "size": 0.4}

Curve = tuple[Doubles, Doubles]


class Predicted(NamedTuple):
    """`values` are (rows,) amounts or (rows, classes) probabilities."""

    target: Doubles
    values: Doubles
    weight: Doubles
    decisions: Doubles  # by the rule of the table's metric

    def as_two_classes(self) -> tuple[Doubles, Doubles, Doubles]:
        """Truth, score and weight. Of several classes, each row is asked about each in turn."""
        n_classes = self.values.shape[1]
        if n_classes == 2:
            return self.target, self.values[:, 1], self.weight
        truth = self.target[:, None] == np.arange(n_classes)
        return truth.ravel().astype(np.float64), self.values.ravel(), self.weight.repeat(n_classes)


def prediction_figures(grid: Grid) -> list[Figure]:
    """From each model's first seed. The constant predictor is left out."""
    panels, figures, matrices = Panels(grid), [], []
    points: dict[str, list[tuple[object, ...]]] = {name: [] for name in _CURVES}
    dots = []
    for column in panels.grid.columns:
        rivals = {
            row: cell for row, cell in panels.grid.down(column).items() if not cell.is_constant
        }
        best = min(rivals.values(), key=lambda cell: cell.loss, default=None)
        for row, cell in rivals.items():
            if cell.record.task == "regression":
                if cell is best and (predicted := _read_predicted(cell)):
                    pairs = zip(predicted.values[:_MOST_DOTS], predicted.target, strict=False)
                    dots += [(row, column, *pair) for pair in pairs]
            elif (predicted := _read_predicted(cell)) and predicted.values.ndim == 2:
                for name, (*_, curve_of) in _CURVES.items():
                    curve = curve_of(predicted) or ()
                    points[name] += [(row, column, *point) for point in zip(*curve, strict=True)]
                if cell is best:
                    matrices.append(
                        _confusion_figure(f"{row.name} on {column.name}", cell, predicted)
                    )

    for name, (title, caption, axes, _) in _CURVES.items():
        if points[name]:
            plot = partial(_curves, name, axes, panels, panels.frame(points[name], "x", "y"))
            figures.append(Figure(name, title, caption + panels.caveat, plot))
    figures += matrices[:_MOST_MATRICES]
    if dots:
        data = panels.frame(dots, "predicted", "true")
        caption = f"The best-scoring model of each data set, on up to {_MOST_DOTS:,} test rows."
        caption += panels.caveat
        plot = partial(_dots, panels, data)
        figures.append(Figure("predicted-against-true", "Predicted against true", caption, plot))
        caption += " A bend or a funnel shows where it errs in one direction, or more widely."
        figures.append(Figure("residuals", "Residuals", caption, partial(_residuals, panels, data)))
    return figures


def _read_predicted(cell: Cell) -> Predicted | None:
    """Of the first seed, with its folds pooled. None if unreadable, which the tables report."""
    runs, parts = [run for run in cell.scored if run.record.seed == cell.seeds[0]], []
    with suppress(OSError, LookupError, ValueError, pa.ArrowException):
        for run in runs:
            with reading_predictions(run.folder / PREDICTIONS) as stored:
                target, weight = stored.column("target"), stored.weights()
                most = min(_MOST_READ_ROWS, _MOST_READ_VALUES // max(1, stored.n_classes))
                n_rows = max(1, most // len(runs))
                rows = np.random.default_rng(0).permutation(len(target))[:n_rows]
                names = [f"probability_{n}" for n in range(stored.n_classes)]
                values = np.column_stack([stored.column(n)[rows] for n in names or ["prediction"]])
                weight = np.ones(len(rows)) if weight is None else weight[rows]
                decisions = stored.decisions(cell.metric)[rows]
                parts.append((target[rows], values if names else decisions, weight, decisions))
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
    target, values, weight, _ = predicted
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
    target, values, weight, decisions = predicted
    totals = np.zeros((values.shape[1],) * 2)
    np.add.at(totals, (target.astype(np.intp), decisions.astype(np.intp)), weight)
    return totals


def _thinned(x: Doubles, y: Doubles) -> Curve:
    """Points that are evenly spaced along the curve."""
    length = np.append(0, np.cumsum(np.hypot(np.diff(x), np.diff(y))))
    kept = np.unique(length.searchsorted(np.linspace(0, length[-1], _POINTS)))
    return x[kept], y[kept]


#: By name: the title, the caption, the axes and the points of each model's curve.
_CURVES: dict[str, tuple[str, str, Axes, Callable[[Predicted], Curve | None]]] = {
    "roc": (
        "ROC curves",
        f"Nearer the upper left is better. An import names the positive class. {_EACH_IN_TURN}",
        Axes("false positive rate", "true positive rate"),
        roc,
    ),
    "precision-recall": (
        "Precision against recall",
        f"Nearer the upper right is better. {_EACH_IN_TURN}",
        Axes("recall", "precision"),
        precision_and_recall,
    ),
    "calibration": (
        "Calibration",
        "On the dashed line, a probability is as often right as it says. Each point is a tenth of "
        "the rows. With several classes, the probability is that of the likeliest one.",
        Axes("predicted probability", "observed share"),
        calibration,
    ),
}


def _curves(
    name: str, axes: Axes, panels: Panels, data: pd.DataFrame, size: FigureSize
) -> p9.ggplot:
    plot = panels.plot(data, axes, size) + p9.geom_path(size=0.6)
    if name == "calibration":
        return plot + p9.geom_abline(**_GUIDE) + p9.geom_point(size=1, show_legend=False)
    plot += p9.expand_limits(x=[0, 1], y=[0, 1])
    return plot + p9.geom_abline(**_GUIDE) if name == "roc" else plot


def _dots(panels: Panels, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    data, axes = data.assign(x=data.true, y=data.predicted), Axes("true", "predicted")
    return _scatter(panels, data, axes, size) + p9.geom_abline(**_GUIDE)


def _residuals(panels: Panels, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    data = data.assign(x=data.predicted, y=data.true - data.predicted)
    axes = Axes("predicted", "true minus predicted")
    return _scatter(panels, data, axes, size) + p9.geom_hline(yintercept=0, **_GUIDE)


def _scatter(panels: Panels, data: pd.DataFrame, axes: Axes, size: FigureSize) -> p9.ggplot:
    dots = p9.geom_point(size=1.2, alpha=0.4, stroke=0, raster=True, show_legend=False)
    for_legend = p9.geom_line(data=data.drop_duplicates("model"), size=2)  # which draws no line
    return panels.plot(data, axes, size) + dots + for_legend


def _confusion_figure(title: str, cell: Cell, predicted: Predicted) -> Figure:
    totals = confusion(predicted)
    common = np.sort(np.argsort(-totals.sum(1), kind="stable")[:_MOST_CLASSES])
    shares = (totals / totals.sum(1, keepdims=True).clip(min=1e-300))[np.ix_(common, common)]
    classes = class_names(cell.first, len(totals))
    caption = "Of the best-scoring model. Each row has the percent of one true class."
    if len(common) < len(totals):
        caption += f" The {len(common)} commonest of {len(totals):,} classes."
    plot = partial(_matrix, shares, [classes[number] for number in common])
    name = "confusion-" + "".join(filter(str.isalnum, cell.record.id))
    return Figure(name, f"Confusion matrix: {shortened(title, 100)}", caption, plot)


def _matrix(shares: Doubles, classes: list[str], size: FigureSize) -> p9.ggplot:
    return (
        share_matrix(shares, classes, size)
        + p9.scale_fill_gradient(low="#f6f6f6", high="#70b4dc", limits=(0, 1))
        + p9.labs(x="predicted", y="true")
    )
