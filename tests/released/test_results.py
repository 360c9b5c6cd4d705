"""The same files, configs and seeds give what they gave in the release.

A model that has since been revised for all tables is meant to give something else, and is left out.
So is the table with groups.
"""

import json
import shutil
from pathlib import Path

import pytest

from qfbench.core import migrations, record
from qfbench.core.monitor import Monitor
from qfbench.data.store.reader import open_dataset
from qfbench.models.base import Setup
from qfbench.models.registry import model_spec
from tests.released.specimens import (
    FIRST_RELEASE,
    assert_close,
    name_of,
    predictions_in,
    read_json,
    runs_of,
)

RUNS = [
    run
    for run in runs_of(FIRST_RELEASE)
    if ":" not in run.record.model and run.record.model not in ("forest-plus", "node")
]
CHECKPOINTS = FIRST_RELEASE / "checkpoints"  # of the runs on `grade`, at step 15 of 30


class Listener(Monitor):
    def __init__(self, checkpoint_folder=None):
        self.checkpoint_folder, self.steps = checkpoint_folder, []

    def report(self, step, score, *, most_steps, best_step):
        self.steps.append(step)


def assert_trains_as_released(run, monitor):
    dataset = open_dataset(FIRST_RELEASE / "datasets", run.record.dataset)
    params = read_json(run.folder / record.MODEL / "saved.json")["setup"]["params"]
    model = model_spec(run.record.model).load_class()(Setup(dataset.schema, params, device="cpu"))
    fitted = model.fit(dataset.split("train"), dataset.split("valid"), monitor)
    assert (fitted.steps, fitted.best_step) == (run.record.steps, run.record.best_step)
    predictions = model.predict(dataset.split("test").chunk(0))
    assert_close(predictions, predictions_in(run.folder / record.PREDICTIONS))


@pytest.mark.parametrize("run", [run for run in RUNS if run.record.dataset != "price"], ids=name_of)
def test_the_same_seed_gives_the_same_predictions(run):
    assert_trains_as_released(run, Listener())


@pytest.mark.parametrize(
    "run",
    [
        run
        for run in RUNS
        if run.record.dataset == "grade" and (CHECKPOINTS / run.record.model).exists()
    ],
    ids=name_of,
)
def test_a_released_checkpoint_ends_as_the_unbroken_run_did(run, tmp_path):
    monitor = Listener(shutil.copytree(CHECKPOINTS / run.record.model, tmp_path / "checkpoints"))
    assert_trains_as_released(run, monitor)
    assert monitor.steps == [15, 20, 25, 30]


def assert_holds(now, released):
    """`now` may have more keys."""
    if isinstance(released, dict):
        for key, value in released.items():
            assert_holds(now[key], value)
    elif isinstance(released, list):
        for item, released_item in zip(now, released, strict=True):
            assert_holds(item, released_item)
    else:
        assert now == pytest.approx(released)


@pytest.mark.parametrize(("name", "flags"), [("compare", []), ("compare-runs", ["--runs"])])
def test_compare_gives_every_released_key_and_value(cli, name, flags):
    shutil.copytree(FIRST_RELEASE / "results", Path("results"))
    now = json.loads(cli("compare", "--format", "json", *flags).out)
    released = read_json(FIRST_RELEASE / f"{name}.json")
    if flags:  # a record is given as the newest format has it
        released = [one | {"format": migrations.RECORD.newest} for one in released]
    assert_holds(now, released)
