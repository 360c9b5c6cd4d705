"""`qfbench compare` prints the tables of results, and `qfbench report` writes a web page."""

import io
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer

from qfbench.cli import options, terminal
from qfbench.core.errors import InputError

OutputFormat = Literal["table", "markdown", "csv", "json", "latex"]
OnlyDatasets = Annotated[
    list[str] | None,
    typer.Option("--dataset", metavar="NAME", help="Only this data set. May be repeated."),
]
OnlyModels = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="LABEL", help="Only this model. May be repeated."),
]
Rescore = Annotated[
    str | None,
    typer.Option(
        "--metric", metavar="NAME", help=f"Score the stored predictions by: {options.METRIC_NAMES}."
    ),
]
AllVersions = Annotated[
    bool,
    typer.Option("--all-versions", help="Also show runs of earlier data, code or libraries."),
]


def compare(
    output: Annotated[OutputFormat, typer.Option("--format", help="How to print them.")] = "table",
    paper: Annotated[
        bool, typer.Option("--paper", help="Show the paper's Tables 2 and 3 beside our runs.")
    ] = False,
    samples: Annotated[
        bool, typer.Option("--samples", help="With --paper: our runs on NAME-sample instead.")
    ] = False,
    runs: Annotated[
        bool, typer.Option("--runs", help="List single runs, whatever their status.")
    ] = False,
    leaderboard: Annotated[
        bool, typer.Option("--leaderboard", help="Rank the models over all data sets, with Elo.")
    ] = False,
    table: Annotated[
        Literal["accuracy", "memory", "time"] | None, typer.Option(help="Print only this table.")
    ] = None,
    datasets: OnlyDatasets = None,
    models: OnlyModels = None,
    metric: Rescore = None,
    all_versions: AllVersions = False,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Print a verdict for each data set, and tables of accuracy, peak memory and time."""
    flags = {"--paper": paper, "--runs": runs, "--leaderboard": leaderboard}
    flags["--table"] = table is not None and not paper  # the paper has two tables to choose from
    if len(given := [flag for flag, is_given in flags.items() if is_given]) > 1:
        raise InputError(f"{given[0]} and {given[1]} show different things. Give one of them.")
    if samples and not paper:
        raise InputError(
            "--samples fills the paper's tables from samples, so it needs --paper. Add that, or "
            "leave out --samples: the other views always show the runs on samples."
        )
    if paper and metric is not None:
        raise InputError("the paper's figures have their own metrics. Leave out --metric.")

    from qfbench.data.store.manifest import fingerprints
    from qfbench.report.compare import (
        leaderboard_view,
        paper_view,
        results_view,
        runs_view,
    )
    from qfbench.report.selection import Selection
    from qfbench.report.tables.terminal import print_tables, print_verdicts

    selection = Selection(
        datasets or (), models or (), metric, all_versions or runs, fingerprints(data_dir)
    )
    if runs or leaderboard:
        view = (runs_view if runs else leaderboard_view)(results_dir, selection)
    elif paper:
        view = paper_view(results_dir, selection, table, samples=samples)
    else:
        view = results_view(results_dir, selection, table)
    if output == "table":
        print_tables(view.tables_beside_verdicts, terminal.stdout_console())
        flags_of_folders = options.as_flags(data_dir=data_dir, results_dir=results_dir)
        print_verdicts(view.verdicts, terminal.stdout_console(), flags_of_folders)
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # documents are UTF-8 everywhere
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        print(view.text(output), end="", flush=True)
    terminal.warn(*view.warnings)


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
    all_versions: AllVersions = False,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Write one web page with tables and figures, which needs no network."""
    from qfbench.data.store.manifest import fingerprints
    from qfbench.report.page import write_report
    from qfbench.report.selection import Selection

    selection = Selection(
        datasets or (), models or (), metric, all_versions, fingerprints(data_dir)
    )
    with terminal.showing_progress() as progress, progress.start(str(output)) as activity:
        activity.describe("drawing the figures")
        warnings = write_report(results_dir, selection, output, figures)
    terminal.warn(*warnings)
    terminal.note(f"wrote {output}" + (f", and the figures in {figures}" if figures else ""))
