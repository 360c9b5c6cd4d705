"""`qfbench train`."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from qfbench.cli import options, terminal
from qfbench.cli.terminal import print_runs, print_table, score_text
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.wording import counted, format_score, parse_seconds

if TYPE_CHECKING:
    from qfbench.runs.study import Study
    from qfbench.runs.suite import SuiteRun

# MERGED train:
# (its docstring heads the file)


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
    from qfbench.runs.dispatch import Resources
    from qfbench.runs.experiment import plan_experiment
    from qfbench.runs.overrides import chosen_config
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


# MERGED tune:
# `qfbench tune`.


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
    labels: options.Labels = None,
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
    from qfbench.cli.progress import showing_progress
    from qfbench.runs.dispatch import Resources
    from qfbench.runs.experiment import plan_experiment
    from qfbench.runs.overrides import chosen_config
    from qfbench.runs.search import Search, output_path, write_winners
    from qfbench.runs.study import TuningBudget

    if trials is None and time is None:
        raise InputError("tune needs a budget. Give --trials N, --time DURATION, or both.")
    try:
        budget = TuningBudget(trials, None if time is None else parse_seconds(time))
    except ValueError as error:
        raise InputError(f"--time: {error}") from error
    chosen = chosen_config(config, datasets, labels, seeds, settings, metric, folds)
    experiment = plan_experiment(chosen, data_dir)
    path = output_path(output, config, results_dir)
    search = Search(
        experiment, Resources(data_dir, results_dir, jobs, scheduler), budget, nested=nested
    )
    for message in search.warnings:
        terminal.warn(message)
    for message in experiment.skipped:
        terminal.warn(f"skipped: {message}")
    for entry in experiment.config.models:
        if not any(study.base.label == entry.label for study in search.studies):
            terminal.note(f"{entry.label} has nothing to search, and stays as it is")
    with showing_progress() as progress:
        signal = search.run(progress)
    _print_studies(search.studies)
    if signal is not None:
        terminal.note("Stopped. The same command resumes the search.")
        raise typer.Exit(128 + signal)
    unscored = [study for study in search.studies if study.best is None]
    if len(unscored) == len(search.studies):
        raise QfbenchError("no trial gave a score, so no config was written. See their logs.")
    for study in unscored:
        terminal.warn(f"no trial of {study.name} gave a score: it is not tuned.")
    write_winners(path, experiment, search.studies)
    if chosen.folds and not nested:
        terminal.note(
            "The folds left out the test split. To score the winners on folds, use --nested."
        )
    terminal.note(f"Wrote {path}. Score it on the test rows with `qfbench train --config {path}`.")
    raise typer.Exit(1 if unscored or experiment.skipped else 0)


def _print_studies(studies: "list[Study]") -> None:
    rows = []
    for study in studies:
        ended, best = [trial for trial in study.trials if not trial.is_open], study.best
        untuned = ended[0].valid if ended and not ended[0].params else None
        scores = (untuned, best.valid if best else None)
        chosen = ", ".join(f"{key}={value}" for key, value in best.params.items()) if best else ""
        rows.append(
            (
                study.base.dataset
                + ("" if study.base.fold is None else f", fold {study.base.fold}"),
                study.base.label,
                str(len(ended)),
                str(sum(trial.status != "ok" for trial in ended)),
                *("" if score is None else format_score(score) for score in scores),
                chosen or ("unchanged" if best else ""),
            )
        )
    figures = ("Trials", "Failed", "Valid, untuned", "Valid, best")
    print_table(("Data set", "Model", *figures, "Best parameters"), rows, right=figures)
