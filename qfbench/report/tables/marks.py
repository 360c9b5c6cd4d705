"""The marks beside a figure that say what is unusual about its runs, and their notes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from string import ascii_uppercase

from qfbench.core.wording import counted
from qfbench.report.grid import STATUS_WORDS, Cell, Grid, Measure, describe, hardware_of
from qfbench.report.tables.layout import NO_VALUE, DisplayTable, Note, NumberFormat, TableEntry

STOPPED = "t"
CAPPED = "c"
SHARED = "s"


class RunMarks:
    """Knows what is usual among a table's cells, and so what to point out in each."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self._cells = [cell for cell in cells if cell.scored]
        seeds = Counter(cell.n_tried_seeds for cell in self._cells)
        self._usual_seeds = max(seeds, key=lambda number: (seeds[number], number), default=1)
        used = Counter(hardware_of(run.record) for cell in self._cells for run in cell.scored)
        self._hardware = sorted(used, key=lambda hardware: (-used[hardware], hardware))

    def over_seeds(self) -> str:
        """How the figures were averaged, as the end of a caption."""
        if all(len(cell.runs) == 1 for cell in self._cells):
            return "One seed."
        if any(cell.contest.folds for cell in self._cells):
            if self._usual_seeds == 1:
                return "One seed. Mean ± standard deviation over the folds."
            return f"Mean ± standard deviation over the folds and {self._usual_seeds} seeds."
        if self._usual_seeds == 1:
            return "One seed, or mean ± standard deviation where there are more."
        return f"Mean ± standard deviation over {counted(self._usual_seeds, 'seed')}."

    def of(self, cell: Cell, measure: Measure) -> tuple[str, ...]:
        """Hardware is marked on costs, and a shared machine on times alone."""
        marks: list[str] = []
        if measure != "test" and cell.hardware != self._hardware[:1]:
            marks += map(_letter, sorted(map(self._hardware.index, cell.hardware)))
        if measure == "train_seconds" and cell.shared:
            marks.append(SHARED)
        if cell.stopped_by_time:
            marks.append(STOPPED)
        if cell.stopped_by_cap:
            marks.append(CAPPED)
        if cell.failed_seeds:
            marks.append(f"{len(cell.seeds)}/{cell.n_tried_seeds}")
        elif len(cell.seeds) != self._usual_seeds:
            marks.append(f"n={len(cell.seeds)}")
        return tuple(marks)

    def hardware_notes(self) -> list[Note]:
        if len(self._hardware) < 2:
            return [Note(f"Measured on {hardware}.") for hardware in self._hardware]
        lead = f"Hardware differs, so not all figures compare. Unmarked: {self._hardware[0]}."
        return [Note(lead)] + [
            Note(f"{hardware}.", _letter(index)) for index, hardware in enumerate(self._hardware)
        ]


def cell_entry(
    cell: Cell, measure: Measure, digits: NumberFormat, marks: Iterable[str], best: bool = False
) -> TableEntry:
    """The mean and spread over a cell's seeds, or the way in which they all failed."""
    if not cell.scored:
        return TableEntry(STATUS_WORDS[cell.status], tone="failure")
    summary = cell.summary(measure)
    if summary is None:
        return NO_VALUE
    mean, spread = digits.value(summary.mean), digits.spread(summary.std)
    if measure == "test" and spread == digits.spread(0.0):  # as when the seeds cannot differ
        spread = ""
    return TableEntry(mean, spread, tuple(marks), "best" if best else "plain")


def variant_notes(grid: Grid) -> list[Note]:
    return [Note(f"{row.name}: {describe(row.variant)}.") for row in grid.rows if row.numbered]


def protocol_notes(grid: Grid) -> list[Note]:
    """For each column that is not scored as in the paper, how it is."""
    notes = []
    for column in grid.columns:
        facts = [column.contest.folds_text] if column.contest.folds else []
        if column.stopped_on is not column.metric:
            facts.append(
                f"scored by {column.metric.label}, from runs that were stopped on "
                f"{column.stopped_on.label}"
            )
        if any(cell.record.weighted for cell in grid.down(column).values()):
            facts.append("weighted rows")
        if facts:
            notes.append(Note(f"{column.name}: {'; '.join(facts)}."))
    return notes


def with_notes(table: DisplayTable, notes: Iterable[Note]) -> DisplayTable:
    """The table with these notes and those on `RunMarks`, less any whose mark it does not use."""
    marks = {mark for row in table.rows for entry in row for mark in entry.marks}
    marks |= {mark for heading in table.headings for mark in heading.marks}
    on_runs = [
        Note("Stopped near its time limit, and scored at its best until then.", STOPPED),
        Note(
            "Still improving at its last step: raise max_steps, n_estimators or the epochs.", CAPPED
        ),
        Note("Shared the machine with other runs.", SHARED),
    ]
    for mark in sorted(marks):
        if "/" in mark:
            scored, tried = mark.split("/")
            text = f"Only {scored} of {tried} seeds gave a score. --runs says why."
            on_runs.append(Note(text, mark))
        elif mark.startswith("n="):
            on_runs.append(Note(f"From {counted(int(mark[2:]), 'seed')}.", mark))
    kept = [note for note in [*notes, *on_runs] if not note.mark or note.mark in marks]
    return replace(table, notes=sorted(kept, key=lambda note: not note.mark))


def _letter(index: int) -> str:
    """A to Z, then A1 and so on."""
    lap, place = divmod(index, len(ascii_uppercase))
    return ascii_uppercase[place] + (str(lap) if lap else "")
