"""`predict`, `load_run`, the estimators and ONNX read new rows alike, however they are written."""

import unicodedata
from pathlib import Path

import numpy as np
import onnxruntime
import pandas as pd
import pytest

import qfbench
from tests.runs.trained import train

#: Each categorical column's values, with the ways in which a file may write them.
CATEGORIES = {
    "colour": {
        "red": ["red", " red", "red  ", "\tred"],
        "Zürich": ["Zürich", unicodedata.normalize("NFD", "Zürich")],
        "sky blue": ["sky blue", "sky\u00a0blue"],
        None: ["", " ", "N/A", " ? "],
    },
    "postcode": {f"{n:05}": [f"{n:05}"] for n in range(980, 1020)},
    "grade": {1.0: ["1", "1.0", "1e0"], 2.5: ["2.5", "2.50"], 1000.0: ["1000"], None: ["NA"]},
    "member": {True: ["TRUE", "true", "True"], False: ["FALSE", "false"], None: [""]},
    "batch": {pd.Timestamp(2024, 1, n): [f"2024-01-{n}", f"{n} Jan 2024"] for n in (11, 12, 13)},
}
CLASSES = [[0.5, 1.0, 1.5], [False, True], ["01", "02", "10"], [-1, 7, 20]]


def generated(random, n_rows, classes):
    """The same rows as values, and as the cells of a file."""
    day = pd.Timestamp(2020, 1, 1) + pd.to_timedelta(random.integers(0, 900, n_rows), "D")
    values = pd.DataFrame(
        {
            "probabilities": np.where(random.random(n_rows) < 0.1, np.nan, random.random(n_rows)),
            "long number": 2_024_000_000 + random.integers(0, 50, n_rows),
            "flag": random.random(n_rows) < 0.5,
            "day": day,
        }
    )
    cells, signal = values.astype(str).replace("nan", ""), values.flag + day.day_of_week
    for name, ways in CATEGORIES.items():
        chosen = random.integers(len(ways), size=n_rows)
        values[name] = pd.Series([[*ways][n] for n in chosen], dtype=object).infer_objects()
        cells[name] = [random.choice([*ways.values()][n]) for n in chosen]
        signal += chosen % 3
    values["y"] = cells["y"] = np.array(classes)[(signal // 3).astype(int) % len(classes)]
    return values, cells


def with_date_features(frame):
    day = frame.day.dt
    days = (frame.day - pd.Timestamp(0)).dt.days
    parts = {"days": days, "year": day.year, "month": day.month, "day": day.day}
    parts = {f"day ({name})": x for name, x in (parts | {"weekday": day.day_of_week}).items()}
    return frame.assign(**parts)


def served(path, numbers, texts):
    session = onnxruntime.InferenceSession(path)
    feed = {
        one.name: texts[[one.name]].to_numpy(object)
        if "string" in one.type
        else numbers[[one.name]].to_numpy(float)
        for one in session.get_inputs()
    }
    return session.run(None, feed)[0]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(len(CLASSES)))
def test_the_four_ways_of_predicting_agree(seed, cli):
    random, classes = np.random.default_rng(seed), CLASSES[seed]
    (values, cells), (new, new_cells) = (generated(random, n, classes) for n in (800, 130))
    new.loc[0, "colour"], new_cells.loc[0, "colour"] = "unseen", " unseen"
    new_cells.loc[::2, "postcode"] = new.postcode.str.lstrip("0") + ".0"
    new_cells.loc[1, "member"] = {True: "1", False: "0.0", None: "null"}[new.member[1]]
    cells.to_csv("t.csv", index=False)
    new_cells.to_csv("new.csv", index=False)
    flags = [f"--categorical={name}" for name in ("grade", "member", "batch")]
    flags.append("--task=multiclass" if len(classes) > 2 else "--task=binary")
    assert cli("import", "t.csv", "--name=t", "--target=y", *flags).code == 0
    folder = train(Path.cwd(), "t", ["forest-plus", "forest"][seed % 2]).folder
    assert cli("predict", folder, "new.csv", "-o", "out.parquet").code == 0
    written = pd.read_parquet("out.parquet")
    expected = written.filter(like="probability_").to_numpy()
    assert len(np.unique(expected[:, 0].round(4))) > 60

    run = qfbench.load_run(folder)
    assert [(type(x), x) for x in run.classes_.tolist()] == [(type(x), x) for x in classes]
    assert run.predict(new).tolist() == written.prediction.tolist()
    for frame in new, new_cells, new.convert_dtypes(dtype_backend="pyarrow").iloc[:, ::-1]:
        np.testing.assert_allclose(run.predict_proba(frame), expected, atol=1e-6)
    run.to_onnx("run.onnx")
    found = served("run.onnx", features := with_date_features(new), new_cells)
    np.testing.assert_allclose(found, expected, atol=1e-4)
    blank = served("run.onnx", features[:1], new_cells[:1].assign(colour=" "))
    np.testing.assert_allclose(blank, run.predict_proba(new[:1].assign(colour=None)), atol=1e-4)
    assert served("run.onnx", features[:0], new_cells[:0]).shape == (0, len(classes))
    with pytest.raises(Exception, match="'colour' has a tab or other white space"):
        served("run.onnx", features, new_cells.assign(colour="red\u3000"))

    # An estimator reads the columns by itself, and hands them to the run's model.
    schema = run._saved.manifest.columns
    names = [*schema.numeric, *schema.categorical]
    rows = with_date_features(values)[names].astype(dict.fromkeys(CATEGORIES, "category"))
    estimator = qfbench.ForestClassifier(n_trees=16, max_steps=1).fit(rows, values.flag)
    offsets = [run._saved.recipe.offsets.get(name, 0.0) for name in schema.numeric]
    estimator._columns.offsets[:], estimator._model = offsets, run._saved.model
    as_text = features.assign(**new_cells[[*CATEGORIES]])
    for frame in features, as_text, features.convert_dtypes(), features.astype(object):
        np.testing.assert_allclose(estimator.predict_proba(frame[names]), expected, atol=1e-6)
    estimator.to_onnx("estimator.onnx")
    usual = new_cells.replace({"\tred": " red", "1e0": "1.00"}).assign(batch=new.batch.astype(str))
    np.testing.assert_allclose(served("estimator.onnx", features, usual), expected, atol=1e-4)
