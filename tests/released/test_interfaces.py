"""The import paths, calls and flags that the released docs show, used as a user uses them.

Add to this file when a release adds to the interface.
"""

from pathlib import Path

import numpy as np
import pytest
import torch
import typer

import qfbench
from qfbench.cli.main import app
from qfbench.core.errors import InputError, unknown
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import MemoryTable, Rows, Schema, chunks
from qfbench.forest import Forest, ForestPlus, Node, TreeAttention
from qfbench.models.base import Fitted, Model, Setup
from qfbench.models.features import Features
from qfbench.models.registry import ModelSpec
from tests.released.specimens import FIRST_RELEASE, read_json

#: Flags of the first release that the docs of later ones no longer show.
UNDOCUMENTED = {
    "import": {"--gap", "--not-gap"},
    "predict": {"--gap", "--data-dir"},
}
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
def table():
    numeric, keys = np.arange(5, dtype=np.float32)[:, None], np.uint64([[7], [7], [9], [9], [9]])
    return MemoryTable(Schema("regression", ("x",), ("c",)), Rows(numeric, keys, np.arange(5.0)), 3)


def test_every_documented_flag_is_accepted():
    commands = typer.main.get_command(app).commands
    for name, flags in read_json(FIRST_RELEASE / "flags.json").items():
        accepted = {flag for option in commands[name].params for flag in option.opts}
        assert set(flags) - UNDOCUMENTED.get(name, set()) <= accepted


def test_what_an_adapter_reads_of_a_table(table):
    assert (table.schema.task, table.schema.numeric) == ("regression", ("x",))
    assert [(first, len(rows)) for first, rows in chunks(table)] == [(0, 3), (3, 2)]
    rows, metric = table.chunk(1), Setup(table.schema).metric
    assert metric.score(rows.target, rows.numeric[:, 0] + 2, rows.weight, rows.group) == 4


def test_errors():
    error = unknown("line parameter", "penalti", ["penalty"])
    assert isinstance(error, InputError) and isinstance(error, ValueError)
    assert "'penalty'" in str(error)


def test_the_monitor():
    monitor = Monitor()
    monitor.report(step=1, score=0.5, most_steps=9, best_step=1)
    assert not monitor.out_of_time() and not monitor.interrupted()
    assert monitor.seconds_left() is None and issubclass(Interrupted, Exception)


def test_features(table, tmp_path):
    features = Features.fit(table, Setup(table.schema))
    matrix = features.of(table.chunk(0))
    assert matrix.shape == (3, features.width) and matrix[:, 0].tolist() == [0, 1, 2]
    features.save(tmp_path)
    assert np.array_equal(Features.load(tmp_path, table.schema).of(table.chunk(0)), matrix)


class Mean(Model):
    libraries = ("numpy",)

    def fit(self, train, valid, monitor):
        self.mean = np.concatenate([rows.target for _, rows in chunks(train)]).mean()
        return Fitted(params=self.setup.params, steps=1, best_step=1)

    def predict(self, rows):
        return np.full(len(rows), self.mean)

    def save(self, folder):
        Path(folder, "mean").write_text(str(self.mean))

    @classmethod
    def load(cls, folder, setup):
        model = cls(setup)
        model.mean = float(Path(folder, "mean").read_text())
        return model


def test_an_adapter_and_its_spec(table, tmp_path):
    spec = ModelSpec(
        name="mean",
        adapter=f"{__name__}:Mean",
        revision=2,
        summary="The mean",
        defaults={"a": 1},
        space={"a": [1, 2]},
    )
    model = spec.load_class()(setup := Setup(table.schema, spec.defaults))
    model.check()
    assert not model.takes_weights()
    assert model.fit(table, table, Monitor()).params == {"a": 1}
    model.save(tmp_path)
    assert Mean.load(tmp_path, setup).predict(table.chunk(1)).tolist() == [2, 2]


@pytest.mark.parametrize(
    ("module", "own"),
    [
        (Forest, FOREST | {"response_dim": 3}),
        (ForestPlus, {"trees_per_member": 16, "embedding_dim": 1}),
        (Node, {"n_layers": 2, "response_dim": 4}),
    ],
)
@pytest.mark.parametrize("kernel", ["auto", "numba", "torch"])
def test_the_torch_modules(module, own, kernel):
    shape = {"n_trees": 16, "depth": 2, "kernel": kernel, "precision": "float32"}
    network = module(5, 3, **shape, **own)
    rows = torch.randn(32, 5, requires_grad=True)
    network.start_from(rows)
    outputs = network(rows)
    outputs.square().mean().backward()
    assert outputs.shape == (32, 3) and rows.grad.abs().sum() > 0
    module(5, 3, **shape, **own).load_state_dict(network.state_dict())


def test_the_attention_block():
    block = TreeAttention(n_trees=64)
    assert block(torch.randn(4, 64, 3)).shape == (4, 64)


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
    fitted.save(tmp_path / "model.safetensors")
    loaded = type(fitted).load(tmp_path / "model.safetensors", device="cpu")
    assert loaded.get_params().items() >= (EVERY_ESTIMATOR | own).items()
    assert loaded.score(X, y) == fitted.score(X, y)
    if "Classifier" in name:
        assert loaded.predict_proba(X).shape == (40, len(loaded.classes_))
