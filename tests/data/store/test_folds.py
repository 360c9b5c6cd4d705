"""Folds, through the store. The feature `row` is each row's number."""

import tracemalloc
from itertools import combinations

import numpy as np
import pytest

from qfbench.core.errors import InputError
from qfbench.core.table import Rows, Schema, chunks
from qfbench.data.store import writer as writing
from qfbench.data.store.folds import Folds, pooled, with_held_out
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.spool import Block
from qfbench.data.store.writer import dataset_writer
from qfbench.task import splits as rules

N_ROWS = 1000
RANDOM = np.random.default_rng(0)


@pytest.fixture
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "_FEWEST_CHUNK_ROWS", 1)

    def make(target, n_classes=0, chunk_rows=100, groups_apart=True, **labels):
        monkeypatch.setattr(writing, "_MOST_CHUNK_ROWS", chunk_rows)
        task = {0: "regression", 2: "binary"}.get(n_classes, "multiclass")
        schema = Schema(task, ("row",), classes=tuple("abcdef"[:n_classes]))
        numbers = np.arange(len(target))
        block = Block.of(numbers[:, None], target, **labels)
        with dataset_writer(tmp_path, "t", schema) as writer:
            for split, rows in zip(
                SPLITS, np.split(numbers, [len(target) * 3 // 5, len(target) * 4 // 5]), strict=True
            ):
                writer.write(split, block.take(np.isin(numbers, rows)))
            dataset = writer.commit("imported")
        dataset.manifest.groups_apart = groups_apart  # as an earlier release may have stored it
        return dataset

    return make


def row_numbers(dataset, n_folds, splits=SPLITS):
    """For each fold, the rows of each part."""
    folds = Folds(dataset, n_folds, splits)
    return [
        {
            name: Rows.join([rows for _, rows in chunks(view)]).numeric[:, 0].astype(int)
            for name, view in folds.views(fold).items()
        }
        for fold in range(n_folds)
    ]


def assert_each_row_is_tested_once(folds, n_rows=N_ROWS):
    assert sorted(np.concatenate([fold["test"] for fold in folds])) == list(range(n_rows))
    for fold in folds:
        assert sorted(np.concatenate(list(fold.values()))) == list(range(n_rows))


@pytest.mark.parametrize("n_folds", [2, 5, 7])
def test_classes_keep_their_shares_in_every_part(store, n_folds):
    target = np.repeat([0, 1, 3], [900, 93, 7])  # sorted, and without class 2
    folds = row_numbers(store(target, 4), n_folds)
    assert_each_row_is_tested_once(folds)
    assert np.ptp([len(fold["test"]) for fold in folds]) <= 1
    for fold in folds:
        tested, valid = (np.bincount(target[fold[part]], minlength=4) for part in ("test", "valid"))
        assert np.abs(tested - np.bincount(target) / n_folds).max() < 1
        assert np.abs(valid - (np.bincount(target) - tested) / 5).max() < 1


def test_the_folds_are_the_same_on_every_machine_and_for_any_chunks(store):
    one, other = (row_numbers(store(np.arange(N_ROWS), chunk_rows=n), 5) for n in (100, 333))
    assert_each_row_is_tested_once(one)
    assert one[2]["test"].tolist() == other[2]["test"].tolist()
    assert sorted(one[0]["test"].tolist())[:5] == [19, 26, 29, 31, 33]


@pytest.mark.parametrize("most_units", [1 << 16, 64])
def test_no_group_is_in_two_parts_of_a_fold(store, monkeypatch, most_units):
    monkeypatch.setattr(rules, "_MOST_KEYS", most_units)
    group = RANDOM.integers(-150, 150, N_ROWS) * 10**16
    folds = row_numbers(store(RANDOM.integers(2, size=N_ROWS), 2, group=group), 5)
    assert_each_row_is_tested_once(folds)
    for fold in folds:
        for one, other in combinations(fold.values(), 2):
            assert set(group[one]).isdisjoint(group[other])
        assert [len(rows) for rows in fold.values()] == pytest.approx([640, 160, 200], abs=45)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_classes", [2, 3])
def test_every_part_gets_groups_of_each_class(store, seed, n_classes):
    random = np.random.default_rng(seed)
    of_group = np.repeat([1, n_classes - 1, 0], [4 * (n_classes - 1), 4, 32])
    number = np.arange(len(of_group)).repeat(random.integers(3, 30, len(of_group)))
    target, group = of_group[number], random.integers(1 << 60, size=len(of_group))[number]
    folds = row_numbers(store(target, n_classes, group=group), 4)
    assert_each_row_is_tested_once(folds, len(target))
    for fold in folds:
        assert [len(set(target[rows])) for rows in fold.values()] == [n_classes] * 3
        assert sum(len(set(group[rows])) for rows in fold.values()) == len(of_group)


def test_very_many_groups_are_dealt_in_bundles(store, monkeypatch):
    monkeypatch.setattr(rules, "_MOST_BUNDLES", 64)
    group = np.arange(N_ROWS) // 2
    for fold in row_numbers(store(group % 10 == 0, 2, group=group), 5):
        assert sum(len(set(group[rows])) for rows in fold.values()) == N_ROWS // 2
        assert (group[fold["test"]] % 10 == 0).sum() == pytest.approx(20, abs=6)


@pytest.mark.parametrize("n_rare", [3, 4, 5])
def test_a_rare_class_is_trained_and_validated_on_in_every_fold(store, n_rare):
    target = np.arange(103) < n_rare
    folds = row_numbers(store(target, 2), 4)
    assert_each_row_is_tested_once(folds, 103)
    assert all(target[fold[part]].any() for fold in folds for part in ("train", "valid"))


@pytest.mark.parametrize("most_units", [1 << 16, 64])
def test_rolling_folds_test_on_later_rows_and_keep_a_moment_whole(store, monkeypatch, most_units):
    monkeypatch.setattr(rules, "_MOST_KEYS", most_units)
    time = RANDOM.integers(-200, 200, N_ROWS) / 4
    folds = row_numbers(store(np.arange(N_ROWS), time=time), 4)
    for number, fold in enumerate(folds):
        train, valid, test = (time[rows] for rows in fold.values())
        assert train.max() < valid.min() and valid.max() < test.min()
        assert sum(map(len, fold.values())) == (time <= test.max()).sum()
        assert [len(train), len(test)] == pytest.approx([160 * (number + 1), 200], abs=45)
    tested = np.concatenate([fold["test"] for fold in folds])
    assert sorted(tested) == np.flatnonzero(time >= time[tested].min()).tolist()


@pytest.mark.parametrize("groups_apart", [True, False])
def test_rolling_folds_keep_groups_apart_as_the_splits_do(store, groups_apart):
    group = np.arange(N_ROWS) // 4
    time = group + RANDOM.uniform(0, 10, N_ROWS)
    dataset = store(np.arange(N_ROWS), groups_apart=groups_apart, group=group, time=time)
    for fold in row_numbers(dataset, 3):
        for earlier, later in combinations(fold.values(), 2):
            assert time[earlier].max() < time[later].min()
        assert set(group[fold["train"]]).isdisjoint(group[fold["valid"]]) is groups_apart
        assert set(group[fold["valid"]]).isdisjoint(group[fold["test"]]) is groups_apart


def test_a_first_moment_with_many_rows_still_leaves_the_first_fold_some_to_validate_on(store):
    time = np.maximum(np.arange(N_ROWS) // 100, 5.0)
    first = row_numbers(store(np.arange(N_ROWS), time=time), 3)[0]
    assert [set(time[rows]) for rows in first.values()] == [{5}, {6}, {7}]


def test_a_training_chunk_mixes_files_that_are_stored_in_order(store):
    view = Folds(store(np.arange(N_ROWS), chunk_rows=200), 5, SPLITS).views(0)["train"]
    assert max(view.chunk_sizes) <= 200
    for index, size in enumerate(view.chunk_sizes):
        rows = view.chunk(index)
        assert len(rows) == size and rows.target.tolist() == view.labels(index).target.tolist()
        assert rows.target.mean() == pytest.approx(N_ROWS / 2, abs=50)
        assert abs(np.corrcoef(rows.target, np.arange(size))[0, 1]) < 0.3


def test_folds_of_two_splits_never_open_the_third(store):
    dataset = store(np.arange(N_ROWS))
    (dataset.folder / "test.parquet").write_bytes(b"")
    assert_each_row_is_tested_once(row_numbers(dataset, 3, SPLITS[:2]), 800)


@pytest.mark.parametrize("label", ["weight", "group", "time"])
def test_memory_hardly_grows_with_the_rows(store, monkeypatch, label):
    monkeypatch.setattr(rules, "_MOST_KEYS", 1024)

    def peak(n_rows):
        numbers = np.arange(n_rows) + 1
        dataset = store(numbers, chunk_rows=10_000, **{label: numbers})
        tracemalloc.start()
        view = Folds(dataset, 5, SPLITS).views(4)["train"]
        view.chunk(0)
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(600_000) - peak(100_000) < 1.5 * 500_000  # bytes for each further row


@pytest.mark.parametrize(
    ("target", "more", "words"),
    [
        ([0, 1, 0], {"n_classes": 2}, "it has 3 rows"),
        (range(20), {"group": np.arange(20) % 3}, "it has 3 groups"),
        (range(20), {"time": np.arange(20) // 4}, "it has 5 distinct times, and they need 6"),
        (range(20), {"time": [*range(19), np.nan]}, "have no time"),
        (
            range(20),
            {"time": range(20), "group": np.arange(20) % 2},
            "most valid rows of fold 0 belong",
        ),
    ],
)
def test_rows_that_cannot_fill_the_folds_are_refused(store, target, more, words):
    with pytest.raises(InputError, match=f"t cannot have 4 folds: .*{words}"):
        row_numbers(store(np.array(target), **more), 4)


def test_two_groups_cannot_fill_three_parts(store):
    with pytest.raises(InputError, match=r"fold 0 would have no (train|valid) rows"):
        row_numbers(store(np.arange(20), group=np.arange(20) % 2), 2)


def numbers_of(table):
    return [int(row) for _, rows in chunks(table) for row in rows.numeric[:, 0]]


def test_pooled_parts_have_each_of_their_rows_once_and_every_chunk_is_a_fair_sample(store):
    dataset = store(np.zeros(N_ROWS))
    view = pooled([dataset.split("train"), dataset.split("valid")])
    assert sorted(numbers_of(view)) == list(range(800))
    assert all(0.2 < np.mean(rows.numeric >= 600) < 0.3 for _, rows in chunks(view))
    views = Folds(dataset, 3, SPLITS).views(1)
    both = numbers_of(pooled([views["train"], views["valid"]]))
    assert sorted(both + numbers_of(views["test"])) == list(range(N_ROWS))


@pytest.mark.parametrize("unit", [None, "group", "time"])
def test_the_rows_held_out_of_a_pool_are_whole_groups_or_the_latest(store, unit):
    labels = {unit: np.arange(N_ROWS) // 8} if unit else {}
    dataset = store(np.zeros(N_ROWS), **labels)
    most, held = map(numbers_of, with_held_out(pooled(list(map(dataset.split, SPLITS[:2])))))
    assert sorted(most + held) == list(range(800)) and 70 <= len(held) <= 100
    if unit:
        assert {row // 8 for row in most}.isdisjoint(row // 8 for row in held)
    if unit == "time":
        assert max(most) < min(held)
