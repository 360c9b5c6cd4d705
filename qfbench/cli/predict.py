"""`qfbench predict`."""

from pathlib import Path
from typing import Annotated

import typer

from qfbench.cli import options, reading, terminal

Run = Annotated[str, typer.Argument(help="A run's id, or its beginning: see `qfbench list runs`.")]
Trust = Annotated[
    bool, typer.Option("--trust", help="Load a plugged-in estimator, which can run its own code.")
]


def predict(
    run: Run,
    file: Annotated[Path, typer.Argument(help="A table in any form that `import` reads.")],
    output: Annotated[
        Path, typer.Option("--output", "-o", help="A .csv, .tsv or .parquet file; - for stdout.")
    ],
    trust: Trust = False,
    separator: reading.Separator = None,
    encoding: reading.Encoding = None,
    header_line: reading.HeaderLine = None,
    sheet: reading.Sheet = None,
    decimal: reading.Decimal = None,
    date_order: reading.DateOrder = None,
    gap: reading.Gaps = None,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
    data_dir: Annotated[Path | None, typer.Option(hidden=True)] = None,
) -> None:
    """Predict the rows of a file with a run's model."""
    from qfbench.core.record import find_run
    from qfbench.data.importing.options import ReadOptions
    from qfbench.runs.finished.predict import load_run, predict_file

    saved = load_run(find_run(results_dir, run), trust=trust)
    how = ReadOptions(
        separator, encoding, header_line, sheet, decimal, date_order, tuple(gap or ())
    )
    with reading.remarks_printed() as remarks:
        if data_dir is not None:  # taken, as scripts pass the same folders to every command
            remarks.note("predict needs only the run's folder, so --data-dir was not read")
        n_rows = predict_file(saved, file, output, how, remarks)
    place = "stdout" if output == Path("-") else output
    terminal.note(f"Wrote {n_rows:,} prediction{'s' * (n_rows != 1)} to {place}.")
