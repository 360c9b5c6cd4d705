"""`download openml:ID`, against a loopback server that the official client can read too."""

import json
import re
import shutil

import numpy as np
import openml
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine

from qfbench.core.table import Rows, chunks
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import open_dataset
from qfbench.runs.planned_run import RunParts
from qfbench.task.columns import category_keys
from tests.data.openml_server import (
    API,
    BUSY,
    NO_PARQUET,
    NO_SPLITS,
    files_of,
    parquet,
    serve_error,
    serve_suite,
    serve_task,
)
from tests.data.server import Reply, loopback
from tests.made_up_runs import make_record

PARQUET, ARFF, TASK_SPLITS = files_of(7)


def wine():
    """Real rows. `number` says which each is, and the last three columns are made up."""
    frame = load_wine(as_frame=True).frame[["alcohol", "hue", "target"]]
    frame.insert(0, "number", np.arange(len(frame)))
    frame.loc[3, "hue"] = np.nan
    frame["cask"] = np.resize(["None", "old, oak", "7", None], len(frame))
    return frame.assign(row=frame.number, leak=frame.target).astype(
        {"cask": "category", "target": "category"}
    )


@pytest.fixture
def server(monkeypatch):
    with loopback() as running:
        monkeypatch.setenv("OPENML_SERVER", running.origin)
        monkeypatch.setattr("qfbench.data.fetch.http.sleep", lambda seconds: None)
        serve_task(running, 7, wine(), "target", row_id_attribute="row", ignore_attribute="leak")
        yield running


def whole(table):
    return Rows.join([rows for _, rows in chunks(table)])


@pytest.fixture
def client(server, tmp_path, monkeypatch):
    """The official client reads the ARFF file, as it takes Parquet only from an S3 server."""
    monkeypatch.setenv("OPENML_SKIP_PARQUET", "true")
    monkeypatch.setattr(openml.config, "server", f"{server.origin}/{API}")
    monkeypatch.setattr(openml.config, "_root_cache_directory", tmp_path / "cache")


@pytest.mark.filterwarnings("ignore")
def test_we_read_what_the_official_client_reads(cli, server, client, tmp_path):
    serve_suite(server, 5, [7])
    assert openml.study.get_suite(5).tasks == [7]
    task = openml.tasks.get_task(7)
    features, target, is_nominal, names = task.get_dataset().get_data(task.target_name)

    assert cli("download", "openml-suite:5").code == 0
    dataset = open_dataset(tmp_path / "datasets", "openml-7")
    assert [*dataset.schema.numeric, *dataset.schema.categorical] == names
    assert len(dataset.schema.categorical) == sum(is_nominal) == 1
    assert list(dataset.schema.classes) == task.class_labels
    for repeat, fold in np.ndindex(*task.get_split_dimensions()[:2]):
        parts = RunParts(dataset, make_record(folds=6, fold=3 * repeat + fold, official=3))
        train, valid, test = (whole(parts.stored(name)) for name in SPLITS)
        theirs = task.get_train_test_split_indices(fold, repeat)
        for rows, expected in zip((Rows.join([train, valid]), test), theirs, strict=True):
            numbers = rows.numeric[:, 0].astype(int)
            assert sorted(numbers) == sorted(expected)
            own = features.iloc[numbers]
            np.testing.assert_array_equal(rows.numeric, own[names[:3]].to_numpy(np.float32))
            casks = own.cask.astype(object).where(own.cask.notna(), None).tolist()
            assert np.array_equal(rows.keys[:, 0], category_keys(casks))
            assert np.array_equal(rows.target, target.iloc[numbers].astype(int))
        assert len(valid) == len(theirs[0]) // 5
        if repeat == fold == 0:
            for name, rows in zip(SPLITS, (train, valid, test), strict=True):
                assert set(whole(dataset.split(name)).numeric[:, 0]) == set(rows.numeric[:, 0])
    assert not list((tmp_path / "datasets" / "raw").glob("[!.]*"))


def test_a_row_without_a_target_shifts_no_other(cli, server, tmp_path):
    frame = wine()[["number", "alcohol"]]
    serve_task(server, 8, frame, "alcohol", kind=2)
    serve_task(
        server, 9, frame.assign(alcohol=frame.alcohol.where(frame.number > 4)), "alcohol", kind=2
    )
    assert cli("download", "openml:8", "openml:9").code == 0
    full, holed = (
        whole(open_dataset(tmp_path / "datasets", f"openml-{n}").split("test")) for n in (8, 9)
    )
    assert set(holed.numeric[:, 0]) == set(full.numeric[:, 0]) - set(range(5))


