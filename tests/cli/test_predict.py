import csv
import io
import json
import shutil

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qfbench.core.record import MODEL, PREDICTIONS, RECORD
from qfbench.data.read import delimited
from qfbench.models.registry import model_specs
from qfbench.runs.saved_model import write_checksums
from tests.data.read.tables import houses, refusal, save
from tests.runs.trained import TREE_ESTIMATOR, train, trained_on_houses  # noqa: F401

# ruff: noqa: F811


@pytest.fixture
def run(trained_on_houses, cli, tmp_path):
    """A copy of the run alone: its data set is nowhere to be found."""
    folder = tmp_path / "results" / "runs" / trained_on_houses.record.id
    shutil.copytree(trained_on_houses.folder, folder)
    return folder


def predicted(cli, run, content, *flags):
    outcome = cli("predict", run.name[:6], save(run / "new", content), "-o", "out.csv", *flags)
    assert outcome.code == 0, outcome.err
    return pd.read_csv("out.csv")


def assert_reproduces(cli, stored, test, *flags):
    test.to_csv("test rows.csv", index=False)
    outcome = cli("predict", stored.record.id, "test rows.csv", "-o", "out.parquet", *flags)
    assert outcome.code == 0, outcome.err
    found = pd.read_parquet("out.parquet").prediction
    regression = stored.record.task == "regression"
    losses = (found - test.target) ** 2 if regression else found != test.target
    assert losses.mean() == pytest.approx(stored.record.test, rel=1e-5)


def import_houses(cli, task):
    """With awkward columns and names. Returns the test rows."""
    frame = houses(400).frame()
    frame['a "b": [c], {d}<'] = np.where(frame.rooms == 1, np.inf, frame.rooms)
    frame = frame.assign(constant=1, empty=None, endless=-np.inf)
    amount = frame.rooms * 1000.0 + (frame.target == "dear") * 500
    frame["target"] = {"binary": frame.target, "multiclass": frame.rooms % 3}.get(task, amount)
    frame[:300].to_csv("train.csv", index=False)
    frame[300:].to_csv("test.csv", index=False)
    flags = ("--name", task, "--target", "target", "--task", task)
    assert cli("import", "train.csv", "--test", "test.csv", *flags).code == 0
    return frame[300:].reset_index(drop=True)


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "regression"])
@pytest.mark.parametrize("model", [spec.name for spec in model_specs()])
def test_every_model_reproduces_its_score(cli, tmp_path, model, task):
    test = import_houses(cli, task)
    assert_reproduces(cli, train(tmp_path, task, model), test)


@pytest.mark.slow
def test_a_plugged_in_estimator_needs_trust(cli, tmp_path):
    test = import_houses(cli, "multiclass")
    stored = train(tmp_path, "multiclass", TREE_ESTIMATOR)
    for command in (["predict", "test.csv", "-o", "out.csv"], ["explain"]):
        assert "--trust" in refusal(cli(command[0], stored.record.id, *command[1:]))
    assert_reproduces(cli, stored, test, "--trust")
    assert cli("explain", stored.record.id, "--trust").code == 0


@pytest.mark.slow
def test_a_downloaded_data_set(cli, tmp_path):
    frame = houses(200).frame()[["rooms", "garden", "city"]].replace("New York", "NA")
    frame["target"] = frame.rooms + 5 * frame.garden + 3 * (frame.city == "NA")
    frame[:150].to_csv("train.csv", index=False)
    frame[150:].to_csv("test.csv", index=False)
    source = {
        "name": "here",
        "header": "names",
        "parts": {"train": "train.csv", "test": "test.csv"},
    }
    source["files"] = [{"url": "../train.csv"}, {"url": "../test.csv"}]
    card = {
        "task": "regression",
        "features": ["rooms", "garden", "city"],
        "categorical": ["garden", "city"],
        "split": {"train": 120, "valid": 30, "test": 50},
        "sources": [source],
    }
    (tmp_path / "datasets").mkdir()
    save(tmp_path / "datasets" / "toy.yaml", json.dumps(card))
    assert cli("download", "toy").code == 0
    assert_reproduces(cli, train(tmp_path, "toy", "lightgbm"), frame[150:].reset_index(drop=True))


def test_the_store_s_own_test_file_gives_the_stored_predictions(cli, run, trained_on_houses):
    test = trained_on_houses.folder.parents[2] / "datasets/prepared/houses/test.parquet"
    found, stored = predicted(cli, run, test.read_bytes()), pd.read_parquet(run / PREDICTIONS)
    assert list(found) == ["prediction", "probability_cheap", "probability_dear"]
    np.testing.assert_allclose(found.probability_dear, stored.probability_1, rtol=1e-12)
    assert found.prediction.tolist() == [("cheap", "dear")[int(n)] for n in stored.prediction]


