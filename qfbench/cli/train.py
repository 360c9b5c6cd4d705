"""`qfbench train`, `refit` and `tune`."""

import shlex
import time as clock
from collections import Counter
from itertools import chain
from pathlib import Path
from signal import SIGTERM
from typing import TYPE_CHECKING, Annotated

import typer

from qfbench.cli import options, terminal
from qfbench.cli.list_ import print_studies
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.wording import counted, parse_seconds

if TYPE_CHECKING:
    from qfbench.runs.suite import SuiteRun


def train(
    config: options.ConfigName = None,
    datasets: options.Datasets = None,
    entry_names: options.EntryNames = None,
    seeds: options.Seeds = None,
    settings: options.Settings = None,
    metric: options.MetricName = None,
    folds: options.FoldCount = None,
    budget: Annotated[
        str | None,
        typer.Option(metavar="DURATION", help="Wall time of the whole command, such as 10m."),
    ] = None,
    refit: Annotated[
        bool, typer.Option("--refit", help="After stopping, train again with the validation rows.")
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the config, and forecast what is left.")
    ] = False,
    force: Annotated[
        bool, typer.Option("--force", help="Also repeat finished runs, and ignore checkpoints.")
    ] = False,
    trust: Annotated[
        bool, typer.Option("--trust", help="With a run's config.yaml, run its copy of the code.")
    ] = False,
    jobs: options.Jobs = 1,
    scheduler: options.Scheduler = None,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Run every data set x model x seed x fold that is not done yet."""
    began = clock.monotonic()
    from qfbench.cli.forecast import print_forecast
    from qfbench.core.record import make_present
    from qfbench.report.compare import verdicts_beside
    from qfbench.report.tables.terminal import print_verdicts
    from qfbench.runs.budget import BudgetedSuite
    from qfbench.runs.config import chosen_config, find_config
    from qfbench.runs.dispatch import work_through
    from qfbench.runs.experiment import Experiment
    from qfbench.runs.repeating import import_from_copy, require_same_source
    from qfbench.runs.suite import Suite

    path = None if config is None else find_config(config)
    if trust:
        import_from_copy(path)
    flags = datasets, entry_names, seeds, settings, metric, folds
    chosen = chosen_config(config, *flags, budget=budget, refit=refit, by_length=True)
    if path and chosen.repeats and not (entry_names or trust):
        require_same_source(path, chosen.models[0].model)
    experiment = Experiment(chosen, data_dir, with_cards=dry_run)
    if chosen.budget is None:
        suite = Suite(experiment, results_dir, force=force)
    else:
        adds_seeds = config is None and "seeds" not in chosen.model_fields_set
        suite = BudgetedSuite(experiment, results_dir, began, force=force, adds_seeds=adds_seeds)
    earlier = [entry.result for entry in suite.runs.values()]
    with terminal.showing_progress() as progress:
        signal = work_through(suite, jobs, scheduler, progress, dry_run)
    if not dry_run:
        suite.close(was_stopped=signal is not None)
    entries = list(suite.runs.values())
    rows = [[one.state, terminal.score_text(one.result) if one.result else ""] for one in entries]
    if entries:
        terminal.print_runs([entry.run for entry in entries], ["Status", "Test"], rows)
    if dry_run:
        if entries:
            terminal.note(f"{len(entries) - suite.n_left} done, {suite.n_left} left.")
        print_forecast(suite, jobs)
        raise typer.Exit(1 if experiment.skipped else 0)
    make_present(suite.runs, results_dir)
    n_done = sum(bool(x and x == one.result) for x, one in zip(earlier, entries, strict=False))
    terminal.note(_summary(entries, n_done, len(experiment.skipped), force=force))
    if signal != SIGTERM and any(entry.result for entry in entries):
        verdicts, warnings = verdicts_beside(set(suite.runs), results_dir)
        folders = options.as_flags(data_dir=data_dir, results_dir=results_dir)
        print_verdicts(verdicts, terminal.stdout_console(), folders)
        terminal.warn(*warnings)
    if signal is not None:
        raise typer.Exit(128 + signal)
    wanted = [x for x in entries if not (x.has_no_room and suite.has_an_answer)]
    all_scored = all(entry.result and entry.result.status == "ok" for entry in wanted)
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
    elif any(entry.has_no_room for entry in entries):
        text += " A larger budget trains what has no score."
    elif statuses:
        text += " The same command resumes and retries what has no score."
    if cut := [x.result for x in entries if x.result and x.result.stopped_by_time]:
        limit = "budget" if any(record.budget for record in cut) else "time limit"
        text += f" The {limit} cut {len(cut)} short: a longer one trains those again."
    return text


def refit(
    run: options.Run,
    trust: options.Trust = False,
    force: Annotated[
        bool, typer.Option("--force", help="Repeat a finished refit, and ignore checkpoints.")
    ] = False,
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Train a finished run's setup again on all rows, as the model to ship."""
    from qfbench.core.record import make_present
    from qfbench.runs.dispatch import work_through
    from qfbench.runs.refit import refit_suite
    from qfbench.serving.lookup import find_run

    source = find_run(results_dir, run)
    suite = refit_suite(source, data_dir, results_dir, trust=trust, force=force)
    with terminal.showing_progress() as progress:
        signal = work_through(suite, 1, None, progress)
    (entry,), estimate = suite.runs.values(), terminal.score_text(source.record)
    if not (entry.result and entry.result.status == "ok"):
        terminal.note(f"There is no refit, and run {source.record.id} is as it was.")
        raise typer.Exit(1 if signal is None else 128 + signal)
    make_present([entry.run.id], results_dir)  # so that its name means it
    terminal.print_runs([entry.run], [], [[]])
    name = shlex.quote(f"{entry.run.dataset}/{entry.run.label}")
    folder = options.as_flags(results_dir=results_dir)
    terminal.note(
        f"It has learnt from all rows, so it has no score. Its source, run {source.record.id}, "
        f"estimates one: {estimate}.\n\nNext, use it:\n"
        f"  qfbench predict {name} FILE -o predictions.csv{folder}\n"
        f"  qfbench export {name} -o model.onnx{folder}"
    )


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
