"""What a run will cost, from its table's shape, its hyperparameters and this machine's speed.

Training takes a preparation, and then some number of steps. The cost of both follows from the
shape. The number of steps depends on how much there is to learn, which no shape tells, so every
figure is a range. `python -m studies.forecast` compares the ranges with real runs.
"""

import math
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple, Self

import numpy as np

from qfbench.core.table import Schema
from qfbench.data.store.manifest import SPLITS, Manifest
from qfbench.models.defaults import STRONG
from qfbench.runs.planned_run import NEAR_THE_LIMIT, refit_cost

#: What the two loops of `machine_pace` took on the machine on which `_FAMILIES` were measured.
_REFERENCE_SECONDS = 0.00122, 0.00091
_GAIN_OF_THREADS = 0.7  # a step is faster by this power of them
_SPREAD, _SPREAD_OF_KNOWN, _SPREAD_OF_MEMORY = 2.2, 1.7, 1.5  # each way, from the likeliest figure
_WIDTH_OF_A_CATEGORY = 3  # in numeric columns


class Shape(NamedTuple):
    """Of one run's rows."""

    n_train: int
    n_scored: int  # in validation and test
    n_test: int
    width: int
    n_categorical: int
    n_outputs: int
    is_binary: bool

    @classmethod
    def of(cls, schema: Schema, rows: Sequence[int], n_folds: int | None = None) -> Self:
        """`rows` are those of the training, validation and test splits."""
        (n_train, _, n_test), n_rows = rows, sum(rows)
        if n_folds:
            n_train, n_test = round(0.8 * n_rows * (1 - 1 / n_folds)), n_rows // n_folds
        width = len(schema.numeric) + _WIDTH_OF_A_CATEGORY * len(schema.categorical)
        n_outputs = schema.n_classes if schema.task == "multiclass" else 1
        sizes = n_train, n_rows - n_train, n_test, width, len(schema.categorical), n_outputs
        return cls(*sizes, schema.task == "binary")

    @classmethod
    def of_stored(cls, manifest: Manifest, n_folds: int | None = None) -> Self:
        return cls.of(manifest.columns, [manifest.splits[x].rows for x in SPLITS], n_folds)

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
    first_steps: float  # which give a score worth having, however long the table
    weights: float = 0.0  # of a module


def _count(params: dict[str, Any], default: float, *names: str) -> float:
    found = (params[name] for name in names if type(params.get(name)) in (int, float))
    return max(1.0, min(found, default=default))


def _boosting(params: dict[str, Any], shape: Shape, of_bins: int = 12_000) -> _Work:
    """Going through a tree's histograms costs as much as `of_bins` further rows."""
    rounds = _count(params, 10_000, "n_estimators", "num_iterations", "num_round", "iterations")
    n_rows = shape.n_train + min(of_bins, 8 * shape.n_train)
    return _Work(n_rows * (shape.width + 10) * shape.n_outputs**0.6, rounds, 30)


def _xgboost(params: dict[str, Any], shape: Shape) -> _Work:
    return _boosting(params, shape, 30_000)


def _catboost(params: dict[str, Any], shape: Shape) -> _Work:
    """It computes statistics of its categories and their combinations anew for each tree."""
    return _xgboost(params, shape._replace(width=shape.width + 12 * shape.n_categorical))


def _mgbdt(params: dict[str, Any], shape: Shape) -> _Work:
    n_trees = _count(params, 5, "rounds_per_epoch") * min(max(4, shape.n_outputs), 16)
    return _Work(shape.n_train * (shape.width + 60) * n_trees, _count(params, 100, "max_epochs"), 1)


def _on_trainer(params: dict[str, Any], weights: float, per_row: float, batch: float) -> _Work:
    steps = _count(params, 100_000, "max_steps")
    return _Work(_count(params, batch, "batch_size") * per_row, steps, 200, weights)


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
    return _Work(shape.n_train * (shape.width + 100), _count(params, 256, "n_epochs"), 8)


def _nothing(params: dict[str, Any], shape: Shape) -> _Work:
    return _Work(0, 0, 0)


class _Family(NamedTuple):
    """The costs of one model, on one thread of the reference machine."""

    work: Callable[[dict[str, Any], Shape], _Work]
    start: float  # seconds to import it
    prepare: float  # seconds for a million values, before the first step
    step: float  # milliseconds of any step
    rate: float  # seconds for a billion units of a step
    steps: float  # likely on 10,000 rows
    growth: float  # the power of the rows with which the steps grow
    memory: float  # MB on a tiny table
    held: float  # bytes in memory for each value of the training rows
    disk: float  # kB of the saved model for each step, on 10,000 rows