def test_rows_keep_their_order_and_columns_match_by_name(cli, run, monkeypatch):
    frame = houses().frame()
    wanted = predicted(cli, run, frame.to_csv(index=False))
    assert wanted.probability_dear.nunique() > 5
    other = frame.iloc[::-1, ::-1].drop(columns="target").assign(id="x")
    other = other.rename(columns=lambda name: name.title().replace(" ", "_"))
    monkeypatch.setattr(delimited, "BATCH_BYTES", 300)
    found = predicted(cli, run, other.to_csv(sep=";", decimal=",").encode("utf-16"))
    pd.testing.assert_frame_equal(found, wanted[::-1].reset_index(drop=True))


def test_unseen_categories_and_new_missing_values(cli, run):
    frame = houses(2).frame().assign(city=["Oslo", None], rooms=[None, "n/a"], sold=None)
    outcome = cli("predict", run.name, save(run / "new", frame.to_csv()), "-o", "-")
    rows = list(csv.reader(outcome.out.splitlines()))[1:]
    assert [float(row[1]) + float(row[2]) for row in rows] == pytest.approx([1, 1])
    assert "new to the model, such as 'Oslo'" in outcome.err
    assert "every value is missing in 'sold'" in outcome.err


@pytest.mark.parametrize("form", ["csv", "xlsx"])
def test_each_row_below_the_header_has_a_row_in_the_output(cli, run, form, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 300)
    sample = houses(6)
    wanted, (a, b, c, d, e, f) = predicted(cli, run, sample.text()), sample.rows
    others = [[], [None] * 9, sample.names, ["Total", None, None, 99], ["Source: a survey"]]
    sample.rows[:] = [others[0], a, b, others[1], c, d, others[2], e, f, *others[3:]]
    sample.rows[-2] += [None] * 5
    book = openpyxl.Workbook()
    for row in (["A title"], sample.names, *sample.rows):
        book.active.append(row)
    book.save(sheet := io.BytesIO())
    found = predicted(cli, run, sample.text() + "\n\n" if form == "csv" else sheet.getvalue())
    wanted = wanted.set_axis([1, 2, 4, 5, 7, 8]).reindex(range(11))
    pd.testing.assert_frame_equal(found, wanted)
    assert cli("predict", run.name, run / "new", "-o", "out.parquet").code == 0
    assert pd.read_parquet("out.parquet").isna().equals(wanted.isna())
    found = predicted(cli, run, (run / "new").read_bytes(), "--copy=rooms", "--copy=city")
    pd.testing.assert_frame_equal(found.iloc[:, 2:], wanted)
    assert found.city.fillna("").tolist()[:-1] == [(x and x[0]) or "" for x in sample.rows[:-1]]


def test_copied_columns_come_first_as_the_file_spelt_them(cli, run, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 300)
    ids = ["007", "12345678901234567890123", "NA", "1.50", "-3", "=A1", "", "a,\nb"] * 5
    frame = houses(40).frame().assign(**{"Order Id": ids, "prediction": "old"})
    frame.to_csv("new.csv", index=False)
    flags = [f"--copy={name}" for name in ("order_id", "zip", "prediction", "target", "zip")]
    for output in "out.tsv", "out.parquet":
        assert cli("predict", run.name, "new.csv", "-o", output, *flags).code == 0
    found = pd.read_csv("out.tsv", sep="\t", dtype=str, keep_default_na=False)
    assert list(found)[:5] == ["order_id", "zip", "prediction_", "target", "prediction"]
    assert found.order_id.tolist() == [text.replace("=", "'=") for text in ids]
    assert found.zip.tolist() == frame.zip.tolist() and set(found.prediction_) == {"old"}
    assert pq.read_table("out.parquet")["order_id"].to_pylist() == [text or None for text in ids]
    outcome = cli("predict", run.name, "new.csv", "-o", "out.csv", "--copy", "tagret")
    assert "Did you mean 'target'?" in refusal(outcome)


