"""What any release has stored still opens whole."""

import hashlib
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import qfbench
from qfbench.core import migrations, record
from qfbench.core.table import chunks
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import open_dataset
from qfbench.runs import saved_model
from qfbench.runs.config import read_config
from tests.released.specimens import (
    ALL,
    ARCHIVES,
    FIRST_RELEASE,
    FOLDER,
    SECOND_RELEASE,
    assert_close,
    name_of,
    predictions_in,
    read_json,
    runs_of,
)

RUNS = [run for specimen in ALL for run in runs_of(specimen)]
ESTIMATORS = read_json(FIRST_RELEASE / "estimators" / "predictions.json")
LATER_ESTIMATORS = read_json(SECOND_RELEASE / "estimators" / "predictions.json")


@pytest.fixture
def released(cli):
    """A copy of the first release's specimens in the test's folder."""
    shutil.copytree(FIRST_RELEASE, ".", dirs_exist_ok=True)


@pytest.fixture
def second_release(cli):
    """A copy of the second release's specimen in the test's folder."""
    shutil.copytree(SECOND_RELEASE, ".", dirs_exist_ok=True)


@pytest.fixture
def constant(released):
    """The folder of the run of `constant` on `sold`."""
    by_name = {(run.record.dataset, run.record.model): run.folder for run in runs_of(Path())}
    return by_name["sold", "constant"]


def test_no_specimen_has_changed():
    pinned = ARCHIVES[0].with_name("SHA256SUMS").read_text().splitlines()
    found = [f"{hashlib.sha256(path.read_bytes()).hexdigest()}  {path.name}" for path in ARCHIVES]
    assert sorted(found) == sorted(pinned)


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


def test_every_version_of_a_search_has_a_specimen():
    versions = {read_json(path)["format"] for path in FOLDER.glob("*/*/tuning/*.json")}
    assert versions == set(range(1, migrations.SEARCH.newest + 1))


def test_every_version_of_the_encoder_has_a_specimen():
    files = [path for specimen in ALL for path in specimen.rglob("features.safetensors")]
    versions = {safe_open(path, "np").get_tensor("format")[0] for path in files}
    assert versions == set(range(1, migrations.ENCODER.newest + 1))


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


@pytest.mark.parametrize("folder", ["results", "official", "rolling"])
def test_released_runs_keep_their_ids_scores_and_intervals(cli, second_release, folder):
    def cells(document):
        return {(cell["dataset"], cell["label"]): cell for cell in document["results"]}

    now = cells(json.loads(cli("compare", "--format", "json", "--results-dir", folder).out))
    released = cells(read_json(Path(f"expected/compare-{folder}.json")))
    assert now.keys() == released.keys()
    for name, cell in released.items():
        for key in ("runs", "folds", "test", "valid", "gap_low", "gap_high", "model_size_mb"):
            assert now[name][key] == pytest.approx(cell[key]), (name, key)


@pytest.mark.slow
@pytest.mark.parametrize("folder", ["results", "official", "rolling"])
def test_released_runs_are_reported(cli, second_release, folder):
    outcome = cli("report", "-o", "report.html", "--results-dir", folder)
    assert outcome.code == 0 and "warning" not in outcome.err
    page = Path("report.html").read_text("utf-8")
    for cell in read_json(Path(f"expected/compare-{folder}.json"))["results"]:
        assert cell["dataset"] in page and cell["label"] in page


def test_a_released_run_has_no_copy_of_its_code_and_is_refused_after_an_edit(
    cli, second_release, monkeypatch
):
    [run] = [run for run in runs_of(Path()) if run.record.label == "line"]
    module = run.record.model.partition(":")[0]
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, module, raising=False)
    words = "predict", run.record.id, "files/sales-test.csv", "-o", "out.csv", "--trust"
    with Path(f"{module}.py").open("a") as source:
        source.write("EDITED = True\n")
    outcome = cli(*words)
    sys.modules.pop(module, None)  # the other tests are to import the specimen's own
    assert outcome.code == 2 and "Restore its source" in outcome.err
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("run", RUNS, ids=name_of)
def test_a_stored_model_predicts_what_it_did_from_the_store_and_from_a_file(cli, monkeypatch, run):
    specimen, stored = run.folder.parents[2], predictions_in(run.folder / record.PREDICTIONS)
    monkeypatch.syspath_prepend(specimen)  # for a user's own classes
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


