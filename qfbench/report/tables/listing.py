"""Tables with a line for each run, or for each environment that runs had."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from qfbench.core.record import Record
from qfbench.core.wording import counted
from qfbench.report.cells import hardware_of
from qfbench.report.grid import Grid
from qfbench.report.tables.layout import NO_VALUE, DisplayTable, Heading, Note, TableEntry
from qfbench.report.tables.marks import (
    CAPPED,
    SHARED,
    STOPPED,
    protocol_notes,
    variant_notes,
    with_notes,
)
from qfbench.report.tables.numbers import WHOLE, NumberFormat, score_format
from qfbench.report.wording import STATUS_WORDS, unique_prefix_length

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
