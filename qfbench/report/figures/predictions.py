"""Figures of the test predictions: curves and a confusion matrix for classes, and residuals."""

import json
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import plotnine as p9

from qfbench.core.record import MODEL
from qfbench.report.cells import Cell
from qfbench.report.figures import diagnostics
from qfbench.report.figures.canvas import COLOURS, Figure, FigureSize, shortened
from qfbench.report.figures.diagnostics import Curve, Predicted
from qfbench.report.figures.matrix import share_matrix
from qfbench.report.figures.panels import Axes, frame_of, panels, reservations, shown_part
from qfbench.report.grid import Grid

_MOST_DOTS, _MOST_CLASSES, _MOST_MATRICES = 1000, 12, 12
_EACH_IN_TURN = "With several classes, each is set against the rest, and all are pooled."
_GUIDE: dict[str, Any] = {"linetype": "dashed", "color": COLOURS[8], "size": 0.4}

#: By name: the title, the caption, the axes and the points of each model's curve.
_CURVES: dict[str, tuple[str, str, Axes, Callable[[Predicted], Curve | None]]] = {
    "roc": (
        "ROC curves",
        f"Nearer the upper left is better. Of two classes, the second is positive. {_EACH_IN_TURN}",
        Axes("false positive rate", "true positive rate"),
        diagnostics.roc,
    ),
    "precision-recall": (
        "Precision against recall",
        f"Nearer the upper right is better. {_EACH_IN_TURN}",
        Axes("recall", "precision"),
        diagnostics.precision_and_recall,
    ),
    "calibration": (
        "Calibration",
        "On the dashed line, a probability is as often right as it says. Each point is a tenth of "
        "the rows. With several classes, the probability is that of the predicted one.",
        Axes("predicted probability", "observed share"),
        diagnostics.calibration,
    ),
}


def prediction_figures(grid: Grid) -> list[Figure]:
    """From each model's first seed. The constant predictor is left out."""
    shown, figures, matrices = shown_part(grid), [], []
    points: dict[str, list[tuple[object, ...]]] = {name: [] for name in (*_CURVES, "dots")}
    for column in shown.columns:
        rivals = [(row, cell) for row, cell in shown.down(column).items() if not cell.is_constant]
        best = min(rivals, key=lambda pair: pair[1].loss, default=None)
        for row, cell in rivals:
            if cell.record.task == "regression" and (row, cell) != best:
                continue
            if (predicted := diagnostics.read_predicted(cell)) is None:
                continue
            if predicted.values.ndim == 2:
                for name, (*_, curve_of) in _CURVES.items():
                    curve = curve_of(predicted) or ()
                    points[name] += [(row, column, *point) for point in zip(*curve, strict=True)]
                if (row, cell) == best:
                    matrices.append(_confusion(f"{row.name} on {column.name}", cell, predicted))
            else:
                dots = zip(predicted.values[:_MOST_DOTS], predicted.target, strict=False)
                points["dots"] += [(row, column, *dot) for dot in dots]

    left_out = reservations(grid, shown, of_costs=False)
    frames = {name: frame_of(shown, rows, ["x", "y"]) for name, rows in points.items() if rows}
    for name, (title, caption, axes, _) in _CURVES.items():
        if name in frames:
            plot = partial(_curves, name, axes, shown, frames[name])
            figures.append(Figure(name, title, caption + left_out, plot))
    figures += matrices[:_MOST_MATRICES]
    if "dots" in frames:
        caption = f"The best model of each data set, on up to {_MOST_DOTS:,} test rows.{left_out}"
        plot = partial(_dots, shown, frames["dots"])
        figures.append(Figure("predicted-against-true", "Predicted against true", caption, plot))
        caption += " A bend or a funnel shows where it errs in one direction, or more widely."
        plot = partial(_residuals, shown, frames["dots"])
        figures.append(Figure("residuals", "Residuals", caption, plot))
    return figures


def _curves(name: str, axes: Axes, grid: Grid, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    plot = panels(grid, data, axes, size) + p9.geom_path(size=0.6)
    if name == "calibration":
        return plot + p9.geom_abline(**_GUIDE) + p9.geom_point(size=1, show_legend=False)
    plot += p9.expand_limits(x=[0, 1], y=[0, 1])
    return plot + p9.geom_abline(**_GUIDE) if name == "roc" else plot


def _dots(grid: Grid, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    turned = data.assign(x=data.y, y=data.x)
    return _scatter(grid, turned, Axes("true", "predicted"), size) + p9.geom_abline(**_GUIDE)


def _residuals(grid: Grid, data: pd.DataFrame, size: FigureSize) -> p9.ggplot:
    errors, axes = data.assign(y=data.y - data.x), Axes("predicted", "true minus predicted")
    return _scatter(grid, errors, axes, size) + p9.geom_hline(yintercept=0, **_GUIDE)


def _scatter(grid: Grid, data: pd.DataFrame, axes: Axes, size: FigureSize) -> p9.ggplot:
    dots = p9.geom_point(size=1.2, alpha=0.4, stroke=0, raster=True, show_legend=False)
    for_legend = p9.geom_line(data=data.drop_duplicates("model"), size=2)  # which draws no line
    return panels(grid, data, axes, size) + dots + for_legend


def _confusion(title: str, cell: Cell, predicted: Predicted) -> Figure:
    totals = diagnostics.confusion(predicted)
    common = np.sort(np.argsort(-totals.sum(1), kind="stable")[:_MOST_CLASSES])
    shares = (totals / totals.sum(1, keepdims=True).clip(min=1e-300))[np.ix_(common, common)]
    labels = _class_labels(cell, len(totals))
    caption = "The best model's test rows. Each row has the percent of one true class."
    if len(common) < len(totals):
        caption += f" The {len(common)} commonest of {len(totals):,} classes."
    plot = partial(_matrix, shares, [labels[number] for number in common])
    name = "confusion-" + "".join(filter(str.isalnum, cell.record.id))
    return Figure(name, f"Confusion matrix: {shortened(title, 100)}", caption, plot)


def _class_labels(cell: Cell, n_classes: int) -> list[str]:
    """Their numbers, if the run's model has been deleted."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((cell.first.folder / MODEL / "manifest.json").read_bytes())
        if len(labels := list(map(str, manifest["columns"]["classes"]))) == n_classes:
            return labels
    return list(map(str, range(n_classes)))


def _matrix(shares: np.ndarray, labels: list[str], size: FigureSize) -> p9.ggplot:
    names = [shortened(label, size.longest_name) for label in labels]
    return (
        share_matrix(shares, names, size)
        + p9.scale_fill_gradient(low="#f6f6f6", high="#70b4dc", limits=(0, 1))
        + p9.labs(x="predicted", y="true")
    )
