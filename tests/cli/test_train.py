import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

from qfbench.core import record
from qfbench.core.errors import InputError
from qfbench.core.table import Rows
from qfbench.data.store.reader import open_dataset
from qfbench.runs.saved_model import load_model
from tests.runs.tables import make_dataset


@pytest.fixture
def train(cli, project):
    def invoke(*arguments, code=0):
        outcome = cli("train", "--config", "c.yaml", *arguments)
        assert outcome.code == code, outcome.err
        assert "Traceback" not in outcome.err
        return outcome

    return invoke


def only_run(project):
    (run,), _ = record.read_runs(project.results)
    return run


def test_a_run_leaves_a_whole_folder_whose_model_predicts_the_same(project, train):
    project.configure({"rate": 0.2}, threads=3)
    outcome = train()
    run = only_run(project)
    assert run.record.id == run.folder.name and run.record.id in outcome.out
    assert (run.record.steps, run.record.overrides, run.record.attempts) == (5, {"rate": 0.2}, 1)
    assert run.record.environment.threads == 3 and not run.record.environment.shared
    assert project.diary("began")[0]["threads"] == [3, "3"]
    assert project.diary("warmed")[0]["pid"] != project.diary("began")[0]["pid"]

    stored = pq.read_table(run.folder / record.PREDICTIONS).to_pydict()
    dataset = open_dataset(project.folder / "datasets", "toy")
    test = dataset.split("test").chunk(0)
    assert stored["target"] == test.target.tolist() and stored["group"][:6] == [0] * 5 + [1]
    assert run.record.test == pytest.approx(np.mean((stored["prediction"] - test.target) ** 2))
    curve = (run.folder / record.CURVE).read_text().split()
    assert len(curve) == 6 and float(curve[-1].split(",")[2]) == pytest.approx(run.record.valid)
    assert len((run.folder / record.MEMORY).read_text().split()) > 1

    shutil.rmtree(project.folder / "datasets")
    saved = load_model(run.folder / record.MODEL)
    assert saved.manifest == dataset.manifest
    assert saved.model.predict(Rows(test.numeric, test.keys)).tolist() == stored["prediction"]

    heavy = {"pandas", "sklearn", "scipy", "rich", "typer", "httpx", "torch", "numba", "lightgbm"}
    assert heavy.isdisjoint(project.diary("saved")[0]["modules"])


@pytest.mark.slow
def test_the_parent_imports_no_model_library_and_the_users_folder_shadows_none(project):
    project.configure({"model": "lightgbm", "params": {"n_estimators": 2}})
    (project.folder / "lightgbm.py").write_text("raise SystemExit('shadowed')")
    script = (
        "import sys; from qfbench.cli.main import main;"
        "assert main(['train', '--config', 'c.yaml']) == 0;"
        "assert not {'torch', 'lightgbm', 'xgboost', 'catboost', 'numba'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-P", "-c", script], cwd=project.folder, check=True)
    assert "lightgbm" in only_run(project).record.environment.libraries


@pytest.mark.slow
def test_finished_runs_are_kept_merged_by_copying_and_repeated_only_by_force(
    project, train, monkeypatch
):
    project.configure({}, seeds=[0, 1])
    assert "0 done, 2 left" in train("--dry-run").err
    assert not project.results.exists()
    train("--seed", 0)
    train("--seed", 1, "--results-dir", "elsewhere")
    assert "1 done, 1 left" in train("--dry-run").err
    shutil.copytree("elsewhere", project.results, dirs_exist_ok=True)
    assert "2 already done" in train().err
    assert len(project.diary("began")) == 2

    before = project.outcomes()
    train("--force", "--jobs", 2)
    assert len(project.diary("began")) == 4 and project.outcomes() == before
    assert all(one.environment.shared for one in project.records())

    monkeypatch.setenv("SCRIPTED_FAULT", "raise")
    said = train("--force", "--seed", 0, code=1).err
    assert "as scripted" in said and "leaves the earlier score" in said
    assert "as scripted" in Path(re.search(r"Log: (.+)", said)[1]).read_text()
    assert project.outcomes() == before


@pytest.mark.slow
def test_failures_are_recorded_without_a_score_and_the_others_go_on(project, train):
    project.configure(*({"fault": fault} for fault in ("raise", "nan", "exit", "unsavable")))
    assert "1 of 4 runs ok, 3 failed" in train(code=1).err
    runs = {run.record.label: run for run in record.read_runs(project.results)[0]}
    for label, words in {"raise": "ZeroDivisionError", "nan": "NaN", "exit": "code 3"}.items():
        failed = runs[label].record
        assert (failed.status, failed.valid, failed.test) == ("failed", None, None)
        assert words in failed.message
        assert not (runs[label].folder / record.PREDICTIONS).exists()
    assert "_misbehave" in (runs["raise"].folder / record.LOG).read_text()
    assert runs["unsavable"].record.test > 0
    with pytest.raises(InputError, match=r"not saved.*lambda"):
        load_model(runs["unsavable"].folder / record.MODEL)


