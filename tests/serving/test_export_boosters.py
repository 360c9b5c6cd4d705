"""An exported booster, run by onnxruntime, gives the predictions of the library's own model."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.record import MODEL
from qfbench.core.table import Rows
from qfbench.features.coarsening import Coarsening
from qfbench.features.crosses import Crosses, Part
from qfbench.features.plan import FeaturePlan
from qfbench.models.boosters import base
from qfbench.runs.saved_model import load_model
from qfbench.serving import onnx_trees
from qfbench.serving.export import ExportedInputs, write_onnx
from qfbench.task.columns import category_keys
from tests.models.tables import build, generated, with_rows
from tests.released.specimens import ALL, runs_of
from tests.runs.trained import trained_on_houses  # noqa: F401

# ruff: noqa: F811

TEXTS = [str(number) for number in range(80)]
UNSTOPPED = {"early_stopping_rounds": None}
BAGS = {"bagging_freq": 1, "bagging_fraction": 0.7}


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(onnx_trees, "_TREES_IN_A_BLOCK", 5)


def fitted(name, task, params=(), *, target=np.abs, **setup):
    table = generated(task)
    table.rows.numeric[::7, 0], table.rows.numeric[::9, 1] = np.nan, np.inf
    table.rows.numeric[:, 2] = table.rows.numeric[:, 2].round()
    table.rows.keys[::11, 0] = 0
    table = with_rows(table, target=target(table.rows.target))
    if name == "catboost":
        setup = {"encoding": "published"} | setup
    model = build(name, table.schema, {"n_estimators": 8, **dict(params)}, **setup)
    model.fit(table, table, Monitor())
    return model


def export(model, path):
    spellings = {"": None} | {text: text for text in TEXTS}
    write_onnx(path, model, ExportedInputs([0] * 3, [spellings] * 2, model.setup.schema.classes))
    return onnxruntime.InferenceSession(path)


def assert_agrees(model, path):
    session, random, schema = export(model, path), np.random.default_rng(1), model.setup.schema
    [loop] = (node for node in onnx.load(path).graph.node if node.op_type == "Loop")
    attributes = (one for node in loop.attribute[0].g.node for one in node.attribute)
    on = np.float32([x for one in attributes if one.name == "nodes_values" for x in one.floats])
    on = on[np.abs(on) < 1e38]
    odd = [np.nan, np.inf, -np.inf, 0, -1e-35, 1e-35] * (1 + len(on) // 20)
    near = np.float32([*on, *np.nextafter(on, np.inf), *np.nextafter(on, -np.inf), *odd])
    numbers = random.choice(near, (3000, 3))
    texts = np.column_stack([random.choice(["", "new", *TEXTS[:n]], 3000) for n in (4, 80)])
    columns = [*numbers.T.astype(float), *texts.T.astype(object)]
    feed = dict(
        zip(schema.numeric + schema.categorical, (x[:, None] for x in columns), strict=True)
    )
    keys = category_keys([str(text) or None for text in texts.flat]).reshape(-1, 2)
    expected = model.predict(Rows(numbers, keys))
    [found] = session.run(None, feed)
    np.testing.assert_allclose(found, expected, rtol=1e-12, atol=2e-5 * (np.ptp(expected) or 1))


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("name", ["lightgbm", "xgboost", "catboost"])
def test_each_library_on_each_task(name, task, tmp_path):
    assert_agrees(fitted(name, task), tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)


@pytest.mark.parametrize(
    ("name", "task", "params"),
    [
        *(("lightgbm", "regression", {"objective": x}) for x in ("mae", "tweedie", "mape", "fair")),
        ("lightgbm", "regression", {"reg_sqrt": True}),
        ("lightgbm", "regression", {"min_data_in_leaf": 1000}),  # a tree of one leaf
        ("lightgbm", "regression", {"use_missing": False}),
        ("lightgbm", "binary", {"objective": "cross_entropy", "boosting": "dart", **UNSTOPPED}),
        ("lightgbm", "binary", {"sigmoid": 2.5, "scale_pos_weight": 3}),
        ("lightgbm", "multiclass", {"objective": "ova"}),
        ("lightgbm", "multiclass", {"boosting": "rf", **BAGS}),
        ("xgboost", "regression", {"objective": "count:poisson"}),
        ("xgboost", "regression", {"objective": "reg:absoluteerror", "tree_method": "exact"}),
        ("xgboost", "regression", {"gamma": 1e9}),
        ("xgboost", "binary", {"booster": "dart", "rate_drop": 0.5, **UNSTOPPED}),
        ("xgboost", "binary", {"scale_pos_weight": 3}),
        ("xgboost", "multiclass", {"num_parallel_tree": 2, "subsample": 0.5}),
        ("catboost", "regression", {"objective": "MAE", "nan_mode": "Max"}),
        ("catboost", "binary", {"learning_rate": 0.9, "class_weights": [1, 4]}),
    ],
    ids=str,
)
def test_other_objectives_and_kinds_of_boosting(name, task, params, tmp_path):
    metric = None if task == "regression" else "log_loss"
    assert_agrees(fitted(name, task, params, metric_name=metric), tmp_path / "model.onnx")


def test_a_target_that_was_scaled(tmp_path):
    assert_agrees(fitted("xgboost", "regression", target=lambda y: y + 1e7), tmp_path / "m.onnx")


@pytest.mark.parametrize("name", ["lightgbm", "xgboost"])
@pytest.mark.parametrize("blank", [(), (1, 3)])
def test_clocks_blank_columns_crosses_and_many_levels(name, blank, monkeypatch, tmp_path):
    steps = {0: np.float32([[-1, 0, 0.5, 1], [-2, -0.5, 0.2, 0.7]])}
    crosses = Crosses(((Part(1), Part(2, np.float32([0]))), (Part(0), Part(1))))
    plan = replace(FeaturePlan(), coarsening=Coarsening(blank, steps), crosses=crosses)
    monkeypatch.setattr(base, "plan_features", lambda *_: plan)
    monkeypatch.setattr(base, "MOST_NATIVE_LEVELS", 255)
    params = {"min_data_per_group": 2, "cat_smooth": 1} if name == "lightgbm" else {}
    assert_agrees(fitted(name, "regression", params, target=np.array), tmp_path / "model.onnx")


def test_catboost_is_cut_at_its_best_round(tmp_path):
    model = fitted("catboost", "regression")
    model._trees.get_metadata()["qfbench_rounds"] = "3"
    assert_agrees(model, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("name", "params", "setup", "words"),
    [
        ("lightgbm", {"linear_tree": True}, {}, "linear_tree"),
        ("lightgbm", {"zero_as_missing": True}, {}, "zero_as_missing"),
        (
            "xgboost",
            {"multi_strategy": "multi_output_tree"},
            {"encoding": "published"},
            "multi_output_tree",
        ),
        ("catboost", {"grow_policy": "Depthwise"}, {}, "grow_policy"),
        ("catboost", {}, {"encoding": "leak-free"}, "categorical"),
    ],
)
def test_what_the_converter_cannot_do_is_named(name, params, setup, words):
    assert words in fitted(name, "multiclass", params, **setup).onnx_refusal()


def test_a_file_that_differs_from_its_model_is_not_written(monkeypatch, tmp_path):
    monkeypatch.delitem(onnx_trees._LINKS, "poisson")
    with pytest.raises(InputError, match="differ from LightGBM's own"):
        export(fitted("lightgbm", "regression", {"objective": "poisson"}), tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_the_command_needs_no_torch_and_no_other_booster(trained_on_houses, tmp_path):
    script = (
        "import sys; from qfbench.cli.main import main; "
        "sys.exit(main(sys.argv[1:]) or bool({'torch', 'xgboost', 'catboost'} & set(sys.modules)))"
    )
    command = ["export", trained_on_houses.folder, "-o", path := tmp_path / "model.onnx"]
    subprocess.run([sys.executable, "-c", script, *command], check=True)
    metadata = onnxruntime.InferenceSession(path).get_modelmeta().custom_metadata_map
    assert sorted(json.loads(metadata["classes"])) == ["cheap", "dear"]
    assert "Zürich".encode() in path.read_bytes()


def test_a_released_run_is_exported_if_its_schema_has_the_texts(cli):
    runs = [run for specimen in ALL if (specimen / "results").is_dir() for run in runs_of(specimen)]
    codes = set()
    for run in (run for run in runs if run.record.model in ("lightgbm", "xgboost")):
        Path("model.onnx").unlink(missing_ok=True)
        outcome = cli("export", run.folder, "-o", "model.onnx")
        schema = load_model(run.folder / MODEL).manifest.columns
        is_known = set(schema.categorical) <= set(schema.levels)
        assert Path("model.onnx").exists() == is_known != ("Train it again" in outcome.err)
        codes.add(outcome.code)
    assert codes == {0, 2}
