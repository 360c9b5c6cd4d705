"""Predictions in blocks of trees, against LightGBM's own."""

import lightgbm
import numpy as np
import pytest

from qfbench.models.boosters.lightgbm_blocks import predict_in_blocks

BAGS = {"bagging_fraction": 0.5, "bagging_freq": 1}


@pytest.mark.parametrize(
    ("params", "n_calls"),
    [
        ({"objective": "mse"}, 5),
        ({"objective": "regression", "linear_tree": True}, 5),
        ({"objective": "binary"}, 5),
        ({"objective": "binary", "boosting": "dart"}, 5),
        ({"objective": "softmax", "num_class": 3}, 13),
        ({"objective": "regression", "reg_sqrt": True}, 1),
        ({"objective": "rmse", "boosting": "random_forest", **BAGS}, 1),
        ({"objective": "poisson"}, 1),
        ({"objective": "binary", "sigmoid": 2}, 1),
        ({"objective": "multiclassova", "num_class": 3}, 1),
    ],
)
def test_blocks_predict_what_lightgbm_does(params, n_calls, monkeypatch):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, 3)).astype(np.float32)
    target = rng.integers(params.get("num_class", 2), size=200)
    quiet = {"verbosity": -1, "num_threads": 1, "num_leaves": 4}
    trained = lightgbm.train(params | quiet, lightgbm.Dataset(matrix, target), 260)
    trees = lightgbm.Booster(model_str=trained.model_to_string())
    calls, predict = [], trees.predict

    def counted(*args, **options):
        calls.append(options)
        return predict(*args, **options)

    monkeypatch.setattr(trees, "predict", counted)
    np.testing.assert_allclose(predict_in_blocks(trees, matrix, 1), predict(matrix), atol=1e-12)
    assert len(calls) == n_calls
