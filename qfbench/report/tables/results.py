"""The tables of our own runs: accuracy, peak memory and training time."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from qfbench.core.record import Record
from qfbench.core.wording import counted, listed
from qfbench.report.grid import (
    STATUS_WORDS,
    Cell,
    Grid,
    Measure,
    hardware_of,
    unique_prefix_length,
    which_is_better,
)
from qfbench.report.statistics.bootstrap import LEVEL
from qfbench.report.statistics.comparison import Comparison, Standing
from qfbench.report.statistics.leaderboard import MEAN_ELO, Leaderboard, LeaderboardEntry
from qfbench.report.tables.layout import (
    NO_VALUE,
    WHOLE,
    DisplayTable,
    Heading,
    Note,
    NumberFormat,
    TableEntry,
    score_format,
    time_format,
)
from qfbench.report.tables.marks import (
    CAPPED,
    SHARED,
    STOPPED,
    RunMarks,
    cell_entry,
    protocol_notes,
    variant_notes,
    with_notes,
)

# MERGED results:
# (its docstring heads the file)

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


# MERGED listing:
# Tables with a line for each run, or for each environment that runs had.

_SHORTEST_ID = 8


def runs_table(grid: Grid) -> DisplayTable:
    """Every run, whatever its status, with the message of each that has one as a note."""
    runs = [(row, column, run.record) for row, column, cell in grid for run in cell.runs]
    short = unique_prefix_length((record.id for _, _, record in runs), _SHORTEST_ID)
    digits = {
        column: score_format(column.metric, (cell.loss for cell in grid.down(column).values()))
        for column in grid.columns
    }
    headings = [Heading(text, numeric=False) for text in ("run", "data set", "model")]
    has_folds = any(column.contest.folds for column in grid.columns)
    headings += [Heading("seed"), Heading("fold")] if has_folds else [Heading("seed")]
    headings += [Heading("status", numeric=False), Heading("test")]
    headings += [Heading("MB"), Heading("seconds")]
    rows, notes = [], variant_notes(grid) + protocol_notes(grid)
    for row, column, record in runs:
        names = [record.id[:short], column.name, row.name, str(record.seed)]
        if has_folds:
            names.append("-" if record.fold is None else str(record.fold))
        rows.append([*map(TableEntry, names), *_outcome(record, digits[column])])
        if record.message:
            notes.append(Note(f"{record.id[:short]}: {record.message}"))
    statuses = Counter(STATUS_WORDS[record.status] for _, _, record in runs)
    tally = ", ".join(f"{number:,} {word}" for word, number in statuses.most_common())
    caption = f"{counted(len(runs), 'run')}: {tally}."
    return with_notes(DisplayTable("Runs", headings, rows, caption), notes)


def _outcome(record: Record, digits: NumberFormat) -> list[TableEntry]:
    scored = record.status == "ok"
    stops = {STOPPED: record.stopped_by_time, CAPPED: record.stopped_by_cap}
    stopped = [mark for mark, applies in stops.items() if applies]
    shared = [SHARED] if record.environment.shared else []
    return [
        TableEntry(STATUS_WORDS[record.status], tone="plain" if scored else "failure"),
        _figure(record.test if scored else None, digits, *stopped),
        _figure(record.peak_memory_mb, WHOLE),
        _figure(record.train_seconds, NumberFormat(1), *shared),
    ]


def _figure(number: float | None, digits: NumberFormat, *marks: str) -> TableEntry:
    return NO_VALUE if number is None else TableEntry(digits.value(number), marks=marks)


def environment_table(records: Sequence[Record]) -> DisplayTable:
    groups: dict[tuple[str, ...], list[Record]] = defaultdict(list)
    for record in records:
        where = record.environment
        groups[str(hardware_of(record)), where.system, where.python, where.qfbench].append(record)
    names = ("hardware", "system", "Python", "qfbench", "libraries", "forest kernel", "memory from")
    headings = [Heading("runs"), *(Heading(name, numeric=False) for name in names)]
    rows = []
    for shared, group in sorted(groups.items(), key=lambda item: -len(item[1])):
        libraries = {" ".join(pair) for one in group for pair in one.environment.libraries.items()}
        kernels = {one.environment.kernel for one in group if one.environment.kernel}
        methods = {one.memory_method for one in group if one.memory_method}
        lists = [", ".join(sorted(texts)) for texts in (libraries, kernels, methods)]
        texts = [f"{len(group):,}", *shared, *lists]
        rows.append([TableEntry(text) if text else NO_VALUE for text in texts])
    return DisplayTable("Environment", headings, rows)


# MERGED leaderboard:
# The leaderboard as a table.

_HEADINGS = [
    Heading("model", numeric=False),
    Heading("Elo"),
    Heading("interval", f"{1 - LEVEL:.0%}"),
    Heading("mean", "rank"),
    Heading("win", "rate"),
    Heading("failed", "data sets"),
    Heading("out of time", "data sets"),
    Heading("training", "median s"),
]


def leaderboard_table(board: Leaderboard, grid: Grid) -> DisplayTable:
    caption = (
        f"Over {len(board.columns)} data sets, by their test scores. The mean Elo is "
        f"{MEAN_ELO:.0f}, and a lead of 400 means odds of ten to one. The intervals are from "
        "resampling the data sets. A failed run loses, and one that ran out of time is scored at "
        "its best until then."
    )
    rows = [_row(entry, board.entries[0].elo) for entry in board.entries]
    notes = variant_notes(grid) + [Note(text) for text in left_out(board, grid)]
    return DisplayTable("Leaderboard", _HEADINGS, rows, caption, notes)


def left_out(board: Leaderboard, grid: Grid) -> list[str]:
    sentences, ranked = [], {entry.row for entry in board.entries}
    if names := [row.name for row in grid.rows if row not in ranked]:
        sentences.append(f"Not ranked, as they were not run on every data set: {listed(names)}.")
    if names := [column.name for column in grid.columns if column not in board.columns]:
        sentences.append(
            f"Left out, for lack of runs or to count a data set once: {listed(names)}."
        )
    return sentences


def _row(entry: LeaderboardEntry, best: float) -> list[TableEntry]:
    seconds = entry.median_seconds
    return [
        TableEntry(entry.row.name),
        TableEntry(f"{entry.elo:.0f}", tone="best" if best - entry.elo < 1e-6 else "plain"),
        TableEntry(f"{entry.elo_low:.0f} to {entry.elo_high:.0f}"),
        TableEntry(f"{entry.mean_rank:.2f}"),
        TableEntry(f"{entry.win_rate:.0%}"),
        TableEntry(str(entry.n_failed), tone="failure" if entry.n_failed else "quiet"),
        TableEntry(
            str(entry.n_stopped_by_time), tone="plain" if entry.n_stopped_by_time else "quiet"
        ),
        NO_VALUE if seconds is None else TableEntry(f"{seconds:,.1f}"),
    ]
