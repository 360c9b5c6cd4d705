"""What `check` refuses, and that what it accepts takes effect."""

import numpy as np
import pytest
from catboost.utils import get_gpu_device_count

from qfbench.core.errors import InputError
from qfbench.models.registry import model_spec
from tests.models.tables import Recorder, build, generated, splits

BOOSTERS = ["lightgbm", "xgboost", "catboost"]


def check(name, params, task="regression", **setup):
    build(name, generated(task, 5).schema, params, **setup).check()


def fit(name, params):
    train, valid = splits("regression", 200)
    columns = (*train.schema.numeric, *train.schema.categorical)
    model = build(name, train.schema, params, columns=columns)
    model.check()
    outcome = model.fit(train, valid, Recorder())
    return outcome, model.predict(valid.rows)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("lightgbm", {"num_leafs": 5}, "Did you mean 'num_lea"),
        ("xgboost", {"max_dept": 5}, "Did you mean 'max_depth'"),
        ("catboost", {"l2_leaf_regs": 5}, "Did you mean 'l2_leaf_reg'"),
        ("mgbdt", {"width": [5]}, "Did you mean 'widths'"),
        ("constant", {"depth": 5}, "no parameters"),
        *[(name, {"learning_rate": -1}, "learning.rate|eta") for name in [*BOOSTERS, "mgbdt"]],
        *[(name, {"learning_rate": "fast"}, "fast|learning_rate") for name in BOOSTERS],
        *[(name, {"learning_rate": 0}, "learning.rate") for name in BOOSTERS],
        *[(name, {"learning_rate": float("nan")}, "finite") for name in BOOSTERS],
        *[(name, {"learning_rate": 0.1, "eta": 0.2}, "the same") for name in BOOSTERS],
        *[(name, {"n_estimators": 5, "num_boost_round": 6}, "the same") for name in BOOSTERS],
        *[(name, {"random_state": 1}, "`seeds`") for name in BOOSTERS],
        *[(name, {"max_depth": 2.5}, "depth") for name in BOOSTERS],
        ("lightgbm", {"num_round": 0}, "num_round must be a whole number"),
        ("xgboost", {"n_estimators": None}, "n_estimators must be a whole number"),
        ("catboost", {"od_wait": True}, "od_wait must be a whole number"),
        ("lightgbm", {"n_jobs": 4}, "`threads`"),
        ("lightgbm", {"metric": "auc"}, "one rule"),
        ("lightgbm", {"subsample": 0.5}, "subsample has no effect without `bagging_freq"),
        ("lightgbm", {"drop_rate": 0.5}, "dart"),
        ("lightgbm", {"is_unbalance": True}, "no effect"),
        ("lightgbm", {"two_round": True}, "no effect"),
        ("lightgbm", {"objective": "binary"}, "does not suit a regression"),
        ("lightgbm", {"objective": "regression:l2"}, "does not suit.*Choose from"),
        ("lightgbm", {"boosting": "dart"}, "early_stopping_rounds: null"),
        ("lightgbm", {"num_leaves": 1}, "num_leaves"),
        ("lightgbm", {"max_bin": [3, 4]}, "max_bin"),
        ("xgboost", {"booster": "dart"}, "early_stopping_rounds: null"),
        ("xgboost", {"rate_drop": 0.5}, "early_stopping_rounds: null"),
        ("xgboost", {"huber_slope": 0.5, "verbosity": 0}, "huber_slope.* has no effect"),
        ("xgboost", {"huber_slope": 2}, "huber_slope.* has no effect"),
        ("xgboost", {"max_depth": [3, 4]}, "single value"),
        ("xgboost", {"objective": "rank:ndcg"}, "does not suit"),
        ("catboost", {"min_data_in_leaf": 9}, "grow_policy"),
        ("catboost", {"bagging_temperature": 3}, "Bayesian"),
        ("catboost", {"depth": 17}, "depth"),
        ("catboost", {"loss_function": "Logloss"}, "does not suit"),
        ("catboost", {"scale_pos_weight": 3}, "weight"),
        ("mgbdt", {"widths": []}, "widths should have at least 1"),
        ("mgbdt", {"depth": 0}, "depth should be greater than or equal to 1, not 0"),
    ],
)
def test_refused(name, params, message):
    with pytest.raises(InputError, match=message) as refusal:
        check(name, params)
    assert "\n" not in str(refusal.value)
    assert ".cpp" not in str(refusal.value)


