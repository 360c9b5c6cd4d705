"""How often the ranges of `train --dry-run` hold what the runs of the studies took.

    python -m studies.forecast [STUDY...]

Without a name, it trains its own config, and judges those runs. Run it on the machine that made
the runs. A run's time is that of its process, to its last sample of memory. Refits of all
rows, which have no forecast, are left out.
"""

import math
import sys
from collections import defaultdict
from itertools import chain
from statistics import fmean

from qfbench.core.record import MEMORY, StoredRun, read_runs
from qfbench.data.store.reader import open_dataset
from qfbench.models.registry import model_spec
from qfbench.runs.forecast import Shape, Span, forecast_of
from studies.summaries import table
from studies.tables import WORK, run_study


def outcomes(run: StoredRun) -> list[tuple[Span, float]]:
    """The forecast and the truth, of the time, the peak and the disk."""
    record = run.record
    manifest = open_dataset(WORK / "datasets", record.dataset).manifest
    forecast = forecast_of(
        record.model,
        model_spec(record.model).defaults | record.overrides,
        Shape.of_stored(manifest, record.folds),
        record.environment.threads,
        record.refit,
        record.limits.get("seconds", math.inf),
    )
    megabytes = sum(path.stat().st_size for path in run.folder.rglob("*") if path.is_file()) / 2**20
    truths = run.read_trace(MEMORY, "seconds")[-1][0], record.peak_memory_mb, megabytes
    return list(zip(forecast, truths, strict=True))


def main(studies: list[str]) -> None:
    runs = [run for study in studies for run in read_runs(WORK / study)[0]]
    by_model = defaultdict(list)
    for run in runs:
        if run.record.status == "ok" and run.record.model != "constant" and not run.record.refit_of:
            by_model[run.record.model].append(outcomes(run))
    rows = [["Model", "Runs", "Time", "Peak", "Disk", "Widest range"]]
    for model, own in [*sorted(by_model.items()), ("All", [*chain(*by_model.values())])]:
        held = [fmean(x.low <= y <= x.high for x, y in kind) for kind in zip(*own, strict=True)]
        widest = max(span.high / span.low for run in own for span, _ in run)
        rows.append([model, str(len(own)), *(f"{x:.0%}" for x in held), f"{widest:.1f}x"])
    print(table("The forecast", "The share of the runs that lay within its range.", rows))


if __name__ == "__main__":
    if not sys.argv[1:]:
        run_study("forecast")
    main(sys.argv[1:] or ["forecast"])
