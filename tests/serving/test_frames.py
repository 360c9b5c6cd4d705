"""An estimator reads a column alike at `fit` and at `predict`, and its further parameters."""

from concurrent.futures import ThreadPoolExecutor
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import roc_auc_score

from qfbench import ForestClassifier, ForestPlusClassifier, ForestPlusRegressor, ForestRegressor
from qfbench.serving.frames import ColumnPlaces

SMALL = {"n_trees": 16, "depth": 2, "max_steps": 80, "learning_rate": 0.05, "random_state": 0}
RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 2))


def test_columns_that_are_named_by_numbers_are_matched_by_name():
    frame = pd.DataFrame(X)
    model = ForestRegressor(**SMALL).fit(frame, X[:, 0])
    assert np.array_equal(model.predict(frame[[1, 0]]), model.predict(X))
    with pytest.raises(ValueError, match="in fit they were"):
        model.predict(frame.set_axis([5, 6], axis=1))
    mixed = pd.DataFrame({2: X[:, 0], 1: "text", 0: X[:, 1]})
    for fitted_on, given in (mixed, mixed.to_numpy()), (mixed.to_numpy(), mixed):
        assert model.fit(fitted_on, X[:, 0]).score(given, X[:, 0]) > 0.8


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
def test_any_dtype_of_the_same_values_gives_the_same_predictions():
    days = np.datetime64("2024-01-01", "s") + 86_400 * RANDOM.integers(0, 400, 300)
    frame = pd.DataFrame({"day": days, "count": pd.array(RANDOM.integers(0, 9, 300), "Int64")})
    frame = frame.assign(flag=X[:, 0] > 0, wait=pd.to_timedelta(X[:, 1].round(1), "D"))
    frame.loc[0, "day"], frame.loc[1, "count"] = pd.NaT, pd.NA
    frame.loc[2, "day"] = np.datetime64("9999-12-31", "s")
    model = ForestRegressor(**SMALL).fit(frame, X[:, 0])
    texts = frame.astype("string")
    others = frame.to_numpy(), frame.to_numpy().tolist(), frame.astype("category"), texts
    for other in (*others, frame.assign(day=frame.day.dt.date)):
        assert np.array_equal(model.predict(other), model.predict(frame))
    for spoilt in (
        frame.assign(count=frame.day),
        frame.assign(day="soon"),
        frame.assign(day=20240131),
    ):
        with pytest.raises(ValueError, match="in fit, and now"):
            model.predict(spoilt)


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_distinct_numbers_stay_distinct(form, tmp_path):
    days = RANDOM.integers(1, 9, (300, 1))
    near, far = (
        ForestPlusClassifier(**SMALL).fit(form(days + at), days[:, 0] % 2) for at in (300, 20240300)
    )
    far.save(tmp_path / "model")
    found = ForestPlusClassifier.load(tmp_path / "model").predict_proba(form(days + 20240300))
    np.testing.assert_allclose(found, near.predict_proba(form(days + 300)), atol=1e-4)
    with pytest.warns(UserWarning, match="float32 merges"):
        far.fit(form(10**10 * days + RANDOM.integers(0, 5, (300, 1))), days[:, 0] % 2)


def test_fits_in_two_threads_leave_torch_as_it_was():
    def fit(steps):
        return ForestRegressor(**SMALL | {"max_steps": steps}).fit(X, X[:, 0])

    def count_in_a_new_thread():
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(torch.get_num_threads).result()

    before = torch.get_num_threads()
    torch.set_num_threads(3)
    try:
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(fit, [50, 200]))
        assert torch.get_num_threads() == count_in_a_new_thread() == 3
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize("kind", [ForestRegressor, ForestPlusRegressor])
def test_with_nothing_to_learn_it_predicts_the_mean(kind):
    assert set(kind(**SMALL).fit(X, np.full(300, 5.0)).predict(X)) == {5}
    found = kind(**SMALL, patience=None).fit(np.ones_like(X), X[:, 0]).predict(X)
    assert found == pytest.approx(X[:, 0].mean())


def test_importances_are_in_the_callers_order_and_are_saved(tmp_path):
    frame = pd.DataFrame(
        {"word": np.where(X[:, 0] > 0, "a", "b"), "noise": X[::-1, 0], "x": X[:, 1]}
    )
    model = ForestPlusRegressor(**SMALL).fit(frame, 4 * (X[:, 0] > 0) + X[:, 1])
    assert model.feature_importances_ == pytest.approx([0.8, 0, 0.2], abs=0.06)
    model.save(tmp_path / "model")
    loaded = ForestPlusRegressor.load(tmp_path / "model")
    assert np.array_equal(loaded.feature_importances_, model.feature_importances_)


def test_eval_metric_decides_what_is_kept():
    y = X[:, 0] + RANDOM.normal(size=300) > 0
    model = ForestClassifier(**SMALL, eval_metric="auc", validate_every=5)
    model.fit(X[:200], y[:200], eval_set=(X[200:], y[200:]))
    kept = roc_auc_score(y[200:], model.predict_proba(X[200:])[:, 1])
    assert kept == pytest.approx(model.validation_curve_[:, 1].max())
    with pytest.raises(ValueError, match="does not fit"):
        model.set_params(eval_metric="mae").fit(X, y)


