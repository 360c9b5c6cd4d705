"""Every import path, signature and flag that the released docs name, called as a user calls it.

Add to this file when a release adds to the interface. Change nothing that is here.
"""

import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest
import torch
import typer

import qfbench
from qfbench.cli.main import app
from qfbench.core import errors, explanation
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import (
    MISSING,
    Floats,
    MemoryTable,
    Rows,
    Schema,
    Table,
    Task,
    chunks,
    count_rows,
)
from qfbench.forest import Forest, ForestPlus, Node, TreeAttention
from qfbench.models.base import Fitted, Model, Setup
from qfbench.models.features import Features
from qfbench.models.registry import ModelSpec, model_spec, model_specs
from tests.released.specimens import FIRST_RELEASE, read_json

MODELS = ["forest", "forest-plus", "node", "mgbdt", "lightgbm", "xgboost", "catboost", "constant"]
EVERY_ESTIMATOR = {
    "n_trees": 16,
    "depth": 2,
    "loss": None,
    "optimizer": "adam",
    "learning_rate": 0.01,
    "weight_decay": 0.1,
    "batch_size": 16,
    "max_steps": 4,
    "patience": 10,
    "validate_every": 2,
    "validation_rows": 20,
    "precision": "float32",
    "kernel": "torch",
    "device": "cpu",
    "threads": 1,
    "random_state": 0,
}
FOREST = {
    "attention": "softmax",
    "reduction": 4,
    "selection": "dense",
    "response_dim": 2,
    "feature_fraction": 0.7,
}
FOREST_PLUS = {
    "trees_per_member": 16,
    "embedding_dim": 1,
    "rank_by_value": False,
    "feature_scaling": False,
    "orthogonal_steps": False,
    "start_sharpness": 2.0,
    "start_steps": 1.0,
    "leaf_pace": 2.0,
    "average_decay": 0.9,
}


@pytest.fixture
def table() -> Table:
    task: Task = "regression"
    numeric: Floats = np.arange(5, dtype=np.float32)[:, None]
    keys = np.array([[7], [7], [9], [9], [MISSING]], np.uint64)
    schema = Schema(task=task, numeric=("x",), categorical=("c",), classes=(), levels={})
    rows = Rows(numeric=numeric, keys=keys, target=np.arange(5.0), weight=None)
    return MemoryTable(schema=schema, rows=rows, chunk_rows=3)


def test_every_released_flag_is_accepted():
    commands = typer.main.get_command(app).commands
    for name, flags in read_json(FIRST_RELEASE / "flags.json").items():
        assert set(flags) <= {flag for option in commands[name].params for flag in option.opts}


def test_tables(table):
    assert (count_rows(table=table), list(table.chunk_sizes)) == (5, [3, 2])
    assert [(first, len(rows)) for first, rows in chunks(table=table)] == [(0, 3), (3, 2)]
    assert table.chunk(index=1).take(which=slice(1)).labels().tolist() == [3]
    assert (
        Schema.from_json(json.loads(json.dumps(dataclasses.asdict(table.schema)))) == table.schema
    )
    assert Schema("binary", ("x",), (), ("no", "yes"), {}).n_classes == 2

    rows = table.chunk(0)
    positional = Rows(rows.numeric, rows.keys, rows.target, np.ones(3))
    assert MemoryTable(table.schema, positional, 2).chunk(1).weight.tolist() == [1]


def test_errors():
    error = errors.unknown(kind="line parameter", name="penalti", known=["penalty"])
    assert isinstance(error, errors.InputError) and isinstance(error, ValueError)
    assert errors.suggestion(name="penalti", known=["penalty"]) in errors.describe(error=error)
    assert (errors.QfbenchError("failed").exit_code, error.exit_code) == (1, 2)


def test_the_monitor():
    monitor = Monitor()
    monitor.report(step=1, score=0.5, most_steps=9, best_step=1)
    assert not monitor.out_of_time() and not monitor.interrupted()
    assert monitor.checkpoint_folder is None and issubclass(Interrupted, Exception)


def test_features(table, tmp_path):
    features = Features.fit(train=table, setup=Setup(table.schema))
    matrix = features.of(rows=table.chunk(0), first_train_row=0)
    assert matrix.shape == (3, features.width) and matrix[:, 0].tolist() == [0, 1, 2]
    features.save(folder=tmp_path)
    loaded = Features.load(folder=tmp_path, schema=table.schema)
    np.testing.assert_array_equal(loaded.of(table.chunk(0)), matrix)
    assert list(Features.fit(table, Setup(table.schema), most_levels=8).native) == [1]


