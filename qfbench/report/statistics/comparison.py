"""The grid with its statistics: all that the tables, the exports and the figures are made from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from qfbench.core.record import StoredRun
from qfbench.report.cells import Cell
from qfbench.report.grid import DatasetColumn, Grid, build_grid
from qfbench.report.statistics.bootstrap import LEVEL
from qfbench.report.statistics.ranks import Ranking, rank_rows
from qfbench.report.statistics.ties import TieTest, run_tie_test


@dataclass(frozen=True)
class Standing:
    """How a scored cell stands to the best on its data set. `p_value` is None if untested."""

    best: bool
    p_value: float | None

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
    ties: dict[DatasetColumn, TieTest]
    standings: dict[Cell, Standing]

    @property
    def problems(self) -> list[str]:
        return [problem for ties in self.ties.values() for problem in ties.problems]


def compare_runs(runs: Iterable[StoredRun], results_dir: Path) -> Comparison:
    grid = build_grid(runs)
    ranking = rank_rows(grid)
    ties, standings = {}, {}
    for column in grid.columns:
        cells = [cell for cell in grid.down(column).values() if cell.scored]
        ties[column] = run_tie_test(cells, results_dir)
        if len(cells) > 1:
            lowest = min(cell.loss for cell in cells)
            for cell in cells:
                p_value = ties[column].p_values.get(cell.record.setup)
                standings[cell] = Standing(cell.loss == lowest, p_value)
    order = ranking.mean_ranks
    if len(grid.columns) == 1:  # too few for a mean rank
        order = {row: cell.loss for row, _, cell in grid}
    best_first = sorted(grid.rows, key=lambda row: order.get(row, math.inf))
    return Comparison(replace(grid, rows=best_first), ranking, ties, standings)
