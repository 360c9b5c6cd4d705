"""A table before it has a format. Every string in it is plain text, for the formats to escape."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from qfbench.core.record import Status

STATUS_WORDS: dict[Status, str] = {
    "ok": "ok",
    "failed": "failed",
    "out_of_memory": "OOM",
    "timeout": "timeout",
    "interrupted": "interrupted",
}
METRIC_WORDS = {"error": "error rate", "mse": "MSE"}
_MOST_LISTED = 6

Tone = Literal["plain", "best", "failure", "quiet"]


@dataclass(frozen=True)
class Entry:
    """`marks` are keys of the table's notes."""

    text: str = ""
    spread: str = ""
    marks: tuple[str, ...] = ()
    tone: Tone = "plain"


MISSING = Entry("-", tone="quiet")


@dataclass(frozen=True)
class Heading:
    text: str
    unit: str = ""
    marks: tuple[str, ...] = ()
    numeric: bool = True


@dataclass(frozen=True)
class Note:
    text: str
    mark: str = ""


@dataclass(frozen=True)
class Table:
    """The first `n_stubs` columns name a row, and are repeated when a table is cut in parts."""

    title: str
    headings: list[Heading]
    rows: list[list[Entry]]
    caption: str = ""
    notes: list[Note] = field(default_factory=list)
    n_stubs: int = 1

    def part(self, columns: Iterable[int]) -> "Table":
        kept = [*range(self.n_stubs), *columns]
        return replace(
            self,
            headings=[self.headings[index] for index in kept],
            rows=[[row[index] for index in kept] for row in self.rows],
        )

    def rough_widths(self) -> list[int]:
        """In characters, gap included, for formats that set spreads and marks in small type."""
        lengths = [
            [len(one.text + one.spread + "".join(one.marks)) + 2 * bool(one.spread) for one in row]
            for row in self.rows
        ]
        return [
            2 + max(len(heading.text), len(heading.unit), *(row[index] for row in lengths))
            for index, heading in enumerate(self.headings)
        ]

    def cut(self, widths: Sequence[int], room: int) -> list["Table"]:
        """Cut between columns, into as few and as even parts as fit in `room`."""
        room -= sum(widths[: self.n_stubs])
        columns = range(self.n_stubs, len(widths))
        fewest = len(_pack(columns, widths, room, len(columns)))
        for most in range(1, len(columns) + 1):
            if len(parts := _pack(columns, widths, room, most)) == fewest:
                return [self.part(part) for part in parts]
        return [self]


def _pack(columns: range, widths: Sequence[int], room: int, most: int) -> list[list[int]]:
    parts: list[list[int]] = []
    for column in columns:
        used = sum(widths[index] for index in parts[-1]) if parts else room
        if not parts or len(parts[-1]) == most or used + widths[column] > room:
            parts.append([])
        parts[-1].append(column)
    return parts


def visible(text: str) -> str:
    """Spell out line breaks and other control characters, which no format can hold in a cell."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def listed(items: Iterable[str], separator: str = ", ") -> str:
    """The first few, and how many more there are."""
    every = list(items)
    if len(every) <= _MOST_LISTED + 1:
        return separator.join(every)
    return separator.join([*every[:_MOST_LISTED], f"and {len(every) - _MOST_LISTED} more"])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def telling_length(hashes: Iterable[str], shortest: int) -> int:
    """How many leading characters keep these hashes apart."""
    every, length = set(hashes), shortest
    while len({one[:length] for one in every}) < len(every):
        length += 1
    return length