def test_each_failure_has_its_own_message_and_a_suite_goes_on(cli, server):
    serve_error(server, "task/1", 151, "Unknown task")
    serve_task(server, 2, wine(), "target", kind=5)
    server.serve(f"{API}/task/3", b"<!DOCTYPE html><html>Down for maintenance</html>")
    serve_error(server, "task/4", 107, "Database connection error")
    serve_task(server, 5, wine(), "target")
    server.fail(files_of(5)[0], then=NO_PARQUET)
    server.serve(files_of(5)[1], server.content(files_of(5)[1]) + b"\n")
    serve_task(server, 6, wine(), "target")
    splits = files_of(6)[2]
    server.serve(splits, b"\n".join(server.content(splits).splitlines()[:-20]))
    serve_suite(server, 5, [1, 2, 3, 4, 5, 6, 7])
    outcome = cli("download", "openml-suite:5")
    assert outcome.code == 1
    errors = [line for line in outcome.err.splitlines() if line.startswith("error")]
    causes = "no task 1", "'Clustering'", "web page", "is busy", "wrong checksum", "place in every"
    assert [cause in error for cause, error in zip(causes, errors, strict=True)] == [True] * 6
    assert not re.search("--from|--rows|card", outcome.err)
    assert "already prepared" in cli("download", "openml:7").out
    assert [
        cli("download", name).code for name in ("openml:1", "openml:2", "openml:x", "openml:3")
    ] == [2, 2, 2, 1]
    assert "--rows" in cli("download", "openml:7", "--rows", 5).err


def test_a_cut_transfer_resumes(cli, server):
    server.fail(PARQUET, Reply(cut_after=2000))
    assert cli("download", "openml:7").code == 0
    assert [seen.headers["Range"] for seen in server.requests if "Range" in seen.headers] == [
        "bytes=2000-"
    ]


def awkward():
    """Columns that a conversion to Parquet spells or types otherwise."""
    columns = {
        "count": [0, 1, 2, 255],
        "long": [10**17, 2 * 10**17, 3 * 10**17, 4 * 10**17],
        "late": [1.7e9 + 0.25, 1.7e9 + 0.5, np.nan, 1.7e9],
        "flag": pd.Categorical(["TRUE", "FALSE", None, "TRUE"]),
        "code": pd.Categorical(["01", "1", "1.10", "1.1"]),
        "grade": pd.Categorical(["1", "2", "10", None]),
        "word": pd.Categorical(["None", "NA", "<a, b", " c"]),
        "text": pd.array(["007", "1.50", None, "x"], "string"),
        "amount": [0.1, 0.2, np.nan, 1e-7],
        "class": pd.Categorical(["true", "false", None, "true"]),
    }
    rows = np.random.default_rng(0).integers(0, 4, (len(columns), 600))
    return pd.DataFrame(
        {n: pd.Series(v).array[r] for (n, v), r in zip(columns.items(), rows, strict=True)}
    )


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("target", "kind"), [("class", 1), ("grade", 1), ("count", 1), ("amount", 2)]
)
def test_parquet_and_arff_give_the_same_data_set(
    cli, server, client, tmp_path, monkeypatch, target, kind
):
    monkeypatch.setattr("qfbench.data.read.arff.BATCH_CELLS", 1000)
    serve_task(server, 7, awkward(), target, kind, folds=2, repeats=1)
    converted = openml.datasets.get_dataset(7).get_data()[0]  # with booleans and uint8
    plain = converted.astype({"word": object, "flag": object, "grade": float, "amount": "float32"})
    found = []
    for reply in (NO_PARQUET, *(Reply(content=parquet(frame)) for frame in (converted, plain))):
        server.fail(PARQUET, then=reply)
        assert cli("download", "openml:7").code == 0
        manifest = (dataset := open_dataset(tmp_path / "datasets", "openml-7")).manifest
        assert manifest.download.files[0].location.endswith(ARFF if reply.status else PARQUET)
        stored = [pd.read_parquet(dataset.folder / f"{name}.parquet").to_csv() for name in SPLITS]
        found.append((manifest.fingerprint, manifest.columns, manifest.imported["columns"], stored))
        shutil.rmtree(dataset.folder)
        server.fail(ARFF, then=Reply(status=404))
    assert found[0] == found[1] == found[2]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (NO_PARQUET, "HTTP 403"),
        (Reply(content=parquet(wine())[:-9]), "cut short or damaged"),
        (Reply(content=parquet(wine().drop(columns="hue"))), "other columns"),
        (Reply(content=parquet(wine().assign(cask=wine().cask.cat.codes))), "categories in 'cask'"),
        (Reply(content=parquet(wine().assign(hue=[[1]] * 178))), "a column of list"),
        (Reply(content=parquet(wine()[1:])), "each of 177 rows"),
    ],
    ids=["missing", "cut", "columns", "categories", "type", "rows"],
)
def test_a_bad_parquet_file_gives_way_to_arff(cli, server, tmp_path, reply, cause):
    server.fail(PARQUET, then=reply)
    outcome = cli("download", "openml:7")
    assert outcome.code == 0 and cause in outcome.err and "--from" not in outcome.err
    table = open_dataset(tmp_path / "datasets", "openml-7").manifest.download.files[0]
    assert table.location.endswith(ARFF) and table.verified
    assert not list((tmp_path / "datasets" / "raw").glob("[!.]*"))


