"""`qfbench pack` and `clean`, which look after a results folder."""

import shlex
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.filesize import decimal

from qfbench.cli import options, terminal
from qfbench.cli.compare import AllVersions, OnlyDatasets, OnlyModels
from qfbench.core.errors import InputError
from qfbench.core.wording import counted


def pack(
    output: Annotated[
        Path,
        typer.Option("--output", "-o", metavar="FILE.zip", dir_okay=False, help="File to write."),
    ],
    with_models: Annotated[bool, typer.Option("--models", help="Add the saved models.")] = False,
    datasets: OnlyDatasets = None,
    models: OnlyModels = None,
    all_versions: AllVersions = False,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Write the runs and their report to one archive, for a co-author or a reviewer."""
    from qfbench.data.store.manifest import fingerprints
    from qfbench.report.pack import top_folder, write_pack
    from qfbench.report.selection import Selection

    selection = Selection(datasets or (), models or (), None, all_versions, fingerprints(data_dir))
    with terminal.showing_progress() as progress, progress.start(str(output)) as activity:
        activity.describe("packing")
        n_runs, warnings = write_pack(results_dir, selection, output, with_models=with_models)
    terminal.warn(*warnings)
    terminal.note(
        f"wrote {output}: {counted(n_runs, 'run')}, {decimal(output.stat().st_size)}. It holds the "
        "test rows' targets, and any groups, times and weights.\nOnce it is unpacked: "
        f"qfbench compare --results-dir {shlex.quote(top_folder(output))}"
    )


def clean(
    names: Annotated[
        list[str] | None,
        typer.Argument(metavar="[RUN]...", help="An id, or DATASET/LABEL. By default, any run."),
    ] = None,
    unfinished: Annotated[
        bool,
        typer.Option("--unfinished", help="Only failed or interrupted runs, and abandoned work."),
    ] = False,
    models: Annotated[bool, typer.Option("--models", help="Only the saved models.")] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Delete without asking.")] = False,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """List runs, models or abandoned work with their sizes, and delete them if you agree."""
    if not (names or unfinished or models):
        raise InputError("say what should go: some runs, --unfinished, or --models.")
    from qfbench.runs import leftovers
    from qfbench.serving.lookup import find_folders

    folders = find_folders(results_dir, names) if names else []
    found = list(leftovers.unfinished(results_dir, data_dir)) if unfinished else []
    if folders:
        ids = {folder.name for folder in folders}
        found = [one for one in found if one.name in ids]
    if models:
        found += leftovers.models_of(folders or leftovers.scored_folders(results_dir))
    elif not unfinished:
        found += map(leftovers.whole_run, folders)
    wanted = leftovers.wanted_by_commands(results_dir)
    free = [(one, one.n_bytes) for one in found if one.name not in wanted and one.is_free]
    if n_busy := len(found) - len(free):
        terminal.note(f"Left alone, as a command is at work on them: {n_busy:,}.")
    if not free:
        terminal.note("There is nothing to delete.")
        return
    rows = [[one.name, one.what, decimal(size)] for one, size in free]
    terminal.print_table(["Name", "What would go", "Size"], rows, right=["Size"])
    total = decimal(sum(size for _, size in free))
    if not (yes or (sys.stdin.isatty() and typer.confirm(f"Delete {total}?", err=True))):
        terminal.note(f"Nothing was deleted. With --yes, this frees {total}.")
        return
    wanted = leftovers.wanted_by_commands(results_dir)  # a command may have begun meanwhile
    sizes = [size for one, size in free if one.name not in wanted and one.delete()]
    if n_busy := len(free) - len(sizes):
        terminal.note(f"Left alone, as a command has taken them up meanwhile: {n_busy:,}.")
    terminal.note(f"Deleted {decimal(sum(sizes))}.")