# fmt: off
_FAMILIES = {
    #                          work        start prepare step rate steps growth memory held disk
    "lightgbm":        _Family(_boosting,    1.7,  0.2,  0.3, 3.5,   220,  0.25, 222,  4,   2.0),
    "xgboost":         _Family(_xgboost,     1.7,  0.2,  0.3, 4.0,   140,  0.25, 242,  6,   2.0),
    "catboost":        _Family(_catboost,    0.9,  0.2,  1.0, 4.5,   800,  0.15, 205,  7,   1.5),
    "lightgbm-strong": _Family(_boosting,    2.2,  0.4,  0.3, 3.8,   1100, 0.0,  335,  14,  0.6),
    "xgboost-strong":  _Family(_xgboost,     2.2,  0.4,  0.3, 5.0,   1100, 0.0,  385,  10,  1.0),
    "catboost-strong": _Family(_catboost,    1.4,  0.4,  1.0, 7.0,   1300, 0.1,  330,  40,  0.8),
    "mgbdt":           _Family(_mgbdt,       1.7,  0.5,  20,  8.0,   22,   0.15, 245,  14,  30),
    "forest":          _Family(_forest,      2.3,  0.05, 5,   0.05,  4000, 0.3,  510,  0,   0),
    "node":            _Family(_node,        2.3,  0.05, 5,   0.035, 8000, 0.3,  490,  0,   0),
    "forest-plus":     _Family(_forest_plus, 2.6,  0.3,  4,   80,    2900, 0.0,  480,  2,   0.3),
    "mlp":             _Family(_network,     2.3,  0.05, 9,   0.15,  3000, 0.3,  435,  0,   0),
    "tabm":            _Family(_network,     2.5,  0.05, 9,   0.15,  2500, 0.3,  750,  0,   0),
    "realmlp":         _Family(_realmlp,     5.7,  0.2,  5,   400,   1e6,  0.0,  730,  20,  3.0),
    "constant":        _Family(_nothing,     0.45, 0.01, 0,   0,     0,    0.0,  105,  0,   0),
}
# fmt: on
#: A binary target is mostly noise. On any other, more rows give much more to learn.
_FURTHER_GROWTH, _MOST_GROWN_ROWS = 0.35, 500_000
_TRIES = 4  # of a strong booster, at most
_FIRST_STEPS = 0.03  # of the likely ones, which on a short table give a score worth having
_SAMPLED_ROWS, _BYTES_OF_A_SAMPLED_VALUE = 200_000, 16  # from which LightGBM finds its bins
_KEPT = 0.5  # the share of the steps that the saved model has, after early stopping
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
    pace = math.sqrt(plain * vector) / threads**_GAIN_OF_THREADS
    step = plain * family.step / 1e3 + pace * family.rate * work.units / 1e9
    steps = _likely_steps(family, work, params, shape)
    scored = shape.n_scored / shape.n_train
    if work.weights:  # predicting a row costs a third of training on it
        around += step * shape.n_scored / _count(params, 1024, "batch_size") / 3
    most_steps = work.most_steps * (_TRIES if model in STRONG else 1)
    again = 1 + refit * refit_cost(1 + scored / 2)
    first_steps = min(_FIRST_STEPS * steps, work.first_steps)
    least, likely, most = (again * (prepare + step * n) for n in (first_steps, steps, most_steps))
    share = 0.25 * scored if model.startswith(("lightgbm", "xgboost")) else 0.0
    return Need(around, share, max(least, 1.0 if steps else 0.0), likely, 1 + _SPREAD * most)


def _likely_steps(family: _Family, work: _Work, params: dict[str, Any], shape: Shape) -> float:
    if any(params.get(key, 0) is None for key in ("patience", "early_stopping_rounds")):
        return work.most_steps
    steps = family.steps * (shape.n_train / 10_000) ** family.growth
    if not shape.is_binary:
        steps *= max(1, min(shape.n_train, _MOST_GROWN_ROWS) / 10_000) ** _FURTHER_GROWTH
    return min(steps, work.most_steps)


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
        low, high = min(low, longest / 1.2), min(high, longest * 1.2)
        steps *= min(1, longest / need.wall(need.likely))
    growth = shape.n_outputs**0.6 * (1 + shape.n_train / 10_000) ** 0.3
    model_mb = 4 * work.weights / 2**20 + family.disk * _KEPT * steps * growth / 1024
    held = family.held * shape.n_values + 16 * work.weights
    if model.startswith("lightgbm"):
        held = max(
            held, _BYTES_OF_A_SAMPLED_VALUE * min(shape.n_train, _SAMPLED_ROWS) * shape.width
        )
    of_rows = 6 * shape.n_test * (1 + shape.n_outputs) + shape.n_train * shape.n_categorical
    disk = Span.around(0.02 + of_rows / 2**20 + model_mb, _SPREAD)  # predictions and encodings
    memory = Span.around(family.memory + held / 2**20, _SPREAD_OF_MEMORY)
    return Forecast(Span(low, high), memory, disk)
