"""A class is predicted by the rule that minimises the metric."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import qfbench
from qfbench.core.record import PREDICTIONS
from qfbench.core.table import MemoryTable, Rows, Schema, chunks
from qfbench.report.figures.predictions import _read_predicted, confusion
from qfbench.report.grid import Cell
from qfbench.task.metrics import BALANCED_ERROR, ERROR, class_shares
from qfbench.task.predictions import reading_predictions, writing_predictions
from tests.made_up_runs import add_run
from tests.models.tables import Recorder, build

SCHEMA = Schema("binary", ("x",), classes=("legit", "fraud"))
LOGISTIC = "sklearn.linear_model:LogisticRegression"


def rare(seed, n_rows=4000):
    """About 6% of the rows are positive, and the least balanced error is about 0.26."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(n_rows, 1)).astype(np.float32)
    target = (random.random(n_rows) < expit(1.5 * x[:, 0] - 3.6)) * 1.0
    return MemoryTable(SCHEMA, Rows(x, np.empty((n_rows, 0), np.uint64), target), 1500)


@pytest.mark.parametrize("metric", [BALANCED_ERROR, ERROR], ids=lambda metric: metric.name)
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("lightgbm", {}),
        ("lightgbm", {"is_unbalance": True}),
        ("xgboost", {"scale_pos_weight": 40}),
        ("catboost", {"class_weights": {"fraud": 40}}),
        (LOGISTIC, {"class_weight": "balanced"}),
    ],
)
def test_stored_predictions_score_by_each_metrics_own_rule(name, params, metric, tmp_path):
    train, valid, monitor = rare(0), rare(1), Recorder()
    if name != LOGISTIC:
        params = params | {"n_estimators": 30, "learning_rate": 0.3, "max_depth": 2}
    shares = class_shares([train.rows], 2)
    model = build(name, SCHEMA, params, metric_name=metric.name, class_shares=shares)
    best_step = model.fit(train, valid, monitor).best_step
    with writing_predictions(tmp_path / "p", metric, model.setup.class_shares) as write:
        for _, rows in chunks(valid):
            write(rows, model.predict(rows))
    with reading_predictions(tmp_path / "p") as stored:
        scores = {one: stored.score(one) for one in (BALANCED_ERROR, ERROR)}
        assert metric.score(valid.rows.target, stored.column("prediction")) == scores[metric]
    assert scores[ERROR] == np.mean(model.predict(valid.rows).argmax(1) != valid.rows.target)
    if metric is BALANCED_ERROR or best_step > 5:  # `error` may keep a round that is barely trained
        assert scores[BALANCED_ERROR] < 0.3
    if monitor.curve:
        assert monitor.curve[best_step] == pytest.approx(scores[metric])


def test_a_class_without_training_rows_is_never_predicted():
    metric = BALANCED_ERROR.given([0.9, 0.0, 0.1])
    assert metric.decisions(np.array([[0.5, 0.4, 0.1], [0.7, 0.3, 0.0]])).tolist() == [2, 0]


def test_the_confusion_matrix_follows_the_rule_of_the_metric_shown(tmp_path):
    run = add_run(tmp_path, metric="balanced_error")
    rows = Rows(np.empty((3, 0)), np.empty((3, 0)), np.array([0.0, 0, 1]))
    with writing_predictions(run.folder / PREDICTIONS, ERROR, [0.9, 0.1]) as write:
        write(rows, np.array([[0.95, 0.05], [0.8, 0.2], [0.7, 0.3]]))
    assert confusion(_read_predicted(Cell([run]))).tolist() == [[1, 1], [0, 1]]


def test_an_estimator_stops_on_log_loss_or_decides_by_its_own_metric(tmp_path):
    x, y = rare(0, 2000).rows.numeric, rare(0, 2000).rows.target
    small = {"n_trees": 8, "depth": 2, "max_steps": 200, "random_state": 0}
    curves = [
        qfbench.ForestClassifier(**small, eval_metric=name).fit(x, y).validation_curve_.tolist()
        for name in (None, "log_loss")
    ]
    assert curves[0] == curves[1]
    qfbench.ForestClassifier(**small, eval_metric="balanced_error").fit(x, y).save(tmp_path / "f")
    assert (
        balanced_accuracy_score(y, qfbench.ForestClassifier.load(tmp_path / "f").predict(x)) > 0.68
    )


@pytest.mark.slow
def test_a_rare_class_from_import_to_predict(cli):
    rows = rare(0).rows
    frame = pd.DataFrame({"x": rows.numeric[:, 0], "y": np.where(rows.target, "fraud", "legit")})
    frame.to_csv("t.csv", index=False)
    cli("import", "t.csv", "--name", "t", "--target", "y")
    assert cli("train", "--dataset", "t", "--model", "constant", "--model", LOGISTIC).code == 0
    assert set(qfbench.load_results("results").metric) == {"log_loss"}

    def scores(metric):
        results = json.loads(cli("compare", "--format", "json", "--metric", metric).out)["results"]
        return sorted(one["test"] for one in results)

    assert scores("average_precision")[0] == pytest.approx(rows.target.mean(), abs=0.002)
    assert scores("balanced_error") == [pytest.approx(0.26, abs=0.06), 0.5]

    cli("train", "--dataset", "t", "--model", LOGISTIC, "--metric", "balanced_error")
    [folder] = qfbench.load_results("results").query("metric == 'balanced_error'").folder
    assert cli("predict", Path(folder).name, "t.csv", "-o", "p.csv", "--trust").code == 0
    run, written = qfbench.load_run(folder, trust=True), pd.read_csv("p.csv")
    assert written.prediction.tolist() == run.predict(frame).tolist()
    assert balanced_accuracy_score(frame.y, written.prediction) > 0.7
    assert run.classes_.tolist() == ["fraud", "legit"]
    assert roc_auc_score(frame.y, run.predict_proba(frame)[:, 1]) > 0.8
