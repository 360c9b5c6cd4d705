"""Training a fitted model again on more rows, without validation."""

import math
from dataclasses import replace

import numpy as np
import pytest

from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.features.plan import FeaturePlan
from qfbench.models.base import MoreRows
from qfbench.task.columns import category_keys
from tests.models.tables import Recorder, build, generated, score, splits, with_rows
from tests.models.test_contract import QUICK, TASKS, each_model, fitted, with_labels


def more_rows(outcome, *tables):
    rows = Rows.join([table.rows for table in tables])
    rows = rows.take(np.random.default_rng(0).permutation(len(rows)))
    whole, cut = replace(tables[0], rows=rows), len(rows) // 10
    parts = [replace(whole, rows=rows.take(part)) for part in (slice(cut, None), slice(cut))]
    return MoreRows(whole, len(rows) / len(tables[0].rows), outcome, lambda: parts)


def of_new_ids(table):
    """The same rows, under ids that the first training rows do not have."""
    keys = table.rows.keys.copy()
    keys[:, 1] = category_keys([f"new {key}" for key in keys[:, 1]])
    return with_rows(table, keys=keys)


@pytest.mark.parametrize("name", [*QUICK, "sklearn.linear_model:Ridge"])
def test_it_learns_the_categories_that_only_the_added_rows_have(name):
    train, valid = splits("regression", 800)
    added, test = (of_new_ids(generated("regression", 800, seed=seed)) for seed in (2, 3))
    model, outcome = fitted(name, train, valid)
    before = score(model, test)
    model.refit(more_rows(outcome, train, added), Monitor())
    assert score(model, test) < before - 0.07  # an id is worth 0.25


@each_model
@pytest.mark.parametrize("task", TASKS)
@pytest.mark.slow
def test_a_loaded_model_refits_as_the_fitted_one_does(name, task, tmp_path):
    train, valid = map(with_labels, splits(task, 300))  # weights and groups
    model, outcome = fitted(name, train, valid, metric_name="auc" if task == "binary" else None)
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, model.setup)
    for one in model, loaded:
        one.refit(more_rows(outcome, train, valid), Monitor())
    np.testing.assert_allclose(loaded.predict(valid.rows), model.predict(valid.rows), atol=1e-6)
    (again := tmp_path / "again").mkdir()
    model.save(again)
    reloaded = type(model).load(again, model.setup)
    assert np.array_equal(reloaded.predict(valid.rows), model.predict(valid.rows))


@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "catboost", "mgbdt", "forest", "mlp"])
def test_steps_grow_with_the_rows_and_rounds_with_their_root(name):
    train, valid = splits("regression", 200)
    model, outcome = fitted(name, train, valid)
    more = more_rows(replace(outcome, best_step=6), *[train] * 4)
    assert model.refit(more, Monitor()).best_step == (24 if name in ("forest", "mlp") else 12)


@pytest.mark.parametrize("name", ["catboost", "lightgbm-strong", "xgboost-strong"])
def test_what_a_booster_chose_is_not_chosen_again(name):
    train, valid = splits("binary", 300, noise=2)
    model = build(name, train.schema, {"n_estimators": 400, "early_stopping_rounds": 5})
    first = model.fit(train, valid, Recorder())
    again = model.refit(more_rows(first, train, valid), Monitor())
    for key in {"learning_rate", "num_leaves", "max_depth", "depth"} & first.params.keys():
        assert again.params[key] == first.params[key]
    rounds = first.params.get("kept_rounds", first.best_step)
    assert again.steps == round(rounds * math.sqrt(1.5))


@pytest.mark.slow
def test_a_committee_trains_the_packs_that_it_kept_in_the_same_shares(tmp_path):
    train, valid = splits("regression", 400)
    model = build("forest-plus", train.schema, {"n_packs": 4})
    first = model.fit(train, valid, Monitor())
    kept = [pack for pack in first.params["packs"] if pack["share"]]
    model.save(tmp_path)
    model = type(model).load(tmp_path, model.setup)
    again = model.refit(more_rows(first, train, valid), Monitor())
    assert len(kept) > 1 and again.params["packs"] == kept
    assert again.steps == sum(max(1, round(1.5 * pack["best_step"])) for pack in kept)
    assert model.module.shares.tolist() == pytest.approx([pack["share"] for pack in kept])
    assert score(model, generated("regression", seed=5, noise=0)) < 0.3


def test_an_estimator_that_stops_on_rows_gets_some_that_it_does_not_train_on(monkeypatch):
    train, valid = splits("regression", 300)
    model = build("lightgbm:LGBMRegressor", train.schema, {"n_estimators": 3, "verbose": -1})
    outcome = model.fit(train, valid, Monitor())
    sizes, original = [], model._fit_estimator
    monkeypatch.setattr(
        model, "_fit_estimator", lambda *x: sizes.extend(len(t.rows) for t in x) or original(*x)
    )
    model.refit(more_rows(outcome, train, valid), Monitor())
    assert sizes == [405, 45]


def test_periods_and_the_steps_of_a_clock_reach_the_added_rows():
    random, schema = np.random.default_rng(0), Schema("regression", ("day", "x"))

    def days(first, last):
        day = random.integers(first, last, 20 * (last - first)).astype(np.float32)
        numeric = np.column_stack([day, random.normal(size=len(day))]).astype(np.float32)
        rows = Rows(numeric, np.empty((len(day), 0), np.uint64), numeric[:, 1].astype(float))
        return MemoryTable(schema, replace(rows, time=day.astype(float)))

    plan = FeaturePlan.make(days(0, 300), days(300, 400), "leak-free")
    moved, later = plan.moved_to(days(0, 500)), days(300, 490).rows
    assert plan.units.period_starts[-1] < 300 < 400 < moved.units.period_starts[-1]
    assert len(np.unique(plan.apply(later).numeric[:, 0])) == 190  # which would name each day
    assert len(np.unique(moved.apply(later).numeric[:, 0])) <= 5
