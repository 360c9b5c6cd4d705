"""Messages on stderr, and plain lists on stdout. Whatever is printed is text, never markup."""

import re
import sys
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from rich import box
from rich.console import Console
from rich.table import Table

from qfbench.core.wording import format_score

if TYPE_CHECKING:
    from qfbench.core.record import Record, RunSpec

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_NEVER_FOLDED = {"Run", "Name"}  # these columns are copied into other commands


def stdout_console() -> Console:
    """For tables. Lines are not folded to a terminal's width when there is no terminal."""
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a file cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(message: str) -> None:
    note(f"warning: {message}")


def error(message: str) -> None:
    note(f"error: {message}")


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
        table.add_row(*map(printable, row))
    stdout_console().print(table)


def score_text(record: "Record") -> str:
    return "" if record.test is None else f"{record.metric} {format_score(record.test)}"


def print_runs(runs: "Sequence[RunSpec]", headers: list[str], rows: list[list[str]]) -> None:
    """Columns that say which run each row is, and then the given ones."""
    numbers = ["Seed", "Fold"] if any(run.folds for run in runs) else ["Seed"]
    for run, row in zip(runs, rows, strict=True):
        own = [str(run.seed), "" if run.fold is None else str(run.fold)]
        row[:0] = [run.id, run.dataset, run.label, *own[: len(numbers)]]
    print_table(["Run", "Data set", "Model", *numbers, *headers], rows, right=numbers)
