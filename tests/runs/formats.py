"""Makes the fixture of today's formats: a data set of generated rows, and a run of every model.

After raising a format version, run `python -m tests.runs.formats` and commit the new folder. The
older folders stay as they are: they are what users have on their disks.
"""

import contextlib
import shutil
import tempfile
from pathlib import Path

import numpy as np

from qfbench.cli.main import main
from qfbench.core import record
from qfbench.core.yaml_files import dump_yaml
from qfbench.data.store import manifest
from qfbench.runs.finished import saved

FIXTURES = Path(__file__).parents[1] / "fixtures" / "formats"
CURRENT = FIXTURES / f"data{manifest.FORMAT}-record{record.FORMAT}-model{saved.FORMAT}"

_FOREST = {"n_trees": 4, "depth": 2, "max_steps": 100}
MODELS = {
    "constant": {},
    "forest": _FOREST,
    "forest-plus": _FOREST | {"n_trees": 16},
    "node": _FOREST,
    "mgbdt": {"max_epochs": 1, "rounds_per_epoch": 1, "depth": 1, "widths": [2]},
    "lightgbm": {"n_estimators": 3, "min_data_in_leaf": 5},
    "xgboost": {"n_estimators": 3, "max_depth": 2},
    "catboost": {"n_estimators": 3, "depth": 2},
}


def write_rows(path, n_rows, random):
    """A number, a number with gaps, a category, an id, a date, and two classes."""
    lines = ["size,weight,colour,shop,day,sold"]
    for _ in range(n_rows):
        size, weight, colour = random.normal(), random.normal(), random.integers(3)
        sold = "yes" if size + colour + random.normal(0, 0.3) > 1 else "no"
        cells = [
            f"{size:.3f}",
            f"{weight:.3f}" if weight > -1 else "",
            ("red", "tan", "sky")[colour],
        ]
        cells += [f"s{random.integers(90)}", f"2020-{random.integers(1, 13):02}-15", sold]
        lines.append(",".join(cells))
    path.write_text("\n".join(lines) + "\n")


def make(folder):
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for split, n_rows in (("train", 200), ("valid", 30), ("test", 30)):
            write_rows(Path(f"{split}.csv"), n_rows, random)
        models = [{"model": model, "params": params} for model, params in MODELS.items()]
        Path("c.yaml").write_text(dump_yaml({"datasets": ["shop"], "models": models}))
        importing = "import train.csv --valid valid.csv --test test.csv --name shop --target sold"
        assert main([*importing.split(), "--data-dir", "datasets"]) == 0
        training = "train --config c.yaml --data-dir datasets --results-dir results"
        assert main(training.split()) == 0
        for log in Path("results").rglob(record.LOG):  # a library's warnings name local paths
            log.write_text("")
        shutil.rmtree(folder, ignore_errors=True)
        for name in ("datasets", "results"):
            shutil.copytree(name, folder / name, ignore=shutil.ignore_patterns(".*"))
        shutil.copyfile("test.csv", folder / "test.csv")


if __name__ == "__main__":
    make(CURRENT)
