import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.inspection import permutation_importance
from sklearn.linear_model import LinearRegression

from qfbench.cli.explain_drawing import print_explanation
from qfbench.core.explanation import (
    Explanation,
    ForestView,
    Gate,
    Importance,
    TreeDrawing,
    TreeWeight,
)
from qfbench.core.monitor import Progress
from qfbench.core.record import EXPLANATION
from qfbench.core.table import MemoryTable, Rows, count_rows
from qfbench.data.read.recipe import recipe_of
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.models.base import Setup
from qfbench.models.constant import Constant
from qfbench.runs.saved_model import SavedModel
from qfbench.serving import explain as explaining
from qfbench.serving.explain import explain, sample
from tests.data.read.tables import Sample, houses, refusal, save
from tests.runs.trained import train, trained_on_houses  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def run(trained_on_houses, cli, tmp_path):
    shutil.copytree(trained_on_houses.folder.parents[2], tmp_path, dirs_exist_ok=True)
    return tmp_path / "results" / "runs" / trained_on_houses.record.id


def stored_explanation(folder):
    return Explanation.model_validate_json((folder / EXPLANATION).read_text())


def test_it_finds_the_columns_that_made_the_target(cli, run):
    outcome = cli("explain", run.name)
    found = stored_explanation(run)
    names = [importance.feature for importance in found.importances]
    assert sorted(names) == sorted(houses().names[:-1])
    assert names[0] == "rooms" and set(names[1:3]) == {"city", "sold"}
    assert found.importances[2].mean > 0.05 > 0.02 > found.importances[3].mean
    assert (found.metric, found.rows, found.forest) == ("error", 300, None)
    assert [line.split("  ")[0] for line in outcome.out.splitlines()[-8:]] == names
    assert cli("explain", run.name).out == outcome.out
    assert "on 50 validation rows" in cli("explain", run.name, "--rows", 50).out


def test_it_reads_the_validation_split_alone(cli, run, monkeypatch):
    opened, split = [], Dataset.split
    monkeypatch.setattr(
        Dataset, "split", lambda self, name: opened.append(name) or split(self, name)
    )
    assert cli("explain", run.name, "--rows", 20).code == 0
    assert opened == ["valid"]


def test_it_agrees_with_scikit_learn(cli, tmp_path):
    features = np.random.default_rng(0).normal(size=(10_000, 3))
    table = np.column_stack([features, features @ [1, 3, 0]]).tolist()
    path = save(tmp_path / "t.csv", Sample(["a", "b", "c", "y"], table).text())
    cli("import", path, "--name", "t", "--target", "y")
    dataset = open_dataset(tmp_path / "datasets", "t")
    valid = dataset.split("valid").chunk(0)
    linear = LinearRegression().fit(valid.numeric, valid.target)
    model = Constant(Setup(dataset.schema))
    model.predict = lambda rows: linear.predict(rows.numeric)

    found = explain(
        SavedModel("linear", model, dataset.manifest, recipe_of(dataset.manifest)),
        dataset.split("valid"),
    ).importances
    theirs = permutation_importance(
        linear, valid.numeric, valid.target, scoring="neg_mean_squared_error", random_state=0
    )
    assert [importance.feature for importance in found] == ["b", "a", "c"]
    means = [importance.mean for importance in found]
    assert means == pytest.approx(theirs.importances_mean[[1, 0, 2]], rel=0.05, abs=1e-6)


@pytest.fixture
def wide(cli, tmp_path):
    """A model of 400 columns that uses four, and a count of the rows that it has predicted."""
    features = np.random.default_rng(0).normal(size=(1500, 400)).astype(np.float32)
    weights = np.zeros(400)
    weights[[399, 7, 8, 200]] = 4, 3, 2, 1
    frame = pd.DataFrame(features).add_prefix("x")
    frame.assign(y=features @ weights).to_parquet("t.parquet")
    assert cli("import", "t.parquet", "--name", "t", "--target", "y").code == 0
    dataset, sizes = open_dataset(tmp_path / "datasets", "t"), []
    model = Constant(Setup(dataset.schema))
    model.predict = lambda rows: sizes.append(len(rows)) or rows.numeric @ weights
    saved = SavedModel("linear", model, dataset.manifest, recipe_of(dataset.manifest))
    return saved, dataset.split("valid"), sizes


