"""The grid with its statistics: all that the tables, the exports and the figures are made from.

The tests of significance, and scores under another metric, come from the runs' stored predictions.
Reading those is slow, so each column's analysis is cached in a file, named by a hash of all that
it depends on. Losing the cache, or not being able to write it, only costs time.
"""

import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
from pydantic import BaseModel

from qfbench.core.errors import InputError
from qfbench.core.files import write_text
from qfbench.core.record import PREDICTIONS, StoredRun, runs_folder
from qfbench.core.table import Doubles, Reals
from qfbench.report.grid import Cell, EvaluationProtocol, Grid, build_grid, group_into_cells
from qfbench.report.selection import lacks_times
from qfbench.report.statistics import bootstrap
from qfbench.report.statistics.bootstrap import (
    ENOUGH_SEEDS,
    LEVEL,
    Blocks,
    Difference,
    PairedTest,
    cut_into_blocks,
)
from qfbench.report.statistics.leaderboard import Ranking, best_first, judged, rank_rows
from qfbench.task.metrics import Metric, UndefinedScore, metric_named
from qfbench.task.predictions import StoredPredictions, reading_predictions

_TOLERANCE = 1e-4  # a score may have been summed in single precision
_METHOD = (bootstrap.RESAMPLES, bootstrap.SEED, bootstrap.MOST_BLOCKS, bootstrap.PERIODS)
_CACHE_FORMAT = 6
_MOST_CACHED = 1000

#: By the id of its first run, for each cell that could be tested.
_Tests = dict[str, Difference]


class Analysis(BaseModel):
    """What one column's predictions show."""

    new_scores: dict[str, float] = {}  # by run id, under another metric than the records'
    margins: dict[str, float | None] = {}  # of each cell's own score, by the same ids as the tests
    against_best: _Tests = {}
    against_constant: _Tests = {}
    units: bootstrap.Units = "rows"
    test_rows: float | None = None  # of one run, on average
    commonest_share: float = 0.0  # of the test rows, if the target has classes
    problems: list[str] = []


@dataclass(frozen=True)
class Gap:
    """How far a cell is behind the best in its column. What is unknown or untested is None."""

    size: float | None = None  # in the metric's units, from 0 up
    is_best: bool | None = None  # None without a rival
    p_value: float | None = None
    interval: tuple[float, float] | None = None
    beats_constant: bool | None = None
    of_methods: bool | None = None  # or else the tests speak of these fitted models alone

    @property
    def is_tied(self) -> bool | None:
        """Whether it is statistically tied with the best, as the best is with itself."""
        return self.is_best or (None if self.p_value is None else self.p_value > LEVEL)


@dataclass(frozen=True)
class Comparison:
    """The rows of `grid` are in order of mean rank, and those without one in order of score."""

    grid: Grid
    ranking: Ranking
    analyses: dict[EvaluationProtocol, Analysis]
    gaps: dict[Cell, Gap]
    problems: list[str]

    def interval(self, cell: Cell) -> tuple[float, float] | None:
        """Of the cell's own score. Two of these may overlap although their gap is real."""
        score, margin = cell.mean("test"), self.analyses[cell.protocol].margins.get(cell.record.id)
        if score is None or margin is None:
            return None
        return cell.metric.clipped(score - margin), cell.metric.clipped(score + margin)


def compare_runs(
    runs: Iterable[StoredRun], results_dir: Path, metric_name: str | None = None
) -> Comparison:
    """With `metric_name`, the runs are scored again. Those that it does not fit are left out."""
    asked = None if metric_name is None else metric_named(metric_name)
    by_protocol: dict[EvaluationProtocol, list[Cell]] = defaultdict(list)
    for cell in group_into_cells(runs):
        by_protocol[cell.protocol].append(cell)
    analyses, shown, misfits = {}, [], []
    for protocol, cells in by_protocol.items():
        metric = asked or cells[0].metric
        try:
            metric.require_task(cells[0].record.task, protocol.dataset)
            analyses[protocol] = analysis = _cached_analysis(cells, metric, results_dir)
        except UndefinedScore as error:
            misfits.append(error.explained(f"the test rows of {protocol.dataset}", metric.label))
        except InputError as error:
            misfits.append(str(error))
        else:
            shown += [run for cell in cells for run in _rescored(cell, metric, analysis)]
    if misfits and not analyses:
        raise InputError(misfits[0])
    problems = [f"left out: {misfit}" for misfit in dict.fromkeys(misfits)]
    problems += [problem for analysis in analyses.values() for problem in analysis.problems]

    grid = build_grid(shown)
    gaps: dict[Cell, Gap] = {}
    for column in grid.columns:
        cells = list(grid.down(column).values())
        gaps |= {cell: _gap(cell, cells, analyses[column.protocol]) for cell in cells}
    ranking = rank_rows(grid)
    rows = best_first(grid, ranking)
    return Comparison(replace(grid, rows=rows), ranking, analyses, gaps, problems)


