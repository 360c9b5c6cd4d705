import numpy as np
import pytest
import torch

from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import Schema
from qfbench.models.base import Setup
from qfbench.models.registry import model_spec
from qfbench.training import batches
from qfbench.training.devices import has_bf16
from qfbench.training.trainer import Trainer
from tests.features.tables import timetable
from tests.training.tables import Recorder, score, table

MODELS = ["forest", "forest-plus", "node"]
TASKS = ["regression", "binary", "multiclass"]
SMALL = {"n_trees": 32, "depth": 3, "batch_size": 64, "learning_rate": 0.02, "device": "cpu"}


def untrained(name, schema, settings, **setup):
    return model_spec(name).load_class()(Setup(schema, settings, **setup))


def fit(model="forest", task="regression", monitor=None, seed=0, **settings):
    settings, train = SMALL | {"max_steps": 200, "validate_every": 20} | settings, table(task)
    learner = untrained(model, train.schema, settings, seed=seed)
    learner.fit(train, table(task, 300, seed=1), monitor or Monitor())
    return learner


def saved_and_loaded(learner, folder):
    learner.save(folder)
    return type(learner).load(folder, Setup(learner.setup.schema, threads=2, device="cpu"))


def predictions(learner, task="regression"):
    return learner.predict(table(task, 200, seed=2).rows)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("model", MODELS)
def test_learns_and_predicts_the_same_after_loading(model, task, tmp_path):
    learner, test = fit(model, task, max_steps=400), table(task, 400, seed=2).rows
    assert score(learner, test) < (0.15 * test.target.var() if task == "regression" else 0.2)
    loaded = saved_and_loaded(learner, tmp_path)
    assert np.array_equal(loaded.predict(test), learner.predict(test))


@pytest.mark.parametrize("model", MODELS)
def test_both_paths_train_alike(model):
    short = {"max_steps": 10, "weight_decay": 0.1, "learning_rate": 0.002}
    fused, plain = (fit(model, kernel=kernel, **short) for kernel in ("numba", "torch"))
    assert (fused.module.backend().name, plain.module.backend().name) == ("numba", "torch")
    assert predictions(fused) == pytest.approx(predictions(plain), abs=0.05)
    assert (
        np.abs(predictions(fused) - predictions(fit(model, **short | {"max_steps": 9}))).max()
        > 0.05
    )


@pytest.mark.skipif(not has_bf16(torch.device("cpu")), reason="the processor has no bfloat16")
@pytest.mark.slow
def test_muon_trains_alike_in_bf16():
    half, full = (fit("forest-plus", max_steps=10, precision=p) for p in ("bf16", "float32"))
    assert 0 < np.abs(predictions(half) - predictions(full)).max() < 0.2 * predictions(full).std()


@pytest.mark.parametrize("kernel", ["numba", "torch"])
@pytest.mark.parametrize("attention", ["sigmoid", "softmax"])
def test_both_attention_matrices_move(attention, kernel):
    learner = fit(attention=attention, kernel=kernel, max_steps=20)
    fresh = type(learner)(learner.setup)
    fresh.start(table(), None, Monitor())
    before = fresh.module.pooling.attention.matrices
    moved = (learner.module.pooling.attention.matrices - before).abs().mean((1, 2))
    assert moved.min() > 0.01


@pytest.mark.parametrize(
    ("model", "setting"),
    [
        ("forest", {"attention": "softmax"}),
        ("forest", {"attention": "none"}),
        ("forest", {"reduction": 4}),
        ("forest", {"selection": "dense"}),
        ("forest", {"response_dim": 3}),
        ("forest", {"feature_fraction": 0.5}),
        ("forest", {"loss": "mae"}),
        ("forest", {"loss": "huber"}),
        ("forest", {"loss": "quantiles"}),
        ("forest", {"optimizer": "adam"}),
        ("forest", {"weight_decay": 0.5}),
        ("forest", {"batch_size": 10}),
        ("forest", {"seed": 1}),
        ("forest-plus", {"embedding_dim": 0}),
        ("forest-plus", {"embedding_dim": 1}),
        ("forest-plus", {"trees_per_member": 32}),
        ("forest-plus", {"feature_scaling": False}),
        ("forest-plus", {"start_sharpness": 1}),
        ("forest-plus", {"leaf_pace": 1}),
        ("forest-plus", {"orthogonal_steps": False}),
        ("forest-plus", {"optimizer": "adam"}),
        ("forest-plus", {"average_decay": 0}),
        ("forest-plus", {"weight_decay": 0.1}),
        ("forest-plus", {"n_layers": 2}),
        ("forest-plus", {"stream_depth": 2}),
        ("forest-plus", {"cooldown": 0}),
        ("node", {"n_layers": 2}),
        ("node", {"snapshots": 1}),
    ],
)
def test_every_setting_has_an_effect(model, setting):
    usual, again, changed = (fit(model, max_steps=40, **s) for s in ({}, {}, setting))
    assert np.array_equal(predictions(usual), predictions(again))
    assert not np.allclose(predictions(usual), predictions(changed), atol=1e-3, rtol=0)


def test_a_feature_subset_stores_fewer_weights():
    whole, half = (fit(max_steps=1, feature_fraction=f).module.trees for f in (1, 0.5))
    assert (whole.weights.shape[1], half.weights.shape[1]) == (9, 4)


@pytest.mark.parametrize("model", MODELS)
def test_stops_when_patience_ends_and_keeps_the_best_weights(model):
    recorder = Recorder()
    learner = fit(model, monitor=recorder, max_steps=50_000, patience=60, learning_rate=0.1)
    best_step = min(recorder.scores, key=recorder.scores.get)
    assert (learner.progress.best_step, learner.progress.step) == (best_step, best_step + 60)
    found = score(learner, table(n_rows=300, seed=1).rows)
    assert found == pytest.approx(recorder.scores[best_step], rel=1e-4)


