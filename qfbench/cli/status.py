"""`qfbench status`."""

import json
from collections.abc import Callable
from typing import Annotated, Any, Literal

import typer

from qfbench.cli import options, terminal
from qfbench.core.wording import format_megabytes, format_score, format_seconds

_MOST_SHOWN = 20  # of the queued runs
_Run = dict[str, Any]


def status(
    output: Annotated[
        Literal["table", "json"], typer.Option("--format", help="How to print it.")
    ] = "table",
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Show which runs are running, which are queued, and which have failed."""
    from qfbench.runs.status import overview

    now = overview(results_dir)
    if output == "json":
        print(json.dumps(now, indent=2))
        return
    running, queued, failed = now["running"], now["queued"], now["failed"]
    _print_part("Running", running, ["Now", "Step", "Valid", "Memory", "Time"], _progress)
    _print_part("Queued", queued[:_MOST_SHOWN], [], lambda _: [])
    _print_part("Failed", failed, ["Why"], lambda run: [_why(run)])
    for run in running:
        terminal.note(f"Log of {run['id']}: {run['log']}")
    left = f" About {format_seconds(now['seconds_left'])} left." if now["seconds_left"] else ""
    counts = f"{len(running)} running, {len(queued):,} queued, {len(failed):,} failed"
    terminal.note(f"{counts}, {now['n_ok']:,} ok in {results_dir}.{left}")


def _print_part(
    title: str, runs: list[_Run], headers: list[str], cells: Callable[[_Run], list[str]]
) -> None:
    if not runs:
        return
    rows = []
    for run in runs:
        fold = "" if run["fold"] is None else f", fold {run['fold']}"
        rows.append([f"{run['dataset']}/{run['label']}", f"{run['seed']}{fold}", *cells(run)])
    terminal.print_table([title, "Seed", *headers], rows, right={"Step", "Memory", "Time"})
    print()


def _progress(run: _Run) -> list[str]:
    return [
        run["phase"],
        "" if run["step"] is None else f"{run['step']:,}",
        "" if run["score"] is None else f"{run['metric']} {format_score(run['score'])}",
        format_megabytes(run["memory_mb"]) if run["memory_mb"] else "",
        format_seconds(run["seconds"]),
    ]


def _why(run: _Run) -> str:
    return f"{run['status']}: {run['message']}" if run["message"] else str(run["status"])
