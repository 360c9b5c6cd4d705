"""Tables and verdicts for a terminal. A table that is too wide for it is cut into parts."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich import box
from rich.cells import cell_len
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from qfbench.report.tables.layout import DisplayTable, Heading, Note, TableEntry, visible
from qfbench.report.verdict import Verdict

_SPACING = 2  # between columns: one of padding, and the blank edge of rich's box
_WIDEST_PROSE = 100
_SHORTEST_NAME = 12
_BEST = Note("*", "Best.")  # bold alone would be lost in a pipe
_STYLES = {"plain": "", "best": "bold", "failure": "red", "quiet": "dim"}


def print_tables(tables: Sequence[DisplayTable], console: Console) -> None:
    with _unpadded(console):
        for number, table in enumerate(tables):
            if number:
                console.print()
            _print_prose(console, table.title, "bold")
            _print_prose(console, table.caption, "dim")
            # A name longer than two fifths of the terminal is folded, to leave the figures room.
            _print_table(table, console, max(console.width * 2 // 5, _SHORTEST_NAME))


def print_verdicts(verdicts: Sequence[Verdict], console: Console, flags: str = "") -> None:
    """A pipe gets each sentence as one line. A command ends with `flags`, and is never broken."""
    widest = _WIDEST_PROSE if console.is_terminal else console.width
    with _unpadded(console):
        for verdict in verdicts:
            console.print()
            _print_prose(console, verdict.summary, "bold", widest=widest)
            figures = _columns(verdict.table, console.width)[1:]
            spare = console.width - sum((column.width or 0) + _SPACING for column, _ in figures)
            _print_table(verdict.table, console, max(spare, _SHORTEST_NAME))
            for warning in verdict.warnings:
                _print_prose(console, f"Warning: {warning}", "yellow", widest=widest)
            if verdict.command:
                console.print()
                _print_prose(console, verdict.next_step, widest=widest)
                console.print(Text(f"  {visible(verdict.command + flags)}", "bold"), soft_wrap=True)


@contextmanager
def _unpadded(console: Console) -> Iterator[None]:
    with console.capture() as printed:
        yield
    lines = printed.get().splitlines()  # rich pads each to the table's width
    print("".join(f"{line.rstrip()}\n" for line in lines), end="", file=console.file, flush=True)


def _print_table(table: DisplayTable, console: Console, longest: int) -> None:
    widths = [(column.width or 0) + _SPACING for column, _ in _columns(table, longest)]
    for part in table.cut(widths, console.width + _SPACING):
        columns, texts = zip(*_columns(part, longest), strict=True)
        # With its own width, rich never narrows a column, which would wrap a figure.
        width = sum(column.width + _SPACING for column in columns) - _SPACING
        drawn = Table(*columns, box=box.SIMPLE_HEAD, width=width, header_style="", show_edge=False)
        drawn.padding, drawn.pad_edge = (0, 1, 0, 0), False
        for row in zip(*texts, strict=True):
            drawn.add_row(*row)
        console.print("", drawn, crop=False)
    has_best = any(entry.tone == "best" for row in table.rows for entry in row)
    if notes := [_BEST] * has_best + table.notes:
        console.print()
        indent = max(len(note.mark) for note in notes) + 1
        for note in notes:
            _print_prose(console, note.text, "dim", note.mark and note.mark.ljust(indent))


def _columns(table: DisplayTable, longest: int) -> list[tuple[Column, list[Text]]]:
    has_units = any(heading.unit for heading in table.headings)
    return [
        _column(heading, [row[index] for row in table.rows], longest, has_units)
        for index, heading in enumerate(table.headings)
    ]


def _column(
    heading: Heading, entries: list[TableEntry], longest: int, has_units: bool
) -> tuple[Column, list[Text]]:
    """Figures end in one place, and the title where their spreads do. Marks hang beyond that."""
    figures_end = title_end = 0
    if heading.numeric:
        spread = max((len(entry.spread) + 2 for entry in entries if entry.spread), default=0)
        title = max(min(cell_len(visible(heading.text)), longest), len(heading.unit))
        figures_end = max([title - spread, *(len(entry.text) for entry in entries)])
        title_end = figures_end + spread
    lines = [_text(TableEntry(heading.text, notes=heading.notes), title_end, "bold")]
    if has_units:
        lines.append(_text(TableEntry(heading.unit), title_end, "dim"))
    texts = [_text(entry, figures_end, _STYLES[entry.tone]) for entry in entries]
    width = min(max(text.cell_len for text in lines + texts), longest)
    if heading.numeric:
        width = max([width, *(text.cell_len for text in texts)])
    return Column(Text("\n").join(lines), width=width, overflow="fold"), texts


def _text(entry: TableEntry, end: int, style: str) -> Text:
    text, notes = visible(entry.text), (_BEST,) * (entry.tone == "best") + entry.notes
    spread = f" ±{entry.spread}" if entry.spread else ""
    marks = "".join(f" {note.mark}" for note in notes)
    indent = " " * (end - cell_len(text))
    return Text.assemble(indent, (text, style), (spread, "dim"), (marks, "cyan"))


def _print_prose(
    console: Console, text: str, style: str = "", lead: str = "", widest: int = _WIDEST_PROSE
) -> None:
    """The first line begins with `lead`, and the others are indented as far."""
    width = max(min(console.width, widest) - len(lead), 20)
    for line in filter(None, Text(visible(text), style).wrap(console, width)):
        line.rstrip()
        console.print(Text.assemble((lead, "cyan"), line), soft_wrap=True)
        lead = " " * len(lead)
