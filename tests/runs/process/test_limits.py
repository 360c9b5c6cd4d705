"""Peak memory, the limits, and the division of the machine."""

import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from qfbench.core import machine
from qfbench.runs.process import supervisor, worker
from qfbench.runs.process.workspace import Workspace


def by_label(project):
    return {record.label: record for record in project.records()}


@pytest.mark.skipif(sys.platform != "linux", reason="needs VmHWM")
@pytest.mark.slow
def test_the_peak_shows_a_freed_block_and_not_a_large_parent(project, cli):
    ballast = np.ones(400 << 20, np.uint8)
    project.configure({}, {"fault": "spike", "megabytes": 150})
    assert cli("train", "--config", "c.yaml").code == 0
    plain, spiked = (by_label(project)[label] for label in ("scripted", "spike"))
    assert plain.import_memory_mb <= plain.peak_memory_mb < 200 < ballast.nbytes >> 20
    assert spiked.peak_memory_mb - plain.peak_memory_mb == pytest.approx(150, abs=20)
    assert spiked.memory_method == "VmHWM"


def test_a_runs_process_starts_without_what_only_its_parent_needs():
    script = "import sys, qfbench.runs.process.worker; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"pyarrow.compute", "filelock", "ruamel.yaml", "optuna", "joblib"}.isdisjoint(loaded)


@pytest.mark.slow
def test_runs_past_their_memory_are_recorded_and_the_suite_goes_on(project, cli):
    faults = ["hog", "spike", "child", "estimate", "cuda"]
    models = [{"fault": fault, "megabytes": 250} for fault in faults]
    project.configure(*models, {}, limits={"memory": "220MB"})
    outcome = cli("train", "--config", "c.yaml")
    assert outcome.code == 1 and "1 of 6 runs ok, 5 out_of_memory" in outcome.err
    records = by_label(project)
    assert all(records[fault].test is None for fault in faults)
    assert records["child"].peak_memory_mb > 220 and "children" in records["child"].memory_method
    assert "at least 250 MB" in records["estimate"].message
    assert len(project.diary("began")) == 5


@pytest.mark.parametrize(("counts", "status"), [([0, 1], "out_of_memory"), ([0, 0], "failed")])
def test_a_kill_is_put_down_to_memory_only_if_the_system_counted_it(
    project, cli, monkeypatch, counts, status
):
    monkeypatch.setattr(supervisor, "memory_kills", iter(counts).__next__)
    project.configure({"fault": "killed"})
    assert cli("train", "--config", "c.yaml").code == 1
    assert [record.status for record in project.records()] == [status]


def test_a_model_too_big_for_the_machine_is_refused_before_any_run(project, cli):
    project.configure({}, {"fault": "estimate", "megabytes": 2**30})
    outcome = cli("train", "--config", "c.yaml")
    assert outcome.code == 2 and "at least 1,048,576.0 GB" in outcome.err
    assert project.records() == []


def test_near_its_time_limit_a_run_is_scored_at_its_best_so_far(project, cli):
    project.configure({"steps": 10**6, "pause": 0.01}, limits={"time": "1s"})
    outcome = cli("train", "--config", "c.yaml")
    (record,) = project.records()
    assert outcome.code == 0 and "stopped by time" in outcome.out
    assert "The time limit cut 1 short" in outcome.err
    assert record.stopped_by_time and record.test > 0 and record.steps < 100
    # No stretch is longer than the time spent, so even a stalled machine uses half the limit.
    assert record.limits == {"seconds": 1} and record.train_seconds >= 0.5


@pytest.mark.parametrize(
    ("limit", "earlier", "in_time", "too_late"),
    [
        pytest.param(100, 0, range(95), [95, 96], id="short stretches end at 95%"),
        pytest.param(100, 0, [14, 34, 54, 74], [94], id="the next stretch would not fit"),
        pytest.param(100, 0, [0, 30, 31, 50, 70], [71, 71, 72], id="the longest counts"),
        pytest.param(100, 0, [80, 81, 82], [95], id="the start is no stretch"),
        pytest.param(100, 60, [1, 11, 21], [31], id="nor are earlier attempts"),
        pytest.param(np.inf, 0, [0, 1e9, 2e9], [], id="no limit"),
    ],
)
def test_the_monitor_is_out_of_time_before_a_stretch_that_would_overrun(
    monkeypatch, tmp_path, limit, earlier, in_time, too_late
):
    now = 0.0
    monkeypatch.setattr(worker, "time", SimpleNamespace(monotonic=lambda: now))
    monkeypatch.setattr(worker.signal, "signal", lambda *_: None)
    run, workspace = SimpleNamespace(limit_seconds=limit), Workspace(tmp_path, "run")
    instructions = SimpleNamespace(run=run, workspace=workspace, earlier_seconds=earlier)
    monitor = worker._RunMonitor(instructions, send=print, share=1)
    for now in [*in_time, *too_late]:
        assert monitor.out_of_time() == monitor.ran_out_of_time == (now in too_late), now


@pytest.mark.slow
def test_a_run_that_will_not_stop_is_a_timeout(project, cli):
    project.configure({"fault": "deaf"}, limits={"time": "2s"})
    assert cli("train", "--config", "c.yaml").code == 1
    (record,) = project.records()
    assert (record.status, record.test) == ("timeout", None)


@pytest.mark.slow
def test_a_start_up_that_outlasts_the_limit_costs_no_score(project, cli, monkeypatch):
    monkeypatch.setattr(supervisor, "_LEAST_OVERRUN_SECONDS", 1.5)
    project.configure(
        {"fault": "slow_to_begin"}, {"fault": "slow_and_silent"}, limits={"time": "1s"}
    )
    cli("train", "--config", "c.yaml")
    waited_for, ended = (by_label(project)[name] for name in ("slow_to_begin", "slow_and_silent"))
    assert (waited_for.status, waited_for.steps, waited_for.stopped_by_time) == ("ok", 1, True)
    assert ended.status == "timeout"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status"), [("slow_to_predict", "ok"), ("never_predicts", "timeout")]
)
def test_scoring_may_outlast_the_limit_while_it_gets_on(project, cli, monkeypatch, fault, status):
    # More than one split takes, and less than both.
    monkeypatch.setattr(supervisor, "_LEAST_OTHER_PHASE_SECONDS", 8.0)
    project.configure({"fault": fault}, limits={"time": "2s"})
    cli("train", "--config", "c.yaml")
    (record,) = project.records()
    assert record.status == status
    assert ("still scoring" in record.message) == (status == "timeout")


def test_jobs_divide_the_cores_and_share_out_the_gpus(monkeypatch):
    monkeypatch.setattr(machine, "usable_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,5")

    def shares(n_jobs, threads=None):
        places = machine.divide_machine(Path(), n_jobs, threads)
        return [(place.threads, place.gpu, place.shared) for place in places]

    assert shares(1) == [(8, None, False)]
    assert shares(3) == [(2, "2", True), (2, "5", True), (2, "2", True)]
    assert shares(1, threads=3) == [(3, None, False)]
    monkeypatch.setenv("OMP_NUM_THREADS", "4")
    assert shares(1) == [(4, None, False)]
