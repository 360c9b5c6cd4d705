"""What the harness relies on, for every model."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from qfbench.core.monitor import Interrupted
from qfbench.core.table import MISSING
from qfbench.models.base import Setup
from qfbench.models.registry import model_specs
from qfbench.task.columns import category_keys
from qfbench.task.metrics import MAE, Metric, metric_named
from tests.models.tables import Recorder, build, generated, score, splits, with_rows

TASKS = ["regression", "binary", "multiclass"]
# A step is validated each time, as a booster's round is.
_FOREST = {"n_trees": 32, "depth": 3, "batch_size": 128, "max_steps": 60, "validate_every": 1}
_NETWORK = {"d_block": 32, "n_bins": 4, "d_embedding": 4, "learning_rate": 0.03}
_NETWORK |= {"batch_size": 128, "max_steps": 60, "validate_every": 1}
QUICK = {
    "forest": _FOREST | {"learning_rate": 0.05},
    "forest-plus": _FOREST,
    "node": _FOREST | {"learning_rate": 0.05},
    "lightgbm": {"n_estimators": 30, "feature_fraction": 0.7},
    "xgboost": {"n_estimators": 15, "subsample": 0.7},
    "catboost": {"n_estimators": 25, "learning_rate": 0.3, "depth": 3},
    "lightgbm-strong": {"n_estimators": 30, "feature_fraction": 0.7, "learning_rate": 0.1},
    "xgboost-strong": {"n_estimators": 15, "subsample": 0.7, "learning_rate": 0.3},
    "catboost-strong": {"n_estimators": 25, "learning_rate": 0.3, "depth": 3},
    "mlp": _NETWORK,
    "tabm": _NETWORK | {"k": 4},
    "realmlp": {"n_epochs": 12, "hidden_sizes": [32, 32], "batch_size": 128},
    "mgbdt": {"max_epochs": 8, "depth": 3},
}
each_model = pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=pytest.mark.slow if name == "realmlp" else ()) for name in QUICK],
)


def fitted(name, train, valid, monitor=None, **setup):
    model = build(name, train.schema, QUICK.get(name), **setup)
    return model, model.fit(train, valid, monitor or Recorder())


def test_every_model_that_learns_is_tested_here():
    ours = {spec.name for spec in model_specs() if spec.adapter.startswith("qfbench.")}
    assert ours == {*QUICK, "constant"}


@each_model
@pytest.mark.parametrize("task", TASKS)
def test_it_learns_keeps_its_best_step_and_survives_saving(name, task, tmp_path):
    train, valid = splits(task)
    monitor = Recorder()
    model, outcome = fitted(name, train, valid, monitor)
    model.check()
    assert score(model, valid) < 0.6 * score(fitted("constant", train, valid)[0], valid)
    assert list(monitor.curve) == list(range(1, outcome.steps + 1))
    assert monitor.curve[outcome.best_step] == min(monitor.curve.values())
    assert score(model, valid) == pytest.approx(monitor.curve[outcome.best_step], rel=1e-4)
    json.dumps(outcome.params, allow_nan=False)

    predicted = model.predict(valid.rows)
    assert predicted.dtype == np.float64
    if task != "regression":
        np.testing.assert_allclose(predicted.sum(axis=1), 1)
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, replace(model.setup, threads=2))
    assert np.array_equal(loaded.predict(valid.rows), predicted)
    assert loaded.predict(valid.rows.take(slice(1))).shape == predicted[:1].shape
    assert loaded.predict(valid.rows.take(slice(0))).shape == predicted[:0].shape


@pytest.mark.parametrize("name", QUICK)
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_a_new_metric_needs_no_change_to_the_model(name, task, monkeypatch):
    def closeness(target, predictions):
        if predictions.ndim == 1:
            return -np.abs(predictions - target)
        return predictions[np.arange(len(target)), target.astype(int)]

    metric = Metric(
        "closeness", "closeness", closeness, higher_is_better=True, needs_probabilities=True
    )
    monkeypatch.setattr(Setup, "metric", metric)
    train, valid = splits(task, 300)
    if task == "regression":  # so small that every model scales it
        train, valid = (with_rows(t, target=1e-4 * t.rows.target) for t in (train, valid))
    monitor = Recorder()
    model, outcome = fitted(name, train, valid, monitor)
    found = closeness(valid.rows.target, model.predict(valid.rows)).mean()
    assert monitor.curve[outcome.best_step] == max(monitor.curve.values())
    assert monitor.curve[outcome.best_step] == pytest.approx(found, rel=1e-4)


def with_labels(table, seed=0):
    random, n_rows = np.random.default_rng(seed), len(table.rows)
    table = with_rows(table, group=random.integers(n_rows // 6, size=n_rows))
    return with_rows(table, weight=random.exponential(size=n_rows) * (random.random(n_rows) > 0.1))


@each_model
@pytest.mark.parametrize(
    ("task", "metric_name"),
    [
        *(("binary", one) for one in ("error", "auc", "average_precision", "log_loss")),
        *(("multiclass", one) for one in ("error", "auc", "balanced_error")),
        *(("regression", one) for one in ("mse", "rmse", "mae", "ndcg@3")),
    ],
)
@pytest.mark.slow
def test_it_stops_on_the_chosen_metric_of_the_weighted_rows(name, task, metric_name):
    train, valid = map(with_labels, splits(task, 300))
    if task == "regression":
        train, valid = (with_rows(t, target=t.rows.target.round().clip(0)) for t in (train, valid))
    metric, monitor = metric_named(metric_name), Recorder()
    model, outcome = fitted(name, train, valid, monitor, metric_name=metric_name)
    model.check()
    rows, kept = valid.rows, monitor.curve[outcome.best_step]
    assert kept == min(monitor.curve.values(), key=metric.as_loss)
    found = metric.score(rows.target, model.predict(rows), rows.weight, rows.group)
    assert kept == pytest.approx(found, rel=1e-4)


@pytest.mark.parametrize(
    "name", sorted({*QUICK, "constant", "sklearn.linear_model:Ridge"} - {"realmlp"})
)
def test_it_learns_from_the_heavy_rows(name):
    """Half of the rows have a target that is 4 higher, and almost no weight."""

    def mixed(table):
        light = np.arange(len(table.rows)) % 2
        return with_rows(table, target=table.rows.target + 4 * light, weight=1.99 - 1.98 * light)

    train, valid = splits("regression")
    model, _ = fitted(name, mixed(train), mixed(valid))
    assert model.takes_weights()
    assert abs(np.mean(model.predict(valid.rows) - valid.rows.target)) < 0.5  # unweighted: 2


@pytest.mark.parametrize("name", [*QUICK, "constant"])
def test_under_mae_it_learns_the_median(name):
    """A fifth of the targets are 10 too high, which moves the mean by 2."""

    def skewed(table):
        return with_rows(
            table, target=table.rows.target + 10 * (np.arange(len(table.rows)) % 5 == 0)
        )

    train, valid = splits("regression")
    model, _ = fitted(name, skewed(train), skewed(valid), metric_name="mae")
    assert abs(np.mean(model.predict(valid.rows) - valid.rows.target)) < 0.8


@each_model
@pytest.mark.parametrize("huge", [1e7, 1e15])
@pytest.mark.slow
def test_under_mae_one_huge_target_does_no_harm(name, huge):
    train, valid = splits("regression")
    spoilt = with_rows(train, target=np.r_[huge, train.rows.target[1:]])
    plain, harmed = (
        MAE.score(
            valid.rows.target, fitted(name, rows, valid, metric_name="mae")[0].predict(valid.rows)
        )
        for rows in (train, spoilt)
    )
    assert harmed < 1.35 * plain


@each_model
def test_it_says_whether_its_cap_cut_it_short(name):
    train, valid = splits("regression")
    (cap,) = {"max_steps", "n_estimators", "max_epochs", "n_epochs"} & QUICK[name].keys()
    model = build(name, train.schema, QUICK[name] | {cap: 2})
    assert model.fit(train, valid, Recorder()).stopped_by_cap
    assert not fitted(name, train, valid, Recorder(time_for=2))[1].stopped_by_cap


@each_model
def test_the_seed_decides_the_result(name):
    train, valid = splits("regression", 200)
    train, valid = (with_rows(t, keys=np.ones_like(t.rows.keys)) for t in (train, valid))
    first, again, other = (
        fitted(name, train, valid, seed=seed)[0].predict(valid.rows) for seed in (1, 1, 2)
    )
    assert np.array_equal(first, again)
    assert not np.array_equal(first, other)


@each_model
def test_out_of_time_keeps_the_best_so_far_and_an_interrupt_has_no_result(name):
    train, valid = splits("regression", 200)
    monitor = Recorder(time_for=3)
    model, outcome = fitted(name, train, valid, monitor)
    assert outcome.steps == 3
    assert score(model, valid) == pytest.approx(min(monitor.curve.values()), rel=1e-4)
    with pytest.raises(Interrupted):
        fitted(name, train, valid, Recorder(interrupt_after=2))


@each_model
def test_infinite_empty_and_constant_columns_and_unseen_categories(name, tmp_path):
    def spoilt(table):
        numeric, keys = table.rows.numeric.copy(), table.rows.keys.copy()
        numeric[numeric[:, 0] > 1, 0], numeric[numeric[:, 0] < -1, 0] = np.inf, -np.inf
        numeric[:, 1], numeric[:, 2], keys[::7] = np.nan, 4.0, MISSING
        return with_rows(table, numeric=numeric, keys=keys)

    train, valid = map(spoilt, splits("binary"))
    model, _ = fitted(name, train, valid)
    model.save(tmp_path)
    model = type(model).load(tmp_path, model.setup)
    assert score(model, valid) < 0.3
    strange = np.array([[np.nan, np.inf, -3e38]], np.float32)
    rows = replace(valid.rows, numeric=strange, keys=category_keys(["new", "newer"])[None])
    assert np.isfinite(model.predict(rows)).all()


@each_model
@pytest.mark.parametrize("task", ["binary", "multiclass"])
@pytest.mark.parametrize("lacking", [0, 1])
@pytest.mark.parametrize(("absent", "metric_name"), [(0, "error"), (-1, "error"), (0, "log_loss")])
@pytest.mark.slow
def test_a_class_may_be_missing_from_either_split(name, task, lacking, absent, metric_name):
    tables = list(splits(task, 200))
    rows, n_classes = tables[lacking].rows, tables[0].schema.n_classes
    tables[lacking] = replace(tables[lacking], rows=rows.take(rows.target != absent % n_classes))
    monitor = Recorder()
    model, outcome = fitted(name, *tables, monitor, metric_name=metric_name)
    predicted = model.predict(tables[1].rows)
    assert predicted.shape[1] == n_classes
    found = metric_named(metric_name).score(tables[1].rows.target, predicted)
    exactly = 1e-6 if metric_name == "error" else 1e-4
    assert found == pytest.approx(monitor.curve[outcome.best_step], rel=exactly)
    if lacking == 0:
        assert predicted[:, absent].max() < 0.5


@each_model
@pytest.mark.parametrize(("centre", "unit"), [(0, 1e-7), (1e12, 1), (0, 1e40)])
@pytest.mark.slow
def test_the_targets_units_do_not_matter(name, centre, unit):
    plain = splits("regression", 300)
    train, valid = (with_rows(t, target=centre + unit * t.rows.target) for t in plain)
    plain_score = score(fitted(name, *plain)[0], plain[1])
    monitor = Recorder()
    model, outcome = fitted(name, train, valid, monitor)
    assert score(model, valid) < 1.5 * plain_score * unit**2
    assert score(model, valid) == pytest.approx(monitor.curve[outcome.best_step], rel=1e-3)


@each_model
@pytest.mark.parametrize("columns", ["numeric", "categorical"])
def test_columns_of_one_kind_are_enough(name, columns):
    def only(table):
        if columns == "numeric":
            table = with_rows(table, keys=table.rows.keys[:, :0])
            return replace(table, schema=replace(table.schema, categorical=()))
        table = with_rows(table, numeric=table.rows.numeric[:, :0])
        return replace(table, schema=replace(table.schema, numeric=()))

    train, valid = map(only, splits("regression"))
    assert score(fitted(name, train, valid)[0], valid) < 0.9 * valid.rows.target.var()


@each_model
@pytest.mark.parametrize("task", TASKS)
def test_a_handful_of_rows_is_enough(name, task):
    train, valid = generated(task, 6), generated(task, 1, seed=1)
    assert np.isfinite(fitted(name, train, valid)[0].predict(valid.rows)).all()


@each_model
def test_the_published_encoding_is_the_one_that_runs(name, tmp_path):
    """It gives every id that was seen once the overall mean, colours included."""
    train, valid = splits("regression", 300)
    keys = train.rows.keys.copy()
    keys[np.argmax(train.rows.target)] = 7
    model, _ = fitted(name, with_rows(train, keys=keys), valid, encoding="published")
    model.save(tmp_path)
    model = type(model).load(tmp_path, model.setup)
    once, never = (with_rows(valid, keys=np.full_like(valid.rows.keys, key)) for key in (7, 8))
    assert np.array_equal(model.predict(once.rows), model.predict(never.rows))
    leak_free, _ = fitted(name, with_rows(train, keys=keys), valid)
    assert not np.array_equal(model.predict(valid.rows), leak_free.predict(valid.rows))


@pytest.mark.parametrize("task", TASKS)
def test_constant_is_the_training_mean(task, tmp_path):
    train, valid = splits(task)
    model, _ = fitted("constant", train, valid)
    model.save(tmp_path)
    predicted = type(model).load(tmp_path, model.setup).predict(valid.rows)
    target = train.rows.target
    expected = target.mean() if task == "regression" else np.bincount(target.astype(int)) / 600
    assert len(predicted) == 300
    np.testing.assert_allclose(predicted, np.broadcast_to(expected, predicted.shape))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "libraries"),
    [
        *[(name, [name]) for name in ("lightgbm", "xgboost", "catboost")],
        ("mgbdt", ["xgboost"]),
        *[(name, ["numba", "torch"]) for name in ("forest", "forest-plus", "node")],
        ("sklearn.tree:DecisionTreeClassifier", []),
    ],
)
def test_a_model_imports_no_other_models_library(name, libraries, tmp_path):
    code = f"""
import pathlib, sys
from tests.models.test_contract import fitted, splits
fitted({name!r}, *splits("binary"), metric_name="auc")[0].save(pathlib.Path({str(tmp_path)!r}))
print(*sorted({{"torch", "numba", "lightgbm", "xgboost", "catboost"}} & set(sys.modules)))
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout.split() == libraries
