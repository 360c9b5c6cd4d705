"""The Markdown tables that head the accuracy studies."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable
from statistics import fmean, geometric_mean

from scipy.stats import ttest_ind

from qfbench.core.record import StoredRun
from qfbench.report.figures.runs import SHARE_OF_THE_WAY, goal_of, read_curve
from qfbench.report.grid import build_grid

BOOSTERS = ("lightgbm", "xgboost", "catboost")

Means = dict[str, dict[str, float]]


def table(title: str, caption: str, rows: Iterable[Iterable[str]]) -> str:
    head, *body = (list(row) for row in rows)
    lines = [head, [":--", *["--:"] * (len(head) - 1)], *body]
    return f"### {title}\n\n{caption}\n\n" + "".join(f"| {' | '.join(x)} |\n" for x in lines)


def by_seed(runs: list[StoredRun], key: str = "test") -> dict[str, dict[str, list[float]]]:
    """By label, then by data set, each seed's value of one key of the records."""
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in sorted(runs, key=lambda run: (run.record.label, run.record.dataset)):
        values[run.record.label][run.record.dataset].append(getattr(run.record, key))
    return values


def means(runs: list[StoredRun], key: str = "test") -> Means:
    values = by_seed(runs, key)
    return {label: {name: fmean(x) for name, x in row.items()} for label, row in values.items()}


def steps_taken(runs: list[StoredRun]) -> str:
    """A run whose best step is near its last was still improving when it ended."""
    best, last = means(runs, "best_step"), means(runs, "steps")
    rows = [["Model", *next(iter(last.values()))]]
    for label, steps in last.items():
        rows.append([label, *(f"{best[label][name]:,.0f} of {steps[name]:,.0f}" for name in steps)])
    caption = "The step that was kept, of those taken: a round, an epoch of mGBDT, or a batch."
    return table("How far each run got", caption, rows)


def against(baseline: str, key: str = "test") -> Callable[[list[StoredRun]], str]:
    def summarise(runs: list[StoredRun]) -> str:
        scores = means(runs, key)
        reference = scores.pop(baseline)
        rows = [["Model", *reference, "Geometric mean"]]
        for label, row in scores.items():
            ratios = [row[name] / score for name, score in reference.items()]
            rows.append([label, *(f"{ratio:.3f}" for ratio in [*ratios, geometric_mean(ratios)])])
        split = "Validation" if key == "valid" else "Test"
        caption = f"{split} error over that of `{baseline}`. Below 1 is better."
        return table(f"Against {baseline}", caption, rows)

    return summarise


def gain_of_refit(runs: list[StoredRun]) -> str:
    before, after = (means([x for x in runs if x.record.refit == flag]) for flag in (False, True))
    rows = [
        ["Table", *(f"`{label}`{end}" for label in before for end in ("", ", refit", ", ratio"))]
    ]
    ratios: dict[str, list[float]] = defaultdict(list)  # on the small tables
    for name in next(iter(before.values())):
        rows.append([name])
        for label in before:
            first, second = before[label][name], after[label][name]
            rows[-1] += [f"{first:#.4g}", f"{second:#.4g}", f"{second / first:.3f}"]
            ratios[label] += [second / first] * name.startswith("suite-")
    ends = (text for own in ratios.values() for text in ("", "", f"{geometric_mean(own):.3f}"))
    rows.append(["Geometric mean of the small ones", *ends])
    return table("With `refit: true`", "Log loss or MSE on the test rows, from one seed.", rows)


def against_by_seed(baseline: str) -> Callable[[list[StoredRun]], str]:
    def summarise(runs: list[StoredRun]) -> str:
        errors = by_seed(runs)
        reference = errors.pop(baseline)
        rows = [["Model", *reference]]
        for label, row in errors.items():
            rows.append([label, *(_ratio(row[name], theirs) for name, theirs in reference.items())])
        caption = (
            f"Test error over that of `{baseline}`, as geometric means over the seeds. Below 1 is "
            "better.\nIn brackets is Welch's 95% interval, which covers the seeds and not the "
            "choice of test rows."
        )
        return table(f"Against {baseline}", caption, rows)

    return summarise


