"""A table before it has a format. Every string in it is plain text, for the formats to escape."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from qfbench.task.metrics import Metric

# MERGED layout:
# (its docstring heads the file)

Tone = Literal["plain", "best", "failure", "quiet"]


@dataclass(frozen=True)
class TableEntry:
    """`marks` are keys of the table's notes."""

    text: str = ""
    spread: str = ""
    marks: tuple[str, ...] = ()
    tone: Tone = "plain"

    @property
    def length(self) -> int:
        spread = f" ±{self.spread}" if self.spread else ""
        return len(self.text + spread + "".join(self.marks))


NO_VALUE = TableEntry("-", tone="quiet")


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
class DisplayTable:
    """The first `n_name_columns` name a row, and are repeated in each part of a cut table."""

    title: str
    headings: list[Heading]
    rows: list[list[TableEntry]]
    caption: str = ""
    notes: list[Note] = field(default_factory=list)
    n_name_columns: int = 1

    def _part(self, columns: Iterable[int]) -> "DisplayTable":
        kept = [*range(self.n_name_columns), *columns]
        return replace(
            self,
            headings=[self.headings[index] for index in kept],
            rows=[[row[index] for index in kept] for row in self.rows],
        )

    def estimated_widths(self) -> list[int]:
        """In characters, spacing included, for formats that set spreads and marks in small type."""
        return [
            2 + max(len(heading.text), len(heading.unit), *(row[index].length for row in self.rows))
            for index, heading in enumerate(self.headings)
        ]

    def cut(self, widths: Sequence[int], room: int) -> list["DisplayTable"]:
        """Cut between columns, into as few and as even parts as fit in `room`."""
        room -= sum(widths[: self.n_name_columns])
        columns = range(self.n_name_columns, len(widths))
        evenest_first = (_pack(columns, widths, room, most) for most in range(1, len(widths) + 1))
        return [self._part(part) for part in min(evenest_first, key=len)] or [self]


def _pack(columns: range, widths: Sequence[int], room: int, most: int) -> list[list[int]]:
    """Fill one part after the other, each up to `room` characters and `most` columns."""
    parts: list[list[int]] = []
    for column in columns:
        if not parts or len(parts[-1]) == most or sum(widths[parts[-1][0] : column + 1]) > room:
            parts.append([])
        parts[-1].append(column)
    return parts


# MERGED numbers:
# How many digits a figure gets. All figures of one column share their decimals.

_MOST_DECIMALS = 7
_LARGEST_WRITTEN_OUT = 1e8


@dataclass(frozen=True)
class NumberFormat:
    """`decimals` is None for figures so small or so large that they need an exponent."""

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


def time_format(seconds: Iterable[float]) -> NumberFormat:
    every = list(seconds)
    if min(every, default=0.0) >= 100:
        return WHOLE
    return NumberFormat(1 if max(every, default=0.0) >= 10 else 2)
