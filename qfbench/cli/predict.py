"""The commands that use a finished run: `qfbench predict`, `explain` and `export`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from qfbench.cli import import_, options, terminal
from qfbench.core.errors import InputError
from qfbench.core.wording import counted
from qfbench.data.read.options import ReadOptions

if TYPE_CHECKING:
    from qfbench.core.record import StoredRun
    from qfbench.runs.saved_model import SavedModel


@import_.with_reading_flags
def predict(
    run: options.Run,
    file: Annotated[Path, typer.Argument(help="A table in any form that `import` reads.")],
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file; - for stdout.")
    ],
    copy: Annotated[
        list[str] | None,
        typer.Option(
            metavar="COL", help="A column to copy to the output, such as an id. Repeatable."
        ),
    ] = None,
    trust: options.Trust = False,
    device: options.Device = "auto",
    read_options: ReadOptions,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Predict the rows of a file with a run's model."""
    from qfbench.serving.predict import predict_file

    _, saved = _open_run(results_dir, run, trust=trust, device=device)
    messages = import_.HeldMessages()
    n_rows = predict_file(saved, file, output, read_options, messages, copy or ())
    messages.print()
    predictions = counted(n_rows, "prediction")
    terminal.note(f"Wrote {predictions} to {'stdout' if output == Path('-') else output}.")


def explain(
    run: options.Run,
    rows: Annotated[
        int | None,
        typer.Option(min=2, metavar="N", help="Validation rows to use; by default up to 10,000."),
    ] = None,
    tree: Annotated[
        int | None,
        typer.Option(
            min=0, metavar="N", help="A forest's tree to draw; by default the most influential."
        ),
    ] = None,
    trust: options.Trust = False,
    device: options.Device = "auto",
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Show what a run's model relies on."""
    from qfbench.cli.explain_drawing import print_explanation
    from qfbench.core.errors import describe
    from qfbench.core.files import write_json
    from qfbench.core.record import EXPLANATION
    from qfbench.serving import explain as explaining

    stored, saved = _open_run(results_dir, run, trust=trust, device=device)
    valid = explaining.validation_rows(stored.record, data_dir)
    with terminal.showing_progress() as progress:
        found = explaining.explain(saved, valid, n_rows=rows, tree=tree, progress=progress)
    print_explanation(stored.record, found, valid.schema.classes)
    try:
        write_json(path := stored.folder / EXPLANATION, found.model_dump(mode="json"))
    except OSError as error:
        terminal.warn(f"not saved for the report: {describe(error)}")
    else:
        terminal.note(f"Saved in full to {path}; `qfbench report` draws it.")


def export(
    run: options.Run,
    *,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE.onnx", help="The file to write.")
    ],
    trust: options.Trust = False,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Write a run's model as one ONNX file, with its preprocessing."""
    if output.suffix.lower() != ".onnx":
        raise InputError(f"the export is an ONNX file, and {output} is not. End the name in .onnx.")

    from rich.filesize import decimal

    from qfbench.serving.export import export_run

    _, saved = _open_run(results_dir, run, trust=trust, device="cpu")
    export_run(saved, output)
    terminal.note(f"Wrote {output} ({decimal(output.stat().st_size)}).")


def _open_run(results_dir: Path, name: str, **loading: Any) -> "tuple[StoredRun, SavedModel]":
    from qfbench.runs.saved_model import model_of_run
    from qfbench.serving.lookup import find_run

    stored = find_run(results_dir, name)
    return stored, model_of_run(stored, terminal.warn, **loading)
