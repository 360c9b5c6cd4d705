"""Mean rank over data sets, taken only where it is fair."""

from dataclasses import dataclass, field

from qfbench.report.grid import Column, Grid, Row


@dataclass(frozen=True)
class Ranking:
    """Every row in `mean_ranks` was tried on every one of `columns`."""

    columns: list[Column] = field(default_factory=list)
    mean_ranks: dict[Row, float] = field(default_factory=dict)


def rank_rows(grid: Grid) -> Ranking:
    """Rank within the largest block of the grid that has no hole.

    Averaging each row over the columns that it happens to have would reward a model for skipping
    the hard ones, and a rank among three is not a rank among six. A failed cell is no hole: it
    comes last. An interrupted one is, as it says nothing about the model.
    """
    contested = [
        column for column in grid.columns if any(cell.scored for cell in grid.down(column).values())
    ]
    tried = {
        row: frozenset(
            column
            for column in contested
            if (cell := grid.cells.get((row, column))) and cell.status != "interrupted"
        )
        for row in grid.rows
    }
    rows, columns = _largest_block(tried)
    if not rows:
        return Ranking()
    ranks = [_ranks([grid.cells[row, column].score for row in rows]) for column in columns]
    means = [sum(of_row) / len(columns) for of_row in zip(*ranks, strict=True)]
    return Ranking(columns, dict(zip(rows, means, strict=True)))


def _largest_block(tried: dict[Row, frozenset[Column]]) -> tuple[list[Row], list[Column]]:
    """The most cells, then the most rows, among the sets of columns that one or two rows span."""
    spans = set(tried.values())
    candidates = {one & other for one in spans for other in spans}
    blocks = [
        (
            [row for row, span in tried.items() if span >= columns],
            sorted(columns, key=lambda column: column.name),
        )
        for columns in candidates
    ]
    return max(
        ((rows, columns) for rows, columns in blocks if len(rows) > 1 and len(columns) > 1),
        key=lambda block: (
            len(block[0]) * len(block[1]),
            len(block[0]),
            [column.name for column in block[1]],
        ),
        default=([], []),
    )


def _ranks(scores: list[float]) -> list[float]:
    """Rank 1 is the lowest. Equal scores share the mean of their ranks."""
    ordered = sorted(scores)
    return [ordered.index(score) + (ordered.count(score) + 1) / 2 for score in scores]
