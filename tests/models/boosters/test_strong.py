"""The boosters that choose their own settings."""

from dataclasses import replace

import numpy as np
import pytest

from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.features import cross_search
from qfbench.features.crosses import Crosses
from qfbench.models.boosters.base import Booster
from qfbench.models.boosters.strong import (
    Size,
    Strong,
    catboost_tries,
    lightgbm_tries,
    xgboost_tries,
)
from tests.features.tables import in_time, timetable
from tests.models.tables import Recorder, build, score, splits, with_rows

TRIES = {"lightgbm": lightgbm_tries, "xgboost": xgboost_tries, "catboost": catboost_tries}


def fitted(library, train, valid, params=None, **recorder):
    model, monitor = build(f"{library}-strong", train.schema, params), Recorder(**recorder)
    return model, model.fit(train, valid, monitor), monitor


def tries(library, n_rows=600):
    return TRIES[library](Size(n_rows, 3, has_classes=False))


def among(settings, params):
    return any(all(params[k] == pytest.approx(v) for k, v in one.items()) for one in settings)


@pytest.mark.parametrize("library", TRIES)
def test_a_noisy_table_is_tried_with_smaller_trees_and_the_record_has_the_best(
    library, monkeypatch
):
    choices = Strong._feature_choices
    monkeypatch.setattr(
        Strong, "_feature_choices", lambda *x: [max(choices(*x), key=lambda one: one.most_levels)]
    )
    train, valid = splits("regression", 2000, noise=3)
    model, outcome, monitor = fitted(library, train, valid)
    first, smaller = tries(library, 2000)
    assert among([first, *smaller] if library == "catboost" else smaller, outcome.params)
    assert outcome.steps > outcome.best_step + 100 or not among([first], outcome.params)
    assert list(monitor.curve) == list(range(1, outcome.steps + 1))
    assert monitor.curve[outcome.best_step] == min(monitor.curve.values())
    assert score(model, valid) == pytest.approx(min(monitor.curve.values()), rel=1e-4)


def test_a_table_that_teaches_for_long_gets_a_lower_rate():
    train, _ = splits("regression", noise=0)
    train = with_rows(train, keys=train.rows.keys[:, [0, 0]])  # no id, so one choice of features
    _, outcome, monitor = fitted("lightgbm", train, train, {"n_estimators": 400})
    assert outcome.steps == 800 and monitor.curve[410] > monitor.curve[10]
    assert among([tries("lightgbm").first], outcome.params) and outcome.best_step == 400


def test_no_try_begins_once_the_time_is_over():
    _, outcome, _ = fitted("lightgbm", *splits("regression"), time_for=5)
    assert outcome.steps == 5 and among([tries("lightgbm").first], outcome.params)


def test_the_users_params_overrule_under_any_spelling():
    _, outcome, _ = fitted("lightgbm", *splits("regression"), {"eta": 0.3, "max_leaves": 5})
    assert (outcome.params["learning_rate"], outcome.params["num_leaves"]) == (0.3, 5)


@pytest.mark.parametrize("library", TRIES)
def test_trees_and_rate_grow_with_the_table(library):
    short, long = (tries(library, n_rows).first for n_rows in (2000, 2_000_000))
    (size,) = {"num_leaves", "max_depth", "depth"} & short.keys()
    assert short[size] < long[size] and short["learning_rate"] < long["learning_rate"]


def test_it_does_not_diverge_where_the_plain_one_does():
    """Classes that can be told apart, of which some are very rare."""
    x = np.random.default_rng(0).random((6000, 2), np.float32)
    target = np.digitize(x[:, 0] * x[:, 1], [0.2, 0.5, 0.8, 0.85, 0.9, 0.93]).astype(float)
    schema = Schema("multiclass", ("a", "b"), classes=tuple("abcdefg"))
    table = MemoryTable(schema, Rows(x, np.empty((6000, 0), np.uint64), target))
    params = {"n_estimators": 80, "early_stopping_rounds": None, "learning_rate": 0.2}
    last = {}
    for name in "lightgbm", "lightgbm-strong":
        monitor = Recorder()
        build(name, schema, params).fit(table, table, monitor)
        last[name] = monitor.curve[80]
    assert last["lightgbm-strong"] < 0.01 < 0.1 < last["lightgbm"]


