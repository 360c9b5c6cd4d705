"""An exported model gives the predictions of the one that it was made from."""

import json
import subprocess
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper

import qfbench
from qfbench.core.record import MODEL
from qfbench.core.table import MISSING, Rows
from qfbench.data.store.reader import open_dataset
from qfbench.features.coarsening import Coarsening
from qfbench.features.crosses import Crosses, Part
from qfbench.features.plan import FeaturePlan, first_rows
from qfbench.features.preprocessing import Preprocessor
from qfbench.features.units import Units
from qfbench.runs.saved_model import load_model
from qfbench.serving.export import ExportedInputs
from qfbench.serving.onnx_graph import ML_DOMAIN, ML_OPSET, OPSET, GraphBuilder
from qfbench.serving.onnx_network import add_preprocessing
from qfbench.task.columns import category_keys
from tests.models.tables import generated
from tests.released.specimens import FIRST_RELEASE, FOLDER, SECOND_RELEASE, runs_of
from tests.runs.trained import train

SERVE = """
import importlib.util, numpy, onnxruntime
assert not any(map(importlib.util.find_spec, ["torch", "pandas", "qfbench"]))
columns = numpy.load("feed.npz").items()
feed = {name: x.astype(object) if x.dtype.kind == "U" else x for name, x in columns}
numpy.save("served.npy", onnxruntime.InferenceSession("model.onnx").run(None, feed)[0])
"""


def feed_of(path, frame):
    inputs = onnx.load(path).graph.input
    is_text = {one.name: one.type.tensor_type.elem_type == TensorProto.STRING for one in inputs}
    return {
        name: frame[[name]].fillna("").to_numpy(str) if text else frame[[name]].to_numpy(float)
        for name, text in is_text.items()
    }


@pytest.mark.parametrize("in_time", [False, True])
def test_the_preprocessing_is_the_preprocessors(in_time):
    table = generated("multiclass")
    table.rows.numeric[::7, 1], table.rows.numeric[:, 2] = np.nan, table.rows.numeric[:, 2].round()
    crosses = Crosses(
        ((Part(1), Part(1, np.float32([-1, 0.5]))), (Part(0), Part(1), Part(2, np.float32([0]))))
    )
    plan, schema = FeaturePlan(crosses=crosses), table.schema
    if in_time:  # with a clock, a blank number and a blank category
        steps = {0: np.float32([[-1, 0, 0.5, 9], [-2, -0.5, 0.2, 1]])}
        units = Units(period_starts=np.array([-1.0, 0]), time_column=0)
        crosses = Crosses(((Part(1), Part(2, np.float32([0]))),))
        plan = FeaturePlan(units, Coarsening((1, 3), steps), crosses)
    preprocessor = Preprocessor.fit(table, first_rows(table), plan, "crossed", 0)
    spellings = {"": None} | {str(n): str(n) for n in range(80)}
    graph = GraphBuilder("g/")
    inputs = ExportedInputs([1e9, 0, 0], [spellings] * 2, (), [[np.nan, -999, -999]])
    output = helper.make_empty_tensor_value_info(
        add_preprocessing(graph, preprocessor, schema, inputs)
    )
    columns = [helper.make_tensor_value_info(n, TensorProto.DOUBLE, None) for n in schema.numeric]
    columns += [
        helper.make_tensor_value_info(n, TensorProto.STRING, None) for n in schema.categorical
    ]
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(ML_DOMAIN, ML_OPSET)]
    model = helper.make_model(
        graph.graph("g", columns, [output]), opset_imports=opsets, ir_version=9
    )

    random = np.random.default_rng(1)
    numbers = random.choice(
        [-np.inf, -999, np.nan, -1, 0.5, 1e30, *random.normal(size=20)], (500, 3)
    )
    texts = random.choice(["", "new", *map(str, range(12))], (500, 2)).astype(object)
    numbers[:, 0] += 1e9
    feed = dict(
        zip(
            schema.numeric + schema.categorical,
            [*numbers.T[..., None], *texts.T[..., None]],
            strict=True,
        )
    )
    [found] = onnxruntime.InferenceSession(model.SerializeToString()).run(None, feed)
    numeric = (np.where(numbers == [np.nan, -999, -999], np.nan, numbers) - [1e9, 0, 0]).astype(
        np.float32
    )
    keys = category_keys([text or None for text in texts.flat]).reshape(-1, 2)
    np.testing.assert_allclose(found, preprocessor.transform(Rows(numeric, keys), 1), atol=1e-6)


