"""`load_run` and `load_results`, alone and with other people's tools."""

import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.inspection import partial_dependence, permutation_importance
from sklearn.model_selection import TunedThresholdClassifierCV, cross_val_score

import qfbench
from qfbench.data.read.recipe import recipe_of
from qfbench.data.store.reader import open_dataset
from qfbench.runs.saved_model import SavedModel
from qfbench.serving.predict import typed_classes
from tests.runs.trained import train, trained_on_houses  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def houses(trained_on_houses):
    path = trained_on_houses.folder.parents[2] / "houses.csv"
    return pd.read_csv(path, parse_dates=["sold", "seen at"], nrows=300)


@pytest.fixture
def run(trained_on_houses):
    return qfbench.load_run(trained_on_houses.folder)


def test_a_frame_gives_what_predict_gives(cli, run, houses):
    houses.to_csv("new.csv", index=False)
    assert cli("predict", run.folder, "new.csv", "-o", "out.parquet", "--device", "cpu").code == 0
    expected = pd.read_parquet("out.parquet")
    frames = [houses.iloc[:, ::-1], houses.convert_dtypes(), houses.astype({"city": "category"})]
    frames += [pd.read_csv("new.csv", dtype=str), houses[run.feature_names_in_].to_numpy()]
    for frame in frames:
        assert np.array_equal(run.predict_proba(frame), expected.iloc[:, 1:])
    assert run.predict(houses).tolist() == expected.prediction.tolist()
    assert run.predict(houses[2:3]).tolist() == [expected.prediction[2]]
    assert np.array_equal(pickle.loads(pickle.dumps(run)).predict(houses), run.predict(houses))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda frame: frame.drop(columns="rooms"),
        lambda frame: pd.concat([frame, frame.rooms], axis=1),
        lambda frame: frame.assign(rooms="many"),
    ],
)
def test_a_faulty_frame_gets_the_message_of_predict(spoil, cli, run, houses):
    spoil(houses).to_csv("new.csv", index=False)
    told = cli("predict", run.folder, "new.csv", "-o", "out.csv").err
    with pytest.raises(ValueError, match="'rooms'") as raised:
        run.predict(spoil(houses))
    as_frame = told.replace("new.csv", "the data frame").replace("line 2", "row 1")
    assert as_frame == f"error: {raised.value}\n"


@pytest.mark.slow
def test_it_is_found_by_any_of_its_names_and_imports_only_its_library(run):
    results = run.folder.parents[1]
    code = f"""
import sys, qfbench
assert len(qfbench.load_results({str(results)!r})) and "sklearn" not in sys.modules
for name in {run.record.id[:5]!r}, "houses/lightgbm":
    assert qfbench.load_run(name, {str(results)!r}).record.id == {run.record.id!r}
print(*{{"torch", "numba", "lightgbm", "xgboost", "catboost"}} & set(sys.modules))
"""
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert ran.stdout.split() == ["lightgbm"]
    assert qfbench.load_results(results).set_index("id").test[run.record.id] == run.record.test


def test_what_a_run_cannot_do_names_the_way(run, houses):
    with pytest.raises(ValueError, match="FrozenEstimator"):
        cross_val_score(run, houses, houses.target, error_score="raise")
    with pytest.raises(ValueError, match=r"qfbench\.load_run"):
        qfbench.ForestClassifier.load(run.folder)
    with pytest.raises(ValueError, match="CPU only"):
        qfbench.load_run(run.folder, device="cuda")


@pytest.fixture(params=["run", "estimator"])
def model_and_rows(request, run, houses):
    rows = houses[run.feature_names_in_].astype({"rooms": float})
    if request.param == "run":
        return run, rows, houses.target
    rows = rows[["rooms", "city", "größe"]]
    forest = qfbench.ForestPlusClassifier(n_trees=16, max_steps=60, random_state=0)
    return forest.fit(rows, houses.target), rows, houses.target


def test_scikit_learns_tools(model_and_rows):
    model, rows, target = model_and_rows
    found = permutation_importance(model, rows, target, n_repeats=1, random_state=0)
    assert rows.columns[found.importances_mean.argmax()] == "rooms"
    [curve] = partial_dependence(model, rows, ["rooms"]).average
    assert curve[-1] > curve[0] + 0.4
    frozen = FrozenEstimator(model)
    for tool in CalibratedClassifierCV(frozen), TunedThresholdClassifierCV(frozen, cv=2):
        assert tool.fit(rows, target).score(rows, target) > 0.7


@pytest.mark.slow
def test_shap_gives_the_reasons_for_one_row(model_and_rows):
    import shap

    model, rows, _ = model_and_rows

    def dear(values):
        return model.predict_proba(pd.DataFrame(values, columns=rows.columns))[:, 1]

    explainer = shap.KernelExplainer(dear, rows[:20].to_numpy())
    row = rows[rows.rooms == 7][:1].to_numpy()
    [reasons] = explainer.shap_values(row, nsamples=100, silent=True)
    assert rows.columns[reasons.argmax()] == "rooms"
    assert reasons.sum() + explainer.expected_value == pytest.approx(dear(row)[0])


@pytest.mark.parametrize(
    "labels", [[0.5, 1.0, 1.5], [1, 2, 3], ["1", "2", "3"], ["1.1", "1.10"], [False, True]]
)
def test_classes_have_the_type_of_the_labels(labels, cli):
    pd.DataFrame({"x": np.arange(120) / 7, "y": labels * (120 // len(labels))}).to_parquet("t.pq")
    task = "--task=binary" if len(labels) == 2 else "--task=multiclass"
    assert cli("import", "t.pq", "--name=t", "--target=y", task).code == 0
    manifest = open_dataset(Path("datasets"), "t").manifest
    found = typed_classes(SavedModel("", None, manifest, recipe_of(manifest))).to_pylist()
    assert [*map(repr, found)] == [*map(repr, labels)]


def imported_by(code, *modules):
    script = f"import sys, qfbench\n{code}\nprint(*set({modules}) & set(sys.modules))"
    return subprocess.check_output([sys.executable, "-c", script], text=True).split()


@pytest.mark.slow
def test_an_estimator_imports_neither_the_readers_nor_what_runs_need():
    unneeded = "qfbench.data.read.input_file", "qfbench.data.store", "qfbench.runs", "onnx"
    assert imported_by("qfbench.ForestRegressor", "torch", *unneeded) == ["torch"]


@pytest.mark.slow
def test_predict_and_load_results_import_neither_scikit_learn_nor_torch(cli):
    Path("t.csv").write_text("x,y\n" + "".join(f"{n % 7},{n}.5\n" for n in range(50)))
    cli("import", "t.csv", "--name", "t", "--target", "y")
    command = ["predict", train(Path.cwd(), "t", "constant").record.id, "t.csv", "-o", "out.csv"]
    code = f"from qfbench.cli.main import main; assert main({command}) == 0; qfbench.load_results()"
    assert imported_by(code, "pandas", "sklearn", "torch") == ["pandas"]
