"""What the releases have stored, as `tests/fixtures/formats/` keeps it."""

import json
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from qfbench.core import record

FOLDER = Path(__file__).parents[1] / "fixtures" / "formats"
ALL = sorted(path for path in FOLDER.iterdir() if path.is_dir())
FIRST_RELEASE = FOLDER / "3810adb"


def runs_of(specimen):
    runs, problems = record.read_runs(specimen / "results")
    assert runs and not problems
    return runs


def name_of(run):
    return f"{run.folder.parents[2].name}-{run.record.dataset}-{run.record.model}"


def read_json(path):
    return json.loads(path.read_bytes())


def predictions_in(file):
    """The probabilities of the classes, or else the predicted values, from a Parquet file."""
    table = pq.read_table(file)
    classes = [name for name in table.column_names if name.startswith("probability_")]
    if not classes:
        return table["prediction"].to_numpy()
    return np.column_stack([table[name].to_numpy() for name in classes])


def assert_close(predictions, released):
    """Another processor rounds differently, so the bits are not compared."""
    np.testing.assert_allclose(predictions, released, rtol=1e-4, atol=1e-4)
