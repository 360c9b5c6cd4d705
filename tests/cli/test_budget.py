"""`train --budget`, `--dry-run` and `status`, with real processes."""

import json
import re
import signal
from pathlib import Path

import pytest

from tests.project import ended, wait_for

ENDLESS = {"steps": 10**6, "pause": 0.01}


def entry(label, **params):
    return {"model": "scripted", "label": label, "params": ENDLESS | params}


@pytest.mark.slow
def test_rivals_get_one_limit_which_their_records_keep(project, cli):
    project.configure(entry("a"), entry("b", rate=0.2), "constant", budget="1h")
    outcome = cli("train", "--config", "c.yaml", "--budget", "25s")
    assert outcome.code == 0 and "The budget cut 2 short" in outcome.err
    assert outcome.err.index("constant on toy") < outcome.err.index("a on toy")
    a, b = (one for one in project.records() if one.stopped_by_time)
    assert a.budget == b.budget == 25
    assert a.limits["seconds"] == pytest.approx(b.limits["seconds"], rel=0.5)
    assert a.limits["seconds"] + b.limits["seconds"] < 25


@pytest.mark.slow
def test_a_run_that_hangs_does_not_outlast_the_budget(project, cli):
    project.configure(entry("deaf", fault="deaf"), "constant")
    assert cli("train", "--config", "c.yaml", "--budget", "20s").code == 1
    assert {one.status for one in project.records()} in ({"ok", "interrupted"}, {"ok", "timeout"})


@pytest.mark.parametrize(
    ("budget", "words"), [("1s", r"at least --budget \d+s"), ("soon", "90s, 30m"), ("0", "above")]
)
def test_a_budget_that_cannot_do_is_refused_before_any_run(project, cli, budget, words):
    outcome = cli("train", "--dataset", "toy", "--budget", budget)
    assert outcome.code == 2 and re.search(words, outcome.err)
    assert project.records() == []


@pytest.mark.parametrize(("flag", "value"), [("--metric", "rmse"), ("--folds", "official")])
def test_what_a_card_rules_out_is_refused_before_the_download(cli, flag, value):
    outcome = cli("train", "--dataset", "higgs", flag, value, "--dry-run")
    assert outcome.code == 2 and value in outcome.err and "higgs" in outcome.err


def test_the_forecast_needs_only_a_card(cli):
    outcome = cli("train", "--config", "paper", "--dry-run")
    rows = [line.split()[:2] for line in outcome.out.splitlines() if " to " in line]
    assert len(rows) == 7 * 6 and ["epsilon", "node"] in rows
    assert re.search(r"In all, .* h and .* GB of disk", outcome.err)
    assert outcome.code == 0 and "Still to download: higgs" in outcome.err
    assert not Path("results").exists()


@pytest.mark.slow
def test_the_forecast_is_of_what_is_left_and_knows_no_plug_in(project, cli):
    project.configure("constant", "lightgbm", {}, seeds=[0, 1])
    assert cli("train", "--config", "c.yaml", "--model", "constant", "--seed", 0).code == 0
    outcome = cli("train", "--config", "c.yaml", "--dry-run")
    rows = [line.split()[1:3] for line in outcome.out.splitlines() if "MB" in line]
    assert rows == [["lightgbm", "2"], ["constant", "1"]]
    assert "no forecast for your own models: scripted" in outcome.err


@pytest.mark.slow
def test_status_shows_another_commands_runs_until_it_ends(project, cli):
    def status():
        return json.loads(cli("status", "--format", "json").out)

    assert status()["running"] == [] and not project.results.exists()
    project.configure({"fault": "raise"}, entry("[b]long"), entry("waits"))
    command = project.start()
    now = wait_for(lambda: (x := status())["failed"] and any(r["step"] for r in x["running"]) and x)
    (running,), (queued,), (failed,) = now["running"], now["queued"], now["failed"]
    assert (running["label"], running["phase"], running["metric"]) == ("[b]long", "training", "mse")
    assert running["score"] > 0 and running["memory_mb"] > 10
    assert queued["label"] == "waits" and "as scripted" in failed["message"]
    wait_for(lambda: "valid mse" in Path(running["log"]).read_text())
    shown = cli("status")
    assert re.search(r"toy/\[b\]long +0 +training +[\d,]+ +mse [\d.]+ +\d+ MB", shown.out)
    assert "1 running, 1 queued, 1 failed" in shown.err
    command.kill()
    command.wait()
    assert (status()["running"], status()["queued"]) == ([], [])


@pytest.mark.slow
def test_ctrl_c_leaves_a_verdict_on_what_has_ended(project):
    project.configure("constant", {}, entry("long"))
    command = project.start()
    wait_for(lambda: len(project.diary("began")) == 2)
    command.send_signal(signal.SIGINT)
    assert "On toy" in ended(command, 130)
    assert not list(project.results.glob("runs/.commands/*"))
