"""`qfbench import`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from qfbench.cli import options, reading, terminal
from qfbench.data.importing.options import ReadOptions


def _column(help: str) -> Any:
    return typer.Option(help=help, metavar="COL")


@reading.with_reading_flags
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
        reading.flag(
            "A value that looks missing, such as NA. Repeatable.",
            "--not-missing",
            "--not-gap",
            metavar="TEXT",
        ),
    ] = None,
    data_dir: options.DataDir = options.DATA_DIR,
) -> None:
    """Make a data set from your own table."""
    from qfbench.data.importing.formats.raw import clean_name
    from qfbench.data.importing.preparing.importer import import_table
    from qfbench.data.importing.preparing.request import ImportRequest
    from qfbench.data.importing.preparing.summary import summary
    from qfbench.data.store import SPLITS

    paths = zip(SPLITS, (file, valid, test), strict=True)
    request = ImportRequest(
        name,
        clean_name(target),
        {split: path for split, path in paths if path is not None},
        task,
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
    messages = reading.HeldMessages()
    imported = import_table(request, data_dir, messages)
    print(f"Imported {name}")
    for heading, text in summary(imported):
        print(terminal.printable(f"  {heading:<12} {text}"), flush=True)
    messages.print()
    terminal.note(f"Next: qfbench train --dataset {name}")
