"""When a stored score stands, for `train` and `tune`, and which stored runs the tables show."""

from functools import partial
from importlib.metadata import version
from pathlib import Path

import pytest

from qfbench.core.record import StoredRun, present_runs
from qfbench.data.store.reader import open_dataset
from qfbench.report.grid import build_grid
from qfbench.runs.config import chosen_config, parse_space
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import RunParts
from qfbench.runs.process.journal import Journal
from qfbench.runs.study import Study, TuningBudget
from qfbench.serving.lookup import find_run
from tests.made_up_runs import add_run, make_record
from tests.project import ended, wait_for
from tests.runs.tables import make_dataset

CUT = {"stopped_by_time": True, "limits": {"seconds": 20}}
OUT_OF_MEMORY = {"status": "out_of_memory", "limits": {"memory_mb": 100}}


def lightgbm(number):
    return {"environment": {"libraries": {"numpy": "0.1", "lightgbm": number}}}


def on_day(number):
    return {"finished": f"2026-01-0{number}T00:00:00Z"}


@pytest.fixture
def plan(tmp_path):
    make_dataset(tmp_path)

    def with_settings(*settings):
        config = chosen_config(None, ["toy"], ["constant"], None, list(settings))
        return partial(Experiment(config, tmp_path).runs_of, config.models[0], "toy", 0)

    return with_settings


@pytest.mark.parametrize(
    ("stored", "limits", "for_train", "for_tune"),
    [
        (CUT, {"seconds": 20}, True, True),
        (CUT, {"seconds": 10}, True, True),
        (CUT, {"seconds": 600}, False, False),
        (CUT, {}, False, False),
        ({"limits": {"seconds": 20}}, {}, True, True),
        (OUT_OF_MEMORY, {"memory_mb": 100}, False, True),
        (OUT_OF_MEMORY, {"memory_mb": 200}, False, False),
        ({"status": "timeout", "limits": {"seconds": 20}}, {"seconds": 30}, False, False),
        ({"status": "failed"}, {}, False, True),
        ({"status": "failed", "transient": True}, {}, False, False),
        ({"status": "interrupted"}, {}, False, False),
        (lightgbm(version("lightgbm")), {}, True, True),
        (lightgbm("0.1"), {}, False, False),
    ],
)
def test_what_stands(plan, stored, limits, for_train, for_tune):
    (run,) = plan()({})
    for trial, expected in (None, for_train), (0, for_tune):
        asked = run.model_copy(update={"limits": limits, "trial": trial})
        assert asked.is_done_by(make_record(**stored)) == expected


def test_a_plugged_in_model_whose_source_is_not_found_never_stands(tmp_path):
    make_dataset(tmp_path)
    (run,) = Experiment(chosen_config(None, ["toy"], ["nowhere:Model"]), tmp_path).runs()
    assert not run.is_done_by(make_record())


@pytest.mark.parametrize(("limit", "is_open"), [("20s", False), ("10m", True)])
def test_a_search_repeats_a_cut_trial_when_its_limit_rises(plan, tmp_path, limit, is_open):
    def study(time):
        space = parse_space({"x": [1]})
        return Study(plan(f"limits.time={time}"), None, space, TuningBudget(1), tmp_path)

    first, later, record = study("20s"), study(limit), make_record(**CUT)
    first.settle(first.draw(), record, 20)
    later.load(lambda run: record)
    assert [trial.is_open for trial in later.trials] == [is_open]


def test_no_winner_is_named_while_a_mishap_hides_the_untuned_score(plan, tmp_path):
    study = Study(plan(), None, parse_space({"x": [1]}), TuningBudget(2), tmp_path)
    study.settle(study.draw(), make_record(status="failed", transient=True), 1)
    study.settle(study.draw(), make_record(), 1)
    assert study.result.best is None


