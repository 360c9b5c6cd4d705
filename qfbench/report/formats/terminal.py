"""Tables for a terminal: figures aligned, and a table too wide for it cut into parts.

The layout is done here, a line at a time: rich's own tables cannot be cut between columns, and
take seconds for a few thousand rows.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rich.cells import cell_len, chop_cells
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from qfbench.report.tables import Entry, Heading, Note, Table, Tone, visible

_GAP = 2
_BEST = "*"  # bold alone would be lost in a pipe
_WIDEST_PROSE = 100
_BOLD, _DIM, _MARK = Style(bold=True), Style(dim=True), Style(color="cyan")
_TONES: dict[Tone, Style | None] = {
    "plain": None,
    "best": _BOLD,
    "failure": Style(color="red"),
    "quiet": _DIM,
}

Line = list[Segment]


@dataclass(frozen=True)
class _Widths:
    """Of the three fields of a column's entries, and of the whole column."""

    text: int
    spread: int
    marks: int
    whole: int


def print_tables(tables: Sequence[Table], console: Console) -> None:
    for number, table in enumerate(tables):
        lines = [[]] * (number > 0) + list(_table_lines(table, console))
        segments = [segment for line in lines for segment in (*_trimmed(line), Segment.line())]
        console.print(Segments(segments), crop=False, end="")


def _table_lines(table: Table, console: Console) -> Iterator[Line]:
    prose = min(console.width, _WIDEST_PROSE)
    yield [Segment(visible(table.title), _BOLD)]
    for text in _wrapped(table.caption, prose, console):
        yield [Segment(text, _DIM)]
    widths = [width.whole + _GAP for width in _widths(table, console.width)]
    rule = "-" if console.options.ascii_only else "─"
    for part in table.cut(widths, console.width + _GAP):
        yield []
        yield from _part_lines(part, console.width, rule)
    notes = list(table.notes)
    if any(entry.tone == "best" for row in table.rows for entry in row):
        notes.insert(0, Note("Best.", _BEST))
    if notes:
        yield []
    indent = max((len(note.mark) + 1 for note in notes if note.mark), default=0)
    for note in sorted(notes, key=lambda note: not note.mark):
        margin = indent if note.mark else 0
        for number, text in enumerate(_wrapped(note.text, prose - margin, console)):
            mark = "" if number else note.mark
            yield [Segment(mark.ljust(margin), _MARK), Segment(text, _DIM)]


def _part_lines(table: Table, room: int, rule: str) -> Iterator[Line]:
    widths = _widths(table, room)
    columns = list(zip(table.headings, widths, strict=True))
    yield from _side_by_side([_heading(heading, width) for heading, width in columns], widths)
    yield [Segment(rule * (sum(width.whole + _GAP for width in widths) - _GAP), _DIM)]
    for row in table.rows:
        boxes = [_entry(entry, *column) for entry, column in zip(row, columns, strict=True)]
        yield from _side_by_side(boxes, widths)


def _widths(table: Table, room: int) -> list[_Widths]:
    """A name longer than two fifths of the room is folded, so that the figures keep theirs."""
    longest = max(room * 2 // 5, 12)
    widths = []
    for index, heading in enumerate(table.headings):
        entries = [row[index] for row in table.rows]
        text = min(max((cell_len(visible(one.text)) for one in entries), default=0), longest)
        spread = max((len(_spread(one)) for one in entries), default=0)
        marks = max((len(_marks(one)) for one in entries), default=0)
        title = min(max(cell_len(visible(heading.text)), len(heading.unit)), longest)
        marks = max(marks, len(_joined(heading.marks)))
        widths.append(_Widths(text, spread, marks, max(text + spread, title) + marks))
    return widths


def _heading(heading: Heading, width: _Widths) -> list[Line]:
    room = width.whole - width.marks
    lines = [
        [Segment(_padded(text, room, heading.numeric), _BOLD), Segment(" " * width.marks)]
        for text in _folded(heading.text, room)
    ]
    lines[-1][1] = Segment(_joined(heading.marks).ljust(width.marks), _MARK)
    if heading.unit:
        unit = _padded(heading.unit, room, heading.numeric) + " " * width.marks
        lines.append([Segment(unit, _DIM)])
    return lines


def _entry(entry: Entry, heading: Heading, width: _Widths) -> list[Line]:
    room = width.whole - width.spread - width.marks
    lines = [
        [Segment(_padded(text, room, heading.numeric), _TONES[entry.tone])]
        for text in _folded(entry.text, room)
    ]
    for line in lines[:-1]:
        line.append(Segment(" " * (width.spread + width.marks)))
    if width.spread:
        lines[-1].append(Segment(_spread(entry).ljust(width.spread), _DIM))
    if width.marks:
        lines[-1].append(Segment(_marks(entry).ljust(width.marks), _MARK))
    return lines


def _side_by_side(boxes: Sequence[list[Line]], widths: Sequence[_Widths]) -> Iterator[Line]:
    for number in range(max(map(len, boxes))):
        line: Line = []
        for box, width in zip(boxes, widths, strict=True):
            line += box[number] if number < len(box) else [Segment(" " * width.whole)]
            line.append(Segment(" " * _GAP))
        yield line


def _spread(entry: Entry) -> str:
    return f" ±{entry.spread}" if entry.spread else ""


def _marks(entry: Entry) -> str:
    return _joined((_BEST,) * (entry.tone == "best") + entry.marks)


def _joined(marks: Sequence[str]) -> str:
    return "".join(f" {mark}" for mark in marks)


def _folded(text: str, room: int) -> list[str]:
    text = visible(text)
    return [text] if cell_len(text) <= room else chop_cells(text, room)


def _padded(text: str, room: int, to_right: bool) -> str:
    padding = " " * (room - cell_len(text))
    return padding + text if to_right else text + padding


def _wrapped(text: str, room: int, console: Console) -> list[str]:
    lines = Text(visible(text)).wrap(console, max(room, 20)) if text else []
    return [line.plain for line in lines]


def _trimmed(line: Line) -> Line:
    """Without the spaces at its end."""
    kept = [segment for segment in line if segment.text]
    while kept and kept[-1].text.isspace():
        kept.pop()
    return [*kept[:-1], Segment(kept[-1].text.rstrip(), kept[-1].style)] if kept else []
