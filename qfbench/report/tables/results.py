"""The tables of our own runs: accuracy, peak memory and training time."""

from qfbench.core.wording import listed
from qfbench.report.cells import Cell, Measure
from qfbench.report.grid import Grid
from qfbench.report.statistics.bootstrap import LEVEL
from qfbench.report.statistics.comparison import Comparison, Standing
from qfbench.report.tables.layout import NO_VALUE, DisplayTable, Heading, Note, TableEntry
from qfbench.report.tables.marks import (
    RunMarks,
    cell_entry,
    protocol_notes,
    variant_notes,
    with_notes,
)
from qfbench.report.tables.numbers import WHOLE, score_format, time_format
from qfbench.report.wording import which_is_better

TIED = "~"
UNTESTED = "?"

_MODEL = Heading("model", numeric=False)
_COSTS: dict[Measure, tuple[str, str]] = {  # title and caption
    "peak_memory_mb": ("Peak memory", "MB, of the whole run."),
    "peak_gpu_memory_mb": ("Peak GPU memory", "MB, as PyTorch counts it."),
    "train_seconds": ("Training time", "Seconds."),
}
#: What each choice of `--table` shows.
TABLES: dict[str, tuple[Measure, ...]] = {
    "accuracy": ("test",),
    "memory": ("peak_memory_mb", "peak_gpu_memory_mb"),
    "time": ("train_seconds",),
}


def result_tables(comparison: Comparison, only: str | None = None) -> list[DisplayTable]:
    grid = comparison.grid
    if not grid.cells:
        return []
    marks = RunMarks(grid.cells.values())
    has_gpu = any(cell.summary("peak_gpu_memory_mb") for cell in grid.cells.values())
    return [
        _accuracy_table(comparison, marks) if one == "test" else _cost_table(grid, marks, one)
        for name in ([only] if only else TABLES)
        for one in TABLES[name]
        if has_gpu or one != "peak_gpu_memory_mb"
    ]


def _accuracy_table(comparison: Comparison, run_marks: RunMarks) -> DisplayTable:
    grid, ranks = comparison.grid, comparison.ranking.mean_ranks
    entries = {}
    for column in grid.columns:
        cells = grid.down(column).values()
        digits = score_format(column.metric, (cell.loss for cell in cells))
        for cell in cells:
            standing = comparison.standings.get(cell)
            marks = _standing_marks(standing) + run_marks.of(cell, "test")
            best = standing is not None and standing.best
            entries[cell] = cell_entry(cell, "test", digits, marks, best)
    headings = [_MODEL, *(Heading(column.name, column.metric.label) for column in grid.columns)]
    rows = _rows(grid, entries)
    if ranks:
        headings.append(Heading("mean", "rank"))
        for model, row in zip(grid.rows, rows, strict=True):
            row.append(TableEntry(f"{ranks[model]:.2f}") if model in ranks else NO_VALUE)
    direction = which_is_better(column.metric for column in grid.columns)
    caption = f"On the test split; {direction}. {run_marks.over_seeds()}"
    notes = _test_notes(comparison) + _rank_notes(comparison) + _name_notes(grid)
    return with_notes(DisplayTable("Accuracy", headings, rows, caption), notes)


def _standing_marks(standing: Standing | None) -> tuple[str, ...]:
    if standing is None or standing.best or standing.tied is False:
        return ()
    return (TIED,) if standing.tied else (UNTESTED,)


def _cost_table(grid: Grid, marks: RunMarks, cost: Measure) -> DisplayTable:
    entries = {}
    for column in grid.columns:
        cells = grid.down(column).values()
        means = {cell: summary.mean for cell in cells if (summary := cell.summary(cost))}
        digits = time_format(means.values()) if cost == "train_seconds" else WHOLE
        # The constant predictor is a floor for accuracy. That it is the cheapest tells nothing.
        rivals = {cell: mean for cell, mean in means.items() if not cell.is_constant}
        for cell in cells:
            best = len(rivals) > 1 and rivals.get(cell) == min(rivals.values())
            entries[cell] = cell_entry(cell, cost, digits, marks.of(cell, cost), best)
    title, caption = _COSTS[cost]
    headings = [_MODEL, *(Heading(column.name) for column in grid.columns)]
    table = DisplayTable(title, headings, _rows(grid, entries), f"{caption} {marks.over_seeds()}")
    return with_notes(table, marks.hardware_notes())


def _rows(grid: Grid, entries: dict[Cell, TableEntry]) -> list[list[TableEntry]]:
    rows = []
    for row in grid.rows:
        cells = [grid.cells.get((row, column)) for column in grid.columns]
        rows.append([TableEntry(row.name), *(entries[one] if one else NO_VALUE for one in cells)])
    return rows


def _test_notes(comparison: Comparison) -> list[Note]:
    columns, units = comparison.grid.columns, []
    for kind, words in ("groups", "whole groups"), ("time", "blocks of time"):
        if names := [one.name for one in columns if comparison.findings[one.contest].units == kind]:
            units.append(f"{words} on {listed(names)}")
    rows = f"test rows ({'; '.join(units)})" if units else "test rows"
    if any(len(cell.scored) > 1 for cell in comparison.grid.cells.values()):
        scope = "It also covers the spread over seeds and folds, where there are several."
    else:
        scope = "With one seed and no folds, it does not cover the luck of training."
    return [
        Note(
            f"Cannot be told from the best: paired bootstrap over {rows}, at the {LEVEL:.0%} "
            f"level, corrected for all pairs on a data set. {scope}",
            TIED,
        ),
        Note("Not tested against the best, for want of usable test predictions.", UNTESTED),
    ]


def _rank_notes(comparison: Comparison) -> list[Note]:
    grid, ranking = comparison.grid, comparison.ranking
    sentences = []
    if ranking.columns and len(ranking.columns) < len(grid.columns):
        left_out = listed(column.name for column in grid.columns if column not in ranking.columns)
        repeats = len({column.contest[:2] for column in grid.columns}) < len(grid.columns)
        reason = " or to count each data set once" if repeats else ""
        sentences.append(f"Mean rank leaves out {left_out}, for lack of results{reason}.")
    if ranking.columns and len(ranking.mean_ranks) < len(grid.rows):
        sentences.append("A model that was not run on every ranked data set has no rank.")
    if any(
        not grid.cells[row, one].scored for row in ranking.mean_ranks for one in ranking.columns
    ):
        sentences.append("A failure ranks last.")
    return [Note(" ".join(sentences))] if sentences else []


def _name_notes(grid: Grid) -> list[Note]:
    notes = variant_notes(grid) + protocol_notes(grid)
    if any(column.name.startswith(f"{column.dataset}@") for column in grid.columns):
        notes.append(Note("NAME@FINGERPRINT: the data under one name changed between runs."))
    if samples := [column.name for column in grid.columns if column.origin == "sample"]:
        notes.append(Note(f"Samples, whose scores are not the full sets': {listed(samples)}."))
    return notes
