"""A folder with data and a config, and real `qfbench` processes in it, to watch or to kill."""

import os
import subprocess
import sys
import time

import psutil

from qfbench.core import record
from qfbench.core.yaml_files import dump_yaml

PATIENCE = 180  # seconds: only a fault makes anything wait this long


class Project:
    def __init__(self, folder, dataset):
        self.folder, self.results, self.dataset = folder, folder / "results", dataset
        self.variables = {
            "QFBENCH_DATA_DIR": str(folder / "datasets"),
            "QFBENCH_RESULTS_DIR": str(self.results),
        }
        self._processes = []

    def configure(self, *models, **top):
        """Write c.yaml, which `start` and `finish` use."""
        config = {"datasets": [self.dataset], "threads": 1, **top, "models": list(models)}
        (self.folder / "c.yaml").write_text(dump_yaml(config))

    def spawn(self, *command, **variables):
        """A process whose output goes to a file, which is its `output`."""
        output = self.folder / f"output-{len(self._processes)}.txt"
        with output.open("w") as file:
            process = subprocess.Popen(
                [str(word) for word in command],
                cwd=self.folder,
                env={**os.environ, **self.variables, **variables},
                stdout=file,
                stderr=file,
            )
        process.output = output
        self._processes.append(process)
        return process

    def start(self, *arguments, command="train", **variables):
        words = (sys.executable, "-m", "qfbench", command, "--config", "c.yaml", *arguments)
        return self.spawn(*words, **variables)

    def finish(self, *arguments, code=0, **options):
        """Run a command to its end, and return what it printed."""
        return ended(self.start(*arguments, **options), code)

    def records(self, results=None):
        runs, problems = record.read_runs(results or self.results)
        assert problems == []
        return [run.record for run in runs]

    def outcomes(self, results=None):
        """All that must not depend on how the runs got done. Fails on a run that is not whole."""
        runs, problems = record.read_runs(results or self.results)
        assert problems == []
        return {run.record.id: _outcome(run) for run in runs}

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()


def _outcome(run):
    assert run.record.status == "ok", run.record.message
    assert all((run.folder / name).is_file() for name in (record.MEMORY, record.LOG))
    assert (run.folder / record.MODEL / "saved.json").is_file()
    curve = [line.split(",")[::2] for line in (run.folder / record.CURVE).read_text().split()]
    predictions = (run.folder / record.PREDICTIONS).read_bytes()
    return run.record.valid, run.record.test, run.record.steps, curve, predictions


def ended(process, code=0):
    process.wait(PATIENCE)
    text = process.output.read_text()
    assert process.returncode == code, text
    assert "Traceback" not in text
    return text


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
