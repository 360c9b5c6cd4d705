"""All that takes reading a contest's stored predictions: new scores, and the tests.

Each result is cached in a file, named by a hash of all that it depends on. Losing the cache, or not
being able to write it, only costs time.
"""

import hashlib
import json
import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from qfbench.core.errors import InputError
from qfbench.core.files import write_text
from qfbench.core.record import MODEL, PREDICTIONS, SPLIT_BY_TIME, StoredRun, runs_folder
from qfbench.core.table import Doubles, Reals
from qfbench.report.grid import Cell
from qfbench.report.statistics import bootstrap
from qfbench.report.statistics import bootstrap as blocks
from qfbench.report.statistics.bootstrap import Blocks, Difference, PairedTest, cut_into_blocks
from qfbench.task.metrics import Metric, Outcomes, UndefinedScore
from qfbench.task.predictions import StoredPredictions, reading_predictions

# MERGED evidence:
# What the runs' stored predictions say about each block of test rows.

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


# MERGED findings:
# (its docstring heads the file)

_METHOD = (bootstrap.RESAMPLES, bootstrap.SEED, blocks.MOST_BLOCKS, blocks.PERIODS)
_CACHE_FORMAT = 3
_MOST_CACHED = 1000


class Findings(BaseModel):
    """The tests are by setup, for the cells that could be tested."""

    new_scores: dict[str, float] = {}  # by run id, under another metric than the records'
    against_best: dict[str, Difference] = {}
    against_constant: dict[str, Difference] = {}
    units: blocks.Units = "rows"
    test_rows: float | None = None  # of one run, on average
    commonest_share: float | None = None
    problems: list[str] = []


def examine(cells: Sequence[Cell], metric: Metric, results_dir: Path) -> Findings:
    """For the cells of one contest. Raises `UndefinedScore` if its rows cannot have `metric`."""
    ranked = sorted(cells, key=lambda cell: (cell.loss, cell.record.setup))
    inputs = [_METHOD, metric.name, [[_identity(run) for run in cell.runs] for cell in ranked]]
    digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    path = runs_folder(results_dir) / ".statistics" / f"{_CACHE_FORMAT}-{digest[:32]}.json"
    with suppress(OSError, ValueError):
        return Findings.model_validate_json(path.read_bytes())
    findings = _compute(ranked, metric)
    if findings.test_rows and not findings.problems:  # a permission, say, can change with no file
        _cache(findings, path)
    return findings


def _cache(findings: Findings, path: Path) -> None:
    with suppress(OSError):  # a read-only or full disk, or another command tidying up
        path.parent.mkdir(exist_ok=True)
        write_text(path, findings.model_dump_json())
        entries = list(path.parent.glob("*.json"))
        if len(entries) > _MOST_CACHED:
            entries.sort(key=lambda entry: entry.stat().st_mtime_ns)
            for entry in entries[: len(entries) // 2]:
                entry.unlink()


def _identity(run: StoredRun) -> list[object]:
    """Changes when the run is trained again, or its predictions are replaced."""
    record = run.record
    try:
        file = (run.folder / PREDICTIONS).stat()
    except OSError:
        return [record.id]
    return [record.id, record.finished, record.test, file.st_size, file.st_mtime_ns]


def _compute(ranked: Sequence[Cell], metric: Metric) -> Findings:
    findings, evidence = Findings(), Evidence(metric)
    is_new = ranked[0].record.metric != metric.name
    losses = {} if is_new else {cell: cell.loss for cell in ranked if cell.scored}
    sums: dict[Cell, Doubles] = {}
    for cell in ranked:
        runs = [run for run in cell.runs if run.record.status == "ok"] if is_new else cell.scored
        try:
            read = {run.record.id: evidence.read(run) for run in runs}
        except InputError as error:
            if is_new and isinstance(error, UndefinedScore):
                raise
            if is_new or len(losses) > 1:  # with no rival, there is no test to be missed
                findings.problems.append(str(error))
            continue
        if is_new:
            findings.new_scores |= {run_id: score for run_id, (score, _) in read.items()}
        if cell.scored:
            scores, parts = zip(*(read[run.record.id] for run in cell.scored), strict=True)
            losses.setdefault(cell, metric.as_loss(fmean(scores)))
            sums[cell] = np.concatenate(parts).reshape(len(cell.seeds), -1)
    if sums:
        folds = [evidence.blocks[fold] for fold in sorted(evidence.blocks)]
        findings.units, findings.test_rows = folds[0].units, fmean(len(f.of_row) for f in folds)
        if evidence.commonest_shares:
            findings.commonest_share = fmean(evidence.commonest_shares)
        best = min(losses, key=lambda cell: (losses[cell], cell.record.setup))
        _add_tests(findings, sums, folds, best)
    return findings


def _add_tests(
    findings: Findings, sums: dict[Cell, Doubles], folds: list[blocks.Blocks], best: Cell
) -> None:
    sizes = [fold.sizes for fold in folds]
    fold_of_block = np.repeat(np.arange(len(folds)), [len(own) for own in sizes])
    if len(sums) < 2 or len(fold_of_block) < 2:
        return
    cells = list(sums)
    test = PairedTest(
        list(sums.values()),
        np.concatenate(sizes),
        fold_of_block,
        rolling=folds[0].units == "time",
        n_repeats=best.contest.n_repeats,
    )

    def against(reference: Cell | None) -> dict[str, Difference]:
        if reference not in sums:
            return {}
        other = cells.index(reference)
        return {cell.record.setup: test.difference(one, other) for one, cell in enumerate(cells)}

    findings.against_best = against(best)
    findings.against_constant = against(next((cell for cell in cells if cell.is_constant), None))
