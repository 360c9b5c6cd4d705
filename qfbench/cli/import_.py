"""`qfbench import`, and what `predict` shares with it: the flags for reading a file."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from qfbench.cli import options, terminal
from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.data.read.options import DateOrder, Decimal, Quote, ReadOptions

_SEPARATOR_NAMES = {"tab": "\t", "\\t": "\t", "space": " ", "comma": ",", "semicolon": ";"}


def _read_options(
    *,
    separator: Annotated[
        str | None, typer.Option(help="One character, 'tab' or 'space'.", metavar="CHAR")
    ] = None,
    quote: Annotated[Quote | None, typer.Option(help="The quotes around a cell of text.")] = None,
    encoding: Annotated[
        str | None, typer.Option(help="Such as cp1250, cp1251 or gbk.", metavar="NAME")
    ] = None,
    header_line: Annotated[
        int | None,
        typer.Option(help="The line with the names; 0 if there is none.", min=0, metavar="N"),
    ] = None,
    sheet: Annotated[
        str | None, typer.Option(help="The sheet of a workbook.", metavar="NAME")
    ] = None,
    decimal: Annotated[Decimal | None, typer.Option(help="The decimal mark, as in 1.234.")] = None,
    date_order: Annotated[DateOrder | None, typer.Option(help="The order in 01/02/03.")] = None,
    missing: Annotated[
        list[str] | None,
        typer.Option(help="Stands for a missing value. Repeatable.", metavar="TEXT"),
    ] = None,
) -> ReadOptions:
    if separator is not None:
        separator = _SEPARATOR_NAMES.get(separator.lower(), separator)
        if len(separator) != 1 or not separator.isascii() or separator in '"\r\n':
            raise InputError(
                f"--separator takes one character, 'tab' or 'space', not {separator!r}."
            )
    try:  # codecs that are not for files, such as idna, refuse the error handler
        b"text".decode("utf-8" if encoding is None else encoding, "backslashreplace")
    except (LookupError, ValueError) as error:
        raise InputError(
            f"unknown --encoding {encoding!r}. Usual ones: utf-8, cp1252, cp1250, cp1251, gbk."
        ) from error
    spellings = tuple(missing or ())
    return ReadOptions(
        separator, encoding, header_line, sheet, decimal, date_order, spellings, quote
    )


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


def _column(help: str) -> Any:
    return typer.Option(help=help, metavar="COL")


@with_reading_flags
def import_(
    file: Annotated[Path, typer.Argument(help="CSV, TSV, Parquet, Feather, xlsx, LIBSVM or ARFF.")],
    *,
    name: Annotated[str, typer.Option(help="The data set's name, for `train --dataset`.")],
    target: Annotated[str, _column("The column to predict.")],
    valid: Annotated[Path | None, typer.Option(help="A file of validation rows.")] = None,
    test: Annotated[Path | None, typer.Option(help="A file of test rows.")] = None,
    task: Annotated[
        Literal["regression", "binary", "multiclass"] | None,
        typer.Option(help="By default two values are binary, text multiclass, numbers regression."),
    ] = None,
    positive: Annotated[
        str | None,
        typer.Option(help="Of two classes. By default 1, true, yes or the rarer.", metavar="CLASS"),
    ] = None,
    categorical: Annotated[list[str] | None, _column("Read as categories. Repeatable.")] = None,
    numeric: Annotated[
        list[str] | None, _column("Read as numbers, text as missing values. Repeatable.")
    ] = None,
    drop: Annotated[list[str] | None, _column("Leave out. Repeatable.")] = None,
    keep: Annotated[list[str] | None, _column("Leave out all other features. Repeatable.")] = None,
    group: Annotated[str | None, _column("Keep rows with one value in one split.")] = None,
    time: Annotated[str | None, _column("Train on the earliest rows, test on the latest.")] = None,
    weight: Annotated[str | None, _column("How much each row counts, from 0 up.")] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Replace a data set of that name.")
    ] = False,
    read_options: ReadOptions,
    not_missing: Annotated[
        list[str] | None,
        typer.Option(help="A value that looks missing, such as NA. Repeatable.", metavar="TEXT"),
    ] = None,
    data_dir: options.DataDir = options.DATA_DIR,
) -> None:
    """Make a data set from your own table."""
    from qfbench.data.importing.importer import import_table, summary
    from qfbench.data.importing.plan import ImportRequest
    from qfbench.data.read.input_file import clean_name
    from qfbench.data.store.manifest import SPLITS

    paths = zip(SPLITS, (file, valid, test), strict=True)
    request = ImportRequest(
        name,
        clean_name(target),
        {split: path for split, path in paths if path is not None},
        task,
        positive=positive,
        categorical=tuple(map(clean_name, categorical or ())),
        numeric=tuple(map(clean_name, numeric or ())),
        drop=tuple(map(clean_name, drop or ())),
        keep=tuple(map(clean_name, keep or ())),
        weight=weight and clean_name(weight),
        group=group and clean_name(group),
        time=time and clean_name(time),
        not_missing=tuple(not_missing or ()),
        force=force,
        options=read_options,
    )
    messages = HeldMessages()
    imported = import_table(request, data_dir, messages)
    print(f"Imported {name}")
    for heading, text in summary(imported):
        print(terminal.printable(f"  {heading:<12} {text}"), flush=True)
    messages.print()
    terminal.note(f"Next: qfbench train --dataset {name}")