def test_a_stored_refit_of_all_rows_predicts_what_it_did_and_is_in_no_table(cli):
    shutil.copytree(FOLDER / "record3-refits", ".", dirs_exist_ok=True)
    words = "sold/lightgbm-strong-refit", "files/sold-test.csv", "-o", "out.parquet"
    assert cli("predict", *words, "--results-dir=refitted").code == 0
    assert_close(predictions_in("out.parquet"), predictions_in("files/refit-predictions.parquet"))
    assert cli("compare", "--format=csv", "--results-dir=refitted") == cli(
        "compare", "--format=csv"
    )


def test_a_stored_config_is_read_and_names_its_run():
    for run in runs_of(FOLDER / "record3-refits"):
        config = read_config(run.folder / record.CONFIG)
        assert (config.repeats, config.refit) == (run.record.id, True)
        assert config.limits.time == run.record.limits["seconds"]


def test_a_wide_downloaded_table_has_all_its_rows(cli, released):
    dataset, rows = open_dataset(Path("datasets"), "wide"), []
    for split in SPLITS:
        chunk = dataset.split(split).chunk(0)
        rows += np.column_stack([chunk.target, chunk.numeric]).tolist()
    assert sorted(rows) == sorted(np.loadtxt("files/wide.csv", delimiter=",").tolist())
    assert cli("download", "wide").code == 0
    assert open_dataset(Path("datasets"), "wide").manifest == dataset.manifest


@pytest.mark.parametrize("split", SPLITS)
def test_a_wide_split_in_several_segments_has_all_its_rows_in_order(split):
    specimen = FOLDER / "844ed91-wide"
    source = pd.read_csv(specimen / "files/wide.csv.xz").set_index("target")
    expected = source.loc[read_json(specimen / "expected/wide-rows.json")[split]]
    numbers = expected.drop(columns="f1024").to_numpy()

    read = [rows for _, rows in chunks(open_dataset(specimen / "datasets", "wide").split(split))]
    np.testing.assert_array_equal(np.concatenate([rows.numeric for rows in read]), numbers)
    np.testing.assert_array_equal(np.concatenate([rows.target for rows in read]), expected.index)
    keys = np.concatenate([rows.keys[:, 0] for rows in read])
    np.testing.assert_array_equal(pd.factorize(keys)[0], pd.factorize(expected.f1024)[0])

    frame = pd.read_parquet(specimen / "datasets/prepared/wide" / f"{split}.parquet")
    np.testing.assert_array_equal(frame.drop(columns=["target", "f1024"]), numbers)
    assert list(frame.f1024) == list(expected.f1024)


@pytest.mark.parametrize(("name", "target"), [("openml-31", "rent"), ("sales", "sales")])
def test_an_openml_task_and_a_split_by_time_have_all_their_rows(name, target):
    dataset = open_dataset(SECOND_RELEASE / "datasets", name)
    read = [rows for split in SPLITS for _, rows in chunks(dataset.split(split))]
    source = pd.read_csv(SECOND_RELEASE / "files" / f"{name}.csv").set_index(target)
    targets = np.concatenate([rows.target for rows in read])  # no two rows share one
    assert sorted(targets) == sorted(source.index)
    numeric = np.concatenate([rows.numeric for rows in read])
    for column in source.select_dtypes("number"):
        stored = numeric[:, dataset.schema.numeric.index(column)]
        np.testing.assert_array_equal(stored, source.loc[targets, column].astype(np.float32))


