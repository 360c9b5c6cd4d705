"""Every source of every shipped card, on generated rows; and the publishers' real rows."""

import bz2
import gzip
import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_svmlight_file

from qfbench.core.record import read_runs
from tests.data.publishers import (
    CARDS,
    LAYOUTS,
    SMALL,
    generate,
    gz,
    publish,
    source_files,
    write_card,
)


def assert_holds_generated_rows(world, name):
    card, frames = CARDS[name], world.frames(name)
    expected = generate(name).rename(columns={"qid": "group"})
    if card.classes:
        expected["target"] = expected["target"].astype(str).map(card.classes.index)
    serial = card.feature_names[-1]
    stored = pd.concat(frames.values()).sort_values(serial)
    numbers = [column for column in expected if column not in card.categorical]
    assert sorted(stored.columns) == sorted(expected.columns)
    np.testing.assert_array_equal(stored[numbers], expected[numbers].to_numpy(np.float32))
    for column in card.categorical:
        assert stored[column].tolist() == expected[column].tolist()
    assert [len(frame) for frame in frames.values()] == [SMALL.train, SMALL.valid, SMALL.test]
    is_tail = frames["test"][serial].tolist() == expected[serial][-SMALL.test :].tolist()
    assert is_tail == (name != "year")
    assert not frames["train"][serial].is_monotonic_increasing


def save(files, folder):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return [word for name in files for word in ("--from", folder / name)]


def download_layout(cli, world, monkeypatch, name, source):
    card = publish(world.server, world.data_dir, name, [source])
    monkeypatch.setenv("HF_TOKEN", "hf_test")
    by_hand = [file["name"] for file in card["sources"][0]["files"] if "url" not in file]
    files = source_files(name, source)[0]
    urls = [world.server.serve(file, files[file]) for file in by_hand]
    outcome = cli("download", name, *(word for url in urls for word in ("--from", url)))
    assert outcome.code == 0, outcome.err


@pytest.mark.parametrize(("name", "source"), LAYOUTS)
@pytest.mark.slow
def test_each_source_goes_from_a_server_to_the_store(cli, world, monkeypatch, name, source):
    download_layout(cli, world, monkeypatch, name, source)
    assert_holds_generated_rows(world, name)
    made = world.manifest(name).download
    listed = next(one for one in CARDS[name].sources if one.name == source)
    assert made.source == source
    assert [file.verified for file in made.files] == [f.has_checksum for f in listed.files]


@pytest.mark.slow
@pytest.mark.parametrize(("name", "source"), LAYOUTS)
def test_each_source_goes_from_a_server_to_a_trained_model(cli, world, monkeypatch, name, source):
    download_layout(cli, world, monkeypatch, name, source)
    config = world.data_dir.parent / "config.yaml"
    model = "{model: lightgbm, params: {n_estimators: 40}}"
    config.write_text(f"datasets: [{name}]\nseeds: [0]\nmodels: [{model}]")
    outcome = cli("train", "--config", config)
    assert outcome.code == 0, outcome.err
    (run,), _ = read_runs(world.data_dir.parent / "results")
    assert run.record.test < (0.15 if CARDS[name].classes else 0.5 * generate(name).target.var())


@pytest.mark.parametrize(("name", "source"), [one for one in LAYOUTS if one[0] != "year-official"])
def test_from_tells_each_layout_on_the_shipped_card(cli, world, tmp_path, name, source):
    given = save(source_files(name, source)[0], tmp_path / "in")
    assert cli("download", name, *given, "--rows", 30).code == 0
    frames, card = world.frames(f"{name}-sample"), CARDS[name]
    parts = next(one.parts for one in card.sources if one.name == source)
    starts = {"all": 0, "train": 0, "valid": SMALL.train, "test": SMALL.train + SMALL.valid}
    rows = sorted(starts[part] + row for part in parts for row in range(30))
    expected = generate(name)[card.feature_names[0]][rows].astype(np.float32)
    stored = pd.concat(frames.values()).sort_values(card.feature_names[-1])
    np.testing.assert_array_equal(stored[card.feature_names[0]], expected)
    assert "test" not in parts or len(frames["test"]) == 30
    assert world.manifest(f"{name}-sample").origin == "sample"
    assert not (world.data_dir / "prepared" / name).exists()


@pytest.mark.parametrize("form", ["tree", "fold", "files", "archive in a folder"])
def test_from_takes_unpacked_files_and_folders(cli, world, tmp_path, form):
    publish(world.server, world.data_dir, "microsoft", ["microsoft", "catboost-benchmarks"])
    files, fold = source_files("microsoft", "microsoft")
    zipfile.ZipFile(io.BytesIO(files["MSLR-WEB10K.zip"])).extractall(tmp_path / "tree")
    save(files, tmp_path / "downloads")
    given = {
        "tree": ["--from", tmp_path / "tree"],
        "fold": ["--from", tmp_path / "tree" / "Fold1"],
        "files": save({name[6:]: text for name, text in fold.items()}, tmp_path / "loose"),
        "archive in a folder": ["--from", tmp_path / "downloads"],
    }[form]
    assert cli("download", "microsoft", *given).code == 0
    assert_holds_generated_rows(world, "microsoft")
    assert all(file.verified for file in world.manifest("microsoft").download.files)
    assert not world.server.requests