def test_without_the_extra_it_gives_the_command(cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    model = qfbench.ForestRegressor(n_trees=16, max_steps=1).fit([[0], [1]], [0, 1])
    with pytest.raises(ValueError, match=r"pip install '\.\[onnx\]'"):
        model.to_onnx("model.onnx")
    assert not list(Path().iterdir())


def stored_run(specimen, model):
    return next(run for run in runs_of(specimen) if run.record.model == model)


def test_a_released_run_without_its_categories_says_to_train_again(cli):
    outcome = cli("export", stored_run(FIRST_RELEASE, "forest").folder, "-o", "model.onnx")
    assert outcome.code == 2 and "Train it again" in outcome.err
    assert not Path("model.onnx").exists()


@pytest.mark.parametrize("specimen", [SECOND_RELEASE, FOLDER / "data2-record2-model2"])
def test_a_released_run_has_the_text_of_its_categories(specimen):
    """The first kept them in a file of their own. The second has only its schema's."""
    run = stored_run(specimen, "forest")
    model = load_model(run.folder / MODEL).model
    train = open_dataset(specimen / "datasets", run.record.dataset).split("train").chunk(0)
    assert model.category_texts()
    for texts, keys in zip(model.category_texts(), train.keys.T, strict=True):
        assert set(category_keys(texts)) == set(keys) - {MISSING}


def test_a_released_estimator_has_the_text_of_its_categories():
    path = SECOND_RELEASE / "estimators" / "ForestRegressor.safetensors"
    model = qfbench.ForestRegressor.load(path)._model
    assert model.category_texts()
    for column, texts in enumerate(model.category_texts()):
        known = model.preprocessor.encoder.known_keys(column)
        assert set(category_keys(texts)) == set(known) - {MISSING}


@pytest.mark.slow
def test_a_saved_estimator_with_layers_and_many_classes(tmp_path):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "day": 20240301 + random.integers(0, 40, 600),
            "id": random.integers(0, 99, 600).astype(str),
        }
    )
    model = qfbench.ForestPlusClassifier(n_layers=2, n_trees=32, max_steps=20).fit(
        frame, frame.day % 40
    )
    model.save(tmp_path / "saved")
    type(model).load(tmp_path / "saved").to_onnx(path := tmp_path / "model.onnx")
    onnx.checker.check_model(path, full_check=True)
    assert str(Path(qfbench.__file__).parent).encode() not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"])[:2] == ["0", "1"]
    for rows in frame, frame[:1]:
        [found] = session.run(["probabilities"], feed_of(path, rows))
        np.testing.assert_allclose(found, model.predict_proba(rows), atol=1e-5)


@pytest.mark.slow
def test_a_rare_positive_class_is_decided_as_predict_does(cli):
    x = np.random.default_rng(0).normal(size=(2, 600))
    frame = pd.DataFrame({"x": x[0], "y": np.where(x.sum(0) > 2, "fraud", "legit")})
    frame.to_csv("t.csv", index=False)
    cli("import", "t.csv", "--name", "t", "--target", "y")
    options = "--metric", "balanced_error", "--set", "max_steps=30"
    assert cli("train", "--dataset", "t", "--model", "mlp", *options).code == 0
    run = qfbench.load_run(qfbench.load_results("results").folder[0])
    run.to_onnx("model.onnx")
    session = onnxruntime.InferenceSession("model.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    classes, factors = (np.array(json.loads(metadata[key])) for key in ("classes", "class_factors"))
    [found] = session.run(["probabilities"], feed_of("model.onnx", frame))
    assert classes.tolist() == ["legit", "fraud"]
    np.testing.assert_allclose(found[:, ::-1], run.predict_proba(frame), atol=1e-5)
    assert classes[(found * factors).argmax(1)].tolist() == run.predict(frame).tolist()
    assert ((found * factors).argmax(1) != found.argmax(1)).any()


@pytest.fixture(scope="module")
def bare_python(tmp_path_factory):
    """A new environment with onnxruntime and NumPy alone, linked from this one."""
    folder = tmp_path_factory.mktemp("bare")
    venv.create(folder, symlinks=True)
    packages = next(folder.glob("lib/*/site-packages"))
    for package in map(distribution, ["onnxruntime", "numpy"]):
        for name in {file.parts[0] for file in package.files} - {".."}:
            (packages / name).symlink_to(package.locate_file(name))
    return folder / "bin" / "python"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "model", "flags"),
    [
        ("adult", "forest-plus", []),
        ("california", "forest", []),
        ("covertype", "node", ["--set=n_layers=2"]),
        ("adult", "mlp", ["--folds=2"]),
        ("california", "tabm", ["--set=d_block=16"]),
    ],
)
def test_a_run_on_real_rows_is_served_without_qfbench(
    table, model, flags, cli, real_data, bare_python
):
    files = real_data / "suite" / table
    task = ["--task=multiclass"] if table == "covertype" else []
    cli("import", files / "valid.csv.gz", "--name", table, "--target", "target", *task)
    run = train(Path.cwd(), table, model, *flags)
    assert cli("export", run.record.id, "-o", "model.onnx").code == 0
    rows = pd.read_csv(files / "test.csv.gz", nrows=1000)
    rows.loc[0, rows.columns[0]] = np.nan
    if table == "adult":
        rows.loc[1, ["workclass", "native-country"]] = "Mars"
    np.savez("feed.npz", **feed_of("model.onnx", rows))
    subprocess.run([bare_python, "-I", "-c", SERVE], check=True)
    loaded = qfbench.load_run(run.folder)
    expected = getattr(loaded, "predict_proba", loaded.predict)(rows)
    np.testing.assert_allclose(np.load("served.npy"), expected, rtol=0, atol=1e-4)
