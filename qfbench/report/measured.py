"""The tables of our own runs: accuracy, peak memory and training time."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from qfbench.report.bootstrap import LEVEL
from qfbench.report.cells import Cell, Measure
from qfbench.report.comparison import Comparison, Verdict
from qfbench.report.flags import Flags, failure_entry, with_notes
from qfbench.report.grid import Column, Grid
from qfbench.report.numbers import WHOLE, Digits, score_digits, time_digits
from qfbench.report.tables import METRIC_WORDS, MISSING, Entry, Heading, Note, Table, listed
from qfbench.report.variants import describe

TIED = "~"
UNTESTED = "?"


@dataclass(frozen=True)
class _Cost:
    title: str
    caption: str
    measure: Measure
    digits: Callable[[Iterable[float]], Digits]
    marks: Callable[[Flags, Cell], tuple[str, ...]]


_MEMORY = _Cost(
    "Peak memory", "MB, of the whole run.", "peak_memory_mb", lambda _: WHOLE, Flags.of_memory
)
_GPU_MEMORY = _Cost(
    "Peak GPU memory",
    "MB, as PyTorch counts it.",
    "peak_gpu_memory_mb",
    lambda _: WHOLE,
    Flags.of_memory,
)
_TIME = _Cost("Training time", "Seconds.", "train_seconds", time_digits, Flags.of_time)


def measured_tables(comparison: Comparison) -> list[Table]:
    grid = comparison.grid
    if not grid.cells:
        return []
    flags = Flags(grid.cells.values())
    on_gpu = any(cell.summary("peak_gpu_memory_mb") for cell in grid.cells.values())
    costs = [_MEMORY, _GPU_MEMORY, _TIME] if on_gpu else [_MEMORY, _TIME]
    return [_accuracy(comparison, flags)] + [_cost(grid, flags, cost) for cost in costs]


def _accuracy(comparison: Comparison, flags: Flags) -> Table:
    grid, ranks = comparison.grid, comparison.ranking.mean_ranks
    headings = [Heading("model", numeric=False)]
    columns = [[Entry(row.name) for row in grid.rows]]
    for column in grid.columns:
        cells = grid.down(column)
        digits = score_digits(column.metric, (cell.score for cell in cells.values()))
        headings.append(Heading(column.name, METRIC_WORDS[column.metric]))
        columns.append([_score(cells.get(row), comparison, digits, flags) for row in grid.rows])
    if ranks:
        headings.append(Heading("mean", "rank"))
        columns.append(
            [Entry(f"{ranks[row]:.2f}") if row in ranks else MISSING for row in grid.rows]
        )
    caption = f"On the test split; lower is better. {flags.over_seeds()}"
    table = Table("Accuracy", headings, _by_row(columns), caption)
    return with_notes(table, [*_test_notes(comparison), *_rank_notes(comparison), *_notes(grid)])


def _score(cell: Cell | None, comparison: Comparison, digits: Digits, flags: Flags) -> Entry:
    if cell is None:
        return MISSING
    summary = cell.summary("test")
    if summary is None:
        return failure_entry(cell)
    verdict = comparison.verdicts.get(cell)
    return Entry(
        digits.value(summary.mean),
        digits.spread(summary.std),
        (*_verdict_marks(verdict), *flags.of_score(cell)),
        "best" if verdict and verdict.best else "plain",
    )


def _verdict_marks(verdict: Verdict | None) -> tuple[str, ...]:
    if verdict is None or verdict.best or verdict.tied is False:
        return ()
    return (TIED,) if verdict.tied else (UNTESTED,)


def _cost(grid: Grid, flags: Flags, cost: _Cost) -> Table:
    headings = [Heading("model", numeric=False)] + [Heading(one.name) for one in grid.columns]
    columns = [[Entry(row.name) for row in grid.rows]]
    columns += [_cost_column(grid, column, flags, cost) for column in grid.columns]
    table = Table(cost.title, headings, _by_row(columns), f"{cost.caption} {flags.over_seeds()}")
    return with_notes(table, flags.hardware_notes())


def _cost_column(grid: Grid, column: Column, flags: Flags, cost: _Cost) -> list[Entry]:
    cells = grid.down(column)
    summaries = {row: found for row, cell in cells.items() if (found := cell.summary(cost.measure))}
    digits = cost.digits(summary.mean for summary in summaries.values())
    # The constant predictor is a floor for accuracy. That it is the cheapest tells nobody anything.
    rivals = {
        row: summary.mean
        for row, summary in summaries.items()
        if cells[row].record.model != "constant"
    }
    lowest = min(rivals.values()) if len(rivals) > 1 else None
    entries = {row: failure_entry(cell) for row, cell in cells.items() if not cell.scored}
    for row, summary in summaries.items():
        entries[row] = Entry(
            digits.value(summary.mean),
            digits.spread(summary.std),
            cost.marks(flags, cells[row]),
            "best" if row in rivals and summary.mean == lowest else "plain",
        )
    return [entries.get(row, MISSING) for row in grid.rows]


def _test_notes(comparison: Comparison) -> list[Note]:
    grouped = [column.name for column, ties in comparison.ties.items() if ties.grouped]
    units = f"test rows (whole groups on {listed(grouped)})" if grouped else "test rows"
    return [
        Note(
            f"Cannot be told from the best: paired bootstrap over {units}, at the {LEVEL:.0%} "
            "level, corrected for all pairs on a data set. It does not cover the choice of seeds.",
            TIED,
        ),
        Note("Not tested against the best, for want of usable test predictions.", UNTESTED),
    ]


def _rank_notes(comparison: Comparison) -> list[Note]:
    grid, ranking = comparison.grid, comparison.ranking
    sentences = []
    if ranking.columns and len(ranking.columns) < len(grid.columns):
        left_out = listed(column.name for column in grid.columns if column not in ranking.columns)
        sentences.append(f"Mean rank leaves out {left_out}, for lack of results.")
    if ranking.columns and len(ranking.mean_ranks) < len(grid.rows):
        sentences.append("A model that was not run on every ranked data set has no rank.")
    if any(
        not grid.cells[row, one].scored for row in ranking.mean_ranks for one in ranking.columns
    ):
        sentences.append("A failure ranks last.")
    return [Note(" ".join(sentences))] if sentences else []


def _notes(grid: Grid) -> list[Note]:
    notes = [Note(f"{row.name}: {describe(row.variant)}.") for row in grid.rows if row.numbered]
    if any(column.name != column.dataset for column in grid.columns):
        notes.append(Note("NAME@FINGERPRINT: the data under one name changed between runs."))
    if samples := [column.name for column in grid.columns if column.origin == "sample"]:
        notes.append(Note(f"Samples, whose scores are not the full sets': {listed(samples)}."))
    return notes


def _by_row(columns: list[list[Entry]]) -> list[list[Entry]]:
    return [list(row) for row in zip(*columns, strict=True)]
