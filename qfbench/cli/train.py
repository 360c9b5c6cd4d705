"""`qfbench train`."""

from collections import Counter
from typing import TYPE_CHECKING, Annotated

import typer

from qfbench.cli import options, terminal

if TYPE_CHECKING:
    from qfbench.runs.suite import SuiteRun


def train(
    config: options.ConfigName = None,
    datasets: options.Datasets = None,
    labels: options.Labels = None,
    seeds: options.Seeds = None,
    settings: options.Settings = None,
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
    """Run every data set x model x seed that is not done yet."""
    from qfbench.cli.run_progress import showing_progress
    from qfbench.runs.executor import Resources
    from qfbench.runs.planning.experiment import plan_experiment
    from qfbench.runs.planning.overrides import Choice, chosen_config
    from qfbench.runs.suite import Suite

    choice = Choice(config, datasets or (), labels or (), seeds or (), settings or ())
    plan = plan_experiment(chosen_config(choice), data_dir)
    suite = Suite(plan, Resources(data_dir, results_dir, jobs, scheduler), force=force)
    for message in plan.skipped:
        terminal.warn(f"skipped: {message}")
    if dry_run:
        with showing_progress() as listener:
            suite.check(listener)
        _print_runs(suite.items)
        n_left = sum(item.to_do for item in suite.items)
        terminal.note(f"{len(suite.items) - n_left} done, {n_left} left.")
        raise typer.Exit(1 if plan.skipped else 0)

    n_earlier = sum(item.scored for item in suite.items)
    with showing_progress() as listener:
        signal = suite.run(listener)
    _print_runs(suite.items)
    terminal.note(_summary(suite.items, n_earlier, len(plan.skipped), force=force))
    if signal is not None:
        raise typer.Exit(128 + signal)
    raise typer.Exit(0 if all(item.scored for item in suite.items) and not plan.skipped else 1)


def _print_runs(items: "list[SuiteRun]") -> None:
    from qfbench.cli.listing import print_table, score_text

    rows = [
        (
            item.job.id,
            item.job.dataset,
            item.job.label,
            str(item.job.seed),
            item.state,
            score_text(item.record) if item.scored and item.record else "",
        )
        for item in items
    ]
    print_table(("Run", "Data set", "Model", "Seed", "Status", "Test"), rows, right={"Seed"})


def _summary(items: "list[SuiteRun]", n_earlier: int, n_skipped: int, *, force: bool) -> str:
    counts = Counter(
        item.record.status if item.record and not item.to_do else "left" for item in items
    )
    n_scored = counts.pop("ok", 0)
    parts = [f"{n_scored} of {len(items)} runs ok"]
    parts[0] += f" ({n_earlier} already done)" if n_earlier else ""
    parts += [f"{count} {status}" for status, count in counts.items()]
    parts += [f"{n_skipped} data set{'s' * (n_skipped > 1)} skipped"] if n_skipped else []
    command = "Without --force, the same command" if force else "The same command"
    advice = [f"{command} resumes and retries what has no score."] if counts else []
    advice += ["A repeat without a score leaves the earlier score."] if counts and force else []
    if n_cut := sum(item.record.stopped_by_time for item in items if item.scored and item.record):
        advice += [f"The time limit cut {n_cut} short: --force with a longer one trains anew."]
    advice += ["See the tables with `qfbench compare`."] if n_scored else []
    return " ".join([", ".join(parts) + ".", *advice])
