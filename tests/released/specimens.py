"""What the releases have stored, unpacked from the archives in `tests/fixtures/formats/`.

Each test process unpacks them once, into a temporary folder. A test that writes works on a copy.
"""

import json
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

from qfbench.core import record

ARCHIVES = sorted((Path(__file__).parents[1] / "fixtures" / "formats").glob("*.tar.xz"))

_unpacked = tempfile.TemporaryDirectory(prefix="qfbench-specimens-")  # deleted as Python exits
for archive in ARCHIVES:
    with tarfile.open(archive) as opened:
        opened.extractall(_unpacked.name, filter="data")

FOLDER = Path(_unpacked.name)
ALL = sorted(FOLDER.iterdir())
FIRST_RELEASE = FOLDER / "3810adb"
SECOND_RELEASE = FOLDER / "844ed91"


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
