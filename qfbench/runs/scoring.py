"""Scoring a model on a split, the file of its test predictions, and further metrics from that."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qfbench.core.errors import QfbenchError
from qfbench.data.store import Split
from qfbench.data.store.arrays import to_arrow, to_numpy
from qfbench.models.base import Model
from qfbench.task.metrics import LEAST_PROBABILITY, MSE, Doubles, Tally, decisions
from qfbench.task.table import Rows, Task

WriteChunk = Callable[[Doubles, Doubles, NDArray[np.int64] | None], None]


def checked_predictions(model: Model, rows: Rows) -> Doubles:
    """What the model predicts for `rows`, which it is shown without their target."""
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


def checked_score(tally: Tally) -> float:
    if not math.isfinite(tally.score):
        raise QfbenchError(
            f"the {tally.metric.label} is too large for a number. Scale the target down."
        )
    return tally.score


def score_split(model: Model, split: Split, write: WriteChunk | None = None) -> tuple[float, float]:
    """The model's score, and the seconds that it spent predicting. One chunk is held at a time."""
    tally, seconds = model.setup.metric.tally(), 0.0
    for index in range(len(split.chunk_sizes)):
        rows = split.chunk(index)
        started = time.perf_counter()
        predictions = checked_predictions(model, rows)
        seconds += time.perf_counter() - started
        tally.add(rows.labels(), predictions)
        if write is not None:
            write(rows.labels(), predictions, split.groups(index))
    return checked_score(tally), seconds


@contextmanager
def writing_predictions(path: Path, n_classes: int, *, grouped: bool) -> Iterator[WriteChunk]:
    """For a run's predictions file, whose columns `core.record.PREDICTIONS` describes."""
    names = ["target", "prediction", *(f"probability_{n}" for n in range(n_classes))]
    fields = [(name, pa.float64()) for name in names]
    schema = pa.schema([*fields, ("group", pa.int64())] if grouped else fields)

    def write(target: Doubles, predictions: Doubles, groups: NDArray[np.int64] | None) -> None:
        columns: list[NDArray[Any]] = [target, decisions(predictions)]
        if predictions.ndim == 2:
            columns.extend(predictions.T)
        if groups is not None:
            columns.append(groups)
        writer.write_batch(pa.RecordBatch.from_arrays(list(map(to_arrow, columns)), schema=schema))

    with path.open("wb") as file, pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
        yield write


def further_metrics(path: Path, task: Task) -> dict[str, float | None]:
    """AUC and log loss, or RMSE, MAE and R², from a predictions file. None where undefined.

    This holds whole columns, so it is for the parent of a run and not for the run.
    """
    with pq.ParquetFile(path) as file:
        target = _column(file, "target")
        if task == "regression":
            found = _regression_metrics(target, _column(file, "prediction"))
        else:
            names = [name for name in file.schema_arrow.names if name.startswith("probability_")]
            found = _class_metrics(target, (_column(file, name) for name in names))
    return {name: value if math.isfinite(value) else None for name, value in found.items()}


def _column(file: pq.ParquetFile, name: str) -> Doubles:
    return to_numpy(file.read([name], use_threads=False).column(0), np.float64)


def _regression_metrics(target: Doubles, predicted: Doubles) -> dict[str, float]:
    mse, variance = MSE.score(target, predicted), float(target.var())
    return {
        "rmse": math.sqrt(mse),
        "mae": float(np.abs(predicted - target).mean()),
        "r2": 1 - mse / variance if np.ptp(target) and variance else math.nan,
    }


def _class_metrics(target: Doubles, probabilities: Iterator[Doubles]) -> dict[str, float]:
    """With several classes, AUC is the mean over those in the test rows, each against the rest."""
    areas, surprise = [], 0.0
    for number, probability in enumerate(probabilities):
        members = target == number
        surprise -= float(np.log(np.maximum(probability[members], LEAST_PROBABILITY)).sum())
        if members.any() and not members.all():
            areas.append(_area_under_curve(probability[members], probability[~members]))
    if number == 1:  # two classes: 1 - p rounds small probabilities into ties, so use p alone
        areas = areas[-1:]
    area = float(np.mean(areas)) if areas else math.nan
    return {"auc": area, "log_loss": surprise / len(target)}


def _area_under_curve(positives: Doubles, negatives: Doubles) -> float:
    """The chance that a positive outranks a negative, ties counting half.

    Importing scikit-learn for this would cost each command more than all else that it adds.
    """
    ranked = np.sort(negatives)
    below = np.searchsorted(ranked, positives, "left") + np.searchsorted(ranked, positives, "right")
    return float(below.sum() / (2 * len(positives) * len(negatives)))
