"""What any release has stored still opens whole."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import qfbench
from qfbench.core import migrations, record
from qfbench.core.table import all_labels
from qfbench.data.store.folds import Folds
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import open_dataset
from qfbench.runs import saved_model
from tests.released.specimens import (
    ALL,
    FIRST_RELEASE,
    FOLDER,
    assert_close,
    name_of,
    predictions_in,
    read_json,
    runs_of,
)

RUNS = [run for specimen in ALL for run in runs_of(specimen)]
ESTIMATORS = read_json(FIRST_RELEASE / "estimators" / "predictions.json")


@pytest.fixture
def released(cli, released_revisions):
    """A copy of the first release's specimens in the test's folder."""
    shutil.copytree(FIRST_RELEASE, ".", dirs_exist_ok=True)


@pytest.fixture
def constant(released):
    """The folder of the run of `constant` on `sold`."""
    by_name = {(run.record.dataset, run.record.model): run.folder for run in runs_of(Path())}
    return by_name["sold", "constant"]


@pytest.mark.parametrize(
    ("name", "newest"),
    [
        ("record.json", migrations.RECORD.newest),
        ("saved.json", migrations.SAVED_MODEL.newest),
        ("manifest.json", migrations.MANIFEST.newest),
    ],
)
def test_every_version_of_a_format_has_a_specimen(name, newest):
    versions = {read_json(path)["format"] for specimen in ALL for path in specimen.rglob(name)}
    assert versions == set(range(1, newest + 1))


def test_every_version_of_the_encoder_has_a_specimen():
    files = [path for specimen in ALL for path in specimen.rglob("features.safetensors")]
    versions = {safe_open(path, "np").get_tensor("format")[0] for path in files}
    assert versions == set(range(1, migrations.CATEGORY_ENCODER.newest + 1))


def test_every_version_of_a_forests_file_has_a_specimen():
    files = [path for specimen in ALL for path in specimen.rglob("forest.safetensors")]
    versions = {int(safe_open(path, "np").metadata()["format"]) for path in files}
    assert versions == set(range(1, migrations.TORCH_FILE.newest + 1))


@pytest.mark.parametrize("specimen", ALL, ids=lambda specimen: specimen.name)
def test_stored_records_are_compared(cli, specimen):
    shutil.copytree(specimen / "results", "results")
    outcome = cli("compare", "--runs", "--format", "json")
    assert len(json.loads(outcome.out)) == len(list(Path("results/runs").glob("[!.]*")))
    assert "catboost" in cli("compare").out


@pytest.mark.parametrize("run", RUNS, ids=name_of)
def test_a_stored_model_predicts_what_it_did_from_the_store_and_from_a_file(cli, run):
    specimen, stored = run.folder.parents[2], predictions_in(run.folder / record.PREDICTIONS)
    dataset = open_dataset(specimen / "datasets", run.record.dataset)
    assert dataset.fingerprint == run.record.fingerprint
    model = saved_model.load_model(run.folder / record.MODEL, trust=True, threads=1).model
    assert_close(model.predict(dataset.split("test").chunk(0)), stored)

    [file] = [*specimen.glob("test.csv"), *specimen.glob(f"files/{dataset.name}-test.csv")]
    options = ["-o", "out.parquet", "--results-dir", specimen / "results"]
    if ":" in run.record.model:
        options.append("--trust")
    assert cli("predict", run.record.id, file, *options).code == 0
    assert_close(predictions_in("out.parquet"), stored)


def test_a_wide_downloaded_table_has_all_its_rows(cli, released):
    dataset, rows = open_dataset(Path("datasets"), "wide"), []
    for split in SPLITS:
        chunk = dataset.split(split).chunk(0)
        rows += np.column_stack([chunk.target, chunk.numeric]).tolist()
    assert sorted(rows) == sorted(np.loadtxt("files/wide.csv", delimiter=",").tolist())
    assert cli("download", "wide").code == 0
    assert open_dataset(Path("datasets"), "wide").manifest == dataset.manifest


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_saved_estimator_predicts_what_it_did(name):
    target = ESTIMATORS[name]["table"]
    file = FIRST_RELEASE / "files" / f"{target}-test.csv"
    rows = pd.read_csv(file, parse_dates=["day"], dtype={"colour": "category"}).drop(columns=target)
    estimator = getattr(qfbench, name).load(FIRST_RELEASE / "estimators" / f"{name}.safetensors")
    predict = getattr(estimator, "predict_proba", estimator.predict)
    assert_close(predict(rows), ESTIMATORS[name]["predictions"])
    assert estimator.n_steps_ == 30 and estimator.get_params()["n_trees"] == 16


@pytest.mark.slow
def test_an_interrupted_run_goes_on_from_its_checkpoint(cli, released):
    [folder] = Path("interrupted/runs").glob("[!.]*")
    curve = (folder / record.CURVE).read_text().splitlines()[:-1]  # the last may be done again
    assert cli("train", "--config", "long.yaml", "--results-dir", "interrupted").code == 0
    finished = record.read_record(folder)
    assert (finished.status, finished.attempts, finished.steps) == ("ok", 2, 1500)
    assert (folder / record.CURVE).read_text().splitlines()[: len(curve)] == curve


def test_a_finished_search_gives_its_winner_without_a_new_trial(cli, released):
    trials = {path: path.read_bytes() for path in Path("results/tuning").rglob("record.json")}
    assert cli("tune", "--config", "tune.yaml", "--trials", 2, "-o", "again.yaml").code == 0
    assert {
        path: path.read_bytes() for path in Path("results/tuning").rglob("record.json")
    } == trials
    plans = [cli("train", "--config", name, "--dry-run") for name in ("tuned.yaml", "again.yaml")]
    assert plans[0].code == 0 and plans[0].out == plans[1].out


def test_a_stored_explanation_is_drawn(cli, released):
    outcome = cli("report", "-o", "report.html", "--dataset", "price", "--model", "forest")
    assert outcome.code == 0 and "warning" not in outcome.err
    assert "Permutation importance" in Path("report.html").read_text("utf-8")


@pytest.mark.parametrize("name", ["record.json", "model/saved.json", "model/manifest.json", None])
def test_a_newer_format_gets_a_clear_message(cli, constant, name):
    path = constant / name if name else Path("datasets/prepared/sold/manifest.json")
    path.write_text(json.dumps({**read_json(path), "format": 99}))
    predict = ("predict", constant.name, "files/sold-test.csv", "-o", "out.csv")
    outcome = cli(*predict) if name else cli("train", "--dataset", "sold")
    assert outcome.code == 2 and "format 99" in outcome.err and "Upgrade" in outcome.err


@pytest.mark.parametrize("name", ["saved.json", "manifest.json", "state/constant.safetensors"])
def test_a_damaged_model_gets_a_clear_message(cli, constant, name):
    (constant / record.MODEL / name).write_bytes(b"\xff[")
    outcome = cli("predict", constant.name, "files/sold-test.csv", "-o", "out.csv")
    assert outcome.code == 2 and "is damaged" in outcome.err


@pytest.mark.parametrize("metric", ["auc", "log_loss", "mae"])
def test_released_predictions_are_scored_again(cli, released, metric):
    expected = {r.record.id: r.record.metrics.get(metric) for r in runs_of(FIRST_RELEASE)}
    found = json.loads(cli("compare", "--runs", "--format", "json", "--metric", metric).out)
    scores = {run_id: score for run_id, score in expected.items() if score is not None}
    assert {one["id"]: one["test"] for one in found} == pytest.approx(scores)


def test_stored_folds_are_still_those_of_their_data_set(cli, released_revisions):
    shutil.copytree(FOLDER / "data2-record2-model2", ".", dirs_exist_ok=True)
    plan = cli("train", "--config", "folds.yaml", "--results-dir", "folded", "--dry-run")
    assert "3 done, 0 left" in plan.err
    for run in record.read_runs(Path("folded"))[0]:
        dataset = open_dataset(Path("datasets"), run.record.dataset)
        test = all_labels(Folds(dataset, 3, SPLITS).views(run.record.fold)["test"])
        stored = pd.read_parquet(run.folder / record.PREDICTIONS)
        assert (test.weight.tolist(), test.time.tolist()) == (
            list(stored.weight),
            list(stored.time),
        )


def test_a_released_winner_is_not_scored_on_rows_that_chose_it(cli, released):
    outcome = cli("train", "--config", "tuned.yaml", "--folds", 2)
    assert outcome.code == 2 and "was tuned on rows of" in outcome.err


def test_every_version_of_an_imports_recipe_has_a_specimen():
    manifests = [read_json(path) for specimen in ALL for path in specimen.rglob("manifest.json")]
    versions = {one["imported"]["format"] for one in manifests if one["imported"]}
    assert versions == set(range(1, migrations.IMPORT_RECIPE.newest + 1))
