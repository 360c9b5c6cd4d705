"""Scoring a run. Its own process only predicts, so that no metric adds to its peak memory."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from qfbench.core.errors import QfbenchError
from qfbench.core.record import Record
from qfbench.core.table import Doubles, Rows, Schema, chunks
from qfbench.data.store.reader import StoredTable, each_labels
from qfbench.models.base import Model
from qfbench.task import metrics
from qfbench.task.metrics import Metric, UndefinedScore
from qfbench.task.predictions import StoredPredictions, reading_predictions, writing_predictions

_MOST_PREDICTED_VALUES = 1 << 21


def checked_predictions(model: Model, rows: Rows) -> Doubles:
    """What the model predicts for `rows`, of which it is shown the features alone."""
    predictions = np.asarray(model.predict(Rows(rows.numeric, rows.keys)), np.float64)
    shape = model.setup.schema.prediction_shape(len(rows))
    if predictions.shape != shape:
        raise QfbenchError(f"the model's predictions have shape {predictions.shape}, not {shape}.")
    if not np.isfinite(predictions).all():
        raise QfbenchError(
            "the model predicts NaN or infinite values, so it has no score. "
            "A lower learning rate may help."
        )
    return predictions


def in_parts(rows: Rows, schema: Schema) -> Iterator[Rows]:
    """So few rows at a time that their probabilities stay small, however many classes there are."""
    size = _MOST_PREDICTED_VALUES // max(1, schema.n_classes)
    return (rows.take(slice(start, start + size)) for start in range(0, len(rows), size))


def store_predictions(
    model: Model, table: StoredTable, path: Path, after_each_part: Callable[[], None]
) -> float:
    """Returns the seconds that the model spent predicting. One chunk is held at a time."""
    seconds, groups = 0.0, None
    if table.labels(0).group is not None:  # a score needs only their numbers, and not their ids
        ids = [np.unique(np.asarray(rows.group)) for rows in each_labels(table)]
        groups = np.unique(np.concatenate(ids))
    with writing_predictions(path, model.setup.metric, model.setup.class_shares) as write:
        for rows in (part for _, chunk in chunks(table) for part in in_parts(chunk, table.schema)):
            started = time.perf_counter()
            predictions = checked_predictions(model, rows)
            seconds += time.perf_counter() - started
            numbers = None if groups is None else groups.searchsorted(np.asarray(rows.group))
            write(replace(rows, group=numbers), predictions)
            after_each_part()
    return seconds


def checked_score(metric: Metric, rows: str, compute: Callable[[], float]) -> float:
    """`rows` names them in a message."""
    try:
        score = compute()
    except UndefinedScore as error:
        raise QfbenchError(error.explained(rows, metric.label)) from error
    if not math.isfinite(score):
        raise QfbenchError(f"the {metric.label} is too large for a number. Scale the target down.")
    return score


def add_scores(record: Record, valid: Path, test: Path | None) -> None:
    """Fill in the record from its files of predictions, or raise `QfbenchError`."""
    metric = metrics.metric_named(record.metric)
    with reading_predictions(valid) as stored:
        record.valid = checked_score(metric, "the valid rows", lambda: stored.score(metric))
    if test is not None:
        with reading_predictions(test) as stored:
            record.test = checked_score(metric, "the test rows", lambda: stored.score(metric))
            found = _class_metrics(stored) if stored.n_classes else _regression_metrics(stored)
        record.metrics = {name: x if math.isfinite(x) else None for name, x in found.items()}


def _regression_metrics(test: StoredPredictions) -> dict[str, float]:
    target, weight, mse = test.column("target"), test.weights(), test.score(metrics.MSE)
    mean = np.full(len(target), np.average(target, weights=weight))
    variance = metrics.MSE.score(target, mean, weight)
    r2 = 1 - mse / variance if np.ptp(target) and variance else math.nan
    return {"rmse": math.sqrt(mse), "mae": test.score(metrics.MAE), "r2": r2}


def _class_metrics(test: StoredPredictions) -> dict[str, float]:
    """The AUC is `metrics.AUC`, but taken a column at a time, as there may be 1,000 classes."""
    target, _, weight, _ = test.outcomes(metrics.ERROR)
    areas = [
        metrics.area_under_curve(target == number, test.column(f"probability_{number}"), weight)[0]
        for number in metrics.scored_classes(target, weight, test.n_classes)
    ]
    auc = float(np.mean(areas)) if areas else math.nan
    return {"auc": auc, "log_loss": test.score(metrics.LOG_LOSS)}
