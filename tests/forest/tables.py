"""Small generated tables with something to learn."""

import numpy as np

from qfbench.core.monitor import Monitor
from qfbench.forest.learner import Learner, Recipe
from qfbench.forest.settings import SETTINGS
from qfbench.task.table import MemoryTable, Rows, Schema

SMALL = {"n_trees": 32, "depth": 3, "batch_size": 64, "learning_rate": 0.02, "device": "cpu"}


def table(task="regression", n_rows=600, seed=0, chunk_rows=250):
    """Three numbers with gaps, a category with few values and one with many."""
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


def fit(model="forest", task="regression", monitor=None, seed=0, **settings):
    chosen = SETTINGS[model](**SMALL | {"max_steps": 200, "validate_every": 20} | settings)
    recipe = Recipe(model, chosen, seed)
    return Learner.fit(recipe, table(task), table(task, 300, seed=1), monitor or Monitor())


def score(learner, rows):
    predicted = learner.predict(rows)
    if predicted.ndim == 1:
        return np.mean((predicted - rows.target) ** 2)
    return np.mean(predicted.argmax(1) != rows.target)
