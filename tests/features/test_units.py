"""Units: that none sees its own labels, what each sees instead, and finding undeclared ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema, chunks
from qfbench.features.crosses import Crosses, Part
from qfbench.features.encoder import Encoder
from qfbench.features.plan import FeaturePlan
from qfbench.features.target_encoding import SMOOTHING
from qfbench.features.units import Units, search
from qfbench.models.base import Setup
from qfbench.models.features import Features
from tests.features.tables import in_groups, in_time, keys_of, undeclared
from tests.models.tables import generated, splits, with_rows

KINDS = {"groups": {"time": None}, "times": {"group": None}, "both": {}}


def visits(kind, n_classes=0):
    """Visits of 150 patients on 40 days, with a doctor for each patient and a drug for each row."""
    random = np.random.default_rng(0)
    patient, day = random.integers(0, 150, 3000), random.integers(0, 40, 3000)
    target = random.integers(0, n_classes, 3000) if n_classes else random.normal(size=3000)
    keys, weight = keys_of(patient % 100, random.zipf(1.2, 3000)), random.uniform(0.5, 2, 3000)
    numeric = random.random((3000, 1), np.float32)
    rows = Rows(numeric, keys, target.astype(float), weight, patient, day.astype(float))
    task = {0: "regression", 2: "binary"}.get(n_classes, "multiclass")
    schema = Schema(task, ("x",), ("doctor", "drug"), tuple(map(str, range(n_classes))))
    return MemoryTable(schema, replace(rows, **KINDS[kind]), 700)


def units_of(train, valid=None):
    return FeaturePlan.make(train, valid, "leak-free").units


def training_matrix(table, valid=None, **options):
    features = Features.fit(table, Setup(table.schema), valid, **options)
    return np.vstack([features.of(rows, first) for first, rows in chunks(table)])


def relabelled(table, rows):
    target, n_classes = table.rows.target, table.schema.n_classes
    return with_rows(table, target=np.where(rows, (target + 1) % (n_classes or 1e9), target))


@pytest.mark.parametrize("n_classes", [0, 2, 12])
@pytest.mark.parametrize("kind", KINDS)
def test_changing_a_units_labels_changes_none_of_its_features(kind, n_classes):
    table = visits(kind, n_classes)
    units, rows = units_of(table), table.rows
    plan = FeaturePlan(units, crosses=Crosses(((Part(0), Part(0, np.float32([0.5]))),)))
    each = [rows.group == patient for patient in (3, 77) if kind != "times"]
    each += [units.periods(rows) == period for period in (0, 1, 6) if kind != "groups"]
    before = training_matrix(table, plan=plan)
    for own in each:
        after = training_matrix(relabelled(table, own), plan=plan)
        assert np.array_equal(after[own], before[own]) and not np.array_equal(after, before)


@pytest.mark.parametrize("kind", KINDS)
def test_nor_does_a_unit_count_its_own_rows_even_past_the_bound_on_ids(kind, monkeypatch):
    monkeypatch.setattr("qfbench.features.encoder.MOST_CELLS", 1)
    random, table = np.random.default_rng(1), visits(kind)
    own = table.rows.time == 39 if kind == "times" else table.rows.group == 3
    ids = np.where(own, -1, random.integers(0, 4000, 3000))
    encoder = Encoder.fit(
        table := with_rows(table, keys=keys_of(ids, ids)), FeaturePlan(units_of(table))
    )
    counts = [at for at, name in enumerate(encoder.names) if name.endswith("count)")]
    assert len(encoder.known_keys(0)) < len(set(ids))
    assert not encoder.transform(table.rows, 0)[own][:, counts].any()
    assert encoder.transform(table.rows)[own][:, counts].all()


def smoothed(seen, ids, weights=1.0, prior_of=None):
    """The means and log counts of `ids` among the rows `seen`, by pandas."""
    prior_of = seen if prior_of is None else prior_of
    terms = seen[["one", "w", "wy"]].mul(weights, axis=0)
    sums = terms.groupby(seen.id).sum().reindex(ids, fill_value=0)
    sums[seen.id.value_counts().reindex(ids, fill_value=0).to_numpy() < 2] = 0
    pull, prior = SMOOTHING * seen.attrs["mean weight"], prior_of.wy.sum() / prior_of.w.sum()
    return np.column_stack([(sums.wy + pull * prior) / (sums.w + pull), sums.one])


def frame_of(rows):
    frame = pd.DataFrame({"id": rows.keys[:, 1], "one": 1.0, "w": rows.weight})
    frame = frame.assign(wy=rows.weight * rows.target)
    frame.attrs["mean weight"] = rows.weight.mean()
    return frame


def test_a_group_gets_the_means_and_counts_of_the_other_folds():
    table, units = visits("groups"), Units(by_group=True)
    encoder, frame = Encoder.fit(table, FeaturePlan(units)), frame_of(table.rows)
    found = encoder.transform(table.rows, 0)[:, 2:]
    folds = units.folds(table.rows, 0, np.uint64(encoder.arrays()["salt"][0]))
    assert (pd.Series(folds).groupby(table.rows.group).nunique() == 1).all()
    for fold in range(5):
        means, counts = smoothed(frame[folds != fold], frame.id[folds == fold], 5 / 4).T
        expected = np.column_stack([means, np.log1p(counts)])
        np.testing.assert_allclose(found[folds == fold], expected, atol=1e-5)


def test_a_period_gets_those_of_the_earlier_ones_and_a_new_row_those_of_all():
    table = visits("times")
    units, frame = units_of(table), frame_of(table.rows)
    encoder, periods = Encoder.fit(table, FeaturePlan(units)), units.periods(table.rows)
    outputs = "target mean", "count", "recent target mean", "recent count"
    assert encoder.names[4:] == [f"drug ({output})" for output in outputs]
    assert np.array_equal(periods, np.digitize(table.rows.time, units.period_starts))
    assert np.bincount(periods) == pytest.approx([3000 / 8] * 8, rel=0.25)
    readers = units.readers(table.rows, 0, np.uint64(encoder.arrays()["salt"][0]))
    assert set(readers[periods == 7]) == {4, 5, 6, 7} and set(readers[periods == 2]) == {1, 2}
    assert np.array_equal(readers == 0, periods == 0)
    for n_seen in range(9):
        own, earlier = readers == n_seen % 8, periods < n_seen
        found = encoder.transform(table.rows, 0 if n_seen < 8 else None)[own, 4:]
        prior_of = frame[earlier] if n_seen else frame[~own]
        for outputs, decay in (found[:, :2], 1.0), (found[:, 2:], 0.5 ** (1 / 1.2)):
            scale = (decay ** np.arange(8)).sum() / ((decay ** np.arange(n_seen)).sum() or 1)
            weights = scale * decay ** (n_seen - 1 - periods[earlier])
            means, counts = smoothed(frame[earlier], frame.id[own], weights, prior_of).T
            np.testing.assert_allclose(outputs, np.c_[means, np.log1p(counts)], atol=1e-5)


def test_a_group_that_lasts_into_the_validation_rows_may_see_its_own_past():
    table = visits("both")
    assert not units_of(table, table).by_group
    assert units_of(table, with_rows(table, group=table.rows.group + 1000)).by_group


def test_that_is_judged_by_all_training_rows_and_not_by_a_sample(monkeypatch):
    monkeypatch.setattr("qfbench.features.plan._JUDGED_ROWS", 100)
    monkeypatch.setattr("qfbench.features.plan._LEAST_SAMPLE_ROWS", 100)
    table = with_rows(visits("both"), group=np.arange(3000))
    assert not units_of(table, with_rows(table, group=np.arange(3000)[::-1])).by_group


def test_a_new_row_of_a_known_group_is_encoded_as_the_training_rows_were():
    table = visits("groups")
    table = with_rows(table, keys=keys_of(table.rows.group, table.rows.group % 50))
    encoder = Encoder.fit(table, FeaturePlan(units_of(table)))
    new, train = encoder.transform(table.rows), encoder.transform(table.rows, 0)
    assert (
        train[:, 0].min() < new[0, 0] < train[:, 0].max() and not np.ptp(new[:, :2], axis=0).any()
    )
    assert np.ptp(new[:, 2]) > 0


def numbered(tables):
    """With a first column that counts the rows through all splits."""
    start, schema = 0, replace(tables[0].schema, numeric=("row", *tables[0].schema.numeric))
    for rows in (table.rows for table in tables):
        numbers = np.arange(start, start := start + len(rows), dtype=np.float32)
        yield undeclared(MemoryTable(schema, replace(rows, numeric=np.c_[numbers, rows.numeric])))


def test_a_row_number_is_the_time_only_if_other_columns_change_with_it():
    assert units_of(*numbered(in_groups()[:2])).by_row
    assert units_of(*numbered(in_groups("number")[:2])).group_columns == (3,)
    tables = [replace(one, rows=one.rows.take(one.rows.group.argsort())) for one in in_groups("id")]
    assert units_of(*numbered(tables[:2])).time_column == 0


def test_a_few_validation_rows_show_no_time():
    train, valid, _ = map(undeclared, in_time())
    assert not units_of(train, replace(valid, rows=valid.rows.take(slice(3)))).by_time


def test_one_moment_makes_no_periods():
    assert units_of(with_rows(visits("times"), time=np.ones(3000))).by_row
    assert units_of(with_rows(visits("both"), time=np.ones(3000))).by_group


@pytest.mark.parametrize("extra", ["number", "id"])
def test_undeclared_groups_are_found_from_a_column_that_is_constant_in_each(extra):
    train, valid, _ = in_groups(extra)
    units = units_of(undeclared(train), undeclared(valid))
    found = units.declared(undeclared(train).rows).group
    assert len(set(zip(found, train.rows.group, strict=True))) == len(set(found)) == 360


def test_they_are_found_from_several_columns_that_name_no_group_alone():
    random, tables = np.random.default_rng(0), in_groups()
    codes = random.integers(0, 150, (600, 3))
    schema = replace(tables[0].schema, categorical=("colour", "town", "job", "school"))
    train, valid, _ = (
        MemoryTable(schema, replace(rows, keys=np.c_[rows.keys, keys_of(*codes[rows.group].T)]))
        for rows in (table.rows for table in tables)
    )
    own = train.rows.group == train.rows.group[0]
    train, valid = undeclared(train), undeclared(valid)
    plan = FeaturePlan(units_of(train, valid))
    before, after = (training_matrix(one, plan=plan) for one in (train, relabelled(train, own)))
    assert np.array_equal(after[own], before[own]) and not np.array_equal(after, before)


def test_an_undeclared_time_is_found_and_gives_the_same_features():
    train, valid, _ = in_time()
    plan = FeaturePlan.make(undeclared(train), undeclared(valid), "leak-free")
    assert plan.note(train.schema) == "took 'day' for the time"
    expected = training_matrix(train, valid)
    assert np.array_equal(training_matrix(undeclared(train), undeclared(valid)), expected)


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
@pytest.mark.parametrize("n_rows", [6, 60, 6000])
def test_independent_rows_keep_their_features(task, n_rows):
    for seed in range(2, 7):
        train, valid = generated(task, n_rows, seed=seed), splits(task, n_rows)[1]
        assert np.array_equal(training_matrix(train, valid), training_matrix(train))


def test_the_published_encoding_knows_no_units():
    train, valid, _ = in_groups("number")
    plan = FeaturePlan.make(train, valid, "published")
    assert plan.units.by_row and not plan.coarsening.blank


def test_features_in_time_survive_saving(tmp_path):
    train, valid, test = map(undeclared, in_time())
    features = Features.fit(train, Setup(train.schema), valid)
    features.save(tmp_path)
    loaded = Features.load(tmp_path, train.schema)
    assert np.array_equal(loaded.of(test.rows), features.of(test.rows))
    assert np.array_equal(loaded.of(train.rows, 0), features.of(train.rows, 0))


class OutOfTime(Monitor):
    def seconds_left(self):
        return 0.0


def test_an_encoder_that_runs_late_uses_the_chunks_that_it_has_counted():
    table = visits("groups")
    units, first = Units(by_group=True), replace(table, rows=table.rows.take(slice(700)))
    late = Encoder.fit(table, FeaturePlan(units), monitor=OutOfTime())
    expected = Encoder.fit(first, FeaturePlan(units)).transform(table.rows, 0)
    assert np.array_equal(late.transform(table.rows, 0), expected)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("n_known", [0, 1, 2, 7, 64, 1001])
def test_a_search_for_many_values_agrees_with_numpy(n_known, side):
    random = np.random.default_rng(0)
    known, values = np.sort(random.integers(0, 500, n_known)), random.integers(-5, 505, 5000)
    assert np.array_equal(search(known, values, side), known.searchsorted(values, side))
