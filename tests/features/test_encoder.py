from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load, save

from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.features.encoder import Encoder
from qfbench.features.plan import FeaturePlan
from qfbench.features.target_encoding import SMOOTHING, KeyCounts, locate
from qfbench.features.units import Units
from qfbench.task.columns import category_keys


def table_of(keys, target, *, n_classes=0, weight=None, chunk_rows=97):
    keys = np.asarray(keys, np.uint64).reshape(len(target), -1)
    task = {0: "regression", 2: "binary"}.get(n_classes, "multiclass")
    names = tuple(f"c{index}" for index in range(keys.shape[1]))
    schema = Schema(task, (), names, tuple(map(str, range(n_classes))))
    rows = Rows(np.empty((len(keys), 0), np.float32), keys, np.asarray(target, float), weight)
    return MemoryTable(schema, rows, chunk_rows)


def rows_of(keys):
    return Rows(np.empty((len(keys), 0), np.float32), np.array(keys, np.uint64))


def id_table(n_classes=0, n_rows=600, **options):
    random = np.random.default_rng(0)
    keys = np.column_stack([random.zipf(1.3, n_rows), random.integers(0, 3, n_rows)])
    target = random.integers(0, n_classes, n_rows) if n_classes else random.normal(size=n_rows)
    return table_of(keys, target, n_classes=n_classes, **options)


def fit(table, **options):
    return Encoder.fit(table, FeaturePlan(), **options)


def encode_train(table, **options):
    return fit(table, **options).transform(table.rows, 0)


@pytest.mark.parametrize("n_classes", [0, 2, 3, 30])
def test_a_rows_own_label_cannot_reach_its_encoding(n_classes):
    table = id_table(n_classes)
    before = encode_train(table)
    for row in range(0, 600, 41):
        target = table.rows.target.copy()
        target[row] = (target[row] + 1) % n_classes if n_classes else 1e9
        after = encode_train(replace(table, rows=replace(table.rows, target=target)))
        assert np.array_equal(after[row], before[row])
        assert not np.array_equal(after, before)


def test_means_and_counts_equal_those_of_pandas():
    weight = np.random.default_rng(1).uniform(0.5, 3, 600)
    table = id_table(weight=weight)
    frame = pd.DataFrame({"id": table.rows.keys[:, 0], "w": weight})
    frame["wy"] = weight * table.rows.target
    encoder = fit(table, seed=3)

    def expected(seen, counts):
        sums = seen.groupby("id").sum().reindex(frame.id, fill_value=0)
        sums[counts == 0] = 0
        pull = SMOOTHING * weight.mean()
        return ((sums.wy + pull * seen.wy.sum() / seen.w.sum()) / (sums.w + pull)).to_numpy()

    counts = frame.groupby("id").w.transform("size").to_numpy()
    counts, others = (np.where(n > 1, n, 0) for n in (counts, counts - 1))  # once is never
    new, train = encoder.transform(table.rows), encoder.transform(table.rows, 0)
    np.testing.assert_allclose(new[:, 0], expected(frame, counts), atol=1e-6)
    np.testing.assert_allclose(new[:, 1], np.log1p(counts), rtol=1e-6)
    np.testing.assert_allclose(train[:, 1], np.log1p(others), rtol=1e-6)
    folds = Units().folds(table.rows, 0, np.uint64(encoder.arrays()["salt"][0]))
    assert np.bincount(folds).min() > 90
    for fold in range(5):
        own = folds == fold
        np.testing.assert_allclose(train[own, 0], expected(frame[~own], others)[own], atol=1e-6)


def test_published_is_the_plain_mean_with_the_rows_own_label():
    table = table_of([5, 5, 5, 6, 6, 7], [1, 1, 0, 0, 0, 1], n_classes=2)
    encoder = fit(table, encoding="published")
    assert encoder.names == ["c0 (target mean)"]
    train = encoder.transform(table.rows, 0)[:, 0]
    np.testing.assert_allclose(train, [2 / 3, 2 / 3, 2 / 3, 0, 0, 0.5], rtol=1e-6)
    assert encoder.transform(rows_of([[6], [7], [8]])).ravel().tolist() == [0, 0.5, 0.5]


def test_few_values_are_one_hot_with_readable_names_and_a_gap_among_them():
    table = table_of(category_keys([*["Ideal", None, "Fair"] * 2, "once"]), range(7))
    schema = replace(table.schema, categorical=("cut",), levels={"cut": ("Fair", "Ideal")})
    encoder = fit(replace(table, schema=schema))
    encoded = encoder.transform(rows_of(category_keys(["Fair", None, "never", "once"])[:, None]))
    lit = [[encoder.names[at] for at in np.flatnonzero(row)] for row in encoded]
    assert lit == [["cut=Fair"], ["cut=(missing)"], [], []]
    assert encoder.indicator.tolist() == [True] * 3


