"""Tables for the tests of models: generated ones, and the real suite."""

from dataclasses import replace

import numpy as np
import pandas as pd

from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.models.base import Setup
from qfbench.models.registry import model_spec
from qfbench.task.columns import category_keys

N_CLASSES = {"regression": 0, "binary": 2, "multiclass": 3}
SUITE_REGRESSION = ("year", "microsoft", "california")


def generated(task, n_rows=600, *, seed=0, noise=0.3):
    """Three numbers, a colour and an id. The target depends on the first, and on both of those."""
    random = np.random.default_rng(seed)
    numeric = random.normal(size=(n_rows, 3)).astype(np.float32)
    colours, ids = random.integers(0, 4, n_rows), random.integers(0, 80, n_rows)
    keys = np.column_stack([category_keys(column.astype(str)) for column in (colours, ids)])
    target = numeric[:, 0] + (colours % 2 - 0.5) + (ids % 2 - 0.5)
    target += noise * random.normal(size=n_rows)
    if task != "regression":
        target = np.digitize(target, [0] if task == "binary" else [-0.5, 0.5]).astype(float)
    classes = tuple("abc"[: N_CLASSES[task]])
    schema = Schema(task, ('a "b", [c]: <d>', "{ü}", " "), ("colour", "id"), classes)
    return MemoryTable(schema, Rows(numeric, keys, target), chunk_rows=250)


def splits(task, n_rows=600, **options):
    return generated(task, n_rows, **options), generated(task, n_rows // 2, seed=1, **options)


def with_rows(table, **changes):
    return replace(table, rows=replace(table.rows, **changes))


def suite_split(folder, name, split):
    frame = pd.read_csv(folder / "suite" / name / f"{split}.csv.gz")
    target = frame.pop("target")
    classes = () if name in SUITE_REGRESSION else tuple(sorted(target.unique()))
    texts = [column for column in frame if not pd.api.types.is_numeric_dtype(frame[column])]
    if name == "click":
        texts = [column for column in frame if column.endswith(("_id", "_hash"))]
    keys = np.empty((len(frame), len(texts)), np.uint64)
    for index, column in enumerate(texts):
        keys[:, index] = category_keys(frame.pop(column).map(str).tolist())
    labels = np.searchsorted(classes, target) if classes else target.to_numpy()
    task = {0: "regression", 2: "binary"}.get(len(classes), "multiclass")
    schema = Schema(task, tuple(frame), tuple(texts), tuple(map(str, classes)))
    numeric = np.ascontiguousarray(frame.to_numpy(np.float32))
    return MemoryTable(schema, Rows(numeric, keys, labels.astype(float)))


def build(name, schema, params=None, **setup):
    spec = model_spec(name)
    return spec.load_class()(Setup(schema, spec.defaults | (params or {}), **setup))


def score(model, table):
    predicted, target = model.predict(table.rows), table.rows.target
    if table.schema.task == "regression":
        return np.mean((predicted - target) ** 2)
    return np.mean(predicted.argmax(axis=1) != target)


class Recorder(Monitor):
    """Keeps the curve, and runs out of time or interrupts after a number of reports."""

    def __init__(self, *, time_for=None, interrupt_after=None):
        self.curve, self.most_steps = {}, []
        self._time_for, self._interrupt_after = time_for, interrupt_after

    def report(self, step, score, *, most_steps, best_step):
        self.curve[step] = score
        self.most_steps.append(most_steps)

    def out_of_time(self):
        return self._time_for is not None and len(self.curve) >= self._time_for

    def interrupted(self):
        return self._interrupt_after is not None and len(self.curve) >= self._interrupt_after


def register(folder, models):
    """Make `folder` look as if a package with these entry points were installed in it."""
    info = folder / "my_models-1.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: my-models\nVersion: 1.0\n")
    lines = [f"{name} = {target}" for name, target in models.items()]
    (info / "entry_points.txt").write_text("\n".join(["[qfbench.models]", *lines]))