def test_a_process_that_dies_as_it_starts_is_recorded_with_the_cause(project, train, monkeypatch):
    project.configure({})
    broken = project.folder / "broken"
    broken.mkdir()
    monkeypatch.setenv("PYTHONPATH", str(broken))
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    for code, ending in (
        ("raise ImportError('one\\ntwo')", "code 1; its log.txt ends with: ImportError: one two"),
        ("import os; os._exit(4)", "code 4, and printed nothing"),
        ("raise SystemExit('first\\nlast')", "code 1; its log.txt ends with: last"),
    ):
        (broken / "pydantic.py").write_text(code)
        train(code=1)
        assert only_run(project).record.message == f"its process exited with {ending}"


@pytest.mark.slow
def test_a_failed_or_damaged_run_is_retried_and_a_newer_one_left_alone(project, train, monkeypatch):
    project.configure({})
    monkeypatch.setenv("SCRIPTED_FAULT", "raise")
    train(code=1)
    monkeypatch.delenv("SCRIPTED_FAULT")
    train()
    expected, path = project.outcomes(), only_run(project).folder / record.RECORD
    path.write_text(path.read_text()[:100])
    train()
    assert project.outcomes() == expected
    path.write_text(json.dumps({"format": 99}))
    assert "Upgrade qfbench" in train("--force", code=2).err
    assert json.loads(path.read_text()) == {"format": 99}


def test_a_score_that_was_about_to_be_moved_into_place_is_not_made_again(project, train):
    project.configure({})
    train()
    expected, folder = project.outcomes(), only_run(project).folder
    waiting = folder.parent / ".work" / folder.name
    waiting.mkdir()
    folder.rename(waiting / "output")
    train()
    assert project.outcomes() == expected and len(project.diary("began")) == 1


def test_test_labels_change_no_prediction(project, train):
    for name, flip in (("plain", False), ("flipped", True)):
        make_dataset(Path("datasets"), name, flip_test=flip)
    project.configure({}, datasets=["plain", "flipped"])
    train()
    first, second = record.read_runs(project.results)[0]
    tables = [pq.read_table(run.folder / record.PREDICTIONS) for run in (first, second)]
    assert tables[0]["probability_1"] == tables[1]["probability_1"]
    assert first.record.test == pytest.approx(1 - second.record.test)
    assert first.record.metrics["auc"] == pytest.approx(1 - second.record.metrics["auc"])


def test_a_data_set_that_is_not_prepared_is_skipped_with_its_command(project, train):
    project.configure({}, datasets=["higgs", "toy"])
    assert "qfbench download higgs" in train(code=1).err
    assert only_run(project).record.status == "ok"
    assert "qfbench download year --rows" in train("--dataset", "year-sample", code=2).err


def test_an_impossible_value_is_refused_before_any_run(project, train):
    project.configure("constant", {"rate": -1})
    assert "scripted on toy: rate must be above 0" in train(code=2).err
    project.configure({"rat": 1})
    assert "Did you mean 'rate'" in train("--dry-run", code=2).err
    assert project.records() == []


@pytest.mark.slow
def test_the_time_left_is_logged_once_and_says_what_it_assumes(project, train):
    project.configure({"steps": 40, "pause": 0.03})
    line = r"scripted on toy, seed 0: step \d+, valid mse [\d.]+, [\d.]+s left if no further gain"
    assert len(re.findall(line, train().err)) == 1


def test_a_scheduler_needs_an_address_and_no_jobs(project, train):
    project.configure({})
    assert "is empty" in train("--scheduler", "", code=2).err
    assert "Leave out --jobs" in train("--scheduler", "", "--jobs", 2, code=2).err


def test_a_misspelt_config_names_the_nearest(cli):
    outcome = cli("train", "--config", "papr")
    assert outcome.code == 2 and "Did you mean 'paper'" in outcome.err


@pytest.mark.slow
@pytest.mark.parametrize(
    ("setting", "words"),
    [("depth=0", "depth"), ("n_trees=1000000", "at least"), ("device=cuda", "(?i)cuda")],
)
def test_an_impossible_forest_is_refused_before_any_run(
    project, train, monkeypatch, setting, words
):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    project.configure("constant", {"model": "forest", "params": {"depth": 12}})
    assert re.search(words, train("--set", setting, code=2).err)
    assert project.records() == []


def test_a_closed_stderr_stops_the_runs_and_ends_the_command(project, cli, monkeypatch):
    def show(attempt):
        if attempt.control.standing.seconds_left:
            raise BrokenPipeError(32, "Broken pipe")

    monkeypatch.setattr("qfbench.runs.dispatch._Attempt.show", show)
    project.configure({"steps": 10**6, "pause": 0.01})
    assert cli("train", "--config", "c.yaml").code == 1
    assert [run.status for run in project.records()] == ["interrupted"]