def test_a_cut_outlives_a_resume_but_not_a_new_start(tmp_path):
    journal = Journal(tmp_path / "journal")
    journal.add_cut(20)
    journal.add_attempt(resumed=True)
    assert journal.replay().cut_at == 20
    journal.add_attempt(resumed=False)
    assert journal.replay().cut_at == float("inf")


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "first_step", "is_cut"), [("60s", 2, True), ("10m", 0, False)])
def test_a_checkpoint_that_a_lower_limit_cut_is_not_resumed(
    project, cli, monkeypatch, limit, first_step, is_cut
):
    project.configure({})
    monkeypatch.setenv("SCRIPTED_FAULT", "cut_then_full_disk")
    assert cli("train", "--config", "c.yaml", "--set", "limits.time=60s").code == 1
    monkeypatch.delenv("SCRIPTED_FAULT")
    assert cli("train", "--config", "c.yaml", "--set", f"limits.time={limit}").code == 0
    assert [entry["step"] for entry in project.diary("began")] == [0, first_step]
    assert [record.stopped_by_time for record in project.records()] == [is_cut]


def seeds_by_row(*fields):
    records = [make_record(seed=seed, **own) for seed, own in enumerate(fields)]
    grid = build_grid(StoredRun(record, Path()) for record in records)
    return {row.name: cell.seeds for row, _, cell in grid}


def test_runs_that_different_limits_cut_are_not_averaged():
    longer = CUT | {"limits": {"seconds": 40}}
    assert seeds_by_row(CUT, CUT, longer, {"train_seconds": 30}, {"train_seconds": 90}) == {
        "forest (limit=20s)": [0, 1],
        "forest (limit=40s)": [2, 3],
        "forest (limit=not reached)": [4],
    }
    assert seeds_by_row({"limits": {"seconds": 20}}, {}) == {"forest": [0, 1]}


def test_versions_of_a_library_are_not_averaged():
    found = seeds_by_row(lightgbm("4.5"), lightgbm("4.6"), lightgbm("4.6+gpu"))
    assert found == {"forest (lightgbm=4.5)": [0], "forest (lightgbm=4.6)": [1, 2]}


@pytest.mark.parametrize(
    ("later", "is_present"),
    [
        ({"fingerprint": "new"}, False),
        ({"revision": 2}, False),
        ({"source": "edited"}, False),
        ({"source": "edited", "status": "failed"}, True),
        (lightgbm("4.6"), False),
        ({"overrides": {"depth": 3}}, True),
        ({"metric": "mae"}, True),
        ({}, True),
    ],
)
def test_what_makes_a_run_an_earlier_version(tmp_path, later, is_present):
    old = add_run(tmp_path, **lightgbm("4.5") | on_day(1))
    new = add_run(tmp_path, seed=1, **lightgbm("4.5") | on_day(2) | later)
    assert present_runs([old, new], {}) == [old, new][not is_present :]
    if not is_present:
        assert find_run(tmp_path, "houses/forest").folder == new.folder


def test_the_tables_show_a_names_present_data(cli, tmp_path):
    present = make_dataset(tmp_path / "datasets").fingerprint
    for day, fingerprint in enumerate(["first", present, "third"], 1):
        add_run(tmp_path / "results", "toy", fingerprint=fingerprint, **on_day(day))

    def shown(*flags):
        text = cli("compare", "--format", "csv", *flags).out
        return [one for one in ("first", present, "third") if one in text]

    assert shown() == [present]
    assert shown("--data-dir", "absent") == ["third"]
    assert shown("--all-versions") == ["first", present, "third"]
    assert "left out: 2 runs on toy" in cli("compare").err


def test_an_opened_split_outlives_a_new_import(plan, tmp_path):
    parts = RunParts(open_dataset(tmp_path, "toy"), plan()({})[0])
    before = parts.stored("test").chunk(0).target
    make_dataset(tmp_path, flip_test=True)
    assert parts.stored("test").chunk(0).target.tolist() == before.tolist()


@pytest.mark.slow
def test_a_run_ends_well_though_its_data_set_is_replaced(project):
    project.configure({"steps": 30, "pause": 0.1})
    training = project.start()
    wait_for(lambda: project.diary("began"))
    make_dataset(project.folder / "datasets", "toy", "regression", rows=330)
    assert not project.diary("fitted")
    ended(training)