def test_a_task_without_parquet_is_read_as_arff_and_then_stays(cli, server):
    serve_task(server, 7, wine(), "target", parquet_url=[])
    outcome = cli("download", "openml:7")
    assert outcome.code == 0 and "Trying the ARFF" not in outcome.err
    serve_task(server, 7, wine(), "target")
    assert "already prepared" in cli("download", "openml:7").out
    assert PARQUET not in [seen.name for seen in server.requests]


def test_a_busy_server_is_asked_again(cli, server):
    names = [f"{API}/task/7", f"{API}/data/7", TASK_SPLITS, f"{API}/data/features/7", PARQUET]
    for name in names:
        server.fail(name, BUSY, BUSY)
    assert cli("download", "openml:7").code == 0
    assert [seen.name for seen in server.requests] == list(np.repeat(names, 3))


def test_the_reason_for_missing_splits_is_shown_before_a_table_is_fetched(cli, server):
    server.fail(TASK_SPLITS, then=NO_SPLITS)
    outcome = cli("download", "openml:7")
    assert outcome.code == 1 and "--from" not in outcome.err
    assert "'Task not providing datasplits.'. Try again later, and if" in outcome.err
    assert server.requests[-1].name == TASK_SPLITS


def test_a_full_disk_gets_no_advice_that_a_task_refuses(cli, server, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=100))
    outcome = cli("download", "openml:7")
    assert outcome.code == 1 and outcome.err.endswith("or choose another --data-dir.\n")


def test_tabarena_lite_takes_the_suite_with_a_metric_for_each_task(cli, server):
    train = "train", "--config", "tabarena-lite", "--model", "constant"
    assert "qfbench download openml-suite:457" in cli(*train).err
    serve_task(server, 8, load_diabetes(as_frame=True).frame, "target", kind=2)
    serve_task(
        server, 9, wine().assign(target=pd.Categorical(np.resize(["a", "b"], 178))), "target"
    )
    serve_suite(server, 457, [7, 8, 9])
    cli("download", "openml-suite:457")
    assert cli(*train).code == 0
    records = json.loads(cli("compare", "--runs", "--format", "json").out)
    assert [record["metric"] for record in records] == ["log_loss", "rmse", "auc"]


@pytest.mark.slow
def test_official_folds_are_a_column_of_their_own(cli, server, tmp_path):
    cli("download", "openml:7")
    models = "--dataset", "openml-7", "--model", "constant", "--model", "lightgbm"
    assert cli("train", *models, "--folds", "official").code == 0
    assert cli("train", *models[:4], "--folds", 6).code == 0
    table = cli("compare").out
    assert "3 official folds, 2 times" in table
    assert "6 folds" in table
    assert cli("explain", "openml-7/lightgbm").code == 0
    assert "--nested" in cli("tune", *models, "--folds", "official", "--trials", 2).err
    (tmp_path / "datasets/prepared/openml-7/folds.npy").write_bytes(b"x")
    assert "damaged" in cli("train", *models, "--folds", "official", "--force").err


def test_declared_categories_and_strings_stay_as_they_are(cli, server, tmp_path):
    frame = pd.DataFrame({"code": ["1", "01", "1.10"] * 20, "target": ["1.1", "1.10", "2"] * 20})
    frame = frame.astype("category").assign(
        day=pd.array(["01/10/2012", "02/03/2012"] * 30, "string")
    )
    serve_task(server, 8, frame, "target")
    assert cli("download", "openml:8").code == 0
    schema = open_dataset(tmp_path / "datasets", "openml-8").schema
    assert schema.classes == ("1.1", "1.10", "2")
    assert schema.levels == {"code": ("01", "1", "1.10"), "day": ("01/10/2012", "02/03/2012")}
    (tmp_path / "c.yaml").write_text(
        '{datasets: ["openml:8"], metric: {"openml:8": auc}, models: [constant]}'
    )
    assert "must be written 'openml-8'" in cli("train", "--config", "c.yaml").err


@pytest.mark.parametrize("name", ["folds.npy", "valid.parquet"])
def test_a_damaged_task_is_prepared_again(cli, server, tmp_path, name):
    cli("download", "openml:7")
    path = tmp_path / "datasets/prepared/openml-7" / name
    intact = path.read_bytes()
    path.write_bytes(bytes(len(intact)))
    assert "is damaged, and will be prepared again" in cli("download", "openml:7").err
    assert path.read_bytes() == intact