def test_an_unseen_id_gets_the_prior_and_no_count():
    table = id_table()
    encoded = fit(table).transform(rows_of([[2**64 - 1, 0]]))
    np.testing.assert_allclose(encoded[0, :2], [table.rows.target.mean(), 0], atol=1e-7)


@pytest.mark.parametrize(("n_classes", "n_means"), [(2, 1), (3, 3), (500, 8)])
def test_width_is_bounded_with_many_classes(n_classes, n_means):
    encoder = fit(id_table(n_classes))
    assert encoder.width == len(encoder.names) == n_means + 1 + 3
    assert encoder.indicator.tolist() == [False] * (n_means + 1) + [True] * 3


def test_chunks_can_be_encoded_in_any_order_and_size():
    table = id_table(3)
    whole = encode_train(replace(table, chunk_rows=600))
    part = fit(table).transform(table.rows.take(slice(250, 300)), 250)
    assert np.array_equal(part, whole[250:300])
    assert not np.array_equal(whole, encode_train(table, seed=1))


def test_rows_of_no_weight_are_as_good_as_absent():
    table = id_table(weight=np.repeat([1.0, 0.0], 300))
    half = replace(table, rows=table.rows.take(slice(300)))
    encoded = [fit(each).transform(table.rows) for each in (table, half)]
    assert np.array_equal(*encoded)


@pytest.mark.parametrize("encoding", ["leak-free", "published"])
def test_it_survives_safetensors(encoding):
    table = id_table(3)
    encoder, keys = fit(table, encoding=encoding), table.rows.keys
    loaded = Encoder.from_arrays(table.schema, load(save(encoder.arrays())))
    assert np.array_equal(loaded.transform(rows_of(keys)), encoder.transform(rows_of(keys)))
    assert np.array_equal(loaded.transform(rows_of(keys), 0), encoder.transform(rows_of(keys), 0))


@pytest.mark.parametrize("encoding", ["leak-free", "published"])
@pytest.mark.parametrize("keys", [np.empty((3, 0)), [[1]], np.arange(17)])
def test_tiny_tables_and_those_without_categories(keys, encoding):
    table = table_of(keys, np.arange(len(keys)))
    encoder = fit(table, encoding=encoding)
    encoded = encoder.transform(table.rows, 0)
    assert encoded.shape == (len(keys), encoder.width)
    assert np.isfinite(encoded).all()
    assert encoder.transform(table.rows.take(slice(0))).shape == (0, encoder.width)


def test_the_summary_keeps_every_key_above_its_floor():
    keys = np.random.default_rng(0).zipf(1.2, 20_000).astype(np.uint64)
    summary = KeyCounts(capacity=200)
    for part in np.split(keys, 20):
        summary.add(part)
    distinct, counts = np.unique(keys, return_counts=True)
    assert len(summary.keys) <= 200
    assert 0 < summary.floor <= 20_000 / 200
    assert np.isin(distinct[counts > summary.floor], summary.keys).all()


def test_a_column_with_few_ids_leaves_its_share_of_the_bound_to_the_others(monkeypatch):
    monkeypatch.setattr("qfbench.features.encoder.MOST_CELLS", 3000)
    keys = np.column_stack([np.arange(6000) % 2900, np.arange(6000) % 20])
    encoder = fit(table_of(keys, np.zeros(6000)))
    assert [len(encoder.known_keys(column)) for column in range(2)] == [2900, 20]


def test_past_the_bound_training_and_new_rows_still_look_alike(monkeypatch):
    monkeypatch.setattr("qfbench.features.encoder.MOST_CELLS", 1024)
    random = np.random.default_rng(0)
    keys, new_keys = random.zipf(1.15, (2, 40_000, 1)).astype(np.uint64)
    encoder = fit(table_of(keys, random.random(40_000), chunk_rows=5_000))
    assert len(encoder.arrays()["0.new.keys"]) <= 1024 < len(np.unique(keys))
    train, new = (
        encoder.transform(rows_of(keys), 0)[:, 1],
        encoder.transform(rows_of(new_keys))[:, 1],
    )
    assert train[train > 0].min() == new[new > 0].min()
    assert np.mean(train == 0) == pytest.approx(np.mean(new == 0), abs=0.01)


@pytest.mark.parametrize("highest", [20_000, 2**63, 2**64 - 1])
def test_locating_among_many_keys_is_a_binary_search(highest):
    drawn = np.random.default_rng(0).integers(0, highest, 12_000, np.uint64)
    known, keys = np.unique(drawn[:9000]), np.append(drawn, np.array([0, 2**64 - 1], np.uint64))
    places, found = locate(known, keys)
    assert np.array_equal(places, known.searchsorted(keys))
    assert np.array_equal(found, np.isin(keys, known))
