"""Plain tables of what exists."""

from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.table import Table

from qfbench.cli import terminal
from qfbench.core.units import format_score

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


def print_runs(headers: list[str], rows: list[list[str]], folds: list[int | None]) -> None:
    """A table with a column "Seed". A column of the folds follows it, if any run has one."""
    if any(fold is not None for fold in folds):
        place = headers.index("Seed") + 1
        headers.insert(place, "Fold")
        for row, fold in zip(rows, folds, strict=True):
            row.insert(place, "" if fold is None else str(fold))
    print_table(headers, rows, right={"Seed", "Fold"})