@pytest.mark.skipif(get_gpu_device_count() > 0, reason="there is a GPU")
@pytest.mark.parametrize("name", BOOSTERS)
def test_a_missing_gpu_is_refused(name):
    with pytest.raises(InputError, match=r"GPU|CUDA"):
        check(name, {}, device="cuda")


@pytest.mark.parametrize(
    ("name", "key"),
    [
        *[(name, key) for name in BOOSTERS for key in ("n_estimators", "num_boost_round")],
        ("lightgbm", "num_iterations"),
        ("lightgbm", "max_iter"),
        ("xgboost", "num_round"),
        ("catboost", "iterations"),
    ],
)
def test_rounds_under_any_spelling(name, key):
    outcome, _ = fit(name, {key: 3})
    assert outcome.steps == outcome.params[key] == outcome.params["n_estimators"] == 3


@pytest.mark.parametrize(
    ("name", "key"),
    [
        ("lightgbm", "n_iter_no_change"),
        ("xgboost", "early_stopping_rounds"),
        ("catboost", "od_wait"),
    ],
)
def test_patience_under_any_spelling(name, key):
    outcome, _ = fit(name, {key: 4, "learning_rate": 0.5})
    assert outcome.steps - outcome.best_step == outcome.params["early_stopping_rounds"] == 4


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("lightgbm", {"subsample": 0.5, "subsample_freq": 1}),
        ("lightgbm", {"max_bin": 4}),
        ("lightgbm", {"min_child_samples": 2}),
        ("lightgbm", {"linear_tree": True}),
        ("lightgbm", {"objective": "huber", "alpha": 0.1}),
        ("lightgbm", {"boosting": "dart", "early_stopping_rounds": None, "skip_drop": 0}),
        ("lightgbm", {"monotone_constraints": [-1, 0, 0, 0, 0]}),
        ("xgboost", {"max_bin": 4}),
        ("xgboost", {"lambda": 50}),
        ("xgboost", {"tree_method": "exact"}),
        ("xgboost", {"tree_method": "approx", "max_bin": 8}),
        ("xgboost", {"objective": "reg:pseudohubererror", "huber_slope": 2}),
        ("xgboost", {"booster": "dart", "early_stopping_rounds": None, "rate_drop": 0.5}),
        ("xgboost", {"monotone_constraints": [-1, 0, 0, 0, 0]}),
        ("xgboost", {"interaction_constraints": [[0], [1, 2]]}),
        ("catboost", {"loss_function": "MAE"}),
        ("catboost", {"objective": "Huber:delta=0.1"}),
        ("catboost", {"ignored_features": [0]}),
        ("catboost", {"one_hot_max_size": 10}),
        ("catboost", {"grow_policy": "Depthwise", "min_data_in_leaf": 20}),
        ("catboost", {"boosting_type": "Ordered", "verbose": 0}),
    ],
)
def test_accepted_parameters_change_the_model_and_are_recorded(name, params):
    outcome, predicted = fit(name, {"n_estimators": 6} | params)
    assert not np.allclose(predicted, fit(name, {"n_estimators": 6})[1])
    assert params.items() <= outcome.params.items()


@pytest.mark.parametrize("name", [*BOOSTERS, "mgbdt"])
@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_both_ends_of_the_default_search_space_are_accepted(name, task):
    space = model_spec(name).space
    assert len(space) >= 4
    for index, end in ((0, "low"), (-1, "high")):
        point = {key: x[index] if isinstance(x, list) else x[end] for key, x in space.items()}
        check(name, point, task)


def test_catboosts_rules_follow_the_device():
    schema = splits("binary", 20)[0].schema
    on_gpu = build(
        "catboost", schema, {"gpu_ram_part": 0.5, "bagging_temperature": 2}, device="cuda"
    )
    assert on_gpu._read_params()["task_type"] == "GPU"
    with pytest.raises(InputError, match="bootstrap_type: MVS"):
        build("catboost", schema, {"mvs_reg": 1}, device="cuda")._read_params()
