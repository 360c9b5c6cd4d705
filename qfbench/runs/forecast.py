"""What a run will cost, from its table's shape, its hyperparameters and this machine's speed.

Training takes a preparation, and then some number of steps. The cost of both follows from the
shape. The number of steps depends on how much there is to learn, which no shape tells, so every
figure is a range. `python -m studies.forecast` compares the ranges with real runs.
"""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from qfbench.core.table import Schema
from qfbench.data.store.manifest import Manifest
from qfbench.runs.planned_run import NEAR_THE_LIMIT, refit_cost

#: What the two loops of `machine_pace` took on the machine on which `_FAMILIES` were measured.
_REFERENCE_SECONDS = 0.00122, 0.00091
_GAIN_OF_THREADS = 0.7  # a step is faster by this power of them
_SPREAD, _SPREAD_OF_KNOWN, _SPREAD_OF_MEMORY = 2.2, 1.5, 1.5  # each way, from the likeliest figure
_WIDTH_OF_A_CATEGORY = 3  # in numeric columns


class Shape(NamedTuple):
    """Of one run's rows."""

    n_train: int
    n_scored: int  # in validation and test
    width: int
    n_outputs: int
    is_binary: bool

    @classmethod
    def of(cls, schema: Schema, n_train: int, n_rows: int, n_folds: int | None = None) -> Self:
        if n_folds:
            n_train = round(0.8 * n_rows * (1 - 1 / n_folds))
        width = len(schema.numeric) + _WIDTH_OF_A_CATEGORY * len(schema.categorical)
        n_outputs = schema.n_classes if schema.task == "multiclass" else 1
        return cls(n_train, n_rows - n_train, width, n_outputs, schema.task == "binary")

    @classmethod
    def of_stored(cls, manifest: Manifest, n_folds: int | None = None) -> Self:
        return cls.of(manifest.columns, manifest.splits["train"].rows, manifest.n_rows, n_folds)

    @property
    def n_values(self) -> int:
        return self.n_train * self.width


class Span(NamedTuple):
    low: float
    high: float

    @classmethod
    def around(cls, likely: float, spread: float) -> Self:
        return cls(likely / spread, likely * spread)

    @property
    def likely(self) -> float:
        return math.sqrt(self.low * self.high)


class Need(NamedTuple):
    """A run's seconds, as a budget plans with them. The last three are of training."""

    around: float  # to start, to score and to save
    scoring_share: float  # of the training, which scoring takes beyond that
    least: float  # until it has a first score worth having
    likely: float
    most: float  # when it takes its last allowed step

    def wall(self, training: float) -> float:
        return self.around + (1 + self.scoring_share) * training


class Forecast(NamedTuple):
    seconds: Span  # of the whole run
    memory_mb: Span
    disk_mb: Span


class _Work(NamedTuple):
    """What the hyperparameters decide."""

    units: float  # of one step, in a family's own measure
    most_steps: float
    weights: float = 0.0  # of a module


def _count(params: dict[str, Any], default: float, *names: str) -> float:
    found = (params[name] for name in names if type(params.get(name)) in (int, float))
    return max(1.0, min(found, default=default))


def _boosting(params: dict[str, Any], shape: Shape) -> _Work:
    rounds = _count(params, 10_000, "n_estimators", "num_iterations", "num_round", "iterations")
    return _Work(shape.n_train * (shape.width + 20) * shape.n_outputs, rounds)


def _strong_boosting(params: dict[str, Any], shape: Shape) -> _Work:
    work = _boosting(params, shape)
    return work._replace(most_steps=4 * work.most_steps)  # it makes so many tries


def _mgbdt(params: dict[str, Any], shape: Shape) -> _Work:
    n_trees = _count(params, 5, "rounds_per_epoch") * min(max(4, shape.n_outputs), 16)
    return _Work(shape.n_train * (shape.width + 60) * n_trees, _count(params, 100, "max_epochs"))


