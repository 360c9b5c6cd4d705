import json
import math
from pathlib import Path

import pytest

from qfbench.core.yaml_files import read_yaml
from qfbench.runs.config import parse_space
from qfbench.runs.study import proposals
from tests.project import ended, wait_for
from tests.runs.tables import make_dataset


@pytest.fixture
def tune(cli, project):
    def invoke(*arguments, code=0):
        outcome = cli("tune", "--config", "c.yaml", *arguments)
        assert outcome.code == code, outcome.err
        return outcome

    return invoke


def trials(results):
    (ledger,) = Path(results).glob("tuning/*.json")
    return json.loads(ledger.read_text())["trials"]


def searching(space, **params):
    return {"model": "scripted", "params": params, "space": space}


@pytest.mark.slow
def test_a_search_resumes_never_opens_the_test_split_and_writes_a_config(project, tune, cli):
    test = project.folder / "datasets/prepared/toy/test.parquet"
    intact = test.read_bytes()
    test.write_bytes(bytes(len(intact)))
    project.configure(searching({"rate": {"low": 0.05, "high": 0.5}}, rate=0.001))
    tune("--trials", 2)
    tune("--trials", 3, "-o", "best.yaml")
    assert (
        len({entry["pid"] for entry in project.diary("began")}) == len(project.diary("began")) == 3
    )
    assert project.records() == []
    listed = cli("list", "searches").out.splitlines()[-1].split()
    found = trials(project.results)
    best = min(found, key=lambda trial: trial["valid"])
    assert found[0]["params"] == {} and best is not found[0]
    assert listed[:4] == ["toy", "scripted", "3", "0"]
    assert listed[-1] == f"rate={best['params']['rate']}"
    assert read_yaml(Path("best.yaml"))["models"][0]["per_dataset"] == {"toy": best["params"]}

    test.write_bytes(intact)
    assert cli("train", "--config", "best.yaml").code == 0
    (tuned,) = project.records()
    assert (tuned.label, tuned.valid) == ("scripted-tuned", best["valid"])

    make_dataset(project.folder / "datasets", "toy", "regression", rows=330)
    refused = cli("train", "--config", "best.yaml")
    assert refused.code == 2 and "rows that chose it" in refused.err


def test_failed_trials_are_survived_and_a_small_space_is_not_tried_twice(project, tune):
    project.configure(searching({"fault": ["segfault", "nan", None]}), "constant")
    tune("--trials", 50)
    assert [trial["status"] for trial in trials(project.results)] == ["ok", "failed", "failed"]
    written = read_yaml(project.results / "c-tuned.yaml")
    assert [entry["label"] for entry in written["models"]] == ["scripted-tuned", "constant"]


def test_a_trial_that_the_machine_failed_is_tried_again(project, tune, monkeypatch):
    project.configure(searching({"fault": ["raise"]}))
    monkeypatch.setenv("SCRIPTED_FAULT", "full_disk")
    assert "tries again" in tune("--trials", 2, code=1).err
    monkeypatch.delenv("SCRIPTED_FAULT")
    tune("--trials", 2)
    assert [trial["status"] for trial in trials(project.results)] == ["ok", "failed"]
    assert len(project.diary("began")) == 3  # the one that its parameters failed is not


def test_a_budget_of_time_cuts_a_trial_short(project, tune):
    project.configure({"steps": 10**6, "pause": 0.01})
    tune("--time", "1s")
    assert [trial["status"] for trial in trials(project.results)] == ["ok"]


@pytest.mark.slow
def test_an_interrupted_search_ends_as_an_unbroken_one(project):
    project.configure({"steps": 30, "pause": 0.03})
    search = project.start("--trials", 4, command="tune")
    wait_for(lambda: len(project.diary("began")) >= 2)
    search.terminate()
    ended(search, 143)
    assert not (project.results / "c-tuned.yaml").exists()
    project.finish("--trials", 4, command="tune")
    project.finish("--trials", 4, "--results-dir", "unbroken", command="tune")
    resumed, unbroken = (
        [(trial["params"], trial["valid"]) for trial in trials(project.folder / name)]
        for name in ("results", "unbroken")
    )
    assert resumed == unbroken and len(resumed) == 4


@pytest.mark.parametrize(
    ("model", "arguments", "words"),
    [
        (searching({"rat": [1], "steps": [1]}), ["--trials", 1], "Did you mean 'rate'"),
        (searching({"rate": {"low": 0.0, "high": 1.0}}), ["--trials", 1], "rate = 0.0"),
        (searching({"rate": {"low": 1, "high": 1}}), ["--trials", 1], "empty"),
        ("constant", ["--trials", 1], "anything to search"),
        ({}, [], "--trials N"),
        ({}, ["--time", "soon"], "30m"),
        ({}, ["--trials", 1, "-o", "c.yaml"], "config being tuned"),
    ],
)
def test_a_bad_search_is_refused_before_the_first_trial(project, tune, model, arguments, words):
    project.configure(model)
    assert words in tune(*arguments, code=2).err
    assert project.diary("began") == []


def test_the_sampler_stays_in_the_space_and_homes_in():
    space = parse_space(
        {"x": {"low": -10.0, "high": 10}, "n": {"low": 1, "high": 9}, "widths": [[4], [8, 2]]}
    )
    findings = []
    for seed in range(50):
        params = next(proposals(space, findings, seed))
        assert type(params["n"]) is int and params["widths"] in space["widths"]
        findings.append((params, math.inf if params["x"] < -5 else abs(params["x"] - 3)))
    late = sorted(abs(params["x"] - 3) for params, _ in findings[30:])
    assert late[10] < 3.5  # at random, the median would be 5
