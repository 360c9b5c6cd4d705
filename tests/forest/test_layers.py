"""forest-plus with several layers: what they compute, and when a table gets them."""

import numpy as np
import pytest
import torch

from qfbench import ForestPlusClassifier, ForestPlusRegressor
from qfbench.core.errors import InputError
from qfbench.core.monitor import Interrupted
from qfbench.core.table import Schema
from qfbench.forest.backends.base import LayerShape
from qfbench.forest.compute import ComputeOptions
from qfbench.forest.settings import ForestPlusSettings
from qfbench.forest.trees import TreeStream
from tests.forest.test_training import TASKS, fit, predictions, saved_and_loaded
from tests.models.tables import build, splits
from tests.training.tables import Recorder, score, table

NUMBERS = Schema("regression", ("x",))
DEEP = {"n_layers": 3, "stream_depth": 2, "stream_width": 16}


@pytest.mark.parametrize("kernel", ["numba", "torch"])
def test_a_layer_worked_by_hand(kernel):
    stream = TreeStream(1, 1, 1, LayerShape(16, 2, 16), None)
    with torch.no_grad():
        for parameter in stream.parameters():
            parameter.zero_()
        stream.inlet[0, 0, 0, 0] = 1  # so an input of 3 is normalised to (4, 0, 0, ...)
        stream.weights[0, 0, 0, 5] = np.log(3) / 4  # tree 5 sends 3/4 to the left at its root
        stream.thresholds[0, 2, 5] = np.log(4)  # and 1/5 to the left at the root's right child
        stream.leaves[0, 3 * 16 + 5, 0, 1] = 20  # its last leaf, reached by 1/4 x 4/5
    found = stream(torch.tensor([[[3.0]]]), ComputeOptions(kernel))[0, 0].detach().numpy()
    assert found == pytest.approx(np.array([3, 4, *[0] * 14]) / 1.25, abs=1e-4)


@pytest.mark.parametrize("task", TASKS)
def test_it_learns_and_predicts_the_same_after_loading(task, tmp_path):
    learner, test = fit("forest-plus", task, max_steps=400, **DEEP), table(task, 400, seed=2).rows
    assert score(learner, test) < (0.15 * test.target.var() if task == "regression" else 0.2)
    loaded = saved_and_loaded(learner, tmp_path)
    assert np.array_equal(loaded.predict(test), learner.predict(test))
    assert loaded.look_inside(test).tree.gates[0].features[0][0].startswith("stream value")


@pytest.mark.slow
@pytest.mark.parametrize("n_layers", [1, 3])
def test_more_classes_than_a_leaf_has_values_are_learnt(n_layers):
    rng = np.random.default_rng(0)
    centres, y = rng.standard_normal((40, 6)), np.arange(2400) % 40
    x = centres[y] + 0.1 * rng.standard_normal((len(y), 6))
    model = ForestPlusClassifier(n_layers=n_layers, max_steps=150, random_state=0)
    assert model.fit(x[400:], y[400:]).score(x[:400], y[:400]) > 0.9
    schema = Schema("multiclass", ("x",), classes=tuple(map(str, range(40))))
    assert ForestPlusSettings(n_layers=n_layers).resolve(2000, schema).settings.response_dim == 32


@pytest.mark.slow
def test_layers_learn_a_slanted_chequerboard_that_one_layer_cannot():
    x = np.random.default_rng(0).uniform(-1, 1, (12_000, 4))
    y = np.sign(np.sin(5 * x.sum(1)) * np.sin(5 * (x[:, 0] - x[:, 1])))

    def error(**settings):
        model = ForestPlusRegressor(n_trees=16, depth=2, max_steps=700, random_state=0, **settings)
        model.set_params(weight_decay=0.01, batch_size=256).fit(x[2000:], y[2000:])
        return np.mean((model.predict(x[:2000]) - y[:2000]) ** 2)

    assert error(n_layers=3) < 0.6 * error(n_layers=1)


@pytest.mark.parametrize("patience", [1000, 30])  # the fall begins by the cap, or by a stall
@pytest.mark.parametrize("question", [3, 40, 70])
def test_a_resumed_fit_equals_an_unbroken_one(question, patience, tmp_path):
    settings = DEEP | {"max_steps": 150, "validate_every": None, "patience": patience}
    with pytest.raises(Interrupted):
        fit("forest-plus", monitor=Recorder(tmp_path, interrupt_at=question), **settings)
    resumed, unbroken = (
        fit("forest-plus", monitor=Recorder(f), **settings) for f in (tmp_path, None)
    )
    assert np.array_equal(predictions(resumed), predictions(unbroken))
    assert resumed.progress == unbroken.progress


