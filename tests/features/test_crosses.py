"""Crosses of columns: which are found, what they are worth, and that they leak no label."""

from dataclasses import replace

import numpy as np
import pytest

from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.features.cross_search import _Search
from qfbench.features.crosses import Crosses, Part
from qfbench.features.encoder import Encoder
from qfbench.features.plan import FeaturePlan
from qfbench.features.residuals import Partition, Residuals
from qfbench.features.units import Units
from tests.features.tables import SCHEMA, keys_of, timetable
from tests.models.tables import Recorder, build, score, with_rows


def names(table, most=16, valid=None, monitor=None):
    found = FeaturePlan.make(table, valid, "leak-free", most, monitor).crosses.each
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


@pytest.mark.parametrize("n_groups", [None, 40, 2000])
def test_guesses_and_their_gain_against_leaving_each_unit_out_by_hand(n_groups):
    random = np.random.default_rng(0)
    group = np.sort(random.integers(0, n_groups, 3000)) if n_groups else np.arange(3000)
    rows = replace(timetable(3000).rows, weight=random.exponential(size=3000), group=group)
    weights, signal = rows.weight / rows.weight.mean(), rows.target / np.abs(rows.target).max()
    signal = signal - np.average(signal, weights=weights)
    others = (rows.keys[:, None, ::2] == rows.keys[:, ::2]).all(2) & (group[:, None] != group)
    guesses = others @ (weights * signal) / (others @ weights + 5)

    residuals = Residuals(SCHEMA, rows, None, Units(by_group=bool(n_groups)))
    cells = Partition.of((Part(0), Part(2)), residuals.rows)
    assert residuals.guesses(cells)[:, 0] == pytest.approx(guesses)
    gain = (weights * guesses @ signal) ** 2 / (weights * guesses @ guesses)
    first, second = (Partition.of(part, residuals.rows) for part in [(Part(0),), (Part(2),)])
    search = _Search(SCHEMA, residuals, bool, n_threads=2)
    assert search._gains([cells, cells]) == pytest.approx([gain, gain])
    assert search._gains([second], within=first) == pytest.approx([gain])


def test_a_cross_is_kept_only_if_it_predicts_the_validation_rows_too():
    train, valid = timetable(), timetable(4000, seed=1)
    assert names(train, 1, valid) == [{"from", "to", "hour in 4 bins"}]
    assert not names(train, 1, with_rows(valid, target=valid.rows.target[::-1]))


def test_a_code_that_only_names_the_groups_is_not_taken_for_one():
    group = np.random.default_rng(0).integers(0, 300, 20_000)
    target = np.random.default_rng(1).standard_normal(300)[group]
    rows = Rows(group.astype(np.float32)[:, None], np.empty((20_000, 0), np.uint64), target)
    table = MemoryTable(Schema("regression", ("code",)), rows)
    assert names(table) and not names(with_rows(table, group=group))


def test_a_coarser_pair_of_ids_is_kept_beside_a_finer_one():
    random = np.random.default_rng(0)
    buyer, item = random.integers(0, 40, (2, 20_000))
    target = (
        random.normal(size=(40, 40))[buyer, item] + random.normal(size=(40, 8))[buyer, item // 5]
    )
    rows = Rows(np.empty((20_000, 0), np.float32), keys_of(buyer, item, item // 5), target)
    table = MemoryTable(Schema("regression", (), ("buyer", "item", "kind")), rows)
    assert names(table) == [{"buyer", "item"}, {"buyer", "kind"}]


class Ticking(Monitor):
    """A second passes each time that it is asked."""

    def __init__(self, seconds):
        self.left, self.was_cut = seconds, False

    def cut_by_time(self):
        self.was_cut = True

    def seconds_left(self):
        self.left -= 1
        return max(0, self.left)


def test_the_search_ends_with_its_share_of_the_time_and_keeps_what_it_has():
    table, unhurried = timetable(), Ticking(10**6)
    whole, counts = names(table, monitor=unhurried), []
    needed = 10**6 - unhurried.left
    for limit in needed // 2, 4 * needed:
        found = names(table, monitor=(monitor := Ticking(limit)))
        assert found == whole[: len(found)] and monitor.left >= 0.8 * limit - 4
        counts.append(len(found))
    assert counts[0] < counts[1] and monitor.was_cut and not unhurried.was_cut


def test_the_search_can_be_interrupted():
    with pytest.raises(Interrupted):
        names(timetable(), monitor=Recorder(interrupt_after=0))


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
    plan = FeaturePlan.make(table, None, "leak-free", 1)
    encoders = (Encoder.fit(one, plan) for one in (table, changed))
    before, after = (encoder.transform(plan.apply(table.rows), 0) for encoder in encoders)
    assert np.array_equal(before[0], after[0])
    assert np.abs(before - after)[:, -2].max() > 0.01  # the others of its cell do
    assert not FeaturePlan.make(table, None, "published", 1).crosses.each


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


def test_the_crosses_do_not_depend_on_the_threads():
    plans = [FeaturePlan.make(timetable(), None, "crossed", n_threads=n) for n in (1, 3)]
    one, three = (plan.crosses.schema(SCHEMA).categorical for plan in plans)
    assert one == three != SCHEMA.categorical


@pytest.mark.parametrize("n_values", [3, 1000])  # 1000 ** 8 is past 64 bits
def test_joining_single_columns_gives_the_cells_of_their_cross(n_values):
    random = np.random.default_rng(0)
    keys = random.integers(0, n_values, (2000, 8), np.uint64)[random.integers(0, 2000, 5000)]
    rows = Rows(np.empty((5000, 0), np.float32), keys, random.random(5000))
    schema, cross = Schema("regression", (), tuple("abcdefgh")), tuple(map(Part, range(8)))
    search = _Search(schema, Residuals(schema, rows, None, Units()), bool, n_threads=1)
    search._singles = [Partition.of((part,), rows) for part in cross]
    codes = np.column_stack([single.codes for single in search._singles])
    _, expected = np.unique(codes, axis=0, return_inverse=True)
    assert np.array_equal(search._joined(cross).codes, expected.ravel())