@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_saved_estimator_predicts_what_it_did(name):
    target = ESTIMATORS[name]["table"]
    file = FIRST_RELEASE / "files" / f"{target}-test.csv"
    rows = pd.read_csv(file, parse_dates=["day"], dtype={"colour": "category"}).drop(columns=target)
    estimator = getattr(qfbench, name).load(FIRST_RELEASE / "estimators" / f"{name}.safetensors")
    predict = getattr(estimator, "predict_proba", estimator.predict)
    assert_close(predict(rows), ESTIMATORS[name]["predictions"])
    assert estimator.n_steps_ == 30 and estimator.get_params()["n_trees"] == 16


@pytest.mark.parametrize("name", LATER_ESTIMATORS)
def test_a_saved_estimator_with_offsets_or_layers_predicts_what_it_did(name):
    folder, released = SECOND_RELEASE / "estimators", LATER_ESTIMATORS[name]
    rows = pd.read_csv(folder / "rows.csv", parse_dates=["day"])
    estimator = getattr(qfbench, name).load(folder / f"{name}.safetensors")
    predict = getattr(estimator, "predict_proba", estimator.predict)
    assert_close(predict(rows), released["predictions"])
    assert estimator.best_step_ == released["best_step"]
    if "labels" in released:
        assert estimator.predict(rows).tolist() == released["labels"]


def test_an_interrupted_run_is_still_listed_and_its_config_is_planned_anew(cli, released):
    [folder] = Path("interrupted/runs").glob("[!.]*")
    listed = cli("list", "runs", "--results-dir", "interrupted").out.splitlines()[-1].split()
    assert listed[0] == folder.name and "interrupted" in listed
    plan = cli("train", "--config", "long.yaml", "--results-dir", "interrupted", "--dry-run")
    assert "0 done, 1 left" in plan.err


def listed_searches(cli):
    outcome = cli("list", "searches")
    assert outcome.code == 0 and outcome.err == ""
    return [" ".join(line.split()) for line in outcome.out.splitlines()[2:]]


@pytest.mark.parametrize(
    ("specimen", "searches"),
    [
        (FIRST_RELEASE, ["price lightgbm 2 0 205.7 62.44 learning_rate=0.4616"]),
        (
            SECOND_RELEASE,
            [
                "sales lightgbm 3 0 14,570 8,955 learning_rate=0.4616, num_leaves=4",
                "sales, fold 0 lightgbm 2 0 13,863 8,177 learning_rate=0.4616, num_leaves=4",
                "sales, fold 1 lightgbm 2 0 13,172 6,495 learning_rate=0.4616, num_leaves=4",
            ],
        ),
    ],
    ids=["first", "second"],
)
def test_a_released_search_shows_its_trials_and_its_winner(cli, specimen, searches):
    shutil.copytree(specimen / "results/tuning", "results/tuning")
    assert listed_searches(cli) == searches


def test_a_released_search_takes_its_metric_from_its_trials_and_never_guesses_it(cli):
    for name, metric in ("higher", "auc"), ("unknown", None):
        folder = shutil.copytree(FIRST_RELEASE / "results/tuning", Path(name, "tuning"))
        for path in folder.glob("trials/*/record.json"):
            path.write_text(json.dumps(read_json(path) | {"metric": metric} if metric else {}))
    higher, unknown = (cli("list", "searches", "--results-dir", x) for x in ("higher", "unknown"))
    assert higher.out.split()[-5:] == ["2", "0", "205.7", "205.7", "unchanged"]
    assert unknown.out.split()[-3:] == ["2", "0", "205.7"]


@pytest.mark.slow
def test_a_new_search_leaves_a_released_one_as_it_was(cli, released):
    stored = {path: path.read_bytes() for path in Path("results").rglob("*") if path.is_file()}
    [search] = listed_searches(cli)
    assert cli("tune", "--config", "tune.yaml", "--trials", 1, "-o", "again.yaml").code == 0
    assert {path: path.read_bytes() for path in stored} == stored
    assert len(both := listed_searches(cli)) == 2 and search in both


