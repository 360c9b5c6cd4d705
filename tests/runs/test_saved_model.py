"""Damaged models, degenerate tables, and the files that `predict` writes."""

import io
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from qfbench.core.record import read_runs
from qfbench.core.table import Rows, Schema
from qfbench.runs.scoring import in_parts
from tests.data.read.tables import houses, save
from tests.runs.trained import trained_on_houses  # noqa: F401

# ruff: noqa: F811

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX modes and signals")


@pytest.fixture
def run(cli, trained_on_houses):
    save(Path("new.csv"), houses(5).text())
    return Path(
        shutil.copytree(trained_on_houses.folder, f"results/runs/{trained_on_houses.record.id}")
    )


def predict(cli, run, output="out.csv"):
    return cli("predict", run.name, "new.csv", "-o", output)


def test_one_changed_digit_in_any_file_stops_a_prediction(cli, run):
    files = [path for path in (run / "model").rglob("*") if path.is_file()]
    assert {"lightgbm.txt", "manifest.json", "saved.json"} < {path.name for path in files}
    for path in files:
        intact = path.read_bytes()
        at = max(map(intact.rfind, b"12345678"))
        path.write_bytes(intact[:at] + b"9" + intact[at + 1 :])
        assert "damaged" in predict(cli, run).err, path
        path.unlink()
        assert "damaged" in predict(cli, run).err, path
        path.write_bytes(intact)
    assert not Path("out.csv").exists()
    assert predict(cli, run).code == 0


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (MemoryError(), "out of memory"),
        (RuntimeError("CUDA out of memory. Tried to allocate 2 GiB"), "out of memory"),
        (OSError(12, "Cannot allocate memory"), "out of memory"),
        (KeyError("version"), "is intact"),
    ],
)
def test_an_intact_model_is_never_called_damaged(error, words, cli, run, monkeypatch):
    def fail(*_):
        raise error

    monkeypatch.setattr("qfbench.models.boosters.lightgbm.LightGbm._load_trees", fail)
    outcome = predict(cli, run)
    assert (outcome.code, words in outcome.err, "damaged" in outcome.err) == (1, True, False)


def test_an_exact_id_is_never_ambiguous(cli, run):
    shutil.copytree(run, f"{run}-old")
    assert predict(cli, run).code == 0


def test_many_classes_are_predicted_a_few_rows_at_a_time():
    rows = Rows(np.empty((10_000, 0)), np.empty((10_000, 0)))
    sizes = [len(part) for part in in_parts(rows, Schema("multiclass", (), (), ("c",) * 1000))]
    assert (sum(sizes), max(sizes)) == (10_000, 2097)


@posix
def test_a_replaced_file_keeps_its_mode_and_a_new_one_follows_the_umask(cli, run):
    Path("out.csv").touch(0o600)
    former = os.umask(0o027)
    try:
        assert predict(cli, run).code == predict(cli, run, "other.csv").code == 0
    finally:
        os.umask(former)
    assert [Path(name).stat().st_mode & 0o777 for name in ("out.csv", "other.csv")] == [
        0o600,
        0o640,
    ]


@posix
@pytest.mark.slow
def test_sigterm_leaves_no_half_written_file(run):
    script = """
import time, qfbench.serving.predict as module
module.checked_predictions = lambda *_: time.sleep(60)
from qfbench.cli.main import run
run()
"""
    with subprocess.Popen(
        [sys.executable, "-c", script, "predict", run, "new.csv", "-o", "out.csv"]
    ) as child:
        while child.poll() is None and not list(Path().glob(".*.partial")):
            time.sleep(0.05)
        child.terminate()
    assert child.returncode == 128 + signal.SIGTERM
    assert not [*Path().glob(".*.partial"), *Path().glob("out.csv")]


def test_constant_features_and_a_label_that_the_terminal_lacks(cli, monkeypatch):
    pd.DataFrame({"x": 1, "word": "a", "y": np.arange(50.0) ** 2}).to_csv("t.csv", index=False)
    cli("import", "t.csv", "--name", "t", "--target", "y")
    Path("c.yaml").write_text("datasets: [t]\nmodels: [{model: catboost, label: μ-model}]", "utf-8")
    monkeypatch.setattr(sys, "stdout", stdout := io.TextIOWrapper(io.BytesIO(), "cp1252"))
    assert cli("train", "--config", "c.yaml").code == cli("list", "runs").code == 0
    assert rb"\u03bc-model" in stdout.buffer.getvalue()
    [run], _ = read_runs(Path("results"))
    assert "no feature varies" in run.record.message
    assert cli("predict", run.record.id, "t.csv", "-o", "out.csv").code == 0
    mean = pd.read_parquet("datasets/prepared/t/train.parquet").target.mean()
    assert pd.read_csv("out.csv").prediction.to_numpy() == pytest.approx(mean)


@pytest.mark.slow
def test_no_command_loads_torch_beside_lightgbm(run, trained_on_houses):
    """Each brings its own OpenMP library, and on macOS the two are reported to crash."""
    data = ["--data-dir", str(trained_on_houses.folder.parents[2] / "datasets")]
    commands = [["predict", run.name, "new.csv", "-o", "out.csv"], ["explain", run.name, *data]]
    commands += [
        ["export", run.name, "-o", "m.onnx"],
        ["report", "-o", "r.html"],
        ["list", "models"],
    ]
    script = f"""
import sys
from qfbench.cli.main import main
assert [main(command) for command in {commands}] == [0, 0, 0, 0, 0]
assert "lightgbm" in sys.modules and "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
