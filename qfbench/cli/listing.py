"""Plain tables of what exists."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from qfbench.cli import terminal
from qfbench.runs.units import format_score

if TYPE_CHECKING:
    from qfbench.core.record import Record

_NEVER_FOLDED = {"Run", "Name"}  # these are copied into other commands


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for header in headers:
        table.add_column(
            header,
            justify="right" if header in right else "left",
            no_wrap=header in _NEVER_FOLDED,
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(terminal.printable, row))
    terminal.stdout_console().print(table)


def score_text(record: "Record") -> str:
    return "" if record.test is None else f"{record.metric} {format_score(record.test)}"
