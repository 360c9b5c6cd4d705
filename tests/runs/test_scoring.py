import numpy as np
import pytest
from sklearn import metrics

from qfbench.core.errors import QfbenchError
from qfbench.runs import scoring
from qfbench.task.metrics import default_metric
from tests.runs.tables import CLASSES


def further(tmp_path, task, target, predictions):
    path = tmp_path / "p.parquet"
    with scoring.writing_predictions(path, len(CLASSES[task]), grouped=False) as write:
        for at in range(0, len(target), 64):
            rows = slice(at, at + 64)
            write(np.asarray(target, float)[rows], predictions[rows], None)
    return scoring.further_metrics(path, task)


@pytest.mark.parametrize("task", ["binary", "multiclass"])
def test_class_metrics_equal_scikit_learns_also_with_ties(tmp_path, task):
    random, n_classes = np.random.default_rng(0), len(CLASSES[task])
    target = random.integers(n_classes, size=300)
    counts = random.integers(1, 4, (300, n_classes)) + np.eye(n_classes)[target]
    chances = counts / counts.sum(1, keepdims=True)
    ranked = chances[:, 1] if task == "binary" else chances
    assert further(tmp_path, task, target, chances) == pytest.approx(
        {
            "auc": metrics.roc_auc_score(target, ranked, multi_class="ovr"),
            "log_loss": metrics.log_loss(target, chances),
        }
    )
    error = 1 - metrics.accuracy_score(target, chances.argmax(1))
    assert default_metric(task).score(target, chances) == pytest.approx(error)


def test_regression_metrics_equal_scikit_learns(tmp_path):
    target, noise = np.random.default_rng(0).normal(2000, 10, (2, 300))
    predicted = (target + noise) / 2
    assert further(tmp_path, "regression", target, predicted) == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(target, predicted),
            "mae": metrics.mean_absolute_error(target, predicted),
            "r2": metrics.r2_score(target, predicted),
        }
    )


def test_what_is_undefined_is_none_and_what_overflows_is_no_score(tmp_path):
    assert further(tmp_path, "binary", [1, 1], np.array([[1.0, 0], [0.5, 0.5]]))["auc"] is None
    assert further(tmp_path, "regression", [0.1] * 3, np.zeros(3))["r2"] is None
    tally = default_metric("regression").tally()
    tally.add(np.zeros(1), np.array([1e200]))
    with pytest.raises(QfbenchError, match="too large"):
        scoring.checked_score(tally)
