"""A parameter reaches the column or the class that the user meant."""

from dataclasses import replace

import numpy as np
import pytest

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.models.base import Setup
from qfbench.models.per_column import translated
from qfbench.task.columns import category_keys
from tests.models.tables import build

COLUMNS = "region", "a", "b", "sold"
SCHEMA = Schema("regression", ("a", "b", "sold (year)", "sold (day)"), ("region",))
SOURCES = [*SCHEMA.numeric, "region", "region"]
HISTOGRAM = "sklearn.ensemble:HistGradientBoostingRegressor"


def wavy(seed):
    """The target rises and falls in both a and b, and more so in one region."""
    random = np.random.default_rng(seed)
    numeric, region = (
        random.uniform(-3, 3, (600, 4)).astype(np.float32),
        random.integers(3, size=600),
    )
    target = numeric[:, 0] + 2 * np.sin(2 * numeric[:, :2]).sum(1) * (1 + region)
    return MemoryTable(SCHEMA, Rows(numeric, category_keys(region.astype(str))[:, None], target))


def steps_along(model, column):
    """(rows, values - 1): how the predictions change as one column rises."""
    rows = wavy(2).rows.take(np.arange(20).repeat(25))
    rows.numeric[:, column] = np.tile(np.linspace(-3, 3, 25), 20)
    return np.diff(model.predict(rows).reshape(20, 25))


def fitted(name, params, **setup):
    rounds = {} if ":" in name else {"n_estimators": 15, "learning_rate": 0.3}
    model = build(name, SCHEMA, rounds | params, columns=COLUMNS, **setup)
    model.check()
    return model, model.fit(wavy(0), wavy(1), Monitor())


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("lightgbm", {"monotone_constraints": [0, 1, 0, 0]}),
        ("lightgbm-strong", {"mc": {"a": 1}}),
        ("xgboost", {"monotone_constraints": "(0,1,0,0)"}),
        ("catboost", {"monotone_constraints": {"a": 1}}),
        (HISTOGRAM, {"monotonic_cst": [0, 1, 0, 0], "max_iter": 15}),
        ("sklearn.tree:DecisionTreeRegressor", {"monotonic_cst": {"a": 1}, "scaled_input": True}),
        ("xgboost:XGBRegressor", {"monotone_constraints": {"a": 1}, "n_estimators": 15}),
    ],
)
def test_predictions_are_monotone_in_the_named_column_alone(name, params):
    model, outcome = fitted(name, params)
    assert steps_along(model, 0).min() >= -1e-6 and steps_along(model, 0).max() > 0
    assert steps_along(model, 1).min() < -0.1
    assert params.items() <= outcome.params.items()
    assert ("no feature crosses" in outcome.note) == name.endswith("strong")


def test_an_ignored_column_has_no_effect():
    model, _ = fitted("catboost", {"ignored_features": ["a"]})
    assert not steps_along(model, 0).any() and steps_along(model, 1).any()


@pytest.mark.parametrize(
    ("key", "given", "expected"),
    [
        ("feature_contri", [0.5, 1, 0, 2], [1, 0, 2, 2, 0.5, 0.5]),
        ("max_bin_by_feature", {"b": 9}, [255, 9, 255, 255, 255, 255]),
        ("feature_weights", {"0": 3}, [1, 1, 1, 1, 3, 3]),
        ("interaction_constraints", [["region", "a"], ["sold"]], [[4, 5, 0], [2, 3]]),
        ("interaction_constraints", "[[0, 1], [2]]", [[4, 5, 0], [1]]),
        ("interaction_cst", "pairwise", "pairwise"),
        ("ignored_features", "region", [4, 5]),
        ("categorical_features", [2], [1]),
        ("categorical_features", [False, True, False, False], [True, *[False] * 5]),
        ("per_float_feature_quantization", ["b:border_count=9"], ["1:border_count=9"]),
    ],
)
def test_the_users_columns_become_those_of_the_matrix(key, given, expected):
    assert translated({key: given}, Setup(SCHEMA, columns=COLUMNS), SOURCES) == {key: expected}


@pytest.mark.parametrize(
    ("given", "setup", "words"),
    [
        ({"region": 1}, {}, "'region' holds categories"),
        ({"sold": 1}, {}, "'sold' holds dates"),
        ({"aa": 1}, {}, "unknown column 'aa'"),
        ({"a": 2}, {}, "1, 0 or -1"),
        ([0, 1, 0], {}, "list 4 values in the order region, a, b, sold"),
        ([1, 0, 0, 0, 0], {"columns": ()}, "name each column"),
        ({"a": 1}, {"encoding": "crossed"}, "a cross"),
    ],
)
@pytest.mark.parametrize(("name", "key"), [("lightgbm", "mc"), (HISTOGRAM, "monotonic_cst")])
def test_what_cannot_be_kept_is_refused_before_any_run(name, key, given, setup, words):
    with pytest.raises(InputError, match=words):
        build(name, SCHEMA, {key: given}, **{"columns": COLUMNS} | setup).check()


@pytest.mark.parametrize(
    ("name", "params", "metric"),
    [
        ("xgboost", {"monotone_constraints": {"a": 1}}, "mae"),
        ("lightgbm", {"monotone_constraints": {"a": 1}}, "mae"),
        ("lightgbm", {"monotone_constraints": {"a": 1}, "linear_tree": True}, "mse"),
        (HISTOGRAM, {"monotonic_cst": {"a": 1}, "loss": "absolute_error"}, "mse"),
    ],
)
def test_leaves_that_would_break_a_constraint_are_refused(name, params, metric):
    with pytest.raises(InputError, match="would break it"):
        fitted(name, params, metric_name=metric)


def test_a_number_is_never_a_name_in_one_group_and_a_place_in_another():
    setup, key = Setup(Schema("regression", ("1", "2", "3", "4"))), "interaction_constraints"
    assert translated({key: [[1, 2], [3, 4]]}, setup) == {key: [[0, 1], [2, 3]]}
    with pytest.raises(InputError, match="unknown column '0'"):
        translated({key: [[0, 1], [2, 3]]}, setup)


def test_classes_are_named_or_listed_in_sorted_order():
    def weights(classes, **params):
        return translated(params, Setup(replace(SCHEMA, task="binary", classes=classes)))

    assert weights(("legit", "fraud"), class_weights={"fraud": 9}) == {"class_weights": [1, 9]}
    assert weights(("2", "1"), class_weight={1: 9}) == {"class_weight": {0: 1, 1: 9}}
    assert weights(("2", "10"), class_weights=[1, 9]) == {"class_weights": [1, 9]}
    with pytest.raises(InputError, match="name each class"):
        weights(("legit", "fraud"), class_weights=[9, 1])
