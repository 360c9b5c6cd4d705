"""Small generated tables with something to learn, and a monitor that can interrupt a fit."""

import inspect

import numpy as np

from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema


def table(task="regression", n_rows=600, seed=0, chunk_rows=250):
    """Three numbers with missing values, a category with few values and one with many."""
    random = np.random.default_rng(seed)
    numeric = random.standard_normal((n_rows, 3)).astype(np.float32)
    keys = random.integers(1, [4, 40], (n_rows, 2)).astype(np.uint64)
    signal = numeric[:, 0] + np.abs(numeric[:, 1]) + (keys[:, 0] == 1)
    numeric[random.random(n_rows) < 0.1, 2] = np.nan
    cuts = {"regression": None, "binary": [1.0], "multiclass": [0.5, 1.7]}[task]
    target = 1000 + 50 * signal if cuts is None else np.digitize(signal, cuts)
    classes = () if cuts is None else tuple("abc"[: len(cuts) + 1])
    schema = Schema(task, ("x", "y", "z"), ("few", "many"), classes)
    return MemoryTable(schema, Rows(numeric, keys, target.astype(np.float64)), chunk_rows)


class Recorder(Monitor):
    """Interrupts at the trainer's `interrupt_at`-th question. Its time ends after some reports."""

    def __init__(self, folder=None, interrupt_at=None, most_reports=None):
        self.checkpoint_folder, self.scores = folder, {}
        self.interrupt_at, self.most_reports, self.questions = interrupt_at, most_reports, 0

    def report(self, step, score, *, most_steps, best_step):
        self.scores[step] = score

    def interrupted(self):
        self.questions += inspect.currentframe().f_back.f_code.co_name == "pause"
        return self.questions == self.interrupt_at

    def out_of_time(self):
        return len(self.scores) == self.most_reports


def score(learner, rows):
    predicted = learner.predict(rows)
    if predicted.ndim == 1:
        return np.mean((predicted - rows.target) ** 2)
    return np.mean(predicted.argmax(1) != rows.target)
