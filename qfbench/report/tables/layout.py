"""A table before it has a format, and how many digits its figures get.

Every string in a table is plain text, for the formats to escape.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

from qfbench.task.metrics import Metric

_MOST_DECIMALS = 7
_LARGEST_WRITTEN_OUT = 1e8

Tone = Literal["plain", "best", "failure", "quiet"]


class Note(NamedTuple):
    """A footnote. Its `mark` stands beside each entry or heading that has it."""

    mark: str
    text: str


@dataclass(frozen=True)
class TableEntry:
    text: str = ""
    spread: str = ""
    notes: tuple[Note, ...] = ()
    tone: Tone = "plain"

    @property
    def length(self) -> int:
        spread = f" ±{self.spread}" if self.spread else ""
        return len(self.text + spread + "".join(note.mark for note in self.notes))


NO_VALUE = TableEntry("-", tone="quiet")


@dataclass(frozen=True)
class Heading:
    text: str
    unit: str = ""
    notes: tuple[Note, ...] = ()
    numeric: bool = True


@dataclass(frozen=True)
class DisplayTable:
    """The first `n_name_columns` name a row, and are repeated in each part of a cut table."""

    title: str
    headings: list[Heading]
    rows: list[list[TableEntry]]
    caption: str = ""
    remarks: Sequence[str] = ()  # about the whole table
    n_name_columns: int = 1
    explained: frozenset[Note] = frozenset()  # under an earlier table, and so not under this one

    @property
    def notes(self) -> list[Note]:
        """All that stands under the table: each footnote once, then the remarks, with no mark."""
        used = {note for row in self.rows for entry in row for note in entry.notes}
        used |= {note for heading in self.headings for note in heading.notes}
        return sorted(used - self.explained) + [Note("", text) for text in self.remarks]

    def estimated_widths(self) -> list[int]:
        """In characters, spacing included, for formats that set spreads and marks in small type."""
        widths = []
        for index, heading in enumerate(self.headings):
            entries = [TableEntry(), *(row[index] for row in self.rows)]
            # The longest figure and the longest spread may be in different rows.
            width = max(len(entry.text) for entry in entries)
            width += max(entry.length - len(entry.text) for entry in entries)
            widths.append(2 + max(len(heading.text), len(heading.unit), width))
        return widths

    def cut(self, widths: Sequence[int], room: int) -> list["DisplayTable"]:
        """Cut between columns, into as few and as even parts as fit in `room`."""
        room -= sum(widths[: self.n_name_columns])
        columns = range(self.n_name_columns, len(widths))
        evenest_first = (_pack(columns, widths, room, most) for most in range(1, len(widths) + 1))
        return [self._part(part) for part in min(evenest_first, key=len)] or [self]

    def _part(self, columns: Iterable[int]) -> "DisplayTable":
        kept = [*range(self.n_name_columns), *columns]
        return replace(
            self,
            headings=[self.headings[index] for index in kept],
            rows=[[row[index] for index in kept] for row in self.rows],
        )


def _pack(columns: range, widths: Sequence[int], room: int, most: int) -> list[list[int]]:
    """Fill one part after the other, each up to `room` characters and `most` columns."""
    parts: list[list[int]] = []
    for column in columns:
        if not parts or len(parts[-1]) == most or sum(widths[parts[-1][0] : column + 1]) > room:
            parts.append([])
        parts[-1].append(column)
    return parts


@dataclass(frozen=True)
class NumberFormat:
    """For all figures of one column. `decimals` is None if they need an exponent."""

    decimals: int | None

    def value(self, number: float) -> str:
        if self.decimals is None or abs(number) >= _LARGEST_WRITTEN_OUT:
            return f"{number:.3e}"
        return f"{number:,.{self.decimals}f}"

    def spread(self, number: float | None) -> str:
        if number is None:
            return ""
        if self.decimals is None or number >= _LARGEST_WRITTEN_OUT:
            return f"{number:.1e}"
        return self.value(number)

    def difference(self, number: float) -> str:
        text = self.value(abs(number))
        sign = "-" if number < 0 else "+"
        return text if text == self.value(0.0) else sign + text


WHOLE = NumberFormat(0)


def score_format(metric: Metric, scores: Iterable[float]) -> NumberFormat:
    """The metric's own decimals, or else four significant digits of the smallest score."""
    if metric.decimals is not None:
        return NumberFormat(metric.decimals)
    lowest = min((size for size in map(abs, scores) if 0 < size < math.inf), default=1.0)
    decimals = max(0, 3 - math.floor(math.log10(lowest)))
    return NumberFormat(decimals if decimals <= _MOST_DECIMALS else None)


def visible(text: str) -> str:
    """Spell out line breaks and other control characters, which no format can hold in a cell."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
