"""How long `qfbench compare` takes on many runs, and on a large test split.

The runs are generated: each has the record of one real run, with names, scores and predictions of
its own. Each figure is the whole command, in a process of its own.

    python -m benchmarks.compare
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.commands import measure
from benchmarks.shapes import TINY, prepare, train
from qfbench.core.record import PREDICTIONS, RECORD, Record, runs_folder
from qfbench.core.table import Rows
from qfbench.task.metrics import metric_named
from qfbench.task.predictions import writing_predictions

#: They make a record about as long as a booster's.
_PARAMS = {f"parameter_{number}": number / 7 for number in range(100)}


@contextmanager
def generated(like: Record, name: str, shape: tuple[int, int, int], n_rows: int) -> Iterator[Path]:
    """A work folder with runs scored by one metric. `shape` counts data sets, models and seeds."""
    metric, random = metric_named(name), np.random.default_rng(0)
    task = "regression" if "regression" in metric.tasks else "binary"
    truth, nothing = random.normal(-3, 1, n_rows), np.empty((n_rows, 0))
    noise = random.logistic(size=n_rows)
    target = truth + noise if task == "regression" else (noise < truth) * 1.0  # one class is rare
    with tempfile.TemporaryDirectory() as work:
        for dataset, model, seed in product(*map(range, shape)):
            predictions = truth + random.normal(0, 0.3 + model / 100, n_rows)
            if task == "binary":
                predictions = expit(np.column_stack([-predictions, predictions]))
            setup = f"{dataset:04x}{model:04x}"
            fields = {
                "id": f"{setup}{seed:04x}",
                "setup": setup,
                "dataset": f"set-{dataset}",
                "label": f"model-{model}",
                "seed": seed,
                "params": _PARAMS,
                "task": task,
                "metric": name,
                "higher_is_better": metric.higher_is_better,
                "test": metric.score(target, predictions),
            }
            folder = runs_folder(Path(work, "results")) / fields["id"]
            folder.mkdir(parents=True)
            (folder / RECORD).write_text(like.model_copy(update=fields).model_dump_json())
            with writing_predictions(folder / PREDICTIONS) as write:
                write(Rows(nothing, nothing, target), predictions)
        yield Path(work)


def timed(title: str, work: Path, *arguments: str) -> None:
    cost = measure(work, "compare", *arguments)
    print(f"  {title:<24}{cost.seconds:6.2f} s {cost.peak_bytes >> 20:5} MB", flush=True)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        like = train(Path(folder), prepare(TINY, 1, Path(folder)), "constant", {})
    print("5,000 runs: 20 data sets, 50 models, 5 seeds, 2,000 test rows")
    with generated(like, "mse", (20, 50, 5), 2000) as work:
        timed("first time", work)
        for name in ("table", "markdown", "latex", "csv", "json"):
            timed(f"cached, {name}", work, "--format", name)
        for name in ("table", "json"):
            timed(f"--runs, {name}", work, "--runs", "--format", name)
    for metric, flags in ("mse", []), ("auc", []), ("error", ["--metric", "auc"]):
        print(f"30 runs stopped on {metric}: 6 models, 5 seeds, 500,000 test rows", *flags)
        with generated(like, metric, (1, 6, 5), 500_000) as work:
            timed("first time", work, *flags)
            timed("cached", work, *flags)


if __name__ == "__main__":
    main()
