"""What `import` and `predict` share: the flags that settle how a file is read, and their notes."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

from qfbench.cli import terminal
from qfbench.core.progress import Progress
from qfbench.data.importing.options import DateOrder, Decimal, ReadOptions


def flag(help: str, *names: str, **settings: Any) -> Any:
    return typer.Option(
        *names, help=help, rich_help_panel="When the file leaves it open", **settings
    )


def _read_options(
    *,
    separator: Annotated[
        str | None, flag("One character, 'tab' or 'space'.", metavar="CHAR")
    ] = None,
    encoding: Annotated[str | None, flag("Such as cp1250, cp1251 or gbk.", metavar="NAME")] = None,
    header_line: Annotated[
        int | None, flag("The line with the names; 0 if there is none.", min=0, metavar="N")
    ] = None,
    sheet: Annotated[str | None, flag("The sheet of a workbook.", metavar="NAME")] = None,
    decimal: Annotated[Decimal | None, flag("The decimal mark, as in 1.234.")] = None,
    date_order: Annotated[DateOrder | None, flag("The order in 01/02/03.")] = None,
    missing: Annotated[
        list[str] | None,
        flag("Stands for a missing value. Repeatable.", "--missing", "--gap", metavar="TEXT"),
    ] = None,
) -> ReadOptions:
    missing_values = tuple(missing or ())
    return ReadOptions(separator, encoding, header_line, sheet, decimal, date_order, missing_values)


def with_reading_flags(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command the flags above in place of its keyword-only parameter `read_options`."""
    flags = inspect.signature(_read_options).parameters

    @functools.wraps(command)
    def with_flags(**arguments: Any) -> None:
        read_options = _read_options(**{name: arguments.pop(name) for name in flags})
        command(read_options=read_options, **arguments)

    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        parameters += flags.values() if name == "read_options" else [parameter]
    with_flags.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return with_flags


class HeldMessages(Progress):
    """Notes and warnings wait until the work has gone well, so that an error is one message.

    Each is printed once, however often the file was read.
    """

    def __init__(self) -> None:
        self._notes: dict[str, None] = {}
        self._warnings: dict[str, None] = {}

    def note(self, message: str) -> None:
        self._notes[message] = None

    def warn(self, message: str) -> None:
        self._warnings[message] = None

    def print(self) -> None:
        for note in self._notes:
            terminal.note(f"note: {note}")
        for warning in self._warnings:
            terminal.warn(warning)
