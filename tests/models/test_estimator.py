import sys
import threading
from dataclasses import replace

import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.utils.validation import has_fit_parameter

from qfbench.core.errors import InputError, QfbenchError
from qfbench.models.registry import model_spec
from qfbench.task.metrics import LOG_LOSS
from tests.models.tables import Recorder, build, generated, score, splits, with_rows


def fit(name, task, params=None, tables=None, **setup):
    train, valid = tables or splits(task, 300)
    model = build(name, train.schema, params, **setup)
    model.check()
    return model, model.fit(train, valid, Recorder()), valid


def test_it_predicts_what_the_estimator_predicts_alone():
    train, valid = (
        replace(with_rows(t, keys=t.rows.keys[:, :0]), schema=replace(t.schema, categorical=()))
        for t in splits("regression")
    )
    model, outcome, _ = fit("sklearn.linear_model:Ridge", None, {"alpha": 30}, (train, valid))
    alone = Ridge(alpha=30).fit(train.rows.numeric, train.rows.target)
    np.testing.assert_allclose(model.predict(valid.rows), alone.predict(valid.rows.numeric))
    assert (outcome.params["alpha"], outcome.params["fit_intercept"]) == (30, True)


@pytest.mark.parametrize(
    "name",
    [
        "sklearn.linear_model:LogisticRegression",
        "sklearn.linear_model:RidgeClassifier",  # it has no probabilities
        "sklearn.tree:DecisionTreeClassifier",  # it takes NaN
    ],
)
def test_missing_values_infinities_a_missing_class_and_saving(name, tmp_path):
    train, valid = splits("multiclass", 300)
    train = replace(train, rows=train.rows.take(train.rows.target != 1))
    for table in (train, valid):
        table.rows.numeric[::5, 1], table.rows.numeric[::7, 2] = np.nan, np.inf
    model, _, _ = fit(name, None, tables=(train, valid))
    predicted = model.predict(valid.rows)
    assert predicted[:, 1].max() == 0
    assert score(model, replace(valid, rows=valid.rows.take(valid.rows.target != 1))) < 0.25
    model.save(tmp_path)
    assert np.array_equal(type(model).load(tmp_path, model.setup).predict(valid.rows), predicted)


def test_seed_and_threads_reach_the_estimator_unless_the_user_set_them():
    name = "sklearn.ensemble:RandomForestRegressor"
    ours = fit(name, "regression", {"n_estimators": 2}, seed=7, threads=2)[1].params
    theirs = fit(name, "regression", {"n_estimators": 2, "random_state": 3}, seed=7)[1].params
    assert (ours["random_state"], ours["n_jobs"], theirs["random_state"]) == (7, 2, 3)


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("sklearn.linear_model:Rigde", {}, "Did you mean 'Ridge'"),
        ("sklearn.linear_model.Ridge", {}, "'sklearn.linear_model:Ridge'"),
        ("sklearn.linear:Ridge", {}, "no module 'sklearn.linear'"),
        ("not_installed_anywhere:Model", {}, "PYTHONPATH"),
        ("models/mine.py:Model", {}, "package.module:Class"),
        ("pathlib:Path", {}, "no estimator"),
        ("sklearn.linear_model:Ridge", {"alpah": 1}, "Did you mean 'alpha'"),
        ("sklearn.linear_model:Ridge", {"alpha": -1}, "'alpha' parameter"),
        ("sklearn.linear_model:LogisticRegression", {}, "needs a regressor"),
        ("sklearn.ensemble:VotingRegressor", {}, "estimators"),
    ],
)
def test_refused(name, params, message, monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    with pytest.raises(InputError, match=message):
        build(name, generated("regression", 5).schema, params).check()


def test_the_working_folder_is_searched_last_and_only_when_needed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if entry not in ("", ".")])
    (tmp_path / "broken_on_purpose.py").write_text("import a_package_that_is_missing")
    model_spec("sklearn.linear_model:Ridge").load_class()
    assert str(tmp_path) not in sys.path
    with pytest.raises(InputError, match=r"importing broken_on_purpose failed.*a_package_that"):
        model_spec("broken_on_purpose:Model").load_class()
    assert sys.path[-1] == str(tmp_path)


@pytest.mark.parametrize("held", [lambda x: x, threading.Lock()], ids=["lambda", "lock"])
def test_what_could_not_be_read_back_is_not_saved(held, tmp_path):
    model, _, _ = fit("sklearn.linear_model:Ridge", "regression")
    model._estimator.held_ = held
    with pytest.raises(QfbenchError, match="Keep only arrays"):
        model.save(tmp_path)


class Listener:
    def fit(self, X, y, eval_set=None, eval_sample_weight=None):
        self.rows, self.validation, self.weights = X, eval_set, eval_sample_weight

    def predict(self, X):
        return X[:, 0]


def test_an_estimator_gets_the_validation_rows_where_its_fit_takes_them():
    train, valid = splits("regression")
    model = build(f"{__name__}:Listener", train.schema)
    model.fit(train, with_rows(valid, weight=np.arange(300.0)), Recorder())
    [(rows, target)] = model._estimator.validation
    assert np.array_equal(rows[:, :3], valid.rows.numeric)
    assert np.array_equal(target, valid.rows.target)
    assert np.array_equal(model._estimator.weights, [np.arange(300)])


@pytest.mark.parametrize(
    "name",
    [
        "lightgbm:LGBMClassifier",
        "xgboost:XGBClassifier",
        "sklearn.ensemble:HistGradientBoostingClassifier",
    ],
)
def test_libraries_take_the_validation_rows_as_we_spell_them(name):
    train, valid = splits("binary", 200)
    params = {"early_stopping": True, "max_iter": 5} if "Hist" in name else {"n_estimators": 5}
    model = build(name, train.schema, params)
    model.fit(train, valid, Recorder())
    estimator = model._estimator
    if "Hist" not in name:
        assert len(estimator.evals_result_) == 1
    elif has_fit_parameter(estimator, "X_val"):  # from scikit-learn 1.7
        loss = LOG_LOSS.score(valid.rows.target, model.predict(valid.rows))
        assert -estimator.validation_score_[-1] == pytest.approx(loss, rel=0.02)


def test_an_estimator_can_ask_for_scaled_input(tmp_path):
    train, valid = (
        with_rows(t, numeric=t.rows.numeric * np.float32([1, 1e4, 1])) for t in splits("regression")
    )
    raw, scaled = (
        build("sklearn.svm:SVR", train.schema, {"scaled_input": x}) for x in (False, True)
    )
    for model in raw, scaled:
        model.check()
        model.fit(train, valid, Recorder())
    assert score(scaled, valid) < 0.3 * score(raw, valid)
    scaled.save(tmp_path)
    assert score(type(scaled).load(tmp_path, scaled.setup), valid) == score(scaled, valid)