@pytest.mark.parametrize(
    ("n_rows", "sizes"),
    [(1000, (1, 256, 6, 256)), (39_999, (1, 256, 6, 512)), (10**7, (6, 64, 2, 1024))],
)
def test_a_single_pack_follows_the_rows(n_rows, sizes):
    given = ForestPlusSettings.defaults() | {"n_packs": 1}
    sized = ForestPlusSettings(**given).resolve(n_rows, NUMBERS).settings
    assert (sized.n_layers, sized.n_trees, sized.depth, sized.batch_size) == sizes


@pytest.mark.parametrize(
    ("given", "n_packs"), [({}, 10), ({"n_trees": 64}, 1), ({"patience": 9}, 1)]
)
def test_given_trees_or_patience_mean_a_single_pack(given, n_packs):
    assert ForestPlusSettings(**given).resolve(100, NUMBERS).settings.n_packs == n_packs


def test_what_is_given_stays_even_if_it_equals_a_default():
    given = {"n_trees": 256, "depth": 6, "batch_size": 256, "patience": None, "crosses": 0}
    sized = ForestPlusSettings(**given).resolve(10**6, NUMBERS).settings
    assert sized.model_dump(include=set(given)) == given and sized.n_layers == 6
    wide = ForestPlusSettings(trees_per_member=48, n_packs=1)
    assert wide.resolve(10**6, NUMBERS).settings.n_members == 4
    assert wide.resolve(100, NUMBERS).settings.n_trees == 288
    assert ForestPlusSettings(stream_width=64).resolve(100, NUMBERS).settings.n_layers == 3


@pytest.mark.parametrize(("n_rows", "patience"), [(1000, 200), (512_000, 500), (10**7, 2000)])
def test_the_patience_starts_as_one_pass_within_limits(n_rows, patience):
    assert ForestPlusSettings().resolve(n_rows, NUMBERS).patience == patience


def test_the_record_has_the_sizes_that_were_chosen():
    train, valid = splits("regression")
    model = build("forest-plus", train.schema, {"max_steps": 2, "stream_depth": 2})
    params = model.fit(train, valid, Recorder()).params
    assert (params["n_layers"], params["n_trees"], params["cooldown"]) == (3, 32, 0.5)


@pytest.mark.parametrize(("encoding", "own", "other"), [("crossed", 16, 0), ("published", 0, 8)])
def test_an_encoding_that_decides_on_crosses_is_not_contradicted(encoding, own, other):
    train, valid = splits("regression")
    model = build("forest-plus", train.schema, DEEP | {"max_steps": 1}, encoding=encoding)
    assert model.fit(train, valid, Recorder()).params["crosses"] == own
    with pytest.raises(InputError, match=f"crosses: {other} contradicts encoding: {encoding}"):
        build("forest-plus", train.schema, {"crosses": other}, encoding=encoding).check()


def test_every_decay_that_tune_tries_has_its_own_effect():
    found = [
        ForestPlusSettings(n_layers=3, weight_decay=d).resolve(100, NUMBERS).weight_decay
        for d in (1, 3)
    ]
    assert found[1] == pytest.approx(3 * found[0])


def test_a_stream_needs_layers():
    with pytest.raises(InputError, match="stream_width has no effect with n_layers: 1"):
        build("forest-plus", NUMBERS, {"n_layers": 1, "stream_width": 32}).check()


@pytest.mark.parametrize("n_layers", [1, 3])
def test_it_keeps_the_prior_when_all_that_it_learns_is_wrong(n_layers):
    x = np.random.default_rng(0).standard_normal((2000, 2))
    model = ForestPlusRegressor(n_layers=n_layers, max_steps=40, random_state=0)
    model.fit(x, 5 + x[:, 0], eval_set=(x, 5 - x[:, 0]))
    assert model.best_step_ == 0
    assert model.predict(x) == pytest.approx(5 + x[:, 0].mean(), abs=0.05)


def test_a_value_past_the_training_range_counts_as_the_last_one():
    days = np.arange(2000.0)[:, None]
    model = ForestPlusRegressor(max_steps=30, random_state=0, **DEEP).fit(
        days, days[:, 0], (days, days[:, 0])
    )
    assert len(set(model.predict([[1999], [2100], [1e9]]))) == 1


@pytest.mark.parametrize(("settings", "n_logits"), [({}, 2), ({"binary_logits": 1}, 1)])
def test_node_has_two_logits_for_two_classes_and_starts_from_the_prior(settings, n_logits):
    learner = fit("node", "binary", max_steps=1, n_trees=2048, learning_rate=1e-9, **settings)
    assert learner.module.pooling.n_outputs == n_logits
    share = table("binary").rows.target.mean()
    assert predictions(learner, "binary")[:, 1].mean() == pytest.approx(share, abs=0.02)