def test_no_try_begins_without_the_time_to_prepare_its_rows(monkeypatch):
    began = []
    fit_features = Booster._fit_features
    monkeypatch.setattr(Booster, "_fit_features", lambda *x: began.append(1) or fit_features(*x))

    class SlowStart(Recorder):
        def seconds_left(self):
            return 15 if began else 25

    train, valid = splits("regression", noise=3)
    outcome = build("lightgbm-strong", train.schema).fit(train, valid, SlowStart())
    assert among([tries("lightgbm").first], outcome.params)
    assert outcome.steps == outcome.best_step + 100


def test_a_null_gives_the_librarys_default_and_no_try_rules_out_a_users_choice():
    assert fitted("lightgbm", *splits("binary"), {"reg_lambda": None})[1].params["lambda_l2"] == 0
    build("xgboost-strong", splits("binary")[0].schema, {"tree_method": "exact"}).check()


@pytest.mark.parametrize("library", TRIES)
def test_crosses_are_sought_once_and_kept_where_they_validate_better(
    library, monkeypatch, tmp_path
):
    searches, search = [], cross_search.find_crosses
    monkeypatch.setattr(cross_search, "find_crosses", lambda *x: searches.append(1) or search(*x))
    train, valid = timetable(), timetable(2000, seed=1)
    model, outcome, monitor = fitted(library, train, valid, {"n_estimators": 30})
    assert outcome.note == "it kept target means and crosses" and searches == [1]
    assert score(model, valid) < 0.5 * monitor.curve[30] and outcome.steps > 60
    model.save(tmp_path)
    loaded = type(model).load(tmp_path, model.setup)
    assert np.array_equal(loaded.predict(valid.rows), model.predict(valid.rows))


def test_native_categories_are_kept_where_they_validate_better(monkeypatch):
    """An id changes the sign of a slope, which its mean cannot show."""
    monkeypatch.setattr(cross_search, "find_crosses", lambda *_: Crosses())
    tables = splits("regression", 1500)
    train, valid = (
        with_rows(one, target=one.rows.numeric[:, 0] * np.where(one.rows.keys[:, 1] % 2, 1, -1))
        for one in tables
    )
    assert fitted("lightgbm", train, valid)[1].note == "it kept the library's own categories"


def test_under_a_limit_features_that_are_behind_get_only_a_share_of_the_time():
    class RoundASecond(Recorder):
        def seconds_left(self):
            return 200 - len(self.curve)

    train, valid, monitor = timetable(), timetable(2000, seed=1), RoundASecond(time_for=200)
    outcome = build("lightgbm-strong", train.schema).fit(train, valid, monitor)
    plain = build("lightgbm", train.schema, tries("lightgbm", 20_000).first)
    plain.fit(train, valid, alone := Recorder(time_for=32))
    assert [monitor.curve[step] for step in (1, 31)] == [alone.curve[1], alone.curve[31]]
    assert monitor.curve[32] != alone.curve[32] and monitor.curve[100] < 0.5 * alone.curve[30]
    assert outcome.note == "it kept target means and crosses"


def test_catboost_takes_its_statistics_in_the_order_of_time():
    train, valid, _ = in_time(3000)
    params, order = (
        {"n_estimators": 10, "boosting_type": "Plain"},
        np.argsort(train.rows.time, kind="stable"),
    )
    predictions = []
    for table in train, replace(train, rows=train.rows.take(order)):
        model = build("catboost", train.schema, params)
        assert model.fit(table, valid, Recorder()).params["has_time"] is True
        predictions.append(model.predict(valid.rows))
    assert predictions[0] == pytest.approx(predictions[1])
    plain = build("catboost", train.schema, params | {"has_time": False})
    plain.fit(train, valid, Recorder())
    assert plain.predict(valid.rows) != pytest.approx(predictions[0])


def test_features_that_are_the_same_are_tried_once():
    """LightGBM gets an id with so many values as its target mean in either case."""
    tables = splits("regression", 2000)
    many = [
        np.arange(len(one.rows), dtype=np.uint64)[:, None] % np.uint64([4, 400]) for one in tables
    ]
    train, valid = (with_rows(one, keys=keys) for one, keys in zip(tables, many, strict=True))
    assert fitted("lightgbm", train, valid, {"n_estimators": 5})[1].note == ""
    assert "it kept" in fitted("catboost", train, valid, {"n_estimators": 5})[1].note
