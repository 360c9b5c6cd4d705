"""Tables with a line for each run, or for each environment that runs had."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from qfbench.core.record import Record
from qfbench.report.cells import hardware_of
from qfbench.report.flags import SHARED, STOPPED, with_notes
from qfbench.report.grid import Column, Grid, Row
from qfbench.report.numbers import WHOLE, Digits, score_digits
from qfbench.report.tables import (
    MISSING,
    STATUS_WORDS,
    Entry,
    Heading,
    Note,
    Table,
    counted,
    telling_length,
)
from qfbench.report.variants import describe

_SHORTEST_ID = 8


def runs_table(grid: Grid) -> Table:
    """Every run, whatever its status, with the message of each that has one as a note."""
    runs = [(row, column, run.record) for row, column, cell in grid for run in cell.runs]
    short = telling_length((record.id for _, _, record in runs), _SHORTEST_ID)
    digits = {
        column: score_digits(column.metric, (cell.score for cell in grid.down(column).values()))
        for column in grid.columns
    }
    headings = [Heading(text, numeric=False) for text in ("run", "data set", "model")]
    headings += [Heading("seed"), Heading("status", numeric=False), Heading("test")]
    headings += [Heading("MB"), Heading("seconds")]
    rows = [
        [Entry(record.id[:short]), *_run_entries(row, column, record, digits[column])]
        for row, column, record in runs
    ]
    statuses = Counter(STATUS_WORDS[record.status] for _, _, record in runs)
    tally = ", ".join(f"{number:,} {word}" for word, number in statuses.most_common())
    notes = [Note(f"{row.name}: {describe(row.variant)}.") for row in grid.rows if row.numbered]
    notes += [Note(f"{one.id[:short]}: {one.message}") for _, _, one in runs if one.message]
    return with_notes(
        Table("Runs", headings, rows, f"{counted(len(runs), 'run')}: {tally}."), notes
    )


def _run_entries(row: Row, column: Column, record: Record, digits: Digits) -> list[Entry]:
    scored = record.status == "ok"
    return [
        Entry(column.name),
        Entry(row.name),
        Entry(str(record.seed)),
        Entry(STATUS_WORDS[record.status], tone="plain" if scored else "failure"),
        _figure(record.test if scored else None, digits, (STOPPED,) * record.stopped_by_time),
        _figure(record.peak_memory_mb, WHOLE),
        _figure(record.train_seconds, Digits(1), (SHARED,) * record.environment.shared),
    ]


def _figure(number: float | None, digits: Digits, marks: tuple[str, ...] = ()) -> Entry:
    return MISSING if number is None else Entry(digits.value(number), marks=marks)


def environment_table(records: Sequence[Record]) -> Table:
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
        rows.append([Entry(text) if text else MISSING for text in texts])
    return Table("Environment", headings, rows)
