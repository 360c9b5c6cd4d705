"""What any release has stored must still open. `tests.runs.formats` makes the fixtures."""

import csv
import json
import shutil
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from qfbench.core import record
from qfbench.data.store import open_dataset
from qfbench.runs.finished.saved import load_model
from tests.runs.formats import CURRENT, FIXTURES, MODELS

VERSIONS = sorted(path.name for path in FIXTURES.glob("*"))
RUNS = [run for name in VERSIONS for run in record.read_runs(FIXTURES / name / "results")[0]]


def test_todays_formats_have_a_fixture_with_every_model():
    runs, _ = record.read_runs(CURRENT / "results")
    assert {run.record.model for run in runs} == set(MODELS), "run python -m tests.runs.formats"


@pytest.mark.parametrize("version", VERSIONS)
def test_stored_records_are_compared(cli, version):
    shutil.copytree(FIXTURES / version / "results", "results")
    outcome = cli("compare", "--runs", "--format", "json")
    assert len(json.loads(outcome.out)) == len(list(Path("results/runs").glob("[!.]*")))
    assert "catboost" in cli("compare").out


@pytest.mark.parametrize(
    "run", RUNS, ids=lambda run: f"{run.folder.parents[2].name}-{run.record.model}"
)
def test_a_stored_model_predicts_what_it_did_from_the_store_and_from_a_file(cli, run):
    fixture = run.folder.parents[2]
    stored = pq.read_table(run.folder / record.PREDICTIONS)["probability_1"].to_pylist()
    dataset = open_dataset(fixture / "datasets", "shop")
    assert dataset.fingerprint == run.record.fingerprint
    model = load_model(run.folder / record.MODEL, threads=1).model
    assert model.predict(dataset.split("test").chunk(0))[:, 1] == pytest.approx(stored, abs=1e-4)

    where = ("--results-dir", fixture / "results")
    assert cli("predict", run.record.id, fixture / "test.csv", "-o", "out.csv", *where).code == 0
    rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert [float(row["probability_yes"]) for row in rows] == pytest.approx(stored, abs=1e-4)


@pytest.fixture
def constant(cli):
    """A copy of the newest fixture in the test's folder, and the folder of its constant's run."""
    shutil.copytree(CURRENT, ".", dirs_exist_ok=True)
    runs, _ = record.read_runs(Path("results"))
    return next(run.folder for run in runs if run.record.model == "constant")


@pytest.mark.parametrize("name", ["record.json", "model/saved.json", "model/manifest.json", None])
def test_a_newer_format_gets_a_clear_message(cli, constant, name):
    path = constant / name if name else Path("datasets/prepared/shop/manifest.json")
    path.write_text(json.dumps({**json.loads(path.read_text()), "format": 99}))
    predict = ("predict", constant.name, "test.csv", "-o", "out.csv")
    outcome = cli(*predict) if name else cli("train", "--dataset", "shop")
    assert outcome.code == 2 and "format 99" in outcome.err and "Upgrade" in outcome.err


@pytest.mark.parametrize("name", ["saved.json", "manifest.json", "state/constant.safetensors"])
def test_a_damaged_model_gets_a_clear_message(cli, constant, name):
    (constant / record.MODEL / name).write_bytes(b"\xff[")
    outcome = cli("predict", constant.name, "test.csv", "-o", "out.csv")
    assert outcome.code == 2 and "is damaged" in outcome.err
