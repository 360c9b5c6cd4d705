import numpy as np
import pytest
import xgboost
from scipy.optimize import approx_fprime
from scipy.special import log_softmax

from qfbench.core.errors import DamagedError
from qfbench.models.boosters.mgbdt import Stack, TreeMap, loss_gradient, through
from tests.models.tables import Recorder, build, score, splits, suite_split

TREES = {"seed": 0, "nthread": 1, "max_depth": 4, "learning_rate": 0.3}


@pytest.mark.parametrize(
    ("outputs", "target", "loss"),
    [
        ([0.3], 2.0, lambda h: (h[0] - 2) ** 2),
        ([0.3, -1.0, 2.0], 1.0, lambda h: -log_softmax(h)[1]),
    ],
)
def test_the_top_gradient_is_that_of_the_rows_own_loss(outputs, target, loss):
    gradient = loss_gradient(np.array([outputs] * 2, np.float32), np.full(2, target, np.float32))
    np.testing.assert_allclose(gradient[1], approx_fprime(outputs, loss), atol=1e-5)


def test_new_trees_fit_what_the_old_ones_leave_on_the_new_inputs():
    old, new = np.random.default_rng(0).normal(size=(2, 300, 2)).astype(np.float32)
    grown, fresh = TreeMap.empty(TREES, 2, 2), TreeMap.empty(TREES, 2, 2)
    grown.grow(xgboost.DMatrix(old), np.sin(old) + 5, rounds=3)
    before = grown(new)
    grown.grow(xgboost.DMatrix(new), np.cos(new), rounds=2)
    fresh.grow(xgboost.DMatrix(new), np.cos(new) - before, rounds=2)
    np.testing.assert_allclose(grown(new), before + fresh(new), atol=1e-5)


def test_targets_reach_the_lowest_of_three_layers():
    inputs = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
    target = (inputs[:, 0] * inputs[:, 1] > 0).astype(np.float32)
    stack = Stack(xgboost.DMatrix(inputs), [3, 3, 2], TREES, rounds=5)

    def separation():
        hidden = stack.forward[0](inputs)
        apart = hidden[target == 1].mean(axis=0) - hidden[target == 0].mean(axis=0)
        return np.linalg.norm(apart) / np.linalg.norm(hidden.std(axis=0))

    at_first = separation()
    stack.epoch(target, alpha=3.0, epsilon=0.3)
    after_one = through(stack.forward, inputs)
    for _ in range(9):
        stack.epoch(target, alpha=3.0, epsilon=0.3)
    assert at_first < 0.5 < 1 < separation()
    assert np.array_equal(through(stack.after_epochs(1), inputs), after_one)


@pytest.mark.parametrize(
    "change",
    [
        {"widths": [2, 2]},
        {"rounds_per_epoch": 2},
        {"depth": 2},
        {"learning_rate": 0.5},
        {"alpha": 0.1},
        {"epsilon": 0},
        {"max_epochs": 1},
    ],
)
def test_every_parameter_has_an_effect(change):
    train, valid = splits("regression", 100)
    models = [
        build("mgbdt", train.schema, {"max_epochs": 2, "patience": None} | extra)
        for extra in ({}, change)
    ]
    outcomes = [model.fit(train, train, Recorder()) for model in models]  # so each epoch gains
    assert not np.allclose(*(model.predict(valid.rows) for model in models))
    assert change.items() <= outcomes[1].params.items()


def test_without_patience_the_best_epoch_is_kept():
    train, valid = splits("regression", 100, noise=1.0)
    model = build("mgbdt", train.schema, {"max_epochs": 8, "patience": None, "learning_rate": 0.9})
    outcome = model.fit(train, valid, monitor := Recorder())
    assert outcome.best_step < outcome.steps == 8
    assert score(model, valid) == pytest.approx(min(monitor.curve.values()))


def test_a_cut_layer_is_called_damaged(tmp_path):
    train, valid = splits("regression", 100)
    model = build("mgbdt", train.schema, {"max_epochs": 1})
    model.fit(train, valid, Recorder())
    model.save(tmp_path)
    file = tmp_path / "layer-1.ubj"
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with pytest.raises(DamagedError, match="Train it again"):
        type(model).load(tmp_path, model.setup)


@pytest.mark.slow
def test_california(real_data):
    train, valid, test = (
        suite_split(real_data, "california", s) for s in ("train", "valid", "test")
    )
    model = build("mgbdt", train.schema)
    model.fit(train, valid, Recorder())
    assert score(model, test) < 0.30
