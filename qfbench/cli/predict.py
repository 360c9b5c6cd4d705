"""`qfbench predict`."""

from pathlib import Path
from typing import Annotated

import typer

from qfbench.cli import options, reading, terminal
from qfbench.cli.finished_run import open_run
from qfbench.core.wording import counted
from qfbench.data.importing.options import ReadOptions


@reading.with_reading_flags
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
    from qfbench.runs.finished.predict import predict_file

    _, saved = open_run(results_dir, run, trust=trust, device=device)
    messages = reading.HeldMessages()
    if data_dir is not None:  # accepted, because scripts pass the same folders to every command
        messages.note("predict needs only the run's folder, so --data-dir was not read")
    n_rows = predict_file(saved, file, output, read_options, messages)
    messages.print()
    predictions = counted(n_rows, "prediction")
    terminal.note(f"Wrote {predictions} to {'stdout' if output == Path('-') else output}.")
