"""The figures of predictions, and printing one table."""

import json

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_auc_score

from qfbench.report.figures import predictions
from qfbench.report.figures.predictions import prediction_figures
from qfbench.report.figures.runs import goal_of, run_figures
from qfbench.report.grid import build_grid
from tests.made_up_runs import add_predicted_run, add_run, probabilities

RANDOM = np.random.default_rng(0)
TARGET = RANDOM.integers(0, 2, 3000)
SHARES = probabilities(2 * TARGET - 1 + RANDOM.normal(size=3000))


def test_the_curves_agree_with_scikit_learn():
    weight = RANDOM.random(3000)
    weighted = predictions.Predicted(TARGET, SHARES, weight)
    area = np.trapezoid(*predictions.roc(weighted)[::-1])
    assert area == pytest.approx(
        roc_auc_score(TARGET, SHARES[:, 1], sample_weight=weight), abs=1e-3
    )
    expected = confusion_matrix(TARGET, SHARES.argmax(1), sample_weight=weight)
    np.testing.assert_allclose(predictions.confusion(weighted), expected)
    found = predictions.calibration(weighted._replace(weight=np.ones(3000)))
    expected = calibration_curve(TARGET, SHARES[:, 1], n_bins=10, strategy="quantile")
    np.testing.assert_allclose(found, expected[::-1])
    recall, precision = predictions.precision_and_recall(weighted)
    assert (recall[-1], precision[-1]) == pytest.approx((1, np.average(TARGET, weights=weight)))
    assert predictions.roc(weighted._replace(target=np.ones(3000))) is None


def test_each_task_gets_its_own_figures(tmp_path):
    of_classes = add_predicted_run(
        tmp_path, "a", "m", target=TARGET, predictions=SHARES, metric="auc"
    )
    names = [figure.name.split("-")[0] for figure in prediction_figures(build_grid([of_classes]))]
    assert names == ["roc", "precision", "calibration", "confusion"]
    names = [figure.name for figure in prediction_figures(build_grid([add_run(tmp_path)]))]
    assert names == ["predicted-against-true", "residuals"]


@pytest.mark.parametrize(
    ("dataset", "origin", "is_papers"), [("higgs", "full", True), ("houses", "imported", False)]
)
def test_only_the_papers_data_makes_the_papers_figure(dataset, origin, is_papers, tmp_path):
    figures = run_figures(build_grid([add_run(tmp_path, dataset, origin=origin)]), [])
    assert ("Figure 3" in figures[0].caption) == is_papers


def test_the_goal_is_near_the_best_strong_booster(tmp_path):
    scores = {"forest": 0.1, "lightgbm-strong": 0.5, "xgboost-strong": 0.4}
    runs = [add_run(tmp_path, "d", label, test=score) for label, score in scores.items()]
    assert goal_of(build_grid(runs).cells.values()) == pytest.approx(0.408)
    assert goal_of(build_grid(runs[:1]).cells.values()) is None


@pytest.mark.parametrize(
    ("table", "label", "key"),
    [
        ("accuracy", "accuracy", "test"),
        ("memory", "peak-memory", "peak_memory_mb"),
        ("time", "training-time", "train_seconds"),
    ],
)
def test_one_table_alone_and_its_label(table, label, key, cli, tmp_path):
    add_run(tmp_path / "results")
    latex = cli("compare", "--table", table, "--format", "latex").out
    assert latex.count(r"\caption") == latex.count(rf"\label{{tab:qfbench-{label}}}") == 1
    assert cli("compare", "--table", table, "--format", "markdown").out.count("###") == 1
    [result] = json.loads(cli("compare", "--table", table, "--format", "json").out)["results"]
    assert {"test", "peak_memory_mb", "train_seconds"} & result.keys() == {key}
    assert cli("compare", "--table", table, "--runs").code == 2
    beside = cli("compare", "--table", table, "--paper", "--format", "markdown")
    assert beside.out.count("###") == (table != "time")
