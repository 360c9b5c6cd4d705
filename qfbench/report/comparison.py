"""The grid with its statistics: all that the tables, the exports and the figures are made from."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from qfbench.core.record import StoredRun
from qfbench.report.bootstrap import LEVEL
from qfbench.report.cache import Cache
from qfbench.report.cells import Cell
from qfbench.report.grid import Column, Grid, build_grid
from qfbench.report.ranks import Ranking, rank_rows
from qfbench.report.ties import Ties, find_ties


@dataclass(frozen=True)
class Verdict:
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
    """The rows of `grid` are in order of mean rank. A cell without a rival has no verdict."""

    grid: Grid
    ranking: Ranking
    ties: dict[Column, Ties]
    verdicts: dict[Cell, Verdict]

    @property
    def problems(self) -> list[str]:
        return [problem for ties in self.ties.values() for problem in ties.problems]


def compare_runs(runs: Iterable[StoredRun], results_dir: Path) -> Comparison:
    grid = build_grid(runs)
    ranking = rank_rows(grid)
    cache = Cache(results_dir)
    ties, verdicts = {}, {}
    for column in grid.columns:
        cells = [cell for cell in grid.down(column).values() if cell.scored]
        ties[column] = find_ties(cells, cache)
        if len(cells) > 1:
            lowest = min(cell.score for cell in cells)
            for cell in cells:
                p_value = ties[column].p_values.get(cell.record.setup)
                verdicts[cell] = Verdict(cell.score == lowest, p_value)
    return Comparison(_best_first(grid, ranking), ranking, ties, verdicts)


def _best_first(grid: Grid, ranking: Ranking) -> Grid:
    if len(grid.columns) == 1:
        order = {row: cell.score for row, cell in grid.down(grid.columns[0]).items()}
    else:
        order = ranking.mean_ranks
    return replace(grid, rows=sorted(grid.rows, key=lambda row: order.get(row, math.inf)))
