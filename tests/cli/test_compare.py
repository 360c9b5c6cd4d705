import csv
import io
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from tests.made_up_runs import add_run

FORMATS = ["table", "markdown", "csv", "json", "latex"]
LABEL = "<b>|a_b&%"


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def suite(results):
    """Two data sets, two seeds. `forest` is the best on both, and `node` is as good on `cars`."""
    for dataset, node in (("cars", 0.2501), ("houses", 0.5)):
        for seed, step in enumerate([-0.01, 0.01]):
            add_run(results, dataset, "forest", seed, 0.25 + step, peak_memory_mb=1500 + seed * 10)
            add_run(results, dataset, "node", seed, node + step, train_seconds=30.0)


def lines(out, title):
    """The words of one table's lines, by their first word."""
    section = re.split(r"\n(?=Peak memory\n|Peak GPU memory\n|Training time\n|\nOn )", out)
    (found,) = [text for text in section if text.startswith(title)]
    return {line.split()[0]: " ".join(line.split()[1:]) for line in found.splitlines() if line}


def three_tables(cli):
    """Which a single data set gets only when asked."""
    return "".join(cli("compare", "--table", one).out for one in ("accuracy", "memory", "time"))


def test_the_three_tables(cli, suite):
    outcome = cli("compare")
    assert (outcome.code, outcome.err) == (0, "")
    accuracy = lines(outcome.out, "Accuracy")
    assert accuracy["model"] == "cars houses mean"
    assert accuracy["forest"] == "0.2500 ±0.0141 * 0.2500 ±0.0141 * 1.00"
    assert accuracy["node"] == "0.2501 ±0.0141 ~ 0.5000 ±0.0141 2.00"
    assert lines(outcome.out, "Peak memory")["forest"] == "1,505 ±7 1,505 ±7"
    assert lines(outcome.out, "Peak memory")["node"] == "500 ±0 * 500 ±0 *"
    assert lines(outcome.out, "Training time")["node"] == "30.0 ±0.0 30.0 ±0.0"
    assert "GPU" not in outcome.out


@pytest.mark.parametrize(
    ("name", "bold"), [("markdown", "**0.2500**"), ("latex", r"\textbf{0.2500}")]
)
def test_the_best_is_bold_in_documents(cli, suite, name, bold):
    out = cli("compare", "--format", name).out
    assert out.count(bold) == 2
    assert bold.replace("0.2500", "0.2501") not in out


def test_json_and_csv_hold_the_same_results(cli, suite):
    document = json.loads(cli("compare", "--format", "json").out)
    rows = list(csv.DictReader(io.StringIO(cli("compare", "--format", "csv").out)))
    found = [
        (one["dataset"], one["label"], one["best"], one["tied_with_best"])
        for one in document["results"]
    ]
    assert found == [
        ("cars", "forest", True, True),
        ("cars", "node", False, True),
        ("houses", "forest", True, True),
        ("houses", "node", False, False),
    ]
    assert document["ranked_on"] == ["cars", "houses"]
    for row, result in zip(rows, document["results"], strict=True):
        assert list(row) == list(result)
        assert (float(row["test"]), json.loads(row["seeds"])) == (result["test"], [0, 1])


@pytest.mark.parametrize("view", [[], ["--paper"]])
def test_every_exported_key_is_documented(cli, suite, view):
    manual = (Path(__file__).parents[2] / "docs" / "comparing.md").read_text(encoding="utf-8")
    document = json.loads(cli("compare", "--format", "json", *view).out)
    assert [key for key in [*document, *document["results"][0]] if f"`{key}`" not in manual] == []


def test_runs_lists_whole_records_of_every_status(cli, results):
    statuses = ["ok", "failed", "out_of_memory", "timeout", "interrupted"]
    runs = [
        add_run(results, seed=n, status=one, message=f"why {n}") for n, one in enumerate(statuses)
    ]
    outcome = cli("compare", "--runs", "--format", "json")
    assert outcome.code == 0
    assert json.loads(outcome.out) == [run.record.model_dump() for run in runs]
    rows = csv.DictReader(io.StringIO(cli("compare", "--runs", "--format", "csv").out))
    assert [row["status"] for row in rows] == statuses
    table = cli("compare", "--runs").out
    assert all(f"{run.record.id[:8]}: {run.record.message}" in table for run in runs)


