"""Columns by which a model could know a training row's group or moment."""

from dataclasses import replace

import numpy as np
import pytest

from qfbench.core.monitor import Monitor
from qfbench.features.coarsening import SmallModel
from qfbench.features.plan import FeaturePlan, first_rows
from qfbench.features.preprocessing import Preprocessor
from qfbench.features.residuals import Residuals
from qfbench.features.units import Units
from tests.features.tables import in_groups, in_time, undeclared
from tests.models.tables import build, score, with_rows

_BOOSTER = {"n_estimators": 60, "learning_rate": 0.2, "early_stopping_rounds": 10}
MODELS = {
    **dict.fromkeys(["lightgbm", "xgboost", "catboost", "lightgbm-strong"], _BOOSTER),
    "mgbdt": {"max_epochs": 4},
    "forest": {"n_trees": 32, "depth": 3, "max_steps": 200, "learning_rate": 0.05},
    "forest-plus": {"n_trees": 16, "n_layers": 2, "max_steps": 200},
    "mlp": {"d_block": 32, "max_steps": 200},
    "sklearn.tree:DecisionTreeRegressor": {"min_samples_leaf": 40},
}


def plan_of(train, valid, *_):
    return FeaturePlan.make(train, valid, "leak-free")


def fit(name, train, valid, test, params=None):
    model = build(name, train.schema, params or MODELS[name])
    note = model.fit(train, valid, Monitor()).note
    return score(model, test), note


@pytest.mark.parametrize("is_declared", [True, False])
@pytest.mark.parametrize("name", MODELS)
@pytest.mark.slow
def test_noise_that_is_constant_in_each_group_costs_no_model_anything(name, is_declared):
    def outcome(extra):
        tables = in_groups(extra, n_groups=300)
        return fit(name, *(tables if is_declared else map(undeclared, tables)))

    without, _ = outcome(None)
    for extra in "number", "category":
        error, note = outcome(extra)
        assert error <= 1.01 * without and "ignored 'extra'" in note


def test_left_in_such_noise_would_cost_much():
    model = build("lightgbm", in_groups("number")[0].schema, _BOOSTER, encoding="published")
    train, valid, test = in_groups("number", n_groups=300)
    model.fit(train, valid, Monitor())
    assert score(model, test) > 1.03 * fit("lightgbm", train, valid, test)[0]


@pytest.mark.parametrize("extra", ["number", "code", "category", "id"])
@pytest.mark.parametrize(("n_groups", "size"), [(300, 30), (3000, 5)])
def test_each_kind_of_such_noise_is_blanked(extra, n_groups, size):
    tables = in_groups(extra, n_groups=n_groups, size=size, seed=1)
    blank = (2,) if extra in ("number", "code") else (3,)
    assert plan_of(*tables).coarsening.blank == blank
    assert plan_of(*map(undeclared, tables)).coarsening.blank == blank


@pytest.mark.parametrize("extra", ["number", "code", "category"])
def test_a_column_of_the_group_with_a_real_effect_stays(extra):
    tables = in_groups(extra, effect=0.7)
    assert not plan_of(*tables).coarsening.blank
    assert not plan_of(*map(undeclared, tables)).coarsening.blank


def test_so_does_one_that_only_changes_the_effect_of_another():
    tables = [
        with_rows(one, target=one.rows.target + one.rows.numeric[:, [0, 2]].prod(axis=1))
        for one in in_groups("number")
    ]
    assert not plan_of(*tables).coarsening.blank


def test_the_last_column_that_varies_stays():
    tables = [
        with_rows(one, numeric=one.rows.numeric * np.float32([0, 0, 1]), keys=one.rows.keys * 0)
        for one in in_groups("number")
    ]
    assert not plan_of(*tables).coarsening.blank


def test_the_small_model_learns_about_as_well_as_a_booster():
    train, valid, _ = in_groups()
    residuals = Residuals(train.schema, train.rows, valid.rows, Units())
    model, unit = SmallModel(residuals.rows, residuals), np.abs(residuals.rows.target).max() ** 2
    expected, _ = fit("lightgbm", train, valid, valid)
    assert model.losses(()).mean() * unit == pytest.approx(expected, rel=0.05)
    assert model.losses([0]).mean() * unit == pytest.approx(expected + 1, rel=0.1)


def test_a_clock_becomes_a_few_steps_and_later_values_stay():
    train, valid, test = in_time()
    plan = plan_of(train, valid)
    days, steps = train.rows.numeric[:, 1], plan.apply(train.rows).numeric[:, 1]
    assert 8 <= len(set(steps)) <= 9 and np.abs(steps - days).max() < 300 / 8
    assert (np.diff(steps[np.argsort(days)]) >= 0).all()
    assert np.array_equal(plan.apply(test.rows).numeric, test.rows.numeric)


def test_a_clock_goes_if_the_last_level_misleads():
    train, valid, _ = in_time()
    low_season = with_rows(train, target=train.rows.target - 3 * (train.rows.time > 240))
    assert plan_of(low_season, valid).coarsening.blank == (1,)
    lasting = with_rows(valid, target=valid.rows.target - 3)
    assert not plan_of(low_season, lasting).coarsening.blank


def test_a_steady_trend_gets_a_short_last_step_and_a_linear_model_still_follows_it():
    tables = in_time(trend=100)
    ends, _ = plan_of(*tables).coarsening.steps[1]
    assert ends[-1] - ends[-2] <= 4
    assert fit("sklearn.linear_model:Ridge", *tables, {"solver": "svd"})[0] < 0.01 * 100**2 / 12


def test_the_last_step_holds_the_training_rows_outside_the_sample_too(monkeypatch):
    monkeypatch.setattr("qfbench.features.plan._JUDGED_ROWS", 100)
    monkeypatch.setattr("qfbench.features.plan._LEAST_SAMPLE_ROWS", 100)
    train, valid, _ = in_time()
    assert train.rows.numeric[:100, 1].max() < train.rows.numeric[:, 1].max()
    assert len(set(plan_of(train, valid).apply(train.rows).numeric[:, 1])) <= 9


@pytest.mark.parametrize("days_a_value", [1, 50])  # with 50, the first step ends at 0
def test_the_networks_inputs_have_the_same_steps(days_a_value):
    train, valid, test = (
        with_rows(one, numeric=one.rows.numeric // days_a_value) for one in in_time()
    )
    plan = plan_of(train, valid)
    preprocessor = Preprocessor.fit(train, first_rows(train), plan, "leak-free", 0)
    inputs, steps = (
        preprocessor.transform(train.rows, 1)[:, 1],
        plan.apply(train.rows).numeric[:, 1],
    )
    assert len(set(zip(inputs, steps, strict=True))) == len(set(steps)) == len(set(inputs))
    assert set(preprocessor.transform(test.rows, 1)[:, 1]) == {inputs.max()}


def test_validation_rows_of_no_weight_judge_nothing():
    train, valid, _ = in_groups("number")
    weightless = replace(valid, rows=replace(valid.rows, weight=np.zeros(len(valid.rows))))
    assert not plan_of(train, weightless).coarsening.blank
