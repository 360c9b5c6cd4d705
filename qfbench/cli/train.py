"""`qfbench train` and `qfbench tune`."""

from collections import Counter
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qfbench.cli import options, terminal
from qfbench.cli.list_ import print_studies
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.wording import counted, parse_seconds

if TYPE_CHECKING:
    from qfbench.runs.dispatch import SuiteRun


def train(
    config: options.ConfigName = None,
    datasets: options.Datasets = None,
    entry_names: options.EntryNames = None,
    seeds: options.Seeds = None,
    settings: options.Settings = None,
    metric: options.MetricName = None,
    folds: options.FoldCount = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the config, and list what is done and left.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also repeat finished runs, and ignore checkpoints.")
    ] = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Run every data set x model x seed x fold that is not done yet."""
    from qfbench.core.record import make_present
    from qfbench.report.compare import verdicts_beside
    from qfbench.report.tables.terminal import print_verdicts
    from qfbench.runs.config import chosen_config
    from qfbench.runs.dispatch import Suite, work_through
    from qfbench.runs.experiment import Experiment

    flags = datasets, entry_names, seeds, settings, metric, folds
    experiment = Experiment(chosen_config(config, *flags, with_strong=True), data_dir)
    suite = Suite(experiment, results_dir, force=force)
    n_done = len(suite.runs) - suite.n_left
    with terminal.showing_progress() as progress:
        signal = work_through(suite, jobs, scheduler, progress, dry_run)
    entries = list(suite.runs.values())
    rows = [[one.state, terminal.score_text(one.result) if one.result else ""] for one in entries]
    terminal.print_runs([entry.run for entry in entries], ["Status", "Test"], rows)
    if dry_run:
        terminal.note(f"{n_done} done, {suite.n_left} left.")
        raise typer.Exit(1 if experiment.skipped else 0)
    make_present(suite.runs, results_dir)
    if signal is None:
        verdicts, warnings = verdicts_beside(set(suite.runs), results_dir)
        print_verdicts(verdicts, terminal.stdout_console())
        terminal.warn(*warnings)
    terminal.note(_summary(entries, n_done, len(experiment.skipped), force=force))
    if signal is not None:
        raise typer.Exit(128 + signal)
    all_scored = all(entry.result and entry.result.status == "ok" for entry in entries)
    raise typer.Exit(0 if all_scored and not experiment.skipped else 1)


def _summary(entries: "list[SuiteRun]", n_earlier: int, n_skipped: int, *, force: bool) -> str:
    statuses = Counter(entry.result.status if entry.result else "left" for entry in entries)
    n_scored = statuses.pop("ok", 0)
    text = f"{n_scored} of {len(entries)} runs ok"
    if n_earlier:
        text += f" ({n_earlier} already done)"
    text += "".join(f", {count} {status}" for status, count in statuses.items())
    if n_skipped:
        text += f", {counted(n_skipped, 'data set')} skipped"
    text += "."
    if statuses and force:
        text += " Without --force, the same command resumes and retries what has no score."
        text += " A repeat without a score leaves the earlier score."
    elif statuses:
        text += " The same command resumes and retries what has no score."
    if n_cut := sum(entry.result.stopped_by_time for entry in entries if entry.result):
        text += f" The time limit cut {n_cut} short: a longer one trains those again."
    if n_scored:
        text += " See the tables with `qfbench compare`."
    return text


def tune(
    config: options.ConfigName = None,
    trials: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Trials for each model and data set.")
    ] = None,
    time: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Time for each model and data set, such as 30m."),
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            dir_okay=False,
            help="The config to write. Default: CONFIG-tuned.yaml in the results folder.",
        ),
    ] = None,
    datasets: options.Datasets = None,
    entry_names: options.EntryNames = None,
    seeds: options.Seeds = None,
    settings: options.Settings = None,
    metric: options.MetricName = None,
    folds: options.FoldCount = None,
    nested: Annotated[
        bool,
        typer.Option("--nested", help="Search each fold apart, to score the winners on folds."),
    ] = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Search each model's space on validation, and write the winners as a config."""
    from qfbench.runs.config import chosen_config
    from qfbench.runs.dispatch import work_through
    from qfbench.runs.experiment import Experiment
    from qfbench.runs.search import Search, output_path, write_winners
    from qfbench.runs.study import TuningBudget

    if trials is None and time is None:
        raise InputError("tune needs a budget. Give --trials N, --time DURATION, or both.")
    try:
        budget = TuningBudget(trials, None if time is None else parse_seconds(time))
    except ValueError as error:
        raise InputError(f"--time: {error}") from error
    flags = datasets, entry_names, seeds, settings, metric, folds
    experiment = Experiment(chosen_config(config, *flags), data_dir)
    path = output_path(output, config, results_dir)
    search = Search(experiment, results_dir, budget, nested=nested)
    for entry in experiment.config.models:
        spaces = [study.space for study in search.studies if study.untuned.label == entry.label]
        keys = ", ".join(dict.fromkeys(chain(*spaces)))
        unchanged = f"{entry.label} has nothing to search, and stays as it is"
        terminal.note(f"searching {entry.label}: {keys}" if keys else unchanged)
    with search.resumed(), terminal.showing_progress() as progress:
        signal = work_through(search, jobs, scheduler, progress)
    print_studies(results := [study.result for study in search.studies])
    if signal is not None:
        terminal.note("Stopped. The same command resumes the search.")
        raise typer.Exit(128 + signal)
    # A lack of memory may be the parameters' fault, so that alone does not fail the command.
    lost = sum(x.transient and x.status == "failed" for result in results for x in result.trials)
    if lost:
        terminal.warn(f"{counted(lost, 'trial')} failed by mishap. The same command tries again.")
    unscored = [result for result in results if result.best is None]
    if len(unscored) == len(results):
        raise QfbenchError("no search has a winner, so no config was written. See the logs.")
    for result in unscored:
        terminal.warn(f"{result.name} has no winner: it is not tuned.")
    write_winners(path, experiment, results)
    if experiment.config.folds and not nested:
        terminal.note(
            "The folds left out the test split. To score the winners on folds, use --nested."
        )
    terminal.note(f"Wrote {path}. Score it on the test rows with `qfbench train --config {path}`.")
    raise typer.Exit(1 if lost or unscored or experiment.skipped else 0)
