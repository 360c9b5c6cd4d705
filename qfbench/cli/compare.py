"""`qfbench compare`: the tables of accuracy, peak memory and time."""

import io
import sys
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


def compare(
    output: Annotated[OutputFormat, typer.Option("--format", help="How to print them.")] = "table",
    paper: Annotated[
        bool, typer.Option("--paper", help="Show the paper's Tables 2 and 3 beside our runs.")
    ] = False,
    runs: Annotated[
        bool, typer.Option("--runs", help="List single runs, whatever their status.")
    ] = False,
    datasets: OnlyDatasets = None,
    models: OnlyModels = None,
    metric: Rescore = None,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Print tables of accuracy, peak memory and time, and a verdict in words."""
    if paper and runs:
        raise InputError("--paper and --runs show different things. Give one of them.")
    if paper and metric is not None:
        raise InputError("the paper's figures have their own metrics. Leave out --metric.")

    from qfbench.report.compare import paper_view, results_view, runs_view
    from qfbench.report.selection import Selection
    from qfbench.report.tables.terminal import print_tables, print_verdicts

    make = paper_view if paper else runs_view if runs else results_view
    view = make(results_dir, Selection(datasets or (), models or (), metric))
    if output == "table":
        print_tables(view.tables(), terminal.stdout_console())
        print_verdicts(view.verdicts(), terminal.stdout_console())
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # documents are UTF-8 everywhere
            sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")
        print(view.text(output), end="", flush=True)
    for warning in view.warnings:
        terminal.warn(warning)
