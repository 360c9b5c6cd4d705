"""Crosses of columns: which are found, what they are worth, and that they leak no label."""

from dataclasses import replace

import numpy as np
import pytest

from qfbench.core.monitor import Monitor
from qfbench.features.categories import CategoryEncoder
from qfbench.features.cross_gains import Partition, Residuals
from qfbench.features.cross_search import find_crosses
from qfbench.features.crosses import Crosses, Part
from qfbench.features.preprocessing import Preprocessor
from qfbench.task.keys import category_keys
from qfbench.task.table import MemoryTable, Rows, Schema
from tests.models.tables import build, score, with_rows

SCHEMA = Schema("regression", ("noise", "hour"), ("from", "idle", "to"))


def timetable(n_rows=20_000, seed=0):
    """Each route has its own effect in each of four parts of the day. Its ids have a little too."""
    effects = np.random.default_rng(99).standard_normal((20, 20, 4))
    random = np.random.default_rng(seed)
    ids, numeric = random.integers(0, 20, (n_rows, 3)), random.random((n_rows, 2), np.float32)
    target = effects[ids[:, 0], ids[:, 2], (numeric[:, 1] * 4).astype(int)]
    keys = np.column_stack([category_keys(column.astype(str)) for column in ids.T])
    rows = Rows(numeric, keys, target + 0.1 * random.standard_normal(n_rows))
    return MemoryTable(SCHEMA, rows, 7000)


def names(table, most=16):
    found = find_crosses(table, most).each
    return [{part.name(table.schema) for part in cross} for cross in found]


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_two_ids_and_a_number_are_found(task):
    table = timetable()
    if cuts := {"binary": [0], "multiclass": [-0.5, 0.5]}.get(task):
        table = with_rows(table, target=np.digitize(table.rows.target, cuts).astype(float))
        table = replace(
            table, schema=replace(SCHEMA, task=task, classes=tuple("abc")[: len(cuts) + 1])
        )
    assert names(table, 1) == [{"from", "to", "hour in 4 bins"}]


@pytest.mark.parametrize("seed", range(3))
def test_noise_a_constant_and_weightless_rows_give_none(seed):
    table, random = timetable(seed=seed), np.random.default_rng(seed + 10)
    noise, counts = random.standard_t(3, 20_000), np.arange(20_000) % 2
    assert not names(with_rows(table, target=noise))
    assert not names(with_rows(table, target=np.zeros(20_000)))
    mixed = np.where(counts, noise, table.rows.target)
    assert not names(with_rows(table, target=mixed, weight=counts * 1.0))


def test_a_number_that_is_a_code_is_found_and_a_smooth_one_is_not():
    random = np.random.default_rng(0)
    numeric = random.integers(0, 100, (20_000, 2))
    target = random.standard_normal(100)[numeric[:, 0]] + numeric[:, 1] / 30
    rows = Rows(numeric.astype(np.float32), np.empty((20_000, 0), np.uint64), target)
    assert names(MemoryTable(Schema("regression", ("code", "size")), rows)) == [
        {"code in 100 bins"}
    ]


def test_a_gain_against_leaving_each_row_out_by_hand():
    random = np.random.default_rng(0)
    rows = replace(timetable(3000).rows, weight=random.exponential(size=3000))
    weights, signal = rows.weight / rows.weight.mean(), rows.target / np.abs(rows.target).max()
    signal = signal - np.average(signal, weights=weights)
    others = (rows.keys[:, None, ::2] == rows.keys[:, ::2]).all(2) & ~np.eye(3000, dtype=bool)
    guesses = others @ (weights * signal) / (others @ weights + 5)
    expected = (weights * guesses @ signal) ** 2 / (weights * guesses @ guesses)
    first, second = (Partition.of((Part(column),), rows) for column in (0, 2))
    assert Residuals(SCHEMA, rows).gain(first, second) == pytest.approx(expected)


def test_missing_and_infinite_numbers_have_their_bins_and_survive_saving():
    crosses = Crosses(((Part(0), Part(1, np.array([0, 1], np.float32))),))
    values = np.array([np.nan, -np.inf, -1, 0, 0.5, 1, np.inf], np.float32)
    rows = Rows(np.column_stack([values, values]), np.ones((7, 1), np.uint64))
    keys = Crosses.from_arrays(crosses.arrays()).keys(rows)
    assert np.array_equal(keys, crosses.keys(rows))
    assert [keys[:, 1].tolist().index(key) for key in keys[:, 1]] == [0, 1, 1, 3, 3, 5, 5]


def test_a_training_row_does_not_see_its_own_label_through_a_cross():
    table = timetable()
    changed = with_rows(table, target=table.rows.target + 0.5 * (np.arange(20_000) == 0))
    crosses = find_crosses(table, 1)
    encoders = (CategoryEncoder.fit(crosses.table(one)) for one in (table, changed))
    before, after = (encoder.transform(crosses.keys(table.rows), 0) for encoder in encoders)
    assert np.array_equal(before[0], after[0])
    assert np.abs(before - after)[:, -2].max() > 0.01  # the others of its cell do
    assert not Preprocessor.fit(table, table.rows, "published", 0, most_crosses=1).crosses.each


@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("lightgbm", {"n_estimators": 40}),
        ("catboost", {"n_estimators": 20, "learning_rate": 0.3, "depth": 3}),
        ("forest", {"n_trees": 32, "depth": 3, "max_steps": 200, "learning_rate": 0.05}),
        ("sklearn.linear_model:Ridge", {}),
    ],
)
def test_every_model_can_have_them(name, params, tmp_path):
    train, valid = timetable(), timetable(2000, seed=1)
    plain, crossed = (build(name, SCHEMA, params, encoding=e) for e in ("leak-free", "crossed"))
    for model in plain, crossed:
        model.fit(train, valid, Monitor())
    assert score(crossed, valid) < 0.25 * score(plain, valid)
    crossed.save(tmp_path)
    loaded = type(crossed).load(tmp_path, crossed.setup)
    assert np.array_equal(loaded.predict(valid.rows), crossed.predict(valid.rows))