def _on_trainer(params: dict[str, Any], weights: float, per_row: float, batch: float) -> _Work:
    steps = _count(params, 100_000, "max_steps")
    return _Work(_count(params, batch, "batch_size") * per_row, steps, weights)


def _forest(params: dict[str, Any], shape: Shape, *, oblivious: bool = False) -> _Work:
    n_trees, depth = _count(params, 1024, "n_trees"), min(_count(params, 5, "depth"), 30)
    weights = n_trees * (depth if oblivious else 2**depth) * shape.width
    return _on_trainer(params, weights, weights + n_trees * 2**depth * (30 + shape.n_outputs), 512)


def _node(params: dict[str, Any], shape: Shape) -> _Work:
    return _forest(params, shape, oblivious=True)


def _forest_plus(params: dict[str, Any], shape: Shape) -> _Work:
    batch = min(max(256, shape.n_train / 64), 1024)
    return _on_trainer(params, 4000 * shape.width, shape.width + 60 + 4 * shape.n_outputs, batch)


def _network(params: dict[str, Any], shape: Shape) -> _Work:
    size, n_inputs = _count(params, 512, "d_block"), shape.width * _count(params, 1, "d_embedding")
    weights = size * (n_inputs + size * (_count(params, 2, "n_blocks") - 1))
    batch = min(max(32, shape.n_train / 100), 1024)
    return _on_trainer(params, weights, weights * _count(params, 1, "k"), batch)


def _realmlp(params: dict[str, Any], shape: Shape) -> _Work:
    return _Work(shape.n_train * (shape.width + 100), _count(params, 256, "n_epochs"))


class _Family(NamedTuple):
    """The costs of one model, on one thread of the reference machine."""

    work: Callable[[dict[str, Any], Shape], _Work]
    start: float  # seconds to import it
    prepare: float  # seconds for a million values, before the first step
    step: float  # milliseconds of any step
    rate: float  # seconds for a billion units of a step
    steps: float  # likely on 10,000 rows that are not binary
    growth: float  # the power of the rows with which the steps grow
    memory: float  # MB on a tiny table
    held: float  # bytes in memory for each value of the training rows


# fmt: off
_FAMILIES = {
    #                          work              start prepare step  rate   steps growth memory held
    "lightgbm":        _Family(_boosting,        1.5,  0.10,   0.5,  1.0,   400,  0.3,   200,   4),
    "xgboost":         _Family(_boosting,        1.5,  0.10,   1.0,  1.0,   250,  0.3,   220,   4),
    "catboost":        _Family(_boosting,        1.5,  0.10,   2.0,  3.0,   1000, 0.3,   250,   8),
    "lightgbm-strong": _Family(_strong_boosting, 2.0,  0.50,   0.5,  1.5,   1200, 0.1,   300,   8),
    "xgboost-strong":  _Family(_strong_boosting, 2.0,  0.50,   1.0,  1.5,   1200, 0.1,   300,   8),
    "catboost-strong": _Family(_strong_boosting, 2.0,  0.50,   3.0,  5.0,   2000, 0.1,   400,   20),
    "mgbdt":           _Family(_mgbdt,           1.5,  0.10,   50,   2.0,   40,   0.1,   220,   8),
    "forest":          _Family(_forest,          3.0,  0.05,   3.0,  0.05,  4000, 0.3,   450,   0),
    "node":            _Family(_node,            3.0,  0.05,   3.0,  0.05,  8000, 0.3,   450,   0),
    "forest-plus":     _Family(_forest_plus,     3.0,  0.50,   2.0,  60,    3000, 0.1,   480,   0),
    "mlp":             _Family(_network,         3.0,  0.05,   3.0,  0.10,  4000, 0.3,   450,   0),
    "tabm":            _Family(_network,         3.0,  0.05,   3.0,  0.10,  3000, 0.3,   550,   0),
    "realmlp":         _Family(_realmlp,         5.0,  0.10,   20,   300,   1e6,  0.0,   600,   20),
    "constant":        _Family(lambda *_: _Work(0, 0), 0.5, 0.01, 0, 0,     0,    0.0,   100,   0),
}
# fmt: on
_STEPS_IF_BINARY = 0.4  # of those on other tables: such a target is mostly noise
_FIRST_STEPS = 0.03  # of the likely ones, until a score is worth having
_READING = 0.02  # seconds for a million values that are scored


