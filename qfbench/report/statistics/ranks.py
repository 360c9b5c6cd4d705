"""Mean rank over data sets, taken only where it is fair."""

from collections import Counter
from dataclasses import dataclass

from qfbench.report.grid import DatasetColumn, Grid, ModelRow

_Block = tuple[list[ModelRow], list[DatasetColumn]]


@dataclass(frozen=True)
class Ranking:
    """Every row in `mean_ranks` was tried on every one of `columns`."""

    columns: list[DatasetColumn]
    mean_ranks: dict[ModelRow, float]


def rank_rows(grid: Grid, least_columns: int = 2) -> Ranking:
    """Rank within the largest block of the grid that has no hole.

    Averaging each row over the columns that it happens to have would reward a model for skipping
    the hard ones, and a rank among three is not a rank among six. A failed cell is no hole: it
    comes last. An interrupted one is, as it says nothing about the model.
    """
    with_scores = {column for _, column, cell in grid if cell.scored}
    tried: dict[ModelRow, set[DatasetColumn]] = {row: set() for row in grid.rows}
    for row, column, cell in grid:
        if column in with_scores and cell.status != "interrupted":
            tried[row].add(column)
    # A data set counts once: by the metric and folds that the most models were tried with.
    n_tried = Counter(column for columns in tried.values() for column in columns)
    fullest: dict[tuple[str, str], DatasetColumn] = {}
    for column in sorted(grid.columns, key=lambda column: -n_tried[column]):
        fullest.setdefault((column.dataset, column.contest.fingerprint), column)
    counted = {row: set(fullest.values()) & own for row, own in tried.items()}
    rows, columns = _largest_block(counted, least_columns)
    ranks = [_ranks([grid.cells[row, column].loss for row in rows]) for column in columns]
    means = [sum(of_row) / len(columns) for of_row in zip(*ranks, strict=True)]
    return Ranking(columns, dict(zip(rows, means, strict=True)))


def _largest_block(tried: dict[ModelRow, set[DatasetColumn]], least_columns: int) -> _Block:
    """Tries the columns of each row, and those that each two rows have in common."""
    spans = {frozenset(columns) for columns in tried.values()}
    blocks = []
    for columns in {one & other for one in spans for other in spans}:
        rows = [row for row, span in tried.items() if span >= columns]
        if len(rows) > 1 and len(columns) >= least_columns:
            blocks.append((rows, sorted(columns, key=lambda column: column.name)))
    return max(blocks, key=_size, default=([], []))


def _size(block: _Block) -> tuple[int, int, list[str]]:
    """The most cells win, then the most rows. The names only make the choice repeatable."""
    rows, columns = block
    return len(rows) * len(columns), len(rows), [column.name for column in columns]


def _ranks(losses: list[float]) -> list[float]:
    """Rank 1 is the lowest. Equal losses share the mean of their ranks."""
    ordered = sorted(losses)
    return [ordered.index(loss) + (ordered.count(loss) + 1) / 2 for loss in losses]
