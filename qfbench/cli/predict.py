"""`qfbench predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qfbench.cli import import_, options, terminal
from qfbench.core.errors import InputError
from qfbench.core.wording import counted
from qfbench.data.read.options import ReadOptions

if TYPE_CHECKING:
    from qfbench.core.record import StoredRun
    from qfbench.runs.saved_model import SavedModel

# MERGED finished_run:
# Opening the run that `predict`, `explain` or `export` is given.


def open_run(
    results_dir: Path, name: str, *, trust: bool, device: str
) -> "tuple[StoredRun, SavedModel]":
    from qfbench.runs.saved_model import edit_warning, load_run
    from qfbench.serving.lookup import find_run

    stored = find_run(results_dir, name)
    saved = load_run(stored, trust=trust, device=device)
    if warning := edit_warning(stored):
        terminal.warn(warning)
    return stored, saved


# MERGED predict:
# (its docstring heads the file)


@import_.with_reading_flags
def predict(
    run: options.Run,
    file: Annotated[Path, typer.Argument(help="A table in any form that `import` reads.")],
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file; - for stdout.")
    ],
    trust: options.Trust = False,
    device: options.Device = "auto",
    read_options: ReadOptions,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
    data_dir: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Predict the rows of a file with a run's model."""
    from qfbench.serving.predict import predict_file

    _, saved = open_run(results_dir, run, trust=trust, device=device)
    messages = import_.HeldMessages()
    if data_dir is not None:  # accepted, because scripts pass the same folders to every command
        messages.note("predict needs only the run's folder, so --data-dir was not read")
    n_rows = predict_file(saved, file, output, read_options, messages)
    messages.print()
    predictions = counted(n_rows, "prediction")
    terminal.note(f"Wrote {predictions} to {'stdout' if output == Path('-') else output}.")


# MERGED export:
# `qfbench export`.


def export(
    run: options.Run,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")
    ],
    trust: options.Trust = False,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
    data_dir: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Write a run's forest or network as one ONNX file, with its preprocessing."""
    if output.suffix.lower() != ".onnx":
        raise InputError(f"the export is an ONNX file, and {output} is not. End the name in .onnx.")

    from rich.filesize import decimal

    from qfbench.serving.export import export_model

    _, saved = open_run(results_dir, run, trust=trust, device="cpu")
    export_model(saved, output)
    if data_dir is not None:  # accepted, because scripts pass the same folders to every command
        terminal.note("note: export needs only the run's folder, so --data-dir was not read")
    terminal.note(f"Wrote {output} ({decimal(output.stat().st_size)}).")
