"""No score is of a row whose copy was trained on, and rows that are equal by chance are left be."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

from qfbench.core.table import MemoryTable, Rows, Schema, all_labels, chunks
from qfbench.data.store.folds import Folds
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import open_dataset
from qfbench.features.plan import FeaturePlan
from qfbench.report.statistics.bootstrap import cut_into_blocks
from qfbench.serving.frames import ColumnPlaces, UserTable, hold_out_tenth
from qfbench.task import copies
from tests.data.read.conftest import run_import  # noqa: F401
from tests.data.read.tables import as_predicted, refusal, stored

# ruff: noqa: F811


def measurements(n_rows=100, times=5, n_columns=3):
    """Each row `times` times, in a random order, and each copy with a label of its own."""
    random = np.random.default_rng(0)
    values = random.permutation(random.normal(size=(n_rows, n_columns)).repeat(times, 0))
    frame = pd.DataFrame(values, columns=list("xyz")[:n_columns])
    return frame.assign(target=random.integers(2, size=len(frame)))


def found_in(values):
    rows = Rows(np.float32(values), np.empty((len(values), 0), np.uint64), np.zeros(len(values)))
    table = MemoryTable(Schema("regression", ()), rows, chunk_rows=64)
    return copies.find_copies(lambda: (chunk for _, chunk in chunks(table)), len(rows))


def assert_apart(tables):
    sets = [{x for _, rows in chunks(table) for x in rows.numeric[:, 0]} for table in tables]
    assert all(sets) and all(one.isdisjoint(other) for one, other in combinations(sets, 2))


def assert_splits_and_folds_apart(tmp_path, name="t"):
    dataset = open_dataset(tmp_path / "datasets", name)
    assert_apart(map(dataset.split, SPLITS))
    for splits in SPLITS, SPLITS[:2]:  # a search cuts its folds without the test split
        for fold in range(3):
            assert_apart(Folds(dataset, 3, splits).views(fold).values())
    return dataset


@pytest.mark.parametrize(("n_columns", "decimals"), [(1, 6), (2, 2), (3, 1)])
def test_repeated_measurements_are_copies(monkeypatch, n_columns, decimals):
    monkeypatch.setattr(copies, "_MOST_HASHES", 200)
    values = measurements(n_columns=n_columns).drop(columns="target").round(decimals).to_numpy()
    found, rows = found_in(values), np.unique(values + 0.0, axis=0, return_inverse=True)[1].ravel()
    assert found.all() and len(set(found)) == len(set(rows)) == len(
        set(zip(found, rows, strict=True))
    )


def test_one_copy_among_many_rows_is_found():
    values = np.random.default_rng(0).normal(size=(2000, 4))
    values[1999] = values[3]
    assert np.flatnonzero(found_in(values)).tolist() == [3, 1999]


@pytest.mark.parametrize("n_questions", [1, 2, 4, 6, 8])
def test_the_answers_to_a_survey_are_no_copies(n_questions):
    random = np.random.default_rng(0)
    answers = random.integers(5, size=(3000, n_questions))
    alike = (random.normal(2, 1, (3000, 1)) + random.normal(0, 0.7, answers.shape)).round()
    one_hot = np.eye(5)[answers[:, :4]].reshape(3000, -1)
    assert [found_in(one) for one in (answers, alike.clip(0, 4), one_hot)] == [None] * 3


def test_copies_share_a_split_a_fold_and_an_encoding(run_import, tmp_path):
    measurements().rename_axis("row").to_csv(tmp_path / "t.csv")
    assert "400 rows repeated another" in run_import("t.csv", "--drop", "row").err
    dataset = assert_splits_and_folds_apart(tmp_path)
    sizes = [split.rows for split in dataset.manifest.splits.values()]
    assert sizes == pytest.approx([300, 100, 100], abs=10) and sum(sizes) == 500
    folds = Folds(dataset, 5, SPLITS)
    assert [len(all_labels(folds.views(fold)["test"])) for fold in range(5)] == [100] * 5

    train = dataset.split("train")
    units, rows = FeaturePlan.make(train, None, "leak-free").units, train.chunk(0)
    of_encoding = units.folds(units.declared(rows), 0, np.uint64(1))
    of_bootstrap = cut_into_blocks(rows.weights(), None, None, copy=rows.copy).of_row
    for numbers in of_encoding, of_bootstrap:
        assert (pd.Series(numbers).groupby(rows.numeric[:, 0]).nunique() == 1).all()


@pytest.mark.parametrize("flag", ["--group", "--time"])
def test_a_copy_in_another_group_or_period_is_not_trained_on(run_import, tmp_path, flag):
    frame = measurements(300, 1)
    pd.concat([frame, frame[:60]]).assign(at=np.arange(360) // 4).to_csv(tmp_path / "t.csv")
    assert "with a copy in a later split" in run_import("t.csv", flag, "at", "--drop", "at").err
    assert_splits_and_folds_apart(tmp_path)
    assert stored(tmp_path).x.nunique() == 300


@pytest.mark.parametrize(
    ("n_days", "flags"), [(140, []), (28, ["--time", "day"]), (28, ["--group", "day"])]
)
@pytest.mark.parametrize("label", [lambda x: x, lambda x: x > 2], ids=["amount", "rare class"])
def test_a_shop_on_another_monday_is_no_copy(run_import, tmp_path, n_days, flags, label):
    random, (day, shop) = np.random.default_rng(0), np.divmod(np.arange(20 * n_days), 20)
    columns = {"day": day, "weekday": day % 7, "area": random.normal(size=20)[shop]}
    frame = pd.DataFrame(columns | {"target": label(random.normal(size=len(day)))})
    frame.to_csv(tmp_path / "t.csv", index=False)
    assert run_import("t.csv", "--drop", "day", *flags).code == 0
    manifest = open_dataset(tmp_path / "datasets", "t").manifest
    assert (manifest.n_rows, manifest.copy_column) == (len(frame), None)


def test_a_test_file_stays_whole_and_its_rows_leave_the_main_file(run_import, tmp_path):
    frame = measurements(200, 1)
    for name, rows in {"all": frame, "same": frame, "test": frame[:40]}.items():
        rows.to_csv(tmp_path / f"{name}.csv", index=False)
    assert "have a copy" in refusal(run_import("all.csv", "--test", "same.csv"))
    assert "40 rows, to keep the splits apart" in run_import("all.csv", "--test", "test.csv").out
    dataset = assert_splits_and_folds_apart(tmp_path)
    assert dataset.manifest.n_rows == 200
    assert dataset.split("test").chunk(0).numeric[:, 0] == pytest.approx(frame.x[:40].to_numpy())


def test_an_estimator_holds_out_whole_sets_of_copies():
    frame = measurements()
    values, target = frame[["x", "y", "z"]].to_numpy(), frame.target.to_numpy(float)
    order = np.random.default_rng(0).permutation(500)
    table = UserTable(Schema("binary", ()), values, ColumnPlaces.of(values), order, target)
    kept, held = hold_out_tenth(order, target, table.with_copies().copy)
    assert len(held) == 50 and set(frame.x[kept]).isdisjoint(frame.x[held])


def own_card(tmp_path, frame, more=""):
    (folder := tmp_path / "datasets").mkdir(exist_ok=True)
    frame.to_csv(folder / "rows.csv", index=False)
    (folder / "own.yaml").write_text(
        "task: binary\nclasses: [0, 1]\nfeatures: [x, y, z]\n"
        "split: {train: 300, valid: 100, test: 100}\n"
        f"sources: [{{name: here, header: names, files: [url: rows.csv]}}]\n{more}"
    )


def test_a_card_keeps_copies_together_unless_it_is_as_published(cli, tmp_path):
    own_card(tmp_path, measurements())
    assert cli("download", "own").code == 0
    assert_splits_and_folds_apart(tmp_path, "own")
    own_card(tmp_path, measurements(), "as_published: true")
    assert cli("download", "own").code == 0
    assert stored(tmp_path, "own").groupby("x").split.nunique().max() == 3


def test_a_card_keeps_its_groups_whole_or_is_refused(cli, tmp_path):
    own_card(tmp_path, measurements(500, 1).assign(site=np.arange(500) % 50), "group: site")
    assert cli("download", "own").code == 0
    assert stored(tmp_path, "own").groupby("group").split.nunique().tolist() == [1] * 50
    card = tmp_path / "datasets" / "own.yaml"
    card.write_text(card.read_text().replace("test: 100", "test: 100, method: stratified"))
    assert "cuts through groups" in refusal(cli("download", "own"))


def test_a_card_keeps_long_numbers_apart_in_new_rows_too(cli, tmp_path):
    own_card(tmp_path, frame := measurements(500, 1).assign(x=20240301 + np.arange(500) % 28))
    assert cli("download", "own").code == 0
    rows, dataset = stored(tmp_path, "own"), open_dataset(tmp_path / "datasets", "own")
    predicted, _ = as_predicted(tmp_path / "datasets" / "rows.csv", dataset)
    assert rows.x.nunique() == 28 and sorted(rows.x) == sorted(predicted[:, 0])
    assert np.ptp(predicted[:, 0] - frame.x) == 0


@pytest.mark.parametrize("first", [0, 20])
def test_a_cards_groups_are_shared_out_by_their_classes(cli, tmp_path, first):
    site = np.arange(500) % 50
    target = np.isin(site, range(first, first + 3)).astype(int)
    own_card(tmp_path, measurements(500, 1).assign(site=site, target=target), "group: site")
    assert cli("download", "own").code == 0
    assert stored(tmp_path, "own").groupby("split").target.sum().tolist() == [10] * 3
