"""A plug-in model that is quick to import, saves checkpoints, and misbehaves on request.

Its `fault` parameter is part of a run's id. The variable SCRIPTED_FAULT does the same without
changing the id, as a passing fault of the machine would. With SCRIPTED_DIARY, each process notes
in that file what it did.
"""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

from qfbench.core.errors import InputError, unknown
from qfbench.core.files import write_json
from qfbench.core.monitor import Interrupted
from qfbench.models.base import Fitted, Model
from qfbench.models.registry import ModelSpec

DEFAULTS = {"steps": 5, "rate": 0.1, "pause": 0.0, "fault": None, "megabytes": 0}
SPEC = ModelSpec(
    "scripted",
    "tests.runs.adapters:Scripted",
    defaults=DEFAULTS,
    space={"rate": {"low": 0.01, "high": 0.5, "log": True}},
)


def register(folder):
    """Make `scripted` a model for any Python that has the returned folders on its path."""
    info = folder / "scripted-1.dist-info"
    info.mkdir(parents=True, exist_ok=True)
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: scripted\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[qfbench.models]\nscripted = tests.runs.adapters:SPEC")
    return [str(folder), str(Path(__file__).parents[2])]


class Scripted(Model):
    """Least squares by gradient descent on seeded batches."""

    @property
    def heeds_the_clock(self):
        return self._fault == "slow_to_begin"

    @property
    def _fault(self):
        return self.setup.params["fault"] or os.environ.get("SCRIPTED_FAULT")

    def check(self):
        for key in self.setup.params.keys() - DEFAULTS.keys():
            raise unknown("parameter", key, DEFAULTS)
        if self.setup.params["rate"] <= 0:
            raise InputError("rate must be above 0.")

    def warm_up(self):
        self._note("warmed")

    def least_memory_mb(self, n_train_rows):
        return self.setup.params["megabytes"] if self._fault == "estimate" else 0

    def fit(self, train, valid, monitor):
        params, rows, held_out = self.setup.params, train.chunk(0), valid.chunk(0)
        checkpoint = monitor.checkpoint_folder / "state.json"
        step = self._restore(checkpoint, rows.numeric.shape[1])
        self._note("began", step=step)
        time.sleep(3 * (self._fault in ("slow_to_begin", "slow_and_silent")))
        while step < params["steps"] and not (step and monitor.out_of_time()):
            if monitor.interrupted():
                raise Interrupted
            self._descend(rows, step)
            step += 1
            loss = np.mean((held_out.numeric @ self._weights - held_out.target) ** 2)
            monitor.report(np.int64(step), loss, most_steps=params["steps"], best_step=step)
            write_json(checkpoint, {"step": step, "weights": self._weights.tolist()})
            time.sleep(params["pause"])
            if step == 2:
                if self._fault == "cut_then_full_disk":
                    monitor.cut_by_time()
                self._misbehave()
        self._note("fitted")
        return Fitted(params | {"missing": np.nan}, np.int64(step), step)

    def predict(self, rows):
        assert rows.target is None, "the harness showed the model the answers"
        time.sleep({"slow_to_predict": 4.5, "never_predicts": 600}.get(self._fault, 0))
        values = rows.numeric @ self._weights * (np.nan if self._fault == "nan" else 1)
        if self.setup.schema.task == "regression":
            return values
        chance = 1 / (1 + np.exp(-values))
        return np.column_stack([1 - chance, chance])

    def save(self, folder):
        if self._fault == "unsavable":
            raise TypeError("it holds a lambda")
        write_json(folder / "weights.json", self._weights.tolist())
        self._note("saved", modules=sorted({name.partition(".")[0] for name in sys.modules}))

    @classmethod
    def load(cls, folder, setup):
        model = cls(setup)
        model._weights = np.array(json.loads((folder / "weights.json").read_text()))
        return model

    def _descend(self, rows, step):
        random = np.random.default_rng([self.setup.seed, step])
        batch = rows.take(random.integers(len(rows), size=32))
        gradient = batch.numeric.T @ (batch.numeric @ self._weights - batch.target) / len(batch)
        self._weights = self._weights - self.setup.params["rate"] * gradient

    def _restore(self, checkpoint, width):
        try:
            state = json.loads(checkpoint.read_text())
        except (OSError, ValueError):
            state = {"step": 0, "weights": [0.0] * width}
        self._weights = np.array(state["weights"])
        return state["step"]

    def _misbehave(self):
        size = self.setup.params["megabytes"] << 20
        match self._fault:
            case "raise":
                raise ZeroDivisionError("as scripted")
            case "full_disk" | "cut_then_full_disk":
                raise RuntimeError("cannot write the state: No space left on device")
            case "segfault":
                ctypes.string_at(0)
            case "killed":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                os._exit(3)
            case "cuda":
                raise RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB")
            case "spike":
                np.ones(size, np.uint8)
            case "hog":
                self._held = np.ones(size, np.uint8)
                time.sleep(600)
            case "child":
                script = f"import time; held = b'x' * {size}; time.sleep(600)"
                subprocess.run([sys.executable, "-c", script], check=False)
            case "deaf":  # with a child, and in native code that holds the interpreter's lock
                self._note("deaf", child=subprocess.Popen(["sleep", "600"]).pid)
                while True:
                    ctypes.PyDLL(None).sleep(600)

    def _note(self, what, **more):
        if "SCRIPTED_DIARY" in os.environ:
            entry = {"what": what, "pid": os.getpid(), "seed": self.setup.seed, **more}
            entry["threads"] = [self.setup.threads, os.environ.get("OMP_NUM_THREADS")]
            with Path(os.environ["SCRIPTED_DIARY"]).open("a") as diary:
                diary.write(json.dumps(entry) + "\n")
