"""Small generated data sets, put straight into the store."""

import numpy as np
import pyarrow as pa

from qfbench.core.table import Schema
from qfbench.data.store.spool import Block
from qfbench.data.store.writer import dataset_writer

CLASSES = {"regression": (), "binary": ("no", "yes"), "multiclass": ("a", "b", "c")}


def make_dataset(data_dir, name="toy", task="binary", *, rows=300, grouped=False, flip_test=False):
    """Three numbers and a category that decide the target, with some noise."""
    schema = Schema(task, ("x0", "x1", "x2"), ("colour",), CLASSES[task])
    random = np.random.default_rng(0)
    with dataset_writer(data_dir, name, schema) as writer:
        for split, n_rows in (("train", rows), ("valid", rows // 3), ("test", rows // 3)):
            numeric, colour = random.normal(size=(n_rows, 3)), random.integers(3, size=n_rows)
            signal = 2 * numeric[:, 0] - numeric[:, 1] + colour - 1 + random.normal(0, 0.3, n_rows)
            signal *= -1 if flip_test and split == "test" else 1
            cuts = {"binary": [0], "multiclass": [-1, 1]}.get(task)
            target = signal if cuts is None else np.digitize(signal, cuts)
            texts = pa.array(np.array(["red", "green", "blue"])[colour])
            groups = np.arange(n_rows) // 5 if grouped else None
            writer.write(split, Block.of(numeric, target, [texts], group=groups))
        return writer.commit("imported")