@pytest.mark.parametrize(
    ("status", "word"), [("out_of_memory", "OOM"), ("timeout", "timeout"), ("failed", "failed")]
)
def test_a_failed_cell_says_how_in_every_table(cli, results, status, word):
    add_run(results, status=status, peak_memory_mb=99.0)
    outcome = cli("compare")
    assert outcome.code == 0
    assert lines(outcome.out, "\nOn houses, no model has a score.")["forest"].split()[0] == word
    for title in ("Accuracy", "Peak memory", "Training time"):
        assert lines(three_tables(cli), title)["forest"] == word


def test_failed_and_missing_seeds_are_marked(cli, results, suite):
    add_run(results, "cars", "xgboost", 0, test=0.9)
    add_run(results, "cars", "xgboost", 1, status="out_of_memory")
    add_run(results, "houses", "xgboost", 0, test=0.9)
    accuracy = lines(cli("compare").out, "Accuracy")
    assert accuracy["xgboost"] == "0.9000 1/2 0.9000 n=1 3.00"
    assert "1 of 2 seeds" in accuracy["1/2"]


def test_flags_are_in_the_tables_that_they_bear_on(cli, results):
    add_run(results, "d", "usual", test=0.1, peak_memory_mb=1.0, train_seconds=10.0)
    add_run(results, "d", "stopped", stopped_by_time=True)
    add_run(results, "d", "shared", environment={"shared": True, "gpu": "Idle GPU"})
    on_gpu = {"device": "cuda", "gpu": "Example GPU"}
    add_run(results, "d", "other", environment=on_gpu, peak_gpu_memory_mb=77.0)
    verdict = lines(cli("compare").out, "\nOn d")
    assert (
        verdict["stopped"].startswith("t ")
        and "Peak GPU memory: other 77 MB." in cli("compare").out
    )
    assert "12s s " in verdict["shared"] and "12s B " in verdict["other"]
    out = three_tables(cli)
    marks = {
        title: [lines(out, title)[label].split()[1:] for label in ("stopped", "shared", "other")]
        for title in ("Accuracy", "Peak memory", "Training time")
    }
    assert marks == {
        "Accuracy": [["t"], [], []],
        "Peak memory": [["t"], [], ["B"]],
        "Training time": [["t"], ["s"], ["B"]],
    }
    assert lines(out, "Training time")["B"] == "Example CPU, 2 threads, Example GPU."
    assert lines(out, "Peak GPU memory")["other"] == "77 B"


def test_the_constant_floor_does_not_win_on_cost(cli, results, suite):
    add_run(results, "cars", "constant", test=1.0, peak_memory_mb=90.0)
    assert lines(cli("compare").out, "Peak memory")["node"] == "500 ±0 * 500 ±0 *"


def test_long_differences_between_setups_are_in_a_note(cli, results):
    add_run(results, params={"n_trees": 1024, "max_steps": 100000})
    add_run(results, overrides={"n_trees": 8, "max_steps": 20})
    out = cli("compare").out
    assert "forest #1: max_steps=20, n_trees=8." in out
    assert "forest #2: max_steps=100000, n_trees=1024." in out


def test_a_sample_is_called_one(cli, results):
    add_run(results, "higgs-sample", origin="sample")
    assert "Scored on samples, not on the full data sets: higgs-sample." in three_tables(cli)
    assert "On a sample of higgs," in cli("compare").out


def test_filters(cli, suite):
    out = cli("compare", "--format", "json", "--dataset", "houses", "--model", "node").out
    (result,) = json.loads(out)["results"]
    assert (result["dataset"], result["label"], result["best"]) == ("houses", "node", None)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--dataset", "house"], "unknown data set 'house'. Did you mean 'houses'?"),
        (["--model", "forrest"], "unknown model 'forrest'. Did you mean 'forest'?"),
        (["--paper", "--dataset", "higs"], "Did you mean 'higgs'?"),
        (["--dataset", "higgs"], "Only those with a run in"),
        (["--paper", "--dataset", "higgs-sample"], "only the paper's models and whole data sets"),
        (["--paper", "--runs"], "Give one of them."),
        (["--format", "xml"], "xml"),
    ],
)
def test_bad_usage(cli, suite, arguments, message):
    outcome = cli("compare", *arguments)
    assert (outcome.code, outcome.out) == (2, "")
    assert message in outcome.err


