"""What the runs' stored predictions say about each block of test rows."""

import json
import math
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from qfbench.core.errors import InputError
from qfbench.core.record import MODEL, PREDICTIONS, SPLIT_BY_TIME, StoredRun
from qfbench.report.statistics.blocks import Blocks, cut_into_blocks
from qfbench.task.joint_scores import Outcomes
from qfbench.task.metrics import Metric
from qfbench.task.predictions import StoredPredictions, reading_predictions
from qfbench.task.table import Doubles, Reals

_TOLERANCE = 1e-4  # a score may have been summed in single precision


class Evidence:
    """Reads the runs of one contest, one at a time. The first of each fold decides its blocks."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._targets: dict[int, Reals] = {}
        self.blocks: dict[int, Blocks] = {}
        self.commonest_shares: list[float] = []  # for each fold, if the target has classes

    def read(self, run: StoredRun) -> tuple[float, Doubles]:
        """The run's score, and each block's part of it.

        Raises `UndefinedScore` if no run could have one, and `InputError` for this run's fault.
        """
        try:
            with reading_predictions(run.folder / PREDICTIONS) as stored:
                return self._read(run, stored)
        except InputError:
            raise
        except FileNotFoundError as error:
            raise self._unusable(run, "is missing") from error
        except (OSError, LookupError, ValueError, TypeError, pa.ArrowException) as error:
            raise self._unusable(run, "is damaged") from error

    def _read(self, run: StoredRun, stored: StoredPredictions) -> tuple[float, Doubles]:
        record, rows, fold = run.record, stored.outcomes(self._metric), run.record.fold or 0
        with np.errstate(over="ignore", invalid="ignore"):
            contributions = self._metric.contributions(rows)
            score = float((contributions * rows.weight).sum() / rows.weight.sum())
        if record.metric == self._metric.name:
            if not math.isclose(score, record.test or 0.0, rel_tol=_TOLERANCE, abs_tol=1e-12):
                raise self._unusable(run, "does not give the record's score")
        elif not math.isfinite(score):
            raise self._unusable(run, f"gives no finite {self._metric.label}")
        if fold not in self.blocks:
            self._targets[fold], self.blocks[fold] = rows.target, _blocks(run, stored, rows)
            if record.task != "regression":
                self.commonest_shares.append(stored.commonest_share())
        if not np.array_equal(rows.target, self._targets[fold]):
            raise self._unusable(run, "has other test rows than the best run on its data set")
        return score, self.blocks[fold].sums(contributions)

    def _unusable(self, run: StoredRun, why: str) -> InputError:
        same = run.record.metric == self._metric.name
        loss = "is not tested against the best" if same else "is left out"
        return InputError(
            f"{run.folder / PREDICTIONS} {why}, so that result {loss}. "
            "Train the run again with --force."
        )


def count_test_rows(run: StoredRun) -> int | None:
    try:
        return int(pq.read_metadata(run.folder / PREDICTIONS).num_rows)
    except (OSError, pa.ArrowException):
        return None


def _blocks(run: StoredRun, stored: StoredPredictions, rows: Outcomes) -> Blocks:
    time = None
    if "time" in stored.names:
        time = stored.column("time")
    elif _was_split_by_time(run):  # before times were stored; the file's order is the best guess
        time = np.arange(len(rows.target), dtype=np.float64)
    return cut_into_blocks(rows.weight, rows.group, time, run.record.folds or 1)


def _was_split_by_time(run: StoredRun) -> bool:
    with suppress(OSError, ValueError, LookupError, TypeError):
        manifest = json.loads((run.folder / MODEL / "manifest.json").read_bytes())
        return str(manifest["imported"]["split"]).startswith(SPLIT_BY_TIME)
    return False
