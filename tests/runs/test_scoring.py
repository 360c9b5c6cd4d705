import numpy as np
import pytest
from sklearn import metrics

from qfbench.core.errors import QfbenchError
from qfbench.core.table import MemoryTable, Rows, chunks
from qfbench.runs.scoring import add_scores
from qfbench.task.predictions import writing_predictions
from tests.made_up_runs import make_record

WEIGHT = np.random.default_rng(1).random(300)


def scored(tmp_path, metric, target, predictions, weight=None, **fields):
    path, nothing = tmp_path / "p.parquet", np.empty((len(target), 0))
    table = MemoryTable(None, Rows(nothing, nothing, np.asarray(target, float), weight), 64)
    with writing_predictions(path) as write:
        for first, rows in chunks(table):
            write(rows, predictions[first : first + len(rows)])
    record = make_record(metric=metric, **fields)
    add_scores(record, path, path)
    return record


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_class_metrics_equal_scikit_learns_also_with_ties(tmp_path, n_classes, weight):
    random = np.random.default_rng(0)
    target = random.integers(n_classes, size=300)
    counts = random.integers(1, 4, (300, n_classes)) + np.eye(n_classes)[target]
    chances = counts / counts.sum(1, keepdims=True)
    ranked = chances[:, 1] if n_classes == 2 else chances
    auc = metrics.roc_auc_score(target, ranked, multi_class="ovr", sample_weight=weight)
    log_loss = metrics.log_loss(target, chances, sample_weight=weight)
    error = metrics.zero_one_loss(target, chances.argmax(1), sample_weight=weight)
    for metric, expected in {"error": error, "auc": auc, "log_loss": log_loss}.items():
        record = scored(tmp_path, metric, target, chances, weight)
        assert record.valid == record.test == pytest.approx(expected)
        assert record.metrics == pytest.approx({"auc": auc, "log_loss": log_loss})


@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_regression_metrics_equal_scikit_learns(tmp_path, weight):
    target, noise = np.random.default_rng(0).normal(2000, 10, (2, 300))
    predicted = (target + noise) / 2
    assert scored(tmp_path, "mse", target, predicted, weight).metrics == pytest.approx(
        {
            "rmse": metrics.root_mean_squared_error(target, predicted, sample_weight=weight),
            "mae": metrics.mean_absolute_error(target, predicted, sample_weight=weight),
            "r2": metrics.r2_score(target, predicted, sample_weight=weight),
        }
    )


def test_what_is_undefined_is_none_unless_it_is_the_score(tmp_path):
    one_class = [1, 1], np.array([[1.0, 0], [0.5, 0.5]])
    assert scored(tmp_path, "error", *one_class).metrics["auc"] is None
    assert scored(tmp_path, "mse", [0.1] * 3, np.zeros(3)).metrics["r2"] is None
    with pytest.raises(QfbenchError, match="no AUC, as they hold only one class"):
        scored(tmp_path, "auc", *one_class)


def test_what_overflows_is_no_score(tmp_path):
    with pytest.raises(QfbenchError, match="too large"):
        scored(tmp_path, "mse", [0], np.array([1e200]))
    assert scored(tmp_path, "mae", [0], np.array([1e200])).metrics["rmse"] is None
