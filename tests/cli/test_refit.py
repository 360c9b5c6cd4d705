"""`DATASET/best`, `refit: true` and `qfbench refit`."""

import json
import sys

import pytest

from qfbench.core import record
from qfbench.core.errors import InputError
from qfbench.data.store.reader import open_dataset
from qfbench.runs.saved_model import load_model
from qfbench.serving.lookup import find_run
from tests.made_up_runs import add_run
from tests.project import wait_for
from tests.runs.tables import make_dataset


def test_best_is_chosen_on_the_mean_validation_score_and_never_on_the_test(tmp_path):
    add_run(tmp_path, "t", "good-test", test=0.1, valid=0.5)
    for seed, valid in enumerate([0.1, 0.7]):
        add_run(tmp_path, "t", "one-lucky-seed", seed, valid=valid)
    steady = [add_run(tmp_path, "t", "steady", s, valid=x) for s, x in enumerate([0.31, 0.3])]
    add_run(tmp_path, "t", "failed", status="failed")
    add_run(tmp_path, "other", "steady", valid=0.0)
    assert find_run(tmp_path, "t/best").record.id == steady[1].record.id


def test_best_needs_all_folds_and_heeds_the_direction_of_the_metric(tmp_path):
    fields = {"metric": "auc", "folds": 2, "status": "ok", "errors": [0.1, 0.2]}
    add_run(tmp_path, "t", "unfinished", fold=0, valid=0.99, **fields)
    for label, valid in ("low", 0.6), ("high", 0.8):
        last = [add_run(tmp_path, "t", label, fold=k, valid=valid, **fields) for k in (0, 1)][1]
    assert find_run(tmp_path, "t/best").record.id == last.record.id


def test_best_is_refused_between_metrics_and_yields_to_a_label_of_that_name(tmp_path):
    add_run(tmp_path, "t", "a")
    add_run(tmp_path, "t", "b", metric="mae")
    with pytest.raises(InputError, match="trained in 2 ways"):
        find_run(tmp_path, "t/best")
    own = add_run(tmp_path, "t", "best", valid=9.0)
    assert find_run(tmp_path, "t/best").record.id == own.record.id


def mean_target(project, *splits):
    dataset = open_dataset(project.folder / "datasets", "toy")
    targets = [x for name in splits for x in dataset.split(name).chunk(0).target]
    return sum(targets) / len(targets)


def answer_of(project, name):
    model = load_model(find_run(project.results, name).folder / record.MODEL).model
    return model._answer[0]


@pytest.mark.slow
def test_each_kind_of_refit_learns_from_just_its_rows(project, cli):
    project.configure("constant")
    assert cli("train", "--config", "c.yaml").code == 0
    (plain,) = project.records()
    assert cli("train", "--config", "c.yaml", "--refit").code == 0
    best = find_run(project.results, "toy/best").record
    assert best.refit and best.valid == plain.valid and best.test != plain.test
    assert answer_of(project, best.id) == pytest.approx(mean_target(project, "train", "valid"))
    assert "learnt from its validation rows" in cli("explain", "toy/best").err

    assert "has no refit" in cli("export", "toy/best-refit", "-o", "m.onnx").err
    outcome = cli("refit", "toy/best")
    assert outcome.code == 0 and best.id in outcome.err and "toy/constant-refit" in outcome.err
    made = find_run(project.results, "toy/best-refit").record
    assert (made.label, made.refit_of) == ("constant-refit", best.id)
    assert (made.status, made.valid, made.test) == ("ok", None, None)
    every = mean_target(project, "train", "valid", "test")
    assert answer_of(project, "toy/constant-refit") == pytest.approx(every)

    for view in [], ["--runs"]:
        assert "constant-refit" not in cli("compare", "--format", "json", *view).out
    assert len(json.loads(cli("compare", "--format", "json").out)["results"]) == 2
    assert "constant-refit" in cli("list", "runs").out
    assert cli("refit", "toy/best").code == 0 and len(project.records()) == 3
    assert "all rows already" in cli("refit", "toy/constant-refit").err


@pytest.mark.slow
def test_the_test_rows_have_no_say_in_a_refit_that_is_scored_on_them(project, cli):
    project.configure({"model": "lightgbm", "params": {"n_estimators": 20}}, refit=True)
    trees = []
    for flip in False, True:
        make_dataset(project.folder / "datasets", "toy", "regression", flip_test=flip)
        assert cli("train", "--config", "c.yaml").code == 0
        folder = find_run(project.results, "toy/best").folder
        trees.append((folder / record.MODEL / "state" / "lightgbm.txt").read_text())
        assert len((folder / record.CURVE).read_text().split()) == 1 + 20
    assert trees[0] == trees[1] and trees[0].count("Tree=") == round(20 * (4 / 3) ** 0.5)


@pytest.mark.slow
def test_a_time_limit_holds_for_the_fit_and_its_refit_together(project, cli):
    project.configure({"steps": 10**6, "pause": 0.02}, refit=True, limits={"time": "2s"})
    assert cli("train", "--config", "c.yaml").code == 0
    (run,) = project.records()
    assert run.stopped_by_time and 1.5 < run.train_seconds < 2.5
    assert [entry["step"] for entry in project.diary("began")] == [0, 0]


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.slow
def test_a_refit_that_fails_or_is_killed_leaves_its_source_whole(project, cli, monkeypatch):
    project.configure({})
    assert cli("train", "--config", "c.yaml").code == 0
    source = find_run(project.results, "toy/best").folder
    before = contents(source)
    monkeypatch.setenv("SCRIPTED_FAULT", "raise")
    outcome = cli("refit", "toy/best")
    assert outcome.code == 1 and "as scripted" in outcome.err
    monkeypatch.delenv("SCRIPTED_FAULT")
    command = project.spawn(
        sys.executable, "-m", "qfbench", "refit", "toy/best", SCRIPTED_FAULT="slow_and_silent"
    )
    wait_for(lambda: len(project.diary("began")) == 3)
    assert "at work on them: 1" in cli("clean", "--models", "--yes").err
    command.kill()
    command.wait()
    assert contents(source) == before
    assert find_run(project.results, "toy/best").folder == source
    assert cli("refit", "toy/best").code == 0


@pytest.mark.slow
def test_the_name_of_a_refit_means_the_one_last_asked_for(project, cli):
    project.configure("constant", seeds=[0, 1])
    assert cli("train", "--config", "c.yaml").code == 0
    first, second = (one.id for one in project.records())
    for source in first, second, first:
        assert cli("refit", source).code == 0
        assert find_run(project.results, "toy/constant-refit").record.refit_of == source


def test_a_search_does_not_refit_and_passes_the_key_on(project, cli):
    for refit in False, True:
        project.configure({}, refit=refit)
        assert cli("tune", "--config", "c.yaml", "--trials", 1, "-o", "won.yaml").code == 0
    assert len(project.diary("began")) == 1
    assert "refit: true" in (project.folder / "won.yaml").read_text()


def test_a_refit_on_other_rows_than_those_of_its_source_is_refused(project, cli):
    project.configure("constant")
    assert cli("train", "--config", "c.yaml").code == 0
    make_dataset(project.folder / "datasets", "toy", "regression", rows=330)
    outcome = cli("refit", "toy/best")
    assert outcome.code == 2 and "the data set toy has changed" in outcome.err