@cache
def machine_pace() -> tuple[float, float]:
    """How many times as long as the reference machine it takes for histograms, and for products."""
    random = np.random.default_rng(0)
    bins, rows = random.integers(256, size=(2, 1 << 18))
    values, blocks = random.random(1 << 18), random.random((256, 48, 48), np.float32)
    loops = lambda: np.bincount(bins, values[rows << 10]), lambda: blocks @ blocks
    seconds = np.empty((40, 2))
    for turn, which in np.ndindex(seconds.shape):
        started = time.perf_counter()
        loops[which]()
        seconds[turn, which] = time.perf_counter() - started
    plain, vector = np.median(seconds, axis=0) / _REFERENCE_SECONDS
    return float(plain), float(vector)


def need_of(model: str, params: dict[str, Any], shape: Shape, threads: int, refit: bool) -> Need:
    """Nothing is known of a model of the user's, but that it starts and reads as a network does."""
    family, (plain, vector) = _FAMILIES.get(model, _FAMILIES["mlp"]), machine_pace()
    around = plain * (family.start + _READING * shape.n_scored * (shape.width + 50) / 1e6)
    prepare = plain * family.prepare * shape.n_values / 1e6
    if model not in _FAMILIES:
        return Need(around, 0.0, prepare + 1, math.inf, math.inf)
    work = family.work(params, shape)
    pace = math.sqrt(plain * vector) if work.weights else plain
    step = (
        plain * family.step / 1e3
        + pace * family.rate * work.units / 1e9 / threads**_GAIN_OF_THREADS
    )
    steps = _likely_steps(family, work, params, shape)
    scored = shape.n_scored / shape.n_train
    if work.weights:  # predicting a row costs a third of training on it
        around += step * shape.n_scored / _count(params, 1024, "batch_size") / 3
    again = 1 + refit * refit_cost(1 + scored / 2)
    least, likely, most = (
        again * (prepare + step * n) for n in (_FIRST_STEPS * steps, steps, work.most_steps)
    )
    share = 0.25 * scored if model.startswith(("lightgbm", "xgboost")) else 0.0
    return Need(around, share, max(least, 1.0 if steps else 0.0), likely, 1 + _SPREAD * most)


def _likely_steps(family: _Family, work: _Work, params: dict[str, Any], shape: Shape) -> float:
    if any(params.get(key, 0) is None for key in ("patience", "early_stopping_rounds")):
        return work.most_steps
    steps = family.steps * (shape.n_train / 10_000) ** family.growth
    return min(steps * (_STEPS_IF_BINARY if shape.is_binary else 1), work.most_steps)


def forecast_of(
    model: str, params: dict[str, Any], shape: Shape, threads: int, refit: bool, limit: float
) -> Forecast | None:
    """On this machine's processor. None for a model of the user's."""
    if (family := _FAMILIES.get(model)) is None:
        return None
    need, work = need_of(model, params, shape, threads, refit), family.work(params, shape)
    steps = _likely_steps(family, work, params, shape)
    spread = _SPREAD_OF_KNOWN if steps == work.most_steps else _SPREAD
    low, high = Span.around(need.wall(need.likely), spread)
    longest = need.wall(max(NEAR_THE_LIMIT * limit, need.least))
    if high > longest:
        low, high = min(low, longest / spread**2), longest * 1.1
    model_mb = 4 * work.weights / 2**20 or 0.004 * steps * shape.n_outputs
    memory = family.memory + family.held * shape.n_values / 2**20 + 6 * model_mb
    predictions_mb = shape.n_scored * (1 + shape.n_outputs) * 4 / 2**20
    disk = Span.around(0.05 + predictions_mb + model_mb, _SPREAD)
    return Forecast(Span(low, high), Span.around(memory, _SPREAD_OF_MEMORY), disk)
