"""The loss on each test row, read from a run's stored predictions."""

import math
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.record import PREDICTIONS, StoredRun
from qfbench.task.metrics import Doubles, metric_named

_TOLERANCE = 1e-4  # a score may have been summed in single precision


@dataclass(frozen=True)
class RowLosses:
    """All are (rows,), in the store's order."""

    losses: Doubles
    targets: Doubles
    groups: NDArray[np.int64] | None


def read_losses(run: StoredRun) -> RowLosses:
    """Raise `InputError` unless the predictions can be read and give the record's score."""
    try:
        with pq.ParquetFile(run.folder / PREDICTIONS) as file:
            table = file.read(["target", "prediction", "group"], use_threads=False)
        targets = np.asarray(table["target"].to_numpy(), np.float64)
        predictions = np.asarray(table["prediction"].to_numpy(), np.float64)
        groups = table["group"].to_numpy() if "group" in table.column_names else None
    except FileNotFoundError as error:
        raise unusable(run, "is missing") from error
    except (OSError, KeyError, ValueError, pa.ArrowException) as error:
        raise unusable(run, "is damaged") from error
    with np.errstate(over="ignore", invalid="ignore"):
        losses = metric_named(run.record.metric).row_losses(targets, predictions)
        score = float(losses.mean()) if len(losses) else math.nan
    if not math.isclose(score, run.record.test or 0.0, rel_tol=_TOLERANCE, abs_tol=1e-12):
        raise unusable(run, "does not give the record's score")
    return RowLosses(losses, targets, groups)


def count_test_rows(run: StoredRun) -> int | None:
    try:
        return int(pq.read_metadata(run.folder / PREDICTIONS).num_rows)
    except (OSError, pa.ArrowException):
        return None


def unusable(run: StoredRun, why: str) -> InputError:
    return InputError(
        f"{run.folder / PREDICTIONS} {why}, so that result is not tested against the best. "
        "Train the run again with --force."
    )