def test_class_weight_is_a_weight_for_each_row(tmp_path):
    y = (X[:, 0] > 1).astype(int)
    balanced = {label: 150 / (y == label).sum() for label in (0, 1)}
    expected = (
        ForestClassifier(**SMALL).fit(X, y, sample_weight=[*map(balanced.get, y)]).predict_proba(X)
    )
    for weights in "balanced", balanced:
        model = ForestClassifier(**SMALL, class_weight=weights).fit(X, y)
        np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-5)
    model.save(tmp_path / "model")
    assert ForestClassifier.load(tmp_path / "model").class_weight == balanced


def test_a_gate_on_one_column_has_its_threshold_in_that_columns_units():
    prices = np.exp(X[:, :1] + 8)
    model = ForestRegressor(**SMALL).fit(prices, X[:, 0])
    learner = model._model
    for gate in learner.look_inside(model._columns.read(prices, slice(None))).tree.gates:
        at_rule = model._columns.read(np.array([[gate.rule.value]]), slice(None))
        assert learner.preprocessor.transform(at_rule, 1).item() == pytest.approx(
            gate.threshold, abs=1e-3
        )
        assert gate.rule.above


def keys_of(in_fit, later):
    columns = ColumnPlaces.of(pd.DataFrame({"c": in_fit}))
    return [
        columns.read(pd.DataFrame({"c": x}), slice(None)).keys.tolist() for x in (in_fit, later)
    ]


DAYS = pd.to_datetime(["2024-01-31 00:00", "2024-02-01 09:30", None])
SAME_CATEGORIES = {
    "truths": [
        [1, 0, None],
        [True, False, None],
        ["1.0", "0.0", "nan"],
        ["TRUE", " false", "NA"],
        pd.array([1, 0, None], "Int8"),
        pd.array([True, False, None], "bool[pyarrow]"),
        pd.Series([np.True_, "0", pd.NA], dtype=object),
    ],
    "numbers": [[0.1, 2, None], np.float32([0.1, 2, "nan"]), ["0.10", "2.0", ""]],
    "words": [["Zürich", "a b", None], [" Zu\u0308rich", "a\u00a0b\t", "N/A"]],
    "dates": [DAYS, DAYS.as_unit("s"), ["2024-01-31", "2024-02-01 09:30:00", None]],
    "zones": [DAYS.tz_localize("UTC"), DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo")],
    "durations": [pd.to_timedelta([1, 36, None], "h").as_unit(unit) for unit in ("s", "ns")],
}


@pytest.mark.parametrize("kind", SAME_CATEGORIES)
def test_a_category_is_the_same_in_every_dtype(kind):
    for in_fit, later in product(SAME_CATEGORIES[kind], repeat=2):
        if kind == "truths" and in_fit is SAME_CATEGORIES[kind][-1]:
            continue  # a mix of words and numbers is text, as it is in a file
        fitted, found = keys_of(pd.Series(in_fit).astype("category"), later)
        assert found == fitted and fitted[0] != fitted[1] and fitted[2] == [0], (in_fit, later)


def test_codes_keep_their_zeros_and_a_word_that_fit_saw_is_a_category():
    fitted, found = keys_of(["01", "10", None], [1.0, 10.0, np.nan])
    assert found == fitted
    fitted, found = keys_of(["None", "Mild", None], ["None", "Mild", "NA"])
    assert found == fitted and fitted[0] != [0]


@pytest.mark.filterwarnings("ignore:X does not have valid feature names")
@pytest.mark.parametrize("nothing", [None, np.nan, pd.NaT])
def test_a_column_that_was_empty_in_fit_may_hold_anything(nothing, tmp_path):
    frame = pd.DataFrame({"x": X[:, 0], "note": nothing})
    ForestRegressor(**SMALL | {"max_steps": 2}).fit(frame, X[:, 0]).save(tmp_path / "model")
    model = ForestRegressor.load(tmp_path / "model")
    for value in "text", 5, pd.Timestamp(0, tz="UTC"):
        assert np.array_equal(model.predict(frame.assign(note=value)), model.predict(frame))


@pytest.mark.parametrize("as_category", [False, True])
def test_dates_have_a_zone_in_fit_and_in_predict_or_in_neither(as_category):
    plain, zoned = (pd.DataFrame({"at": x}) for x in (DAYS, DAYS.tz_localize("Asia/Tokyo")))
    for same, other in (plain, zoned), (zoned, plain):
        columns = ColumnPlaces.of(same.astype("category") if as_category else same)
        expected = vars(columns.read(same, slice(None)))
        np.testing.assert_equal(vars(columns.read(same.astype(str), slice(None))), expected)
        for given in other, other.astype(str), other.astype(object):
            with pytest.raises(ValueError, match="time zone in fit"):
                columns.read(given, slice(None))
        with pytest.raises(ValueError, match="held dates in fit"):
            columns.read(np.array([[20240131.0]]), slice(None))


def test_an_estimator_of_a_release_spells_its_categories_as_it_did():
    columns = ColumnPlaces([], [0], [], [], ["c"])
    [(_, texts)] = columns.categories(pd.DataFrame({"c": [True, " red", "1.0", 2.0, "N/A"]}))
    assert texts == ["True", " red", "1.0", "2", "N/A"]
