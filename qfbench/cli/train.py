"""`qfbench train`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qfbench.cli import options, terminal
from qfbench.cli.listing import print_runs, score_text
from qfbench.core.wording import counted

if TYPE_CHECKING:
    from qfbench.runs.suite import SuiteRun


def train(
    config: options.ConfigName = None,
    datasets: options.Datasets = None,
    labels: options.Labels = None,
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
    from qfbench.cli.progress import showing_progress
    from qfbench.runs.planning.experiment import plan_experiment
    from qfbench.runs.planning.overrides import chosen_config
    from qfbench.runs.resources import Resources
    from qfbench.runs.suite import Suite

    chosen = chosen_config(
        config, datasets, labels, seeds, settings, metric, folds, with_strong=True
    )
    experiment = plan_experiment(chosen, data_dir)
    suite = Suite(experiment, Resources(data_dir, results_dir, jobs, scheduler), force=force)
    for message in experiment.skipped:
        terminal.warn(f"skipped: {message}")
    for message in suite.warnings:
        terminal.warn(message)
    n_done = len(suite.runs) - suite.n_left
    with showing_progress() as progress:
        if dry_run:
            suite.check(progress)
        else:
            signal = suite.run(progress)
    entries = list(suite.runs.values())
    _print_runs(entries)
    if dry_run:
        terminal.note(f"{n_done} done, {suite.n_left} left.")
        raise typer.Exit(1 if experiment.skipped else 0)
    if signal is None:
        _print_verdict(entries, results_dir)
    terminal.note(_summary(entries, n_done, len(experiment.skipped), force=force))
    if signal is not None:
        raise typer.Exit(128 + signal)
    all_scored = all(entry.result and entry.result.status == "ok" for entry in entries)
    raise typer.Exit(0 if all_scored and not experiment.skipped else 1)


def _print_runs(entries: "list[SuiteRun]") -> None:
    rows = []
    for entry in entries:
        run, score = entry.run, score_text(entry.result) if entry.result else ""
        rows.append([run.id, run.dataset, run.label, str(run.seed), entry.state, score])
    headers = ["Run", "Data set", "Model", "Seed", "Status", "Test"]
    print_runs(headers, rows, [entry.run.fold for entry in entries])


def _print_verdict(entries: "list[SuiteRun]", results_dir: Path) -> None:
    from qfbench.report.compare import verdicts_beside
    from qfbench.report.tables.terminal import print_verdicts

    verdicts, warnings = verdicts_beside({entry.run.id for entry in entries}, results_dir)
    print_verdicts(verdicts, terminal.stdout_console())
    for warning in warnings:
        terminal.warn(warning)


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
        text += f" The time limit cut {n_cut} short: --force with a longer one trains anew."
    if n_scored:
        text += " See the tables with `qfbench compare`."
    return text
