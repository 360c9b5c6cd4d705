"""The forecast that `train --dry-run` prints."""

import math
from collections import Counter
from collections.abc import Iterator

from rich.filesize import decimal

from qfbench.cli import terminal
from qfbench.core.machine import divide_machine
from qfbench.core.wording import counted, format_seconds, listed
from qfbench.runs.config import ModelEntry
from qfbench.runs.forecast import Shape, Span, forecast_of
from qfbench.runs.suite import Suite

_TIME, _SIZE = {"s": 1, "min": 60, "h": 3600}, {"MB": 1, "GB": 1024}


def print_forecast(suite: Suite, n_jobs: int) -> None:
    """Of the runs that are left, and of those on data sets that are yet to be downloaded."""
    experiment, config = suite.experiment, suite.experiment.config
    threads = divide_machine(experiment.data_dir, n_jobs, config.threads)[0].threads
    rows, unknown, seconds, disk = [], [], [0.0, 0.0], [0.0, 0.0]
    for name, shape, entry, n_runs in _runs_left(suite):
        params = experiment.specs[entry.model].defaults | entry.params_for(name)
        limit = config.limits.time or math.inf
        if not (cost := forecast_of(entry.model, params, shape, threads, config.refit, limit)):
            unknown.append(entry.label)
            continue
        sizes = _range(cost.memory_mb, _SIZE), _range(cost.disk_mb, _SIZE)
        rows.append([name, entry.label, str(n_runs), _range(cost.seconds, _TIME), *sizes])
        for end in 0, 1:
            seconds[end] = max(
                seconds[end] + n_runs * cost.seconds[end] / n_jobs, cost.seconds[end]
            )
            disk[end] += n_runs * cost.disk_mb[end]
    if unknown:
        terminal.note(
            f"There is no forecast for your own models: {listed(dict.fromkeys(unknown))}."
        )
    if not rows:
        return
    print()
    headers = ["Data set", "Model", "Runs", "Time", "Peak memory", "Disk"]
    terminal.print_table(headers, rows, right=headers[2:])
    text = f"In all, {_range(Span(*seconds), _TIME)} and {_range(Span(*disk), _SIZE)} of disk"
    text += f", on this machine's processor with {counted(threads, 'thread')} a run."
    if config.budget and config.budget < seconds[1]:
        text += f" The budget ends it after {format_seconds(config.budget)}."
    if n_bytes := sum(card.stored_bytes(card.split.total) for card in experiment.cards.values()):
        text += f" Still to download: {listed(experiment.cards)}, about {decimal(n_bytes)} of disk."
    terminal.note(text)


def _runs_left(suite: Suite) -> Iterator[tuple[str, Shape, ModelEntry, int]]:
    experiment, config = suite.experiment, suite.experiment.config
    left = [entry.run for entry in suite.runs.values() if entry.to_do]
    counts, entries = (
        Counter((x.dataset, x.label) for x in left),
        {x.label: x for x in config.models},
    )
    for (name, label), run in {(run.dataset, run.label): run for run in left}.items():
        yield name, suite.shape_of(run), entries[label], counts[name, label]
    n_folds = config.folds if isinstance(config.folds, int) else None
    for name, card in experiment.cards.items():
        shape = Shape.of(
            card.columns, (card.split.train, card.split.valid, card.split.test), n_folds
        )
        for entry in config.models:
            if entry.takes_part(card.split.total):
                yield name, shape, entry, len(config.seeds) * (n_folds or 1)


def _range(span: Span, units: dict[str, int]) -> str:
    """In two digits, as more would claim too much."""
    unit = max(units, key=lambda name: units[name] * (1.6 * units[name] < span.high))
    low, high = (float(f"{end / units[unit]:.2g}") for end in span)
    return f"{low:g} to {high:g} {unit}"
