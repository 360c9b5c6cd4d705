"""A real scheduler and two workers, on loopback. Neither worker can see the client's folders."""

import json
import logging
import os
import random
import shutil
import signal
import socket
import sys
import time

import pytest

from qfbench.core.monitor import Progress
from qfbench.data.store import writer
from tests.project import ended, is_gone, wait_for
from tests.released.specimens import SECOND_RELEASE
from tests.runs.process.test_kills import SLOW, unbroken
from tests.runs.tables import make_dataset

distributed = pytest.importorskip("distributed", reason="needs the `cluster` extra")
pytestmark = pytest.mark.slow

DASK = (sys.executable, "-m", "dask")
LOOPBACK = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


class Cluster:
    def __init__(self, project):
        self._project, self.workers = project, []
        file = project.folder / "scheduler.json"
        self.scheduler = project.spawn(
            *DASK, "scheduler", *LOOPBACK, "--port", 0, "--scheduler-file", file
        )
        wait_for(lambda: file.exists() and file.read_text().rstrip().endswith("}"))
        self.option = ("--scheduler", json.loads(file.read_text())["address"])

    def add_workers(self, count, **variables):
        for _ in range(count):
            disk = self._project.folder / f"worker-{len(self.workers)}"
            options = ("--nthreads", 1, "--no-nanny", "--local-directory", disk)
            variables |= {"QFBENCH_DATA_DIR": "nowhere", "QFBENCH_RESULTS_DIR": "nowhere"}
            self.workers.append(
                self._project.spawn(
                    *DASK, "worker", self.option[1], *LOOPBACK, *options, **variables
                )
            )
        wait_for(lambda: all("Registered to" in one.output.read_text() for one in self.workers))

    def received(self, split):
        files = self._project.folder.glob(f"worker-*/**/prepared/toy/{split}.parquet")
        return {path: path.stat().st_mtime_ns for path in files if any(path.read_bytes())}


@pytest.fixture
def cluster(project):
    return Cluster(project)


def test_folds_give_the_same_on_workers_and_tuning_sends_them_no_test_row(project, cluster):
    project.configure({}, folds=2, metric="mae")
    expected = unbroken(project)
    cluster.add_workers(1)
    project.finish(*cluster.option, "--trials", 1, command="tune")
    assert cluster.received("valid") and not cluster.received("test")
    project.finish(*cluster.option)
    assert project.outcomes() == expected and len(expected) == 2


def test_official_folds_give_the_same_on_workers(project, cluster):
    shutil.copytree(SECOND_RELEASE / "datasets", project.folder / "datasets", dirs_exist_ok=True)
    project.configure("constant", datasets=["openml-31"], folds="official")
    expected = unbroken(project)
    cluster.add_workers(1)
    project.finish(*cluster.option)
    assert project.outcomes() == expected and len(expected) > 1


def test_workers_get_the_data_once_and_results_come_back(project, cluster):
    dataset = make_dataset(project.folder / "datasets", "toy", "regression", rows=500_000)
    assert dataset.manifest.splits["train"].bytes > 8 << 20  # it travels in several pieces
    project.configure(SLOW, seeds=[0, 1, 2])
    expected = unbroken(project)
    cluster.add_workers(2)
    project.finish(*cluster.option, "--trials", 3, command="tune")
    received = cluster.received("train")
    assert len(received) == 2 and not cluster.received("test")

    project.finish(*cluster.option)
    assert project.outcomes() == expected
    assert cluster.received("train") == received
    assert len({entry["pid"] for entry in project.diary("saved")}) == 3
    assert all(one.environment.shared and one.peak_memory_mb < 250 for one in project.records())

    project.configure({"rate": -1})
    assert "rate must be above 0" in project.finish(*cluster.option, code=2)


def test_a_wide_split_arrives_with_all_its_parts(project, cluster, monkeypatch):
    monkeypatch.setattr(writer, "_MOST_COLUMNS_IN_ONE_FILE", 1)
    monkeypatch.setattr(writer, "_MOST_CHUNK_ROWS", 100)
    monkeypatch.setattr(writer, "_FEWEST_CHUNK_ROWS", 1)
    dataset = make_dataset(project.folder / "datasets", "toy", "regression")
    assert len(dataset.manifest.splits["train"].parts) == 3
    project.configure("constant")
    expected = unbroken(project)
    cluster.add_workers(1)
    project.finish(*cluster.option)
    assert project.outcomes() == expected


