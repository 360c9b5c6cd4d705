"""Tables for a terminal: figures aligned, and a table too wide for it cut into parts.

The layout is done here, a line at a time: rich's own tables cannot be cut between columns, and
take seconds for a few thousand rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from operator import add

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from qfbench.report.grid import visible
from qfbench.report.tables.layout import DisplayTable, Heading, Note, TableEntry, Tone
from qfbench.report.verdict import Verdict

_SPACING = 2
_BEST = "*"  # bold alone would be lost in a pipe
_WIDEST_PROSE = 100
_BOLD, _DIM, _MARK = Style(bold=True), Style(dim=True), Style(color="cyan")
_TONES: dict[Tone, Style | None] = {
    "plain": None,
    "best": _BOLD,
    "failure": Style(color="red"),
    "quiet": _DIM,
}

_Line = list[Segment]


@dataclass(frozen=True)
class _Widths:
    """Where in a column its figures and its title end. Text has 0 for both, and is flush left."""

    figures: int
    title: int
    whole: int


def print_tables(tables: Sequence[DisplayTable], console: Console) -> None:
    for number, table in enumerate(tables):
        lines = list(_table_lines(table, console))
        if number:
            lines.insert(0, [])
        segments = [segment for line in lines for segment in (*_trimmed(line), Segment.line())]
        console.print(Segments(segments), crop=False, end="")


def print_verdicts(verdicts: Sequence[Verdict], console: Console) -> None:
    """A pipe gets each paragraph as one line."""
    width = min(console.width, _WIDEST_PROSE) if console.is_terminal else console.width

    def say(text: str, lead: str = "", style: str = "") -> None:
        for number, line in enumerate(_wrapped(text, width - len(lead), console)):
            console.print((" " * len(lead) if number else lead) + line.rstrip(), style=style)

    for number, verdict in enumerate(verdicts):
        console.print()
        if not number:
            say("Verdict", style="bold")
        say(verdict.summary)
        for cost in verdict.costs:
            say(cost, "- ")
        for warning in verdict.warnings:
            say(f"Warning: {warning}", style="yellow")


def _table_lines(table: DisplayTable, console: Console) -> Iterator[_Line]:
    prose = min(console.width, _WIDEST_PROSE)
    yield [Segment(visible(table.title), _BOLD)]
    for text in _wrapped(table.caption, prose, console):
        yield [Segment(text, _DIM)]
    widths = [width.whole + _SPACING for width in _widths(table, console.width)]
    rule = "-" if console.options.ascii_only else "─"
    for part in table.cut(widths, console.width + _SPACING):
        yield []
        yield from _part_lines(part, console.width, rule)
    notes = list(table.notes)
    if any(entry.tone == "best" for row in table.rows for entry in row):
        notes.insert(0, Note("Best.", _BEST))
    if notes:
        yield []
    indent = max((len(note.mark) + 1 for note in notes if note.mark), default=0)
    for note in notes:
        margin = indent if note.mark else 0
        for number, text in enumerate(_wrapped(note.text, prose - margin, console)):
            mark = "" if number else note.mark
            yield [Segment(mark.ljust(margin), _MARK), Segment(text, _DIM)]


def _part_lines(table: DisplayTable, room: int, rule: str) -> Iterator[_Line]:
    widths = _widths(table, room)
    yield from _side_by_side(list(map(_heading, table.headings, widths)), widths)
    yield [Segment(rule * (sum(width.whole + _SPACING for width in widths) - _SPACING), _DIM)]
    for row in table.rows:
        yield from _side_by_side(list(map(_entry, row, widths)), widths)


def _widths(table: DisplayTable, room: int) -> list[_Widths]:
    """A name longer than two fifths of the room is folded, so that the figures keep theirs."""
    longest = max(room * 2 // 5, 12)
    return [
        _column_widths(heading, [row[index] for row in table.rows], longest)
        for index, heading in enumerate(table.headings)
    ]


def _column_widths(heading: Heading, entries: Sequence[TableEntry], longest: int) -> _Widths:
    texts = [min(cell_len(visible(entry.text)), longest) for entry in entries] or [0]
    tails = [len(_spread(entry) + _marks(entry)) for entry in entries] or [0]
    title = max(min(cell_len(visible(heading.text)), longest), len(heading.unit))
    marks = len(_joined(heading.marks))
    if not heading.numeric:
        return _Widths(0, 0, max(*map(add, texts, tails), title + marks))
    spread = max((len(_spread(entry)) for entry in entries), default=0)
    figures = max(*texts, title - spread)
    return _Widths(figures, figures + spread, figures + max(*tails, spread + marks))


def _heading(heading: Heading, width: _Widths) -> list[_Line]:
    names = _folded(heading.text, width.title or width.whole)
    lines = [[Segment(_padded(name, width.title), _BOLD)] for name in names]
    lines[-1].append(Segment(_joined(heading.marks), _MARK))
    if heading.unit:
        lines.append([Segment(_padded(heading.unit, width.title), _DIM)])
    return lines


def _entry(entry: TableEntry, width: _Widths) -> list[_Line]:
    tail = [Segment(_spread(entry), _DIM), Segment(_marks(entry), _MARK)]
    texts = _folded(entry.text, width.whole - Segment.get_line_length(tail))
    lines = [[Segment(_padded(text, width.figures), _TONES[entry.tone])] for text in texts]
    lines[-1] += tail
    return lines


def _side_by_side(boxes: Sequence[list[_Line]], widths: Sequence[_Widths]) -> Iterator[_Line]:
    for number in range(max(map(len, boxes))):
        line: _Line = []
        for box, width in zip(boxes, widths, strict=True):
            part = box[number] if number < len(box) else []
            line += [*part, Segment(" " * (width.whole + _SPACING - Segment.get_line_length(part)))]
        yield line


def _spread(entry: TableEntry) -> str:
    return f" ±{entry.spread}" if entry.spread else ""


def _marks(entry: TableEntry) -> str:
    return _joined((_BEST, *entry.marks) if entry.tone == "best" else entry.marks)


def _joined(marks: Sequence[str]) -> str:
    return "".join(f" {mark}" for mark in marks)


def _folded(text: str, room: int) -> list[str]:
    text = visible(text)
    return [text] if cell_len(text) <= room else chop_cells(text, room)


def _padded(text: str, room: int) -> str:
    return " " * (room - cell_len(text)) + text


def _wrapped(text: str, room: int, console: Console) -> list[str]:
    lines = Text(visible(text)).wrap(console, max(room, 20))
    return [line.plain for line in lines if line]


def _trimmed(line: _Line) -> _Line:
    """Without the spaces at its end."""
    kept = [segment for segment in line if segment.text]
    while kept and kept[-1].text.isspace():
        kept.pop()
    return [*kept[:-1], Segment(kept[-1].text.rstrip(), kept[-1].style)] if kept else []
