"""Each library's traps, and that an adapter gives what its library gives when used well."""

import json
import weakref
from dataclasses import replace

import catboost
import lightgbm
import numpy as np
import pandas as pd
import pytest
import xgboost

from qfbench.core.errors import InputError, QfbenchError
from qfbench.models.boosters import lightgbm as lightgbm_adapter
from qfbench.models.features import Encoded
from tests.models.tables import Recorder, build, score, splits, with_rows

BOOSTERS = ["lightgbm", "xgboost", "catboost"]
each_booster = pytest.mark.parametrize("name", BOOSTERS)


def fit(name, params, task="regression", tables=None, monitor=None, **setup):
    train, valid = tables or splits(task, 300)
    model = build(name, train.schema, params, **setup)
    model.check()
    return model, model.fit(train, valid, monitor or Recorder()), valid


def numeric_only(task="regression"):
    return [
        replace(with_rows(t, keys=t.rows.keys[:, :0]), schema=replace(t.schema, categorical=()))
        for t in splits(task, 400)
    ]


@each_booster
@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_predictions_are_those_of_the_best_round(name, task):
    params = {"learning_rate": 0.5, "early_stopping_rounds": 8}
    if name == "catboost":  # below 200 rounds it has other defaults
        params |= {"leaf_estimation_iterations": 1, "max_ctr_complexity": 1}
    tables, monitor = splits(task, 300, noise=1.0), Recorder()
    model, outcome, valid = fit(name, params, tables=tables, monitor=monitor)
    assert outcome.best_step + 8 <= outcome.steps == monitor.most_steps[-1] < 200
    exact = params | {"n_estimators": outcome.best_step, "early_stopping_rounds": None}
    cut_there, _, _ = fit(name, exact, tables=tables)
    np.testing.assert_allclose(model.predict(valid.rows), cut_there.predict(valid.rows), atol=1e-6)


@pytest.mark.parametrize(
    ("name", "params", "keeps_the_last"),
    [
        *((name, {}, False) for name in BOOSTERS),
        ("lightgbm", {"boosting": "dart"}, True),
        ("xgboost", {"booster": "dart", "rate_drop": 0.02}, True),
        ("catboost", {"model_shrink_rate": 0.1}, True),
    ],
)
def test_without_patience_the_best_round_is_kept_unless_later_ones_change_it(
    name, params, keeps_the_last
):
    params = params | {"learning_rate": 0.9, "n_estimators": 40, "early_stopping_rounds": None}
    monitor = Recorder()
    tables = splits("regression", 300, noise=1.0)
    model, outcome, valid = fit(name, params, tables=tables, monitor=monitor)
    best = min(monitor.curve, key=monitor.curve.get)
    assert best < outcome.steps == 40
    assert outcome.best_step == (40 if keeps_the_last else best)
    assert score(model, valid) == pytest.approx(monitor.curve[outcome.best_step], rel=1e-4)


def test_lightgbm_gives_what_the_library_gives_alone():
    tables = numeric_only()
    model, outcome, valid = fit("lightgbm", {"early_stopping_rounds": 10}, tables=tables)
    sets = [lightgbm.Dataset(t.rows.numeric, t.rows.target) for t in tables]
    params = {"objective": "l2", "early_stopping_round": 10, "verbosity": -1, "num_threads": 1}
    alone = lightgbm.train(params, sets[0], 10_000, [sets[1]])
    assert outcome.best_step == alone.best_iteration
    np.testing.assert_allclose(model.predict(valid.rows), alone.predict(valid.rows.numeric))


def test_xgboost_gives_what_the_library_gives_alone_once_told_its_best_round():
    train, valid = tables = numeric_only()
    model, outcome, _ = fit("xgboost", {"early_stopping_rounds": 10}, tables=tables)
    train = replace(train, chunk_rows=1000)  # its quantile sketch depends on the chunks
    model.fit(train, valid, Recorder())
    sets = [xgboost.DMatrix(t.rows.numeric, t.rows.target, nthread=1) for t in tables]
    stopping = {"evals": [(sets[1], "valid")], "early_stopping_rounds": 10, "verbose_eval": False}
    alone = xgboost.train({"nthread": 1}, sets[0], 10_000, **stopping)
    best = alone.predict(sets[1], iteration_range=(0, alone.best_iteration + 1))
    assert not np.allclose(alone.predict(sets[1]), best)
    np.testing.assert_allclose(model.predict(valid.rows), best, atol=1e-6)
    assert outcome.params["learning_rate"] == 0.3