def lacking_seeds(column: Iterable[Cell]) -> list[Cell]:
    """The cells that keep a column's tests from speaking of methods."""
    random = (cell for cell in column if not (cell.is_constant or cell.is_deterministic))
    return [cell for cell in random if len(cell.seeds) < ENOUGH_SEEDS]


def _rescored(cell: Cell, metric: Metric, analysis: Analysis) -> list[StoredRun]:
    """The cell's runs under `metric`, or none if one of their scores could not be made again."""
    if cell.metric.name == metric.name:
        return cell.runs
    runs, named = [], {"metric": metric.name, "higher_is_better": metric.higher_is_better}
    for run in cell.runs:
        score = analysis.new_scores.get(run.record.id)
        if score is None and run.record.status == "ok":
            return []
        record = run.record.model_copy(update=named | {"test": score, "valid": None})
        runs.append(StoredRun(record, run.folder, run.record.metric))
    return runs


def _gap(cell: Cell, column: Sequence[Cell], analysis: Analysis) -> Gap:
    if not cell.scored:
        return Gap()
    size, rivals = cell.loss - min(other.loss for other in column), judged(column)
    p_value = interval = beats_constant = None
    if test := analysis.against_best.get(cell.record.id):
        p_value, most = test.p_value, cell.metric.highest
        interval = max(size - test.margin, -most), min(size + test.margin, most)
    if cell not in rivals or len(rivals) == 1:
        return Gap(size, interval=interval)  # a measure of these fits, from which nothing follows
    if (test := analysis.against_constant.get(cell.record.id)) and not cell.is_constant:
        floor = min(other.loss for other in column if other.is_constant)
        beats_constant = cell.loss < floor and test.p_value <= LEVEL
    return Gap(size, size == 0, p_value, interval, beats_constant, not lacking_seeds(rivals))