@pytest.mark.parametrize("view", [[], ["--runs"]])
@pytest.mark.parametrize("name", FORMATS)
def test_an_empty_folder_says_what_to_run(cli, results, name, view):
    outcome = cli("compare", "--format", name, *view)
    assert outcome.code == 0
    assert "qfbench train" in outcome.err
    assert not results.exists()
    if name == "json":
        document = json.loads(outcome.out)
        assert (document if view else document["results"]) == []
    else:
        assert len(outcome.out.splitlines()) == (name == "csv")


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:50],
        lambda text: "[]",
        lambda text: text.replace('"seed":0', '"seed":"x"'),
        lambda text: text.replace('"test":0.25', '"test":NaN'),
        lambda text: re.sub(r'"format":\d+', '"format":99', text),
    ],
)
def test_a_damaged_record_is_named_and_the_rest_are_shown(cli, results, suite, damage):
    path = add_run(results, "cars", "broken").folder / "record.json"
    path.write_text(damage(path.read_text()))
    outcome = cli("compare", "--format", "json")
    assert outcome.code == 0
    assert len(json.loads(outcome.out)["results"]) == 4
    assert str(path) in outcome.err


def test_a_copied_run_counts_once(cli, results):
    folder = add_run(results).folder
    shutil.copytree(folder, folder.with_name(f"{folder.name} copy"))
    outcome = cli("compare", "--format", "json")
    assert json.loads(outcome.out)["results"][0]["seeds"] == [0]
    assert "copy holds the same run" in outcome.err


@pytest.mark.parametrize("view", [[], ["--runs"], ["--paper"]])
def test_a_label_stays_text_in_every_format(cli, results, view):
    add_run(results, "year", LABEL, model="forest", origin="full")
    out = {name: cli("compare", "--format", name, *view).out for name in FORMATS}
    assert LABEL in out["table"]
    assert json.dumps(LABEL) in out["json"]
    assert LABEL in [row["label"] for row in csv.DictReader(io.StringIO(out["csv"]))]
    assert "&lt;b&gt;|a_b&amp;%" in MarkdownIt().enable("table").render(out["markdown"])
    assert r"\textless{}b\textgreater{}\textbar{}a\_b\&\%" in out["latex"]


def test_compare_stays_light_and_survives_an_ascii_pipe(cli, suite):
    script = (
        "import sys; from qfbench.cli.main import main\n"
        "assert main(['compare']) == main(['compare', '--paper']) == 0\n"
        "heavy = {'torch', 'lightgbm', 'xgboost', 'catboost', 'numba', 'plotnine', 'matplotlib'}\n"
        "assert not heavy & set(sys.modules), heavy & set(sys.modules)"
    )
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert b"0.2501" in done.stdout


@pytest.mark.parametrize(
    ("table", "label", "key"),
    [
        ("accuracy", "accuracy", "test"),
        ("memory", "peak-memory", "peak_memory_mb"),
        ("time", "training-time", "train_seconds"),
    ],
)
def test_one_table_alone_and_its_label(table, label, key, cli, tmp_path):
    add_run(tmp_path / "results")
    latex = cli("compare", "--table", table, "--format", "latex").out
    assert f"tab:qfbench-{label}" in cli("compare", "--format", "latex").out
    assert latex.count(r"\caption") == latex.count(rf"\label{{tab:qfbench-{label}}}") == 1
    assert cli("compare", "--table", table, "--format", "markdown").out.count("###") == 1
    [result] = json.loads(cli("compare", "--table", table, "--format", "json").out)["results"]
    assert {"test", "peak_memory_mb", "train_seconds"} & result.keys() == {key}
    assert cli("compare", "--table", table, "--runs").code == 2
    beside = cli("compare", "--table", table, "--paper", "--format", "markdown")
    assert beside.out.count("###") == (table != "time")
