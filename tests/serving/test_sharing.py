"""What is shared holds nothing of single rows, and can be read by whom the umask allows."""

import gzip
import os
import stat
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from safetensors.numpy import load_file

import qfbench
from qfbench.task.columns import category_keys
from tests.runs.trained import train


def with_markers(n_rows=600):
    """Each text that only one row has holds `marker`, and so does each patient's id."""
    random = np.random.default_rng(0)
    numbers = {"doctor": 30, "ward": 100, "colour": 3}  # listed in the schema; not; one-hot
    frame = pd.DataFrame(
        {
            name: [f"{name} {n}" for n in random.integers(x, size=n_rows)]
            for name, x in numbers.items()
        }
    )
    frame.loc[::30, "doctor"] = [f"marker{n}@example.org" for n in range(20)]
    frame.loc[1::30, "ward"] = [f"\tmarker-ward{n}" for n in range(20)]
    frame.loc[2::100, "colour"] = [f"marker-colour{n}" for n in range(6)]
    patients = [f"marker-patient{n // 3}" for n in range(n_rows)]
    return frame.assign(patient=patients, x=random.normal(size=n_rows), y=random.random(n_rows))


def every_byte(path):
    content = path.read_bytes()
    if path.suffix == ".safetensors" and "extra.categories" in (arrays := load_file(path)):
        content += gzip.decompress(arrays["extra.categories"].tobytes())
    if path.suffix == ".parquet":
        content += b"".join(x.to_numpy().tobytes() for x in pq.read_table(path).columns)
    return content


def assert_no_marker(paths, frame):
    """Neither as text, nor as the hash that stands for it."""
    texts = {x.strip() for x in frame.to_numpy().flat if "marker" in str(x)}
    keys = [key.tobytes() for key in category_keys(sorted(texts))]
    for path in filter(Path.is_file, paths):
        content = every_byte(path)
        assert not any(marker in content for marker in [b"marker", *keys]), path


def test_a_saved_estimator_holds_no_category_of_a_single_row(tmp_path):
    frame, path = with_markers().drop(columns="patient"), tmp_path / "model.safetensors"
    qfbench.ForestRegressor(n_trees=16, max_steps=2).fit(frame.iloc[:, :-1], frame.y).save(path)
    assert b"doctor 7" in every_byte(path)
    assert_no_marker([path], frame)
    by_fold = [array for name, array in load_file(path).items() if ".train." in name]
    assert by_fold and not any(array.size for array in by_fold)


@pytest.mark.slow
def test_the_commands_write_no_marker_and_follow_the_umask(cli):
    frame, before = with_markers(), os.umask(0o002)
    try:
        frame.to_csv("marker.csv", index=False)
        assert cli("import", "marker.csv", "--name=t", "--target=y", "--group=patient").code == 0
        for model in "xgboost", "forest-plus":
            run = train(Path.cwd(), "t", model)
        Path("out").mkdir()
        assert cli("explain", run.folder).code == 0
        assert cli("export", run.folder, "-o", "out/model.onnx").code == 0
        assert cli("predict", run.folder, "marker.csv", "-o", "out/new.parquet").code == 0
        assert cli("report", "-o", "out/report.html").code == 0
    finally:
        os.umask(before)
    shared = [*Path("results").rglob("*"), *Path("out").iterdir()]
    assert b"doctor 7" in every_byte(Path("out/model.onnx"))
    assert_no_marker(shared, frame)
    assert not [p for p in shared if p.is_file() and str(Path.cwd()).encode() in p.read_bytes()]
    for path in *shared, *Path("datasets").rglob("*"):
        assert stat.S_IMODE(path.stat().st_mode) == (0o775 if path.is_dir() else 0o664), path
