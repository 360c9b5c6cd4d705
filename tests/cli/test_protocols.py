"""A metric, folds and weights, from the command line to the record."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from qfbench.core import migrations, record
from qfbench.core.errors import InputError
from qfbench.core.table import all_labels
from qfbench.core.yaml_files import read_yaml
from qfbench.data.store.reader import open_dataset
from qfbench.runs.config import chosen_config
from qfbench.runs.planned_run import RunParts
from qfbench.serving.lookup import find_run
from tests.data.read.tables import refusal
from tests.made_up_runs import add_predicted_run, add_run, make_record
from tests.runs.tables import make_dataset

BOOSTER = {"model": "lightgbm", "params": {"n_estimators": 20}}


@pytest.fixture
def imported(cli):
    def make(name, *flags, n_rows=400):
        random = np.random.default_rng(0)
        x, noise, spare = random.normal(size=(3, n_rows))
        columns = {
            "x": x,
            "spare": spare,
            "day": np.arange(n_rows) // 2,
            "shop": np.arange(n_rows) % 40,
        }
        columns |= {"w": 1000 * random.random(n_rows), "target": (x + noise / 2 > 1) * 1}
        pd.DataFrame(columns).to_csv(f"{name}.csv", index=False)
        kept = ["--keep", "x", "--keep", "spare"]
        outcome = cli("import", f"{name}.csv", "--name", name, "--target", "target", *kept, *flags)
        assert outcome.code == 0, outcome.err

    return make


def train(cli, *arguments):
    outcome = cli("train", "--config", "c.yaml", *arguments)
    assert outcome.code == 0, outcome.err
    return outcome


def runs(project):
    return sorted(record.read_runs(project.results)[0], key=lambda run: run.record.fold or 0)


def predictions(run):
    return pd.read_parquet(run.folder / record.PREDICTIONS)


@pytest.mark.slow
def test_a_weighted_run_by_auc_is_scored_explained_and_used_by_its_name(project, cli, imported):
    imported("t", "--weight", "w")
    project.configure(BOOSTER, datasets=["t", "toy"], metric={"t": "auc"})
    assert re.search(r"On t, lightgbm scores [\d.]+ by AUC", train(cli).out)
    by_dataset = {run.record.dataset: run for run in runs(project)}
    found, rows = by_dataset["t"].record, predictions(by_dataset["t"])
    assert (found.metric, found.higher_is_better, found.weighted) == ("auc", True, True)
    auc = metrics.roc_auc_score(rows.target, rows.probability_1, sample_weight=rows.weight)
    assert found.test == pytest.approx(auc) and found.valid > 0.8 and rows.weight.max() > 900
    assert 0 < found.model_size_mb < 1
    assert by_dataset["toy"].record.metric == "mse"
    for run in by_dataset.values():
        written = json.loads((run.folder / record.RECORD).read_text())
        assert written["format"] == migrations.RECORD.newest

    assert "Fall in AUC" in cli("explain", "t/lightgbm").out
    x, spare = json.loads((by_dataset["t"].folder / record.EXPLANATION).read_text())["importances"]
    assert x["feature"] == "x" and x["mean"] > 0.2 > abs(spare["mean"])
    assert cli("predict", "t/lightgbm", "t.csv", "-o", "out.csv").code == 0


def test_models_get_weights_that_average_one(project, imported):
    imported("t", "--weight", "w")
    parts = RunParts(open_dataset(Path("datasets"), "t"), make_record(folds=3, fold=1))
    stored, given = (
        all_labels(table).weight
        for table in (parts.stored("train"), parts.for_model(parts.stored("train")))
    )
    np.testing.assert_allclose(given, stored / stored.mean())


def test_a_runs_id_follows_its_metric_and_folds_however_they_were_asked_for(project, cli):
    project.configure("constant")
    flags = (
        [],
        ["--metric=mse"],
        ["--metric=mae"],
        ["--set=metric=mae"],
        ["--folds=2"],
        ["--folds=3"],
    )
    plain, named, mae, set_mae, two, three = (
        train(cli, "--dry-run", *more).out.splitlines()[2].split()[0] for more in flags
    )
    assert (plain, mae) == (named, set_mae) and len({plain, mae, two, three}) == 4


def test_a_models_own_parameter_called_metric_is_still_set_by_that_name(project):
    project.configure(
        {"model": "sklearn.neighbors:KNeighborsRegressor", "params": {"metric": "l1"}}
    )
    config = chosen_config(str(project.folder / "c.yaml"), settings=["metric=cosine"])
    assert (config.metric, config.models[0].params) == (None, {"metric": "cosine"})


@pytest.mark.slow
def test_each_fold_is_a_run_and_all_models_get_the_same_folds(project, cli):
    project.configure("constant", {}, folds=3)
    before = sorted(Path("datasets").rglob("*"))
    assert "over 3 folds" in train(cli, "--jobs", 2).out
    assert sorted(Path("datasets").rglob("*")) == before
    by_label = {
        label: [predictions(run).target for run in runs(project) if run.record.label == label]
        for label in ("constant", "scripted")
    }
    assert all(one.equals(other) for one, other in zip(*by_label.values(), strict=True))
    pooled = pd.concat(map(pd.read_parquet, Path("datasets/prepared/toy").glob("*.parquet")))
    assert sorted(pd.concat(by_label["constant"])) == sorted(pooled.target)

    scripted = [run for run in runs(project) if run.record.label == "scripted"]
    assert [(run.record.fold, run.record.folds) for run in scripted] == [(0, 3), (1, 3), (2, 3)]
    best = json.loads(cli("compare", "--format", "json").out)["results"][0]
    assert (best["label"], best["folds"], best["seeds"], best["beats_constant"]) == (
        "scripted",
        3,
        [0],
        True,
    )
    assert best["test"] == pytest.approx(np.mean([run.record.test for run in scripted]))
    assert "fold 2" in cli("explain", "toy/scripted").out

    shutil.rmtree(scripted[1].folder)
    assert "5 already done" in train(cli).err and len(project.diary("began")) == 4


@pytest.mark.slow
def test_tune_averages_over_folds_that_leave_out_the_test_split(project, cli):
    test = Path("datasets/prepared/toy/test.parquet")
    intact = test.read_bytes()
    test.write_bytes(bytes(len(intact)))
    project.configure({"model": "scripted", "space": {"rate": [0.3]}}, metric="mae")
    outcome = cli(
        "tune", "--config", "c.yaml", "--folds", 2, "--trials", 2, "--jobs", 2, "-o", "c2.yaml"
    )
    assert outcome.code == 0, outcome.err
    (study,) = project.results.glob("tuning/*.json")
    records = [
        json.loads(path.read_text()) for path in project.results.glob("tuning/trials/*/record.json")
    ]
    for trial, rate in zip(json.loads(study.read_text())["trials"], (0.1, 0.3), strict=True):
        scores = [one["valid"] for one in records if one["params"]["rate"] == rate]
        assert len(set(scores)) == 2 and trial["valid"] == pytest.approx(np.mean(scores))
    written = read_yaml(Path("c2.yaml"))
    assert written["metric"] == "mae" and "folds" not in written

    test.write_bytes(intact)
    assert "was tuned on rows of toy" in refusal(cli("train", "--config", "c2.yaml", "--folds", 2))
    assert cli("train", "--config", "c2.yaml").code == 0


@pytest.mark.slow
def test_nested_tuning_chooses_for_each_fold_without_its_test_rows(project, cli):
    project.configure({"model": "scripted", "space": {"rate": [0.3]}}, "constant", folds=2)
    outcome = cli("tune", "--config", "c.yaml", "--nested", "--trials", 2, "-o", "c2.yaml")
    assert outcome.code == 0 and "toy, fold 1" in outcome.out
    written = read_yaml(Path("c2.yaml"))
    assert (written["folds"], written["models"][0]["per_fold"]) == (2, {"toy": [{"rate": 0.3}] * 2})
    written["models"][0]["per_fold"]["toy"][0] = {}
    Path("c2.yaml").write_text(json.dumps(written))
    assert cli("train", "--config", "c2.yaml").code == 0

    # Each fold's winner had the very rows for training and validation that its run has.
    trials = [
        json.loads(p.read_text()) for p in project.results.glob("tuning/trials/*/record.json")
    ]
    tried = {(one["fold"], one["params"]["rate"]): (one["valid"], one["test"]) for one in trials}
    tuned = [run.record for run in runs(project) if run.record.label == "scripted-tuned"]
    assert [tried[0, 0.1], tried[1, 0.3]] == [(one.valid, None) for one in tuned]
    cell, _ = json.loads(cli("compare", "--format", "json").out)["results"]
    assert sorted(cell["runs"]) == sorted(one.id for one in tuned)
    for other in ("--folds=3", "--set=folds=null"):
        assert "Train it with --folds 2" in refusal(cli("train", "--config", "c2.yaml", other))
    assert "Add --folds K" in refusal(cli("tune", "--dataset", "toy", "--nested", "--trials", 1))


def test_rolling_folds_say_how_many_rows_they_leave_out(project, cli):
    day = np.arange(600)
    pd.DataFrame({"g": day // 7, "day": day, "target": np.sin(day)}).to_csv("t.csv", index=False)
    cli("import", "t.csv", "--name", "t", "--target", "target", "--group", "g", "--time", "day")
    project.configure("constant", datasets=["t"], folds=2)
    assert "whose group began too early" in train(cli, "--dry-run").err


def test_a_fold_that_fails_ends_its_trial(project, cli):
    project.configure({"model": "scripted", "space": {"fault": ["raise"]}}, folds=2)
    assert cli("tune", "--config", "c.yaml", "--trials", 2).code == 0
    (study,) = project.results.glob("tuning/*.json")
    assert [trial["status"] for trial in json.loads(study.read_text())["trials"]] == [
        "ok",
        "failed",
    ]
    assert len(project.diary("began")) == 3


def test_data_from_before_times_were_stored_works_but_for_folds(project, cli, imported):
    imported("t", "--time", "day")
    project.configure("constant", datasets=["t"])
    train(cli)
    assert predictions(runs(project)[0]).time.min() == 160
    path = Path("datasets/prepared/t/manifest.json")
    earlier = {"format": 1, "time_column": None, "fingerprint": "0" * 64}
    path.write_text(json.dumps(json.loads(path.read_text()) | earlier))
    assert "1 of 1 runs ok" in train(cli).err and len(runs(project)) == 2
    assert "Import it again" in refusal(cli("train", "--config", "c.yaml", "--folds", 2))


@pytest.mark.parametrize(
    ("dataset", "flags", "words"),
    [
        ("toy", ["--metric", "auc"], "auc does not fit toy, which is a regression data set"),
        ("classes", ["--metric", "mae"], "Choose from: error, balanced_error, log_loss, auc"),
        ("toy", ["--metric", "rsme"], "Did you mean 'rmse'?"),
        ("toy", ["--set", "metric={toi: mae}"], "Did you mean 'toy'?"),
        ("toy", ["--set", "metric=[mae]"], "give a name"),
        ("classes", ["--metric", "ndcg@10"], "Import it with --group COL"),
        ("toy", ["--metric", "ndcg@10"], "a relevance cannot be negative"),
        ("toy", ["--folds", 1], "from 2 to 100"),
        ("toy", ["--folds", 61], "it has 60 groups"),
        ("classes", ["--folds", 99], "rows, and each fold needs one"),
    ],
)
@pytest.mark.parametrize("command", [["train"], ["tune", "--trials", 1]])
def test_what_cannot_be_scored_is_refused_before_any_run(
    project, cli, command, dataset, flags, words
):
    make_dataset(Path("datasets"), "classes", rows=30)
    project.configure({}, datasets=[dataset])
    assert words in refusal(cli(*command, "--config", "c.yaml", *flags))
    assert not project.results.exists()


@pytest.mark.parametrize("model", ["scripted", "sklearn.neighbors:KNeighborsClassifier"])
def test_a_model_that_cannot_take_weights_is_refused(project, cli, imported, model):
    imported("t", "--weight", "w")
    project.configure("constant", model, datasets=["t"])
    outcome = cli("train", "--config", "c.yaml")
    assert outcome.code == 2 and f"{model} on t: the data set has weights" in outcome.err
    assert project.records() == []


def test_a_name_means_the_best_on_validation_and_never_one_of_two_setups(tmp_path):
    valid = {0: 0.7, 1: 0.9, 2: 0.8}
    made = [
        add_predicted_run(
            tmp_path,
            "d",
            "a/b",
            seed,
            target=[0, 1],
            predictions=np.eye(2),
            metric="auc",
            valid=score,
        )
        for seed, score in valid.items()
    ]
    assert find_run(tmp_path, "d/a/b") == made[1]
    with pytest.raises(InputError, match="Did you mean 'd/a/b'"):
        find_run(tmp_path, "d/ab")
    other = add_run(tmp_path, "d", "a/b", metric="error")
    with pytest.raises(InputError, match="trained in 2 ways") as raised:
        find_run(tmp_path, "d/a/b")
    assert f"{other.record.id} (error)" in str(raised.value)
    assert f"{made[1].record.id} (auc)" in str(raised.value)
