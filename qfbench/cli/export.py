"""`qfbench export`."""

from pathlib import Path
from typing import Annotated

import typer

from qfbench.cli import options, terminal
from qfbench.cli.finished_run import open_run
from qfbench.core.errors import InputError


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

    from qfbench.runs.finished.export import export_model

    _, saved = open_run(results_dir, run, trust=trust, device="cpu")
    export_model(saved, output)
    if data_dir is not None:  # accepted, because scripts pass the same folders to every command
        terminal.note("note: export needs only the run's folder, so --data-dir was not read")
    terminal.note(f"Wrote {output} ({decimal(output.stat().st_size)}).")
