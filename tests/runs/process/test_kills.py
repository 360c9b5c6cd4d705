"""Real processes, killed and starved. The same command must then reach the unbroken results."""

import os
import random
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress

import pytest

from qfbench.core import record
from tests.project import ended, is_gone, wait_for

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="signals")]

SLOW = {"steps": 40, "pause": 0.03}


def unbroken(project):
    project.finish("--results-dir", "unbroken", SCRIPTED_DIARY=os.devnull)
    return project.outcomes(project.folder / "unbroken")


def checkpoints(project):
    return list(project.results.glob("runs/.work/*/checkpoints/[!.]*"))


@pytest.mark.parametrize("victim", ["run", "parent"])
def test_kills_at_seeded_moments_lose_nothing(project, victim):
    project.configure(SLOW, seeds=[0, 1])
    expected, moments = unbroken(project), random.Random(victim)
    for _ in range(3):
        n_before, parent = len(project.diary("began")), project.start()
        wait_for(lambda: project.diary("began")[n_before:] or parent.poll() is not None)  # noqa: B023
        if parent.poll() is not None:
            break
        run = project.diary("began")[-1]["pid"]
        time.sleep(moments.uniform(0.1, 0.7))
        with suppress(ProcessLookupError):
            os.kill(parent.pid if victim == "parent" else run, signal.SIGKILL)
        parent.wait()
        wait_for(lambda: is_gone(run))  # noqa: B023
        project.records()
    project.finish()
    assert project.outcomes() == expected
    assert any(entry["step"] > 0 for entry in project.diary("began"))
    assert not list(project.results.glob("runs/.work/*"))


def test_a_killed_parent_leaves_no_orphan_even_in_native_code(project):
    project.configure({"fault": "deaf"})
    parent = project.start()
    (entry,) = wait_for(lambda: project.diary("deaf"))
    time.sleep(0.3)
    parent.kill()
    wait_for(lambda: is_gone(entry["pid"]) and is_gone(entry["child"]))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_a_checkpoint_and_the_time_adds_up(project, number):
    project.configure({"steps": 80, "pause": 0.03})
    expected, parent = unbroken(project), project.start()
    wait_for(lambda: checkpoints(project))
    parent.send_signal(number)
    assert "same command resumes" in ended(parent, 128 + number)
    assert [one.status for one in project.records()] == ["interrupted"]
    assert "to resume (interrupted)" in project.finish("--dry-run")

    assert "resuming" in project.finish()
    assert project.outcomes() == expected
    (resumed,) = project.records()
    assert project.diary("began")[-1]["step"] > 0
    assert resumed.attempts == 2
    assert resumed.train_seconds >= 80 * 0.03


def test_a_run_that_ignores_the_signal_is_ended(project):
    project.configure({"fault": "deaf"})
    parent = project.start()
    (entry,) = wait_for(lambda: project.diary("deaf"))
    parent.send_signal(signal.SIGINT)
    ended(parent, 130)
    wait_for(lambda: is_gone(entry["pid"]) and is_gone(entry["child"]))


def test_after_a_segfault_and_a_damaged_checkpoint_the_same_command_completes(project):
    project.configure({"steps": 6}, "constant")
    expected = unbroken(project)
    assert "SIGSEGV" in project.finish(code=1, SCRIPTED_FAULT="segfault")
    (failed,) = [one for one in project.records() if one.status == "failed"]
    assert "_misbehave" in (project.results / "runs" / failed.id / record.LOG).read_text()
    for path in [*checkpoints(project), *project.results.glob("runs/.work/*/journal.jsonl")]:
        path.write_bytes(path.read_bytes()[:20] + b"\xff\0")
    project.finish()
    assert project.outcomes() == expected


def test_the_peak_is_the_highest_of_all_attempts(project):
    project.configure({"steps": 6, "megabytes": 300}, limits={"memory": "250MB"})
    project.finish(code=1, SCRIPTED_FAULT="hog")
    project.finish()
    (resumed,) = project.records()
    assert (resumed.status, resumed.attempts) == ("ok", 2)
    assert resumed.peak_memory_mb > 250


@pytest.mark.parametrize("model", ["forest", "forest-plus", "node"])
def test_a_forest_resumes_bit_for_bit(project, model):
    params = {"n_trees": 16, "depth": 3, "max_steps": 3000, "patience": None}
    project.configure({"model": model, "params": params})
    expected, parent = unbroken(project), project.start()
    journals = lambda: project.results.glob("runs/.work/*/journal.jsonl")  # noqa: E731
    wait_for(lambda: any("point" in path.read_text() for path in journals()))
    parent.send_signal(signal.SIGTERM)
    ended(parent, 143)
    assert checkpoints(project)
    assert "resuming" in project.finish()
    assert project.outcomes() == expected


def test_two_commands_share_the_work_and_do_no_run_twice(project):
    project.configure(SLOW, seeds=[0, 1, 2, 3, 4])
    outputs = [ended(process) for process in [project.start(), project.start()]]
    assert sorted(entry["seed"] for entry in project.diary("began")) == [0, 1, 2, 3, 4]
    assert all("starting" in text and "5 of 5 runs ok" in text for text in outputs)
    assert len(project.outcomes()) == 5
    assert any(one.environment.shared for one in project.records())


def on_a_small_disk(project, script):
    """Run a shell script in which `disk` is a file system of 1 MB that no other process sees."""
    (project.folder / "disk").mkdir()
    private = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
    mount = "mount -t tmpfs -o size=1m tmpfs disk"
    if not shutil.which("unshare") or subprocess.call([*private, mount], cwd=project.folder):
        pytest.skip("this system allows no private mount")
    train = f'train() {{ "{sys.executable}" -m qfbench train --config c.yaml --results-dir disk; }}'
    text = ended(project.spawn(*private, f"{mount}; {train}; {script}; cp -r disk/. results"))
    assert "unexpected" not in text
    return text


def test_a_full_disk_at_any_stage_is_named_and_costs_nothing(project):
    project.configure({"steps": 4}, seeds=[0, 1])
    expected = unbroken(project)
    text = on_a_small_disk(
        project,
        "for free in 0 8 16 24 32 40 48 56; do"
        "  head -c 2M /dev/zero > disk/filler 2> /dev/null || truncate -s -${free}K disk/filler;"
        "  train || echo exit $?; cp -r disk after-$free; rm disk/filler;"
        "done; train",
    )
    assert text.count("exit 1") >= 4 and "exit 2" not in text
    assert text.count("No space left on device") >= text.count("exit 1")
    for snapshot in project.folder.glob("after-*"):
        project.records(snapshot)
    assert project.outcomes() == expected


def test_a_read_only_results_folder_is_refused_before_any_run(project):
    project.configure({"steps": 4})
    expected = unbroken(project)
    script = "mount -o remount,ro,bind disk; train || echo exit $?; mount -o remount,rw,bind disk"
    text = on_a_small_disk(project, f"{script}; train")
    assert "cannot write to disk/runs" in text and "exit 2" in text
    assert len(project.diary("began")) == 1
    assert project.outcomes() == expected