def _cached_analysis(cells: Sequence[Cell], metric: Metric, results_dir: Path) -> Analysis:
    cells = sorted(cells, key=lambda cell: (cell.loss, cell.record.setup))
    inputs = [_METHOD, metric.name, [[_identity(run) for run in cell.runs] for cell in cells]]
    digest = hashlib.sha256(json.dumps(inputs).encode()).hexdigest()
    path = runs_folder(results_dir) / ".statistics" / f"{_CACHE_FORMAT}-{digest[:32]}.json"
    with suppress(OSError, ValueError):
        return Analysis.model_validate_json(path.read_bytes())
    analysis = _analyse(cells, metric)
    if analysis.test_rows and not analysis.problems:  # a permission, say, can change with no file
        with suppress(OSError):  # a read-only or full disk, or another command tidying up
            path.parent.mkdir(exist_ok=True)
            write_text(path, analysis.model_dump_json())
            if len(entries := list(path.parent.glob("*.json"))) > _MOST_CACHED:
                entries.sort(key=lambda entry: entry.stat().st_mtime_ns)
                for entry in entries[: len(entries) // 2]:
                    entry.unlink()
    return analysis


def _identity(run: StoredRun) -> list[object]:
    """Changes when the run is trained again, or its predictions are replaced."""
    with suppress(OSError):
        record, file = run.record, (run.folder / PREDICTIONS).stat()
        return [record.id, record.finished, record.test, file.st_size, file.st_mtime_ns]
    return [run.record.id]


def _analyse(cells: Sequence[Cell], metric: Metric) -> Analysis:
    """Of one column's cells, which are in order of their stored scores, the best first.

    Raises `UndefinedScore` if the test rows cannot have `metric`.
    """
    analysis, reader = Analysis(), _PredictionReader(metric)
    is_rescoring = cells[0].metric.name != metric.name
    sums: dict[Cell, Doubles] = {}  # (seeds, blocks of all folds)
    losses: dict[Cell, float] = {}
    for cell in cells:
        try:
            scores, parts = reader.read(cell)
        except _UnusablePredictions as error:
            if is_rescoring or sum(bool(one.scored) for one in cells) > 1:  # else nothing is lost
                result = "is left out" if is_rescoring else "is not tested against the best"
                cure = "Train the run again with --force."
                analysis.problems.append(f"{error}, so that result {result}. {cure}")
            continue
        if is_rescoring:
            analysis.new_scores |= scores
        if ids := [run.record.id for run in cell.scored]:
            sums[cell] = np.concatenate([parts[one] for one in ids]).reshape(len(cell.seeds), -1)
            losses[cell] = metric.as_loss(fmean(scores[one] for one in ids))
    if not sums:
        return analysis

    folds = [reader.blocks[fold] for fold in sorted(reader.blocks)]
    analysis.units, analysis.test_rows = folds[0].units, fmean(len(one.of_row) for one in folds)
    analysis.commonest_share = fmean(reader.commonest_shares or [0.0])
    if metric.balances and reader.lacks_shares:
        analysis.problems.append(
            f"some runs on {cells[0].record.dataset} did not keep the class shares that "
            f"{metric.name} decides by, so they predict the likeliest class. Train them again."
        )
    if len(sums) > 1 and reader.lacks_times:
        analysis.problems.append(
            f"{cells[0].record.dataset} is split by time, but its runs did not keep the times that "
            "a test of significance needs. Import it again, and train again, each with --force."
        )
    elif not reader.lacks_times:
        best = cells[0]
        if is_rescoring:
            best = min(losses, key=lambda cell: (losses[cell], cell.record.setup))
        _add_tests(analysis, sums, folds, best)
    return analysis


def _add_tests(
    analysis: Analysis, sums: dict[Cell, Doubles], folds: list[Blocks], best: Cell
) -> None:
    """Each cell alone, against the best, and against the constant model, where those were read."""
    cells, sizes = list(sums), [fold.sizes for fold in folds]
    fold_of_block = np.repeat(np.arange(len(folds)), [len(own) for own in sizes])
    if len(fold_of_block) < 2:
        return
    test = PairedTest(
        list(sums.values()),
        np.concatenate(sizes),
        fold_of_block,
        rolling=folds[0].units == "time",
        n_repeats=best.protocol.n_repeats,
    )

    def against(reference: Cell | None) -> _Tests:
        if reference not in sums or len(cells) == 1:
            return {}
        other = cells.index(reference)
        return {cell.record.id: test.difference(one, other) for one, cell in enumerate(cells)}

    analysis.margins = {cell.record.id: test.margin(one) for one, cell in enumerate(cells)}
    analysis.against_best = against(best)
    analysis.against_constant = against(next((cell for cell in cells if cell.is_constant), None))


class _UnusablePredictions(Exception):
    """The message names one run's file of predictions, and says what is wrong with it."""


class _PredictionReader:
    """Reads the runs of one column, one at a time. The first of each fold decides its blocks."""

    def __init__(self, metric: Metric) -> None:
        self._metric = metric
        self._targets: dict[int, Reals] = {}
        self.blocks: dict[int, Blocks] = {}
        self.commonest_shares: list[float] = []  # for each fold, if the target has classes
        self.lacks_times = False  # of a split by time, whose rows are not independent
        self.lacks_shares = False

    def read(self, cell: Cell) -> tuple[dict[str, float], dict[str, Doubles]]:
        """By run id: each finished run's score, and every block's part of that score."""
        scores, parts = {}, {}
        for run in (run for run in cell.runs if run.record.status == "ok"):
            path = run.folder / PREDICTIONS
            try:
                with reading_predictions(path) as stored:
                    scores[run.record.id], parts[run.record.id] = self._score(run, stored)
            except (OSError, LookupError, ValueError, TypeError, pa.ArrowException) as error:
                if isinstance(error, UndefinedScore) and run.record.metric != self._metric.name:
                    raise  # no run's fault
                fault = "missing" if isinstance(error, FileNotFoundError) else "damaged"
                raise _UnusablePredictions(f"{path} is {fault}") from error
        return scores, parts

    def _score(self, run: StoredRun, stored: StoredPredictions) -> tuple[float, Doubles]:
        record, path, fold = run.record, run.folder / PREDICTIONS, run.record.fold or 0
        rows = stored.outcomes(self._metric)
        self.lacks_shares |= not stored.class_shares
        with np.errstate(over="ignore", invalid="ignore"):
            contributions = self._metric.contributions(rows)
            score = float((contributions * rows.weight).sum() / rows.weight.sum())
        if record.metric == self._metric.name:
            if not math.isclose(score, record.test or 0.0, rel_tol=_TOLERANCE, abs_tol=1e-12):
                raise _UnusablePredictions(f"{path} does not give the record's score")
        elif not math.isfinite(score):
            raise _UnusablePredictions(f"{path} gives no finite {self._metric.label}")
        if fold not in self.blocks:
            time = stored.column("time") if "time" in stored.names else None
            self.lacks_times |= lacks_times(run)
            self._targets[fold] = rows.target
            copy = stored.column("copy") if "copy" in stored.names else None
            n_folds = record.folds or 1
            self.blocks[fold] = cut_into_blocks(rows.weight, rows.group, time, n_folds, copy)
            if record.task != "regression":
                self.commonest_shares.append(stored.commonest_share())
        if not np.array_equal(rows.target, self._targets[fold]):
            raise _UnusablePredictions(f"{path} has other test rows than the best run")
        return score, self.blocks[fold].sums(contributions)
