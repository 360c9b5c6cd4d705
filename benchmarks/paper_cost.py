"""Estimates the processor time of the `paper` config, from a few steps on generated rows.

    python -m benchmarks.paper_cost [MODEL...]

A booster's round is timed on a part of the rows, and scaled up in proportion. A forest's step
costs the same however many rows there are. Validation is included, and loading is not.
"""

import sys
import tempfile
import time
from pathlib import Path

from benchmarks.shapes import BOOSTERS, SHAPES, Shape, prepare
from qfbench.core.monitor import Monitor
from qfbench.data.store.reader import open_dataset
from qfbench.models.base import Setup
from qfbench.models.registry import model_spec

FORESTS = ("forest", "node")
ROUNDS, STEPS = 1000, 10_000
_VALUES_TIMED = 30_000_000
_MOST_ROWS_TIMED = 150_000
_BOOSTER = {"n_estimators": 6}
# A tenth of the default's interval and rows, so that validation takes the same share of the time.
_FOREST = {"max_steps": 20, "validate_every": 10, "validation_rows": 5000}


class Stopwatch(Monitor):
    def __init__(self) -> None:
        self.laps: list[tuple[int, float]] = []

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        if step > 0:
            self.laps.append((step, time.process_time()))

    def seconds_a_step(self) -> float:
        (first, start), (last, end) = self.laps[0], self.laps[-1]
        return (end - start) / (last - first)


def minutes(shape: Shape, model: str, work: Path) -> float:
    """For `ROUNDS` of a booster or `STEPS` of a forest, on one core, at the shape's full size."""
    rows = min(_MOST_ROWS_TIMED, _VALUES_TIMED / shape.n_numeric)
    scale = round(rows / shape.rows[0], 3)
    dataset = open_dataset(work / "datasets", prepare(shape, scale, work))
    spec = model_spec(model)
    params = spec.defaults | (_FOREST if model in FORESTS else _BOOSTER)
    setup = Setup(dataset.schema, params, encoding="published")
    watch = Stopwatch()
    spec.load_class()(setup).fit(dataset.split("train"), dataset.split("valid"), watch)
    return watch.seconds_a_step() * (STEPS if model in FORESTS else ROUNDS / scale) / 60


def main(models: list[str]) -> None:
    print(f"Estimated core-minutes for {ROUNDS:,} rounds of a booster, {STEPS:,} steps of a forest")
    print(f"{'':10}" + "".join(f"{name:>11}" for name in SHAPES))
    with tempfile.TemporaryDirectory() as work:
        for model in models:
            figures = [minutes(shape, model, Path(work)) for shape in SHAPES.values()]
            print(f"{model:10}" + "".join(f"{figure:11.1f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main(sys.argv[1:] or [*BOOSTERS, *FORESTS])