def test_a_lost_workers_run_goes_to_another(project, cluster):
    project.configure({"steps": 100, "pause": 0.03}, seeds=[0, 1])
    expected = unbroken(project)
    cluster.add_workers(2)
    client = project.start(*cluster.option)
    wait_for(lambda: len(project.diary("began")) == 2)
    time.sleep(random.Random(0).uniform(0, 1))
    cluster.workers[0].kill()
    assert "goes to another" in ended(client)
    assert project.outcomes() == expected
    wait_for(lambda: all(is_gone(entry["pid"]) for entry in project.diary("began")))


def test_a_stopped_or_killed_client_leaves_checkpoints_and_no_orphan(project, cluster):
    project.configure({"steps": 250, "pause": 0.03})
    expected = unbroken(project)
    cluster.add_workers(1)
    for count, (number, code) in enumerate([(signal.SIGINT, 130), (signal.SIGKILL, -9)]):
        client = project.start(*cluster.option)
        run = wait_for(lambda: project.diary("began")[count:])[0]["pid"]  # noqa: B023
        os.kill(client.pid, number)
        ended(client, code)
        wait_for(lambda: is_gone(run))  # noqa: B023
    assert not project.diary("fitted")
    project.finish(*cluster.option)
    assert project.outcomes() == expected
    assert project.diary("began")[-1]["step"] > 0


def test_a_worker_without_the_model_and_a_lost_scheduler_are_named(project, cluster):
    project.configure({"steps": 2000, "pause": 0.03})
    cluster.add_workers(1, PYTHONPATH="")
    assert "no worker can be used" in project.finish(*cluster.option, code=1)
    cluster.add_workers(1)
    client = project.start(*cluster.option)
    (run,) = wait_for(lambda: project.diary("began"))
    cluster.scheduler.kill()
    assert "lost the scheduler" in ended(client, 1)
    wait_for(lambda: is_gone(run["pid"]))


def test_dask_logs_no_traceback_beside_our_message(project, cluster):
    from qfbench.runs.cluster_client import ClusterExecutor

    ClusterExecutor(cluster.option[1], project.folder, None, Progress()).close()
    theirs = [x for x in logging.root.manager.loggerDict if x.startswith(("distrib", "tornado"))]
    assert "distributed.client" in theirs
    assert [name for name in theirs if logging.getLogger(name).isEnabledFor(logging.ERROR)] == []


def test_an_address_without_a_scheduler_is_refused(project):
    project.configure("constant")
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{reserved.getsockname()[1]}"
        assert "cannot reach a Dask scheduler" in project.finish("--scheduler", address, code=2)


def test_a_wide_split_travels_part_by_part(project, cluster, monkeypatch):
    monkeypatch.setattr("qfbench.data.store.writer._MOST_COLUMNS_IN_ONE_FILE", 1)
    monkeypatch.setattr("qfbench.data.store.writer._chunk_rows", lambda n_columns: 100)
    make_dataset(project.folder / "datasets", "toy", "regression")
    project.configure({})
    expected = unbroken(project)
    cluster.add_workers(1)
    project.finish(*cluster.option)
    assert project.outcomes() == expected
    assert len(list(project.folder.glob("worker-*/**/toy/train.parquet/*"))) == 3


def test_a_budget_is_shared_among_workers_and_their_logs_reach_the_client(project, cluster):
    endless = {"steps": 10**6, "pause": 0.01}
    project.configure(endless, seeds=[0, 1], budget="40s")
    cluster.add_workers(2)
    command = project.start(*cluster.option)
    logs = lambda: project.results.glob("runs/.work/*/log.txt")  # noqa: E731
    wait_for(lambda: any("valid mse" in log.read_text() for log in logs()))
    ended(command)
    limits = [record.cut_by["seconds"] for record in project.records()]
    assert len(limits) == 2 and max(limits) < 40 < sum(limits)  # so they ran side by side
