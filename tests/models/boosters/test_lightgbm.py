"""Predictions in blocks of trees, against LightGBM's own."""

from unittest.mock import patch

import lightgbm
import numpy as np
import pytest

from qfbench.models.boosters.lightgbm import predict_in_blocks

BAGS = {"bagging_fraction": 0.5, "bagging_freq": 1}


def calls_to_predict(params, n_rows=200, n_columns=3):
    """How many it takes, for a model of 260 rounds. The predictions must be LightGBM's."""
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(200, n_columns)).astype(np.float32)
    target = rng.integers(params.get("num_class", 2), size=200)
    usual = {"verbosity": -1, "num_threads": 1, "num_leaves": 255, "max_depth": 2, "max_bin": 15}
    trained = lightgbm.train(usual | params, lightgbm.Dataset(matrix, target), 260)
    trees = lightgbm.Booster(model_str=trained.model_to_string())
    with patch.object(trees, "predict", wraps=trees.predict) as predict:
        predicted = predict_in_blocks(trees, matrix[:n_rows], 1)
    np.testing.assert_allclose(predicted, trees.predict(matrix[:n_rows], num_threads=1), atol=1e-12)
    return predict.call_count


@pytest.mark.parametrize(
    ("params", "n_calls"),
    [
        ({"objective": "mse"}, 5),
        ({"objective": "mae"}, 5),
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
def test_blocks_predict_what_lightgbm_does(params, n_calls):
    assert calls_to_predict(params) == n_calls


def test_small_trees_few_rows_or_many_columns_take_one_call():
    assert calls_to_predict({"num_leaves": 31}) == 1
    assert calls_to_predict({}, n_rows=1) == 1
    assert calls_to_predict({}, n_columns=100) == 1