def test_catboost_gives_what_the_library_gives_alone_automatic_rate_included(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    params = {"iterations": 150, "early_stopping_rounds": 5, "depth": 3}
    model, outcome, valid = fit("catboost", params)
    assert list(tmp_path.iterdir()) == []

    def pool(rows):
        frame = pd.DataFrame(rows.numeric)
        frame[[3, 4]] = rows.keys.view(np.int64)
        return catboost.Pool(frame, rows.target.astype(np.float32), cat_features=[3, 4])

    alone = catboost.CatBoostRegressor(**params, thread_count=1, silent=True)
    alone.fit(pool(splits("regression", 300)[0].rows), eval_set=pool(valid.rows))
    assert (tmp_path / "catboost_info").is_dir()
    assert outcome.params["learning_rate"] == alone.get_all_params()["learning_rate"]
    assert outcome.best_step == alone.best_iteration_ + 1
    np.testing.assert_allclose(model.predict(valid.rows), alone.predict(pool(valid.rows)))


def test_the_record_shows_how_other_parameters_move_catboosts_rate():
    def rate(params):
        return fit("catboost", params, monitor=Recorder(time_for=1))[1].params["learning_rate"]

    assert rate({}) < rate({"iterations": 500})
    assert rate({"l2_leaf_reg": 5}) == pytest.approx(0.03)


def test_catboost_bins_as_it_is_told():
    params = {"iterations": 10, "max_bin": 2}
    model, outcome, _ = fit("catboost", params, tables=numeric_only())
    assert max(map(len, model._trees.get_borders().values())) == 2
    assert outcome.params["border_count"] == outcome.params["max_bin"] == 2


@each_booster
def test_weighing_a_class_leaves_the_curve_the_plain_error_rate(name):
    monitor = Recorder()
    params = {"n_estimators": 10, "scale_pos_weight": 9}
    model, outcome, valid = fit(name, params, "binary", monitor=monitor)
    assert monitor.curve[outcome.best_step] == pytest.approx(score(model, valid))


@pytest.mark.parametrize(
    ("name", "weighing"),
    [
        *((name, {"scale_pos_weight": 9}) for name in BOOSTERS),
        ("lightgbm", {"is_unbalance": True}),
        ("catboost", {"auto_class_weights": "Balanced"}),
        ("catboost", {"class_weights": [0.2, 2]}),
    ],
)
def test_under_log_loss_the_weight_of_a_class_is_divided_out(name, weighing, tmp_path):
    def rare(table):
        schema = replace(table.schema, task="binary", classes=("no", "yes"))
        return replace(with_rows(table, target=(table.rows.target > 2) * 1.0), schema=schema)

    tables = [rare(table) for table in splits("regression", 4000, noise=1.0)]
    params = weighing | {"n_estimators": 40, "max_depth": 2, "learning_rate": 0.3}
    model, outcome, valid = fit(name, params, tables=tables, metric_name="log_loss")
    model.save(tmp_path)
    predicted = type(model).load(tmp_path, model.setup).predict(valid.rows)[:, 1]
    assert outcome.best_step > 5
    assert predicted.mean() == pytest.approx(valid.rows.target.mean(), rel=0.3)
    as_asked = fit(name, params, tables=tables, metric_name="auc")[0].predict(valid.rows)[:, 1]
    assert as_asked.mean() > 2 * valid.rows.target.mean()


@pytest.mark.parametrize(
    ("name", "absolute", "squared"),
    [
        ("lightgbm", "regression_l1", "regression"),
        ("xgboost", "reg:absoluteerror", "reg:squarederror"),
        ("catboost", "MAE", "RMSE"),
    ],
)
def test_under_mae_the_objective_is_absolute_unless_one_is_given(name, absolute, squared):
    for given, expected in ({}, absolute), ({"objective": squared}, squared):
        _, outcome, _ = fit(name, given | {"n_estimators": 2}, metric_name="mae")
        assert outcome.params["objective"] == expected


def test_lightgbm_is_column_wise_unless_told():
    assert fit("lightgbm", {"num_round": 1})[1].params["force_col_wise"] is True
    told = fit("lightgbm", {"num_round": 1, "force_row_wise": True})[1].params
    assert (told["force_col_wise"], told["force_row_wise"]) == (False, True)


def test_lightgbm_streams_a_long_table_to_the_same_trees(monkeypatch):
    tables, params = splits("multiclass", 900), {"n_estimators": 10}
    whole, _, valid = fit("lightgbm", params, tables=tables)
    monkeypatch.setattr(lightgbm_adapter, "_BIN_SAMPLE_ROWS", 10)
    monkeypatch.setattr(lightgbm_adapter._RowSequence, "batch_size", 600)
    monkeypatch.delattr(Encoded, "whole")
    streamed, _, _ = fit("lightgbm", params, tables=tables)
    assert np.array_equal(streamed.predict(valid.rows), whole.predict(valid.rows))


@pytest.mark.parametrize("name", ["lightgbm", "catboost"])
def test_the_training_values_are_let_go_before_the_first_round(name, monkeypatch):
    whole, held, alive = Encoded.whole, [], []

    def watched(split, *order):
        matrix, target = whole(split, *order)
        if split.is_train:
            held.append(weakref.ref(matrix))
        return matrix, target

    monkeypatch.setattr(Encoded, "whole", watched)
    monitor = Recorder()
    monitor.report = lambda *_, **__: alive.append(held[-1]() is not None)
    fit(name, {"n_estimators": 1}, monitor=monitor)
    assert alive == [False]


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
def test_few_values_are_native_and_ids_are_encoded(name):
    model, _, _ = fit(name, {"n_estimators": 20})
    assert (list(model._features.native), model._features.width) == ([3], 6)
    if name == "lightgbm":
        assert '"decision_type": "=="' in json.dumps(model._trees.dump_model())
    else:
        assert model._trees.feature_types == ["q", "q", "q", "c", "q", "q"]


@pytest.mark.parametrize("name", [*BOOSTERS, "mgbdt"])
def test_the_first_step_is_timed_so_that_no_second_begins_without_room(name):
    class OneStepOnly(Recorder):
        n_looks = 0

        def out_of_time(self):  # a run's monitor times the stretches between these calls
            self.n_looks += 1
            return self.n_looks > 1

    fit(name, {}, monitor=(monitor := OneStepOnly()))
    assert list(monitor.curve) == [1]


@pytest.mark.parametrize(("method", "n_nodes"), [("hist", 256), ("exact", None)])
def test_strong_xgboost_keeps_few_histograms_if_it_has_any(method, n_nodes):
    train, valid = splits("regression", 300)
    model = build("xgboost-strong", train.schema, {"tree_method": method, "n_estimators": 2})
    model.check()
    assert model.fit(train, valid, Recorder()).params.get("max_cached_hist_node") == n_nodes


def test_threads_reach_each_library():
    models = {name: fit(name, {"n_estimators": 1}, threads=2)[0] for name in BOOSTERS}
    assert models["lightgbm"]._trees.params["num_threads"] == 2
    assert '"nthread":"2"' in models["xgboost"]._trees.save_config()
    assert models["catboost"]._trees.get_params()["thread_count"] == 2


def test_a_loss_that_overflows_fails_the_run():
    train, valid = splits("regression", 200)
    with pytest.raises(QfbenchError, match="NaN or infinite"):
        build("xgboost", train.schema, {"learning_rate": 1e30}).fit(train, valid, Recorder())


@each_booster
def test_a_cut_file_is_an_error_and_no_crash(name, tmp_path):
    model, _, _ = fit(name, {"n_estimators": 5})
    model.save(tmp_path)
    file = next(tmp_path.glob(f"{name}.*"))
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(InputError, match="damaged"):
        type(model).load(tmp_path, model.setup)


@pytest.mark.parametrize("metric", ["mse", "rmse"])
def test_catboost_chooses_the_same_round_without_callbacks_as_on_a_gpu(metric):
    params = {"learning_rate": 0.5, "early_stopping_rounds": 8}
    model, outcome, valid = fit("catboost", params, metric_name=metric)
    without = build("catboost", valid.schema, params, metric_name=metric)
    without._device = "cuda"  # the branch only: CatBoost itself stays on the CPU
    late = Recorder(time_for=1)  # the time ends as CatBoost returns
    assert without.fit(*splits("regression", 300), late).best_step == outcome.best_step
    assert np.array_equal(without.predict(valid.rows), model.predict(valid.rows))