def test_out_of_time_gives_the_best_so_far():
    assert fit(monitor=Recorder(most_reports=2)).progress.step == 40


def test_time_that_runs_out_between_validations_brings_one_forward():
    recorder = Recorder()
    recorder.out_of_time = lambda: recorder.questions >= 7  # it is asked once before each step
    fit(monitor=recorder)
    assert list(recorder.scores) == [7]


def test_streaming_equals_training_in_memory(monkeypatch):
    in_memory = predictions(fit())
    monkeypatch.setattr(batches, "_KEPT_BYTES", 0)
    assert np.array_equal(predictions(fit()), in_memory)


@pytest.mark.parametrize("question", [1, 21, 22, 23, 57])  # before, inside and after a validation
@pytest.mark.parametrize("model", MODELS)
def test_a_resumed_fit_equals_an_unbroken_one(model, question, tmp_path):
    with pytest.raises(Interrupted):
        fit(model, monitor=Recorder(tmp_path, interrupt_at=question), max_steps=90)
    rest, whole = Recorder(tmp_path), Recorder()
    resumed, unbroken = (fit(model, monitor=monitor, max_steps=90) for monitor in (rest, whole))
    assert np.array_equal(predictions(resumed), predictions(unbroken))
    assert resumed.progress == unbroken.progress
    assert rest.questions <= whole.questions - question + 3


def test_a_resumed_fit_keeps_its_features_though_it_has_no_time_to_find_them_again(tmp_path):
    class Hurried(Recorder):
        def seconds_left(self):
            return 0.0

    def crossed(monitor):
        train = timetable()
        learner = untrained("forest", train.schema, SMALL | {"max_steps": 20}, encoding="crossed")
        learner.fit(train, timetable(2000, seed=1), monitor)
        return learner.predict(timetable(100, seed=2).rows)

    with pytest.raises(Interrupted):
        crossed(Recorder(tmp_path, interrupt_at=10))
    unbroken = crossed(Recorder())
    assert np.array_equal(crossed(Hurried(tmp_path)), unbroken)
    assert not np.array_equal(crossed(Hurried()), unbroken)


@pytest.mark.parametrize("file", ["checkpoint", ".features"])
@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_a_damaged_checkpoint_means_starting_again(damage, file, tmp_path, caplog):
    with pytest.raises(Interrupted):
        fit(monitor=Recorder(tmp_path, interrupt_at=30))
    path = tmp_path / f"{file}.safetensors"
    content = path.read_bytes()
    path.write_bytes(
        content[:-9] + (b"" if damage == "cut" else bytes([content[-9] ^ 1]) + content[-8:])
    )
    assert np.array_equal(predictions(fit(monitor=Recorder(tmp_path))), predictions(fit()))
    assert "starts again" in caplog.text


@pytest.mark.parametrize("kernel", ["numba", "torch"])
@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_a_diverged_fit_fails(task, kernel):
    with pytest.raises(QfbenchError, match=r"NaN or infinite at step \d+\. Lower learning_rate"):
        fit(task=task, kernel=kernel, learning_rate=1e30)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("size", [{"depth": 28}, {"depth": 10**9}, {"n_trees": 16 * 10**9}])
def test_a_forest_too_big_is_refused(model, size):
    with pytest.raises(InputError, match=r"(GB of memory|leaves).*Lower"):
        fit(model, **size)


@pytest.mark.parametrize("model", MODELS)
def test_the_drawn_tree_names_what_matters(model):
    learner, rows = fit(model), table(n_rows=100, seed=2).rows
    view = learner.look_inside(rows)
    assert (len(view.tree.gates), len(view.tree.leaves)) == (7, 8)
    assert {gate.features[0][0].split()[0] for gate in view.tree.gates} & {"x", "y"}
    assert len(view.attention) == (32 if model == "forest" else 0)
    assert all(weight.low <= weight.high for weight in view.attention)
    with pytest.raises(InputError, match="from 0 to 31"):
        learner.look_inside(rows, tree=32)


@pytest.mark.parametrize(
    ("model", "settings"),
    [
        ("forest", {"feature_fraction": 0.5, "selection": "dense"}),
        ("forest", {"response_dim": 5, "n_trees": 70}),
        ("forest-plus", {}),
        ("forest-plus", {"n_layers": 3, "stream_trees": 32}),
        ("node", {"n_layers": 3}),
    ],
)
def test_a_models_estimate_is_just_below_its_weights(model, settings):
    schema = Schema("multiclass", tuple(f"x{i}" for i in range(40)), classes=tuple("abc"))
    settings = {"n_trees": 96, "depth": 3} | settings
    kind = model_spec(model).load_class()
    built = sum(p.numel() for p in kind.module_class(40, 3, **settings).parameters())
    estimate = kind.module_class.footprint(kind.settings_class(**settings), schema).n_weights()
    assert 0.95 * built < estimate <= built


@pytest.mark.parametrize(("kernel", "has_gradient"), [("numba", False), ("torch", True)])
def test_the_numba_back_end_steps_the_gates_without_keeping_a_gradient(kernel, has_gradient):
    learner, seen = untrained("forest", table().schema, SMALL | {"kernel": kernel}), []
    plan = learner.start(table(), None, Monitor())
    weights = learner.module.trees.weights
    before = weights.detach().clone()
    weights.register_hook(seen.append)
    Trainer(learner.module, plan).step(learner.examples(table().rows, 0))
    assert any(gradient is not None for gradient in seen) == has_gradient
    assert (weights != before).float().mean() > 0.5