class Mean(Model):
    libraries = ("numpy",)

    def fit(self, train, valid, monitor):
        self.mean = np.concatenate([rows.target for _, rows in chunks(train)]).mean()
        return Fitted(
            params={}, steps=1, best_step=1, device="cpu", kernel=None, peak_gpu_memory_mb=None
        )

    def predict(self, rows):
        return np.full(len(rows), self.mean)

    def save(self, folder):
        Path(folder, "mean").write_text(str(self.mean))

    @classmethod
    def load(cls, folder, setup):
        model = cls(setup)
        model.mean = float(Path(folder, "mean").read_text())
        return model


@pytest.mark.parametrize("adapter", [Mean, model_spec("constant").load_class()])
def test_an_adapter(table, tmp_path, adapter):
    setup = Setup(
        schema=table.schema, params={}, seed=0, threads=1, device="auto", encoding="leak-free"
    )
    assert setup == Setup(table.schema, {}, 0, 1, "auto", "leak-free")
    model = adapter(setup=setup)
    model.check()
    model.warm_up()
    assert model.least_memory_mb(n_train_rows=5) == 0
    assert model.fit(train=table, valid=table, monitor=Monitor()).device == "cpu"
    assert model.look_inside(rows=table.chunk(0), tree=None) is None
    model.save(folder=tmp_path)
    loaded = adapter.load(folder=tmp_path, setup=setup)
    assert loaded.predict(rows=table.chunk(1)).tolist() == [2, 2]
    assert Fitted({}, 1, 1, "cpu", None, None) == Fitted({}, steps=1, best_step=1)


def test_what_an_adapter_shows_of_its_inside():
    gate = explanation.Gate(features=[("x", 1.0)], threshold=0.0, share=1.0)
    view = explanation.ForestView(
        attention=[explanation.TreeWeight(tree=0, mean=1, std=0, low=1, high=1)],
        tree=explanation.TreeDrawing(tree=0, gates=[gate], leaves=[[0.0], [1.0]]),
    )
    assert view.tree.gates[0].features == [("x", 1.0)]


def test_the_registry():
    adapter, space = f"{__name__}:Mean", {"a": [1, 2]}
    spec = ModelSpec(
        name="mean", adapter=adapter, revision=2, summary="The mean", defaults={"a": 1}, space=space
    )
    assert spec == ModelSpec("mean", adapter, 2, "The mean", {"a": 1}, space)
    assert spec.load_class() is Mean and not spec.needs_trust
    assert model_spec("sklearn.svm:SVR").needs_trust
    assert set(MODELS) <= {spec.name for spec in model_specs()}


@pytest.mark.parametrize(
    ("module", "own"),
    [
        (Forest, FOREST | {"response_dim": 3}),
        (ForestPlus, {"n_continuous": 4, "trees_per_member": 16, "embedding_dim": 1}),
        (Node, {"n_layers": 2, "response_dim": 4}),
    ],
)
@pytest.mark.parametrize("kernel", ["auto", "numba", "torch"])
def test_the_torch_modules(module, own, kernel):
    generator = torch.Generator().manual_seed(0)
    shape = {"n_trees": 16, "depth": 2, "kernel": kernel, "precision": "float32"}
    network = module(n_features=5, n_outputs=3, generator=generator, **shape, **own)
    rows = torch.randn(32, 5, generator=generator, requires_grad=True)
    network.start_from(inputs=rows, generator=generator)
    outputs = network(rows)
    outputs.square().mean().backward()
    assert outputs.shape == (32, 3) and rows.grad.abs().sum() > 0
    module(5, 3, **shape, **own).load_state_dict(network.state_dict())


def test_the_attention_block():
    block = TreeAttention(n_trees=8, reduction=2, kind="softmax", generator=torch.Generator())
    assert block(torch.ones(4, 8, 3)).mean(1).tolist() == pytest.approx([1] * 4)


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("ForestRegressor", FOREST),
        ("ForestClassifier", FOREST),
        ("ForestPlusRegressor", FOREST_PLUS),
        ("ForestPlusClassifier", FOREST_PLUS),
    ],
)
def test_the_estimators(name, own, tmp_path):
    X = np.random.default_rng(0).normal(size=(40, 3))
    y = (X[:, 0] > 0).astype(int)
    fitted = getattr(qfbench, name)(**EVERY_ESTIMATOR, **own)
    fitted.fit(X=X, y=y, eval_set=(X, y), sample_weight=np.ones(40))
    assert fitted.n_steps_ == 4 and fitted.best_step_ in (2, 4)
    assert fitted.validation_curve_[:, 0].tolist() == [2, 4]
    assert isinstance(fitted.network_, torch.nn.Module)
    fitted.save(path=tmp_path / "model.safetensors")
    loaded = type(fitted).load(path=tmp_path / "model.safetensors", device="cpu")
    assert loaded.get_params().items() >= (EVERY_ESTIMATOR | own).items()
    assert loaded.score(X, y) == fitted.score(X, y)
    if "Classifier" in name:
        assert loaded.predict_proba(X=X).shape == (40, len(loaded.classes_))