@pytest.mark.parametrize("save_as", ["to_parquet", "to_excel"])
def test_a_copied_id_that_is_stored_as_a_float_keeps_its_digits(cli, run, save_as):
    ids = [12345678901, None, 123456789012345, -4e10, 1.5, 1e30]
    name = "new.parquet" if save_as == "to_parquet" else "new.xlsx"
    getattr(houses(6).frame().assign(id=ids), save_as)(name, index=False)
    written = cli("predict", run.name, name, "--copy", "id", "-o", "-").out
    found = [row["id"] for row in csv.DictReader(io.StringIO(written))]
    assert found == ["12345678901", "", "123456789012345", "-40000000000", "1.5", "1e+30"]


def test_copied_columns_keep_their_types_in_parquet(cli, run):
    extra = {"id": [2**62 + 1, None], "x": [-1e-7, 0.1], "text": ["a\rb", "c"], "list": [[1], []]}
    table = pa.table(houses(2).frame().to_dict("list") | extra)
    pq.write_table(table, "new.parquet")
    command = "predict", run.name, "new.parquet", *(f"--copy={name}" for name in extra)
    assert cli(*command, "-o", "out.parquet").code == 0
    assert pq.read_table("out.parquet", columns=list(extra)).to_pydict() == extra
    assert "write a .parquet file" in refusal(cli(*command, "-o", "out.csv"))
    rows = list(csv.reader(io.StringIO(cli(*command[:-1], "-o", "-").out)))
    assert [row[:3] for row in rows[1:]] == [[str(2**62 + 1), "-1e-7", "a\nb"], ["", "0.1", "c"]]


def test_a_blank_line_in_a_file_of_one_column_keeps_its_place(cli, tmp_path):
    save(tmp_path / "t.csv", "x,y\n" + "".join(f"{n % 7},{n}.5\n" for n in range(50)))
    cli("import", "t.csv", "--name", "t", "--target", "y")
    run = train(tmp_path, "t", "constant").folder
    assert predicted(cli, run, "x\n1\n\n2\n").prediction.isna().tolist() == [False, True, False]


def test_labels_are_the_file_s_own_and_never_a_formula(cli, run):
    path = run / MODEL / "manifest.json"
    manifest = json.loads(path.read_text())
    manifest["imported"]["class_names"] = ["=1+1", "-1"]
    path.write_text(json.dumps(manifest))
    write_checksums(run / MODEL)
    found = predicted(cli, run, houses().text())
    assert list(found) == ["prediction", "probability_=1+1", "probability_-1"]
    assert set(found.prediction) == {"'=1+1", "-1"}
    cli("predict", run.name, run / "new", "-o", "out.parquet")
    assert set(pd.read_parquet("out.parquet").prediction) == {"=1+1", "-1"}


def test_a_late_bad_cell_leaves_the_earlier_output(cli, run, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 300)
    sample = houses()
    sample.rows[-1][3] = "many"
    output = save(tmp_path / "out.csv", "earlier")
    message = refusal(cli("predict", run.name, save(run / "new", sample.text()), "-o", output))
    assert "'many' in column 'rooms' is not a number" in message
    assert output.read_text() == "earlier" and not list(tmp_path.glob(".*"))
    assert len(predicted(cli, run, sample.text(), "--missing", "many")) == len(sample.rows)


@pytest.mark.parametrize(
    ("content", "output", "words"),
    [
        (houses().text().replace("rooms", "room"), "out.csv", "Did you mean 'room'?"),
        ("city,rooms\nOslo,1\n", "out.csv", "6 columns are not in"),
        (houses(0).text(), "out.csv", "no rows"),
        (houses().text(), "new.csv", "would be lost"),
        (houses().text(), "out.xlsx", "End the name in"),
        (houses().text(), "absent/out.csv", "there is no folder"),
        (houses().text(), ".", "is a folder"),
    ],
    ids=["misspelt", "missing", "no rows", "onto itself", "xlsx", "no folder", "folder"],
)
def test_bad_input(cli, run, tmp_path, content, output, words):
    path = save(tmp_path / "new.csv", content)
    assert words in refusal(cli("predict", run.name, path, "-o", output))
    assert path.read_bytes() == content.encode() and not (tmp_path / "out.csv").exists()


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        (RECORD, '"status": "ok"', '"status": "timeout"', "its status is timeout"),
        ("model/manifest.json", '"name": "rooms"', '"name": "other"', "damaged"),
        (
            "model/manifest.json",
            '"imported": {\n    "format": 3',
            '"imported": {"format": 9',
            "Upgrade",
        ),
    ],
)
def test_a_run_that_cannot_be_used(cli, run, file, old, new, words):
    save(run / file, (run / file).read_text().replace(old, new))
    assert words in refusal(cli("predict", run.name, save(run / "new", houses().text()), "-o", "-"))
