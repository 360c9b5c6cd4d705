"""The boosters that choose their own settings."""

import numpy as np
import pytest

from qfbench.models.boosters.strong_settings import (
    Size,
    catboost_tries,
    lightgbm_tries,
    xgboost_tries,
)
from qfbench.task.table import MemoryTable, Rows, Schema
from tests.models.tables import Recorder, build, score, splits

TRIES = {"lightgbm": lightgbm_tries, "xgboost": xgboost_tries, "catboost": catboost_tries}


def fitted(library, train, valid, params=None, **recorder):
    model, monitor = build(f"{library}-strong", train.schema, params), Recorder(**recorder)
    return model, model.fit(train, valid, monitor), monitor


def tries(library, n_rows=600):
    return TRIES[library](Size(n_rows, 3, has_classes=False))


def among(settings, params):
    return any(all(params[k] == pytest.approx(v) for k, v in one.items()) for one in settings)


@pytest.mark.parametrize("library", TRIES)
def test_a_noisy_table_is_tried_with_smaller_trees_and_the_record_has_the_best(library):
    train, valid = splits("regression", 2000, noise=3)
    model, outcome, monitor = fitted(library, train, valid)
    first, _, smaller = tries(library, 2000)
    assert among([first, *smaller] if library == "catboost" else smaller, outcome.params)
    assert outcome.steps > outcome.best_step + 100 or not among([first], outcome.params)
    assert list(monitor.curve) == list(range(1, outcome.steps + 1))
    assert monitor.curve[outcome.best_step] == min(monitor.curve.values())
    assert score(model, valid) == pytest.approx(min(monitor.curve.values()), rel=1e-4)


def test_a_table_that_teaches_for_long_gets_a_lower_rate():
    train, _ = splits("regression", noise=0)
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


def test_no_try_begins_without_the_time_to_prepare_its_rows():
    first_answer = iter([25])

    class SlowStart(Recorder):
        def seconds_left(self):
            return next(first_answer, 15)

    train, valid = splits("regression", noise=3)
    outcome = build("lightgbm-strong", train.schema).fit(train, valid, SlowStart())
    assert among([tries("lightgbm").first], outcome.params)
    assert outcome.steps == outcome.best_step + 100


def test_a_null_gives_the_librarys_default_and_no_try_rules_out_a_users_choice():
    assert fitted("lightgbm", *splits("binary"), {"reg_lambda": None})[1].params["lambda_l2"] == 0
    build("xgboost-strong", splits("binary")[0].schema, {"tree_method": "exact"}).check()