def _ratio(errors: list[float], others: list[float]) -> str:
    logs = ([*map(math.log, own)] for own in (errors, others))
    low, high = ttest_ind(*logs, equal_var=False).confidence_interval()
    return f"{math.exp((low + high) / 2):.3f} ({math.exp(low):.3f} to {math.exp(high):.3f})"


def _as_error(metric: str, score: float) -> float:
    return {"auc": 1 - score, "rmse": score**2}.get(metric, score)


def against_best_booster(runs: list[StoredRun], with_times: bool = True) -> str:
    """The best booster is chosen for each table on the test rows, which favours the boosters."""
    metrics = {run.record.dataset: run.record.metric for run in runs}
    scores = {
        label: {name: _as_error(metrics[name], score) for name, score in row.items()}
        for label, row in means(runs).items()
    }
    boosters = [label for label in scores if label.partition("-")[0] in BOOSTERS]
    alone = means([run for run in runs if not run.record.environment.shared], "train_seconds")
    timed = ["forest-plus", "the booster"] if alone and with_times else []
    head = ["Table", "Best booster", "Its error", "forest-plus", "Ratio"]
    head += [f"Seconds, {who}" for who in timed] + ["Ratio of times"] * bool(timed)
    rows, ratios = [head], {}
    for name, own in scores["forest-plus"].items():
        best = min(boosters, key=lambda booster: scores[booster][name])
        ratios[name] = own / scores[best][name]
        times = [alone.get(label, {}).get(name) for label in ("forest-plus", best) if timed]
        seconds = ["-" if time is None else f"{time:.0f}" for time in times]
        if times:
            seconds.append("-" if None in times else f"{times[0] / times[1]:.1f}")
        errors = f"{scores[best][name]:.4g}", f"{own:.4g}", f"{ratios[name]:.3f}"
        rows.append([name, best, *errors, *seconds])
    worst = max(ratios, key=ratios.__getitem__)
    caption = (
        f"Test error of `forest-plus` over the least of the boosters', each a mean over "
        f"seeds.\n**Geometric mean {geometric_mean(ratios.values()):.3f}; ahead on "
        f"{sum(ratio < 1 for ratio in ratios.values())} of {len(ratios)}; worst {worst}, at "
        f"{ratios[worst]:.3f}.**"
    )
    if {"auc", "rmse"} & {*metrics.values()}:
        caption += "\nThe errors are 1 - AUC, log loss and MSE."
    if timed:
        caption += "\nSeconds are of training, in the runs that had the machine alone."
    return table("Against the best booster", caption, rows)


def time_to_strong_score(runs: list[StoredRun]) -> str:
    grid = build_grid(runs)
    learners = [row for row in grid.rows if row.name != "constant"]
    rows = [["Table", "Goal", *(row.name for row in learners), "forest-plus over the first"]]
    for column in grid.columns:
        cells = grid.down(column)
        goal = goal_of(cells.values())
        times = {row.name: _seconds_to(goal, cells[row].first) for row in learners}
        figures = [*times.values(), times["forest-plus"] / min(times.values())]
        texts = (f"{figure:.1f}" if figure < math.inf else "never" for figure in figures)
        rows.append([column.name, f"{goal:.4g}", *texts])
    caption = (
        f"Seconds of training until the validation score is {SHARE_OF_THE_WAY:.0%} of the way from "
        "`constant` to the best strong booster.\nA forest's curve is of a sample of the validation "
        "rows, and is scaled so that it ends at its score on all of them."
    )
    return table("Time to a booster's score", caption, rows)


def _seconds_to(goal: float, run: StoredRun) -> float:
    return next((at for at, score in read_curve(run) if score <= goal), math.inf)


def accuracy_and_time(runs: list[StoredRun]) -> str:
    return f"{against_best_booster(runs)}\n{time_to_strong_score(runs)}"