def test_another_fold_is_not_taken_for_the_first(cli, world, tmp_path):
    publish(world.server, world.data_dir, "microsoft", ["microsoft"])
    fold = source_files("microsoft", "microsoft")[1]
    save({name.replace("1", "2"): text for name, text in fold.items()}, tmp_path / "tree")
    outcome = cli("download", "microsoft", "--from", tmp_path / "tree")
    world.assert_failed(outcome, "Fold1/train.txt and Fold1/test.txt", code=2, name="microsoft")


def test_a_missing_test_file_is_named(cli, world, tmp_path):
    given = save(source_files("epsilon", "libsvm")[0], tmp_path)[:2]
    outcome = cli("download", "epsilon", *given, "--rows", 10)
    world.assert_failed(outcome, "no epsilon_normalized.t.", code=2, name="epsilon-sample")


@pytest.mark.parametrize("inner", [False, True])
def test_an_inner_archive_is_held_to_its_checksum(cli, world, tmp_path, inner):
    card = publish(world.server, world.data_dir, "yahoo")
    files, members = source_files("yahoo", "huggingface")
    given = save(
        {"ltrc_yahoo.tar.bz2": members["ltrc_yahoo.tar.bz2"]} if inner else files, tmp_path
    )
    write_card(world.data_dir, "yahoo", card | {"member_sha256": {"ltrc_yahoo.tar.bz2": "a" * 64}})
    outcome = cli("download", "yahoo", *given)
    world.assert_failed(outcome, "ltrc_yahoo.tar.bz2 has the wrong checksum", code=2, name="yahoo")
    write_card(world.data_dir, "yahoo", card)
    assert "no checksum is known" not in cli("download", "yahoo", *given).err
    assert_holds_generated_rows(world, "yahoo")


def test_microsoft_is_cut_by_whole_queries(cli, world):
    publish(world.server, world.data_dir, "microsoft")
    cli("download", "microsoft")
    frames = world.frames("microsoft")
    assert not set(frames["train"]["group"]) & set(frames["valid"]["group"])


def test_higgs_is_stratified_over_the_rows_before_its_test(cli, world):
    publish(world.server, world.data_dir, "higgs")
    cli("download", "higgs")
    signal = generate("higgs")["target"][: -SMALL.test].sum()
    assert world.frames("higgs")["valid"]["target"].sum() == round(signal / 5)


def test_clicks_negative_label_may_be_minus_one(cli, world, tmp_path):
    rows = generate("click")
    rows.assign(target=2 * rows["target"] - 1).to_csv(tmp_path / "click.csv")
    assert cli("download", "click", "--from", tmp_path / "click.csv", "--rows", 999).code == 0
    stored = pd.concat(world.frames("click-sample").values()).sort_values("user_id")
    assert stored["target"].tolist() == rows["target"].tolist()


def in_order(values):
    values = np.asarray(values, np.float32)
    return values[np.lexsort(values.T)]


@pytest.mark.parametrize("file", ["higgs/HIGGS.csv.gz", "year/yearpredictionmsd.zip"])
def test_real_csv_equals_pandas(cli, world, real_data, file):
    name, path = file.split("/")[0], real_data / "raw" / file
    assert cli("download", name, "--from", path, "--rows", 10_000).code == 0
    expected = pd.read_csv(path, header=None)
    stored = pd.concat(world.frames(f"{name}-sample").values())
    columns = ["target", *CARDS[name].feature_names]
    np.testing.assert_array_equal(in_order(stored[columns]), in_order(expected))


@pytest.mark.parametrize("name", ["microsoft", "epsilon"])
def test_real_libsvm_equals_scikit_learn(cli, world, real_data, name):
    folder = real_data / "raw" / name
    assert cli("download", name, "--from", folder, "--rows", 5000).code == 0
    frames = world.frames(f"{name}-sample")
    stored = {"train": pd.concat([frames["train"], frames["valid"]]), "test": frames["test"]}
    for part, rows in stored.items():
        if name == "microsoft":
            text = zipfile.ZipFile(folder / "MSLR-WEB10K.zip").read(f"Fold1/{part}.txt")
        else:
            file = f"epsilon_normalized{'.t' if part == 'test' else ''}.bz2"
            text = bz2.decompress((folder / file).read_bytes())
        features, labels, queries = load_svmlight_file(io.BytesIO(text), query_id=True)
        rest = [labels, queries] if name == "microsoft" else [labels > 0]
        expected = np.column_stack([features.toarray(), *rest])
        np.testing.assert_array_equal(in_order(rows), in_order(expected))


def test_a_renamed_copy_is_held_to_the_checksum(cli, world, tmp_path):
    publish(world.server, world.data_dir, "higgs")
    packed = source_files("higgs", "uci")[0]["HIGGS.csv.gz"]
    text = gzip.decompress(packed)
    outcome = cli("download", "higgs", *save({"other.gz": gz(text + b"\n")}, tmp_path))
    world.assert_failed(outcome, "other.gz has the wrong checksum", code=2, name="higgs")
    assert cli("download", "higgs", *save({"HIGGS (1).csv.gz": packed}, tmp_path)).code == 0
    assert world.manifest("higgs").download.files[0].verified
    assert "no checksum is known" in cli("download", "higgs", *save({"h.csv": text}, tmp_path)).err
    assert_holds_generated_rows(world, "higgs")
