"""The grid with its statistics: all that the tables, the exports and the figures are made from."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.record import StoredRun
from qfbench.report.grid import Cell, Contest, Grid, build_grid, group_into_cells
from qfbench.report.statistics.bootstrap import LEVEL
from qfbench.report.statistics.findings import Findings, examine
from qfbench.report.statistics.leaderboard import Ranking, rank_rows
from qfbench.task.metrics import Metric, UndefinedScore, metric_named


@dataclass(frozen=True)
class Standing:
    """How a scored cell stands to the best in its column. What is untested is None."""

    best: bool
    gap: float  # in the metric's units, from 0 up
    p_value: float | None
    interval: tuple[float, float] | None  # of the gap
    beats_constant: bool | None

    @property
    def tied(self) -> bool | None:
        """Whether the test cannot tell it from the best. The best is tied with itself."""
        if self.best:
            return True
        return None if self.p_value is None else self.p_value > LEVEL


@dataclass(frozen=True)
class Comparison:
    """The rows of `grid` are in order of mean rank. A cell without a rival has no standing."""

    grid: Grid
    ranking: Ranking
    findings: dict[Contest, Findings]
    standings: dict[Cell, Standing]
    problems: list[str]


def compare_runs(
    runs: Iterable[StoredRun], results_dir: Path, metric_name: str | None = None
) -> Comparison:
    """With `metric_name`, the runs are scored again. Those that it does not fit are left out."""
    asked = None if metric_name is None else metric_named(metric_name)
    by_contest: dict[Contest, list[Cell]] = defaultdict(list)
    for cell in group_into_cells(runs):
        by_contest[cell.contest].append(cell)
    findings: dict[Contest, Findings] = {}
    shown: list[StoredRun] = []
    misfits: dict[str, None] = {}
    for contest, cells in by_contest.items():
        metric = asked or cells[0].metric
        try:
            metric.require_task(cells[0].record.task, contest.dataset)
            findings[contest] = examine(cells, metric, results_dir)
        except UndefinedScore as error:
            misfits[error.explained(f"the test rows of {contest.dataset}", metric.label)] = None
        except InputError as error:
            misfits[str(error)] = None
        else:
            shown += _scored_by(metric, cells, findings[contest])
    if misfits and not findings:
        raise InputError(next(iter(misfits)))
    problems = [f"left out: {misfit}" for misfit in misfits]
    problems += [problem for found in findings.values() for problem in found.problems]

    grid = build_grid(shown)
    ranking = rank_rows(grid)
    standings: dict[Cell, Standing] = {}
    for column in grid.columns:
        cells = [cell for cell in grid.down(column).values() if cell.scored]
        if len(cells) > 1:
            standings |= {cell: _standing(cell, cells, findings[column.contest]) for cell in cells}
    order = ranking.mean_ranks
    if not order and len({column.dataset for column in grid.columns}) == 1:  # too few for a rank
        order = {row: cell.loss for row, cell in grid.down(grid.columns[0]).items()}
    best_first = sorted(grid.rows, key=lambda row: order.get(row, math.inf))
    return Comparison(replace(grid, rows=best_first), ranking, findings, standings, problems)


def _scored_by(metric: Metric, cells: Sequence[Cell], findings: Findings) -> Iterator[StoredRun]:
    """A cell is left out whole if one of its scores could not be made again."""
    for cell in cells:
        records = [run.record for run in cell.runs]
        if cell.metric.name == metric.name:
            yield from cell.runs
        elif all(one.status != "ok" or one.id in findings.new_scores for one in records):
            named = {"metric": metric.name, "higher_is_better": metric.higher_is_better}
            for run, record in zip(cell.runs, records, strict=True):
                scores = {"test": findings.new_scores.get(record.id), "valid": None}
                yield StoredRun(record.model_copy(update=scores | named), run.folder, record.metric)


def _standing(cell: Cell, rivals: Sequence[Cell], findings: Findings) -> Standing:
    gap = cell.loss - min(rival.loss for rival in rivals)
    p_value = interval = beats_constant = None
    if test := findings.against_best.get(cell.record.setup):
        p_value, interval = test.p_value, (gap - test.margin, gap + test.margin)
    if (test := findings.against_constant.get(cell.record.setup)) and not cell.is_constant:
        floor = min(rival.loss for rival in rivals if rival.is_constant)
        beats_constant = cell.loss < floor and test.p_value <= LEVEL
    return Standing(gap == 0, gap, p_value, interval, beats_constant)
