"""`qfbench report`: one web page with the tables and figures."""

from pathlib import Path
from typing import Annotated

import typer

from qfbench.cli import options, terminal
from qfbench.cli.compare import OnlyDatasets, OnlyModels, Rescore


def report(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE.html", dir_okay=False, help="Page to write."),
    ],
    figures: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER", file_okay=False, help="Also save each figure as SVG, PDF and PNG."
        ),
    ] = None,
    datasets: OnlyDatasets = None,
    models: OnlyModels = None,
    metric: Rescore = None,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Write one web page with tables and figures, which needs no network."""
    from qfbench.cli.progress import showing_progress
    from qfbench.report.page import write_report
    from qfbench.report.selection import Selection

    selection = Selection(datasets or (), models or (), metric)
    with showing_progress() as progress, progress.start(str(output)) as activity:
        activity.describe("drawing the figures")
        warnings = write_report(results_dir, selection, output, figures)
    for warning in warnings:
        terminal.warn(warning)
    terminal.note(f"wrote {output}" + (f", and the figures in {figures}" if figures else ""))
