"""The marks beside a figure that say what is unusual about its runs, and their notes."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from string import ascii_uppercase

from qfbench.report.cells import Cell, hardware_of
from qfbench.report.tables import STATUS_WORDS, Entry, Note, Table, counted

STOPPED = "t"
SHARED = "s"


class Flags:
    """Knows what is usual among a table's cells, and so what to point out in each."""

    def __init__(self, cells: Iterable[Cell]) -> None:
        self._cells = [cell for cell in cells if cell.scored]
        seeds = Counter(len(cell.runs) for cell in self._cells)
        self.usual_seeds = max(seeds, key=lambda number: (seeds[number], number), default=1)
        used = Counter(hardware_of(run.record) for cell in self._cells for run in cell.scored)
        self._hardware = sorted(used, key=lambda hardware: (-used[hardware], hardware))

    def over_seeds(self) -> str:
        """How the figures were averaged, as the end of a caption."""
        if all(len(cell.runs) == 1 for cell in self._cells):
            return "One seed."
        if self.usual_seeds == 1:
            return "One seed, or mean ± standard deviation where there are more."
        return f"Mean ± standard deviation over {counted(self.usual_seeds, 'seed')}."

    def of_score(self, cell: Cell) -> tuple[str, ...]:
        return (*[STOPPED] * cell.stopped_by_time, *self._seeds(cell))

    def of_memory(self, cell: Cell) -> tuple[str, ...]:
        return (*self._letters(cell), *self.of_score(cell))

    def of_time(self, cell: Cell) -> tuple[str, ...]:
        return (*self._letters(cell), *[SHARED] * cell.shared, *self.of_score(cell))

    def hardware_notes(self) -> list[Note]:
        if len(self._hardware) < 2:
            return [Note(f"Measured on {hardware}.") for hardware in self._hardware]
        lead = f"Hardware differs, so not all figures compare. Unmarked: {self._hardware[0]}."
        return [Note(lead)] + [
            Note(f"{hardware}.", _letter(index)) for index, hardware in enumerate(self._hardware)
        ]

    def _letters(self, cell: Cell) -> list[str]:
        """None for a cell that ran on the usual hardware alone."""
        if cell.hardware == self._hardware[:1]:
            return []
        return [_letter(index) for index in sorted(map(self._hardware.index, cell.hardware))]

    def _seeds(self, cell: Cell) -> list[str]:
        if cell.unscored:
            return [f"{len(cell.scored)}/{len(cell.runs)}"]
        return [f"n={len(cell.runs)}"] * (len(cell.runs) != self.usual_seeds)


def failure_entry(cell: Cell) -> Entry:
    return Entry(STATUS_WORDS[cell.status], tone="failure")


def with_notes(table: Table, notes: Iterable[Note]) -> Table:
    """The table with these notes and those on its flags, less any whose mark is not in it."""
    marks = {mark for row in table.rows for entry in row for mark in entry.marks}
    marks |= {mark for heading in table.headings for mark in heading.marks}
    flags = [
        Note("Stopped near its time limit, and scored at its best until then.", STOPPED),
        Note("Shared the machine with other runs.", SHARED),
    ]
    for mark in sorted(marks):
        if "/" in mark:
            scored, tried = mark.split("/")
            text = f"Only {scored} of {tried} seeds gave a score. --runs says why."
            flags.append(Note(text, mark))
        elif mark.startswith("n="):
            flags.append(Note(f"From {counted(int(mark[2:]), 'seed')}.", mark))
    kept = [note for note in [*notes, *flags] if not note.mark or note.mark in marks]
    return replace(table, notes=sorted(kept, key=lambda note: not note.mark))


def _letter(index: int) -> str:
    """A to Z, then A1 and so on."""
    lap, place = divmod(index, len(ascii_uppercase))
    return ascii_uppercase[place] + (str(lap) if lap else "")