@pytest.mark.parametrize("seconds_a_row", [0.0005, 0.01])
def test_a_slow_model_is_screened_in_minutes_and_says_so(seconds_a_row, wide, monkeypatch):
    saved, valid, sizes = wide

    def pretended(call, number):
        call()
        return sizes[-1] * seconds_a_row

    monkeypatch.setattr(explaining, "timeit", pretended)
    progress, notes = Progress(), []
    progress.note = notes.append
    found = explain(saved, valid, progress=progress)
    assert sum(sizes) * seconds_a_row < 120
    assert [one.feature for one in found.importances[:4]] == ["x399", "x7", "x8", "x200"]
    assert "400 columns are screened" in notes[-1] and f"the {len(found.importances)} " in notes[-1]
    assert (f"{found.rows} rows are used" in notes[0]) == (found.rows < count_rows(valid))
    every = explain(saved, valid, n_rows=found.rows).importances
    assert len(every) == 400 and every[:4] == found.importances[:4]


def test_the_sample_comes_from_all_of_a_sorted_split():
    rows = Rows(np.zeros((1000, 1), np.float32), np.zeros((1000, 0), np.uint64), np.arange(1000.0))
    chosen = sample(MemoryTable(None, rows, chunk_rows=100), 200).target
    assert len(set(chosen)) == 200 and set(chosen // 100) == set(range(10))


def test_it_needs_the_very_data_that_the_run_had(cli, run, tmp_path):
    path = save(tmp_path / "other.csv", houses(50).text())
    cli("import", path, "--name", "houses", "--target", "target", "--force")
    assert "has changed since" in refusal(cli("explain", run.name))
    assert "qfbench import" in refusal(cli("explain", run.name, "--data-dir", "elsewhere"))
    assert not (run / EXPLANATION).exists()


def test_only_a_forest_has_a_tree_to_draw(cli, run):
    assert "--tree is for the forests" in refusal(cli("explain", run.name, "--tree", 0))


def test_a_tree_is_drawn_left_first_and_names_stay_text(trained_on_houses, capsys):
    name = "[bold]a\x1b"
    gates = [Gate(features=[(name, -0.75), ("b", 0.25)], threshold=n, share=0.9) for n in range(3)]
    forest = ForestView(
        attention=[TreeWeight(tree=n, mean=0.5, std=0, low=0.5, high=0.5) for n in range(2)],
        tree=TreeDrawing(tree=1, gates=gates, leaves=[[n, -n] for n in range(1, 5)]),
    )
    importances = [Importance(feature=name, mean=-0.1, std=0)]
    found = Explanation(metric="error", rows=9, importances=importances, forest=forest)
    print_explanation(trained_on_houses.record, found, ("cheap", "dear"))
    lines = [line.strip("│├└─ ") for line in capsys.readouterr().out.splitlines()[-7:]]
    assert lines[:3] == [
        r"-0.75 [bold]a\x1b + 0.25 b > 0.00  [90%]",
        r"yes: -0.75 [bold]a\x1b + 0.25 b > 1.00  [90%]",
        "yes: cheap +1, dear -1",
    ]
    assert lines[-1] == "no: cheap +4, dear -4"


@pytest.mark.slow
def test_a_forest_shows_its_attention_and_a_tree(cli, run, tmp_path):
    stored = train(tmp_path, "houses", "forest", "--set=depth=2")
    outcome = cli("explain", stored.record.id, "--tree", 3)
    forest = stored_explanation(stored.folder).forest
    assert [weight.tree for weight in forest.attention] == list(range(16))
    assert any(weight.low < weight.high for weight in forest.attention)
    assert (forest.tree.tree, len(forest.tree.gates)) == (3, 3)
    for name, _ in forest.tree.gates[0].features:
        assert name.startswith(tuple(houses().names)) and name in outcome.out
    assert "there is no tree 16" in refusal(cli("explain", stored.record.id, "--tree", 16))
    assert cli("report", "-o", "report.html").code == 0
    assert "Attention over trees" in (tmp_path / "report.html").read_text("utf-8")