@pytest.mark.slow
def test_a_released_winner_trains_with_its_parameters(cli, second_release):
    assert cli("train", "--config", "tuned.yaml", "--results-dir", "again").code == 0
    [overrides] = qfbench.load_results("again").overrides
    assert overrides == {"n_estimators": 4, "learning_rate": 0.4616, "num_leaves": 4}


@pytest.mark.slow
def test_the_released_winners_of_a_nested_search_train_in_their_folds(cli, second_release):
    assert cli("train", "--config", "nested.yaml", "--results-dir", "again").code == 0
    runs, winner = qfbench.load_results("again"), {"learning_rate": 0.4616, "num_leaves": 4}
    assert sorted(runs.fold) == [0, 1]
    assert all(winner.items() <= params.items() for params in runs.params)


@pytest.mark.slow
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


def predictions_by_fold(results_dir, model):
    runs = qfbench.load_results(results_dir)
    folders = runs[runs.model == model].sort_values("fold").folder
    return [pd.read_parquet(Path(folder) / "predictions.parquet") for folder in folders]


@pytest.mark.parametrize(
    ("specimen", "flags", "folder", "model"),
    [
        ("data2-record2-model2", "--config folds.yaml", "folded", "lightgbm"),
        ("844ed91", "--config sales.yaml --folds 2", "rolling", "constant"),
        ("844ed91", "--config official.yaml", "official", "constant"),  # names an OpenML suite
    ],
)
@pytest.mark.slow
def test_stored_folds_are_still_those_of_their_data_set(cli, specimen, flags, folder, model):
    shutil.copytree(FOLDER / specimen, ".", dirs_exist_ok=True)
    assert cli("train", *flags.split(), "--model", "constant", "--results-dir", "again").code == 0
    folds = predictions_by_fold("again", "constant"), predictions_by_fold(folder, model)
    for now, stored in zip(*folds, strict=True):
        # `constant` predicts the mean of the training rows, so its predictions check those too.
        columns = stored.columns if model == "constant" else ["target", "weight", "time"]
        pd.testing.assert_frame_equal(now[columns], stored[columns])


def test_new_rolling_folds_are_compared_with_released_ones(cli, second_release):
    flags = ("--config", "sales.yaml", "--folds", 2, "--model", "constant")
    assert cli("train", *flags, "--results-dir", "rolling").code == 0
    runs = qfbench.load_results("rolling")
    assert runs[runs.model == "constant"].setup.nunique() == 2 and runs["rolling"].nunique() == 1
    compared = json.loads(cli("compare", "--format", "json", "--results-dir", "rolling").out)
    assert len(compared["verdicts"]) == 1


def test_a_released_data_set_with_other_times_gives_other_runs(cli, second_release):
    def planned_id():
        plan = cli("train", "--config", "sales.yaml", "--model", "constant", "--dry-run")
        return plan.out.splitlines()[2].split()[0]

    first, path = planned_id(), Path("datasets/prepared/sales/manifest.json")
    manifest = read_json(path)
    manifest["splits"]["train"]["time_fingerprint"] = "other"
    path.write_text(json.dumps(manifest))
    assert planned_id() != first


@pytest.mark.parametrize("specimen", [FIRST_RELEASE, SECOND_RELEASE], ids=["first", "second"])
def test_a_released_winner_is_not_scored_on_rows_that_chose_it(cli, specimen):
    shutil.copytree(specimen / "datasets", "datasets")
    outcome = cli("train", "--config", specimen / "tuned.yaml", "--folds", 2)
    assert outcome.code == 2 and "was tuned on rows of" in outcome.err


def test_every_version_of_an_imports_recipe_has_a_specimen():
    manifests = [read_json(path) for specimen in ALL for path in specimen.rglob("manifest.json")]
    versions = {one["imported"]["format"] for one in manifests if one["imported"]}
    assert versions == set(range(1, migrations.IMPORT_RECIPE.newest + 1))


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
