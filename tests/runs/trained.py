"""Small real runs, for the tests of `predict` and `explain`."""

import functools

import pytest

from qfbench.cli.main import main
from qfbench.core.record import read_runs
from qfbench.models.registry import model_spec
from tests.data.read.tables import houses, save

TREE_ESTIMATOR = "sklearn.tree:DecisionTreeClassifier"

_SMALL = {"n_estimators": 30, "n_trees": 16, "max_steps": 100, "max_epochs": 2}


def train(folder, dataset, model, *flags):
    """Train briefly, with data and results under `folder`, and return the run."""
    small = [
        f"--set={key}={value}" for key, value in _SMALL.items() if key in model_spec(model).defaults
    ]
    places = ["--data-dir", str(folder / "datasets"), "--results-dir", str(folder / "results")]
    choice = ["--dataset", dataset, "--model", model, "--seed", "0", "--set=threads=1"]
    assert main(["train", *choice, *small, *flags, *places]) == 0
    runs, _ = read_runs(folder / "results")
    return next(run for run in runs if (run.record.dataset, run.record.model) == (dataset, model))


@functools.cache
def _trained_on_houses(folder):
    folder.mkdir()
    path = save(folder / "houses.csv", houses(1500).text())
    flags = ["--name", "houses", "--target", "target", "--data-dir", str(folder / "datasets")]
    assert main(["import", str(path), *flags]) == 0
    return train(folder, "houses", "lightgbm")


@pytest.fixture
def trained_on_houses(tmp_path_factory):
    """One LightGBM run for all modules. Copy it before changing it."""
    return _trained_on_houses(tmp_path_factory.getbasetemp() / "trained-on-houses")
