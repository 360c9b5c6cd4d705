"""`import` and the estimators against the values that each column was made from."""

import datetime as dt
from dataclasses import replace
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from qfbench.serving.frames import ColumnPlaces
from qfbench.task.columns import category_keys, from_pandas, kind_of
from tests.data.read.tables import stored

NAN = np.nan
NOON = pd.Series(pd.to_datetime(["1970-01-02 12:00", "1969-12-31 12:00", None]))
SPANS = [dt.timedelta(days=1), dt.timedelta(hours=6), None]

#: A column, its kind, and the numbers that it stands for. Dates are in days, durations in seconds.
NUMERIC = {
    "bool": (pd.Series([True, False, True]), "booleans", [1, 0, 1]),
    "nullable bool": (pd.Series([True, False, None], dtype="boolean"), "booleans", [1, 0, NAN]),
    "nullable int": (pd.Series([1, 2, None], dtype="Int64"), "numbers", [1, 2, NAN]),
    "float16": (pd.Series([0.5, 2, NAN], dtype="float16"), "numbers", [0.5, 2, NAN]),
    "object numbers": (pd.Series([1, 2.5, None], dtype=object), "numbers", [1, 2.5, NAN]),
    "decimal": (pd.Series([Decimal("1.10"), Decimal("2.25"), None]), "numbers", [1.1, 2.25, NAN]),
    "whole decimal": (pd.Series([Decimal(1), Decimal(2), None]), "numbers", [1, 2, NAN]),
    "datetime": (NOON, "dates", [1.5, -0.5, NAN]),
    "datetime in seconds": (NOON.astype("datetime64[s]"), "dates", [1.5, -0.5, NAN]),
    "datetime with zone": (NOON.dt.tz_localize("Etc/GMT-6"), "dates", [1.25, -0.75, NAN]),
    "date": (pd.Series([dt.date(1970, 1, 3), dt.date(1971, 1, 1), None]), "dates", [2, 365, NAN]),
    "timedelta": (pd.Series(SPANS), "durations", [86_400, 21_600, NAN]),
    "object timedelta": (pd.Series(SPANS, dtype=object), "durations", [86_400, 21_600, NAN]),
}
#: A column, and its categories.
CATEGORICAL = {
    "string": (pd.Series(["a", "b"], dtype="string"), ["a", "b"]),
    "untidy text": (pd.Series([" a", "TRUE"], dtype=object), ["a", "true"]),
    "category of text": (pd.Series(["a", "b"], dtype="category"), ["a", "b"]),
    "category of numbers": (pd.Series([1.0, 2.5], dtype="category"), ["1", "2.5"]),
}


@pytest.fixture
def imported(cli, tmp_path):
    def first_feature(column):
        frame = pd.DataFrame({"x": pd.concat([column] * 4, ignore_index=True)})
        frame.assign(target=frame.index + 0.5).to_parquet("t.parquet")
        assert cli("import", "t.parquet", "--name", "t", "--target", "target").code == 0
        return stored(tmp_path).iloc[: len(column), 0]

    return first_feature


def as_an_estimator_reads(column):
    frame = pd.DataFrame({"x": column})
    return ColumnPlaces.of(frame).read(frame, slice(None))


@pytest.mark.parametrize(("column", "kind", "numbers"), NUMERIC.values(), ids=NUMERIC)
def test_a_numeric_column(column, kind, numbers, imported):
    assert kind_of(from_pandas(column).type) == kind
    numbers = np.array(numbers, np.float32)
    np.testing.assert_array_equal(as_an_estimator_reads(column).numeric[:, 0], numbers)
    np.testing.assert_array_equal(imported(column), numbers)


@pytest.mark.parametrize(("column", "levels"), CATEGORICAL.values(), ids=CATEGORICAL)
def test_a_categorical_column(column, levels, imported):
    np.testing.assert_array_equal(as_an_estimator_reads(column).keys[:, 0], category_keys(levels))
    assert imported(column).tolist() == levels


@pytest.mark.parametrize(
    ("column", "numbers"),
    [
        (pd.Series([0, 2.5], dtype=pd.SparseDtype(float, 0)), [0, 2.5]),
        (pd.Series([2**60 + 1, 2.5, pd.NA], dtype=object), [2**60, 2.5, NAN]),
        (pd.Series([dt.date(1970, 1, 2), dt.datetime(1970, 1, 2, 12), None]), [1, 1.5, NAN]),
        (pd.Series([np.datetime64("1970-01-02"), None], dtype=object), [1, NAN]),
    ],
    ids=["sparse", "huge integer", "dates with times", "numpy's days"],
)
def test_a_column_that_no_file_could_hold(column, numbers):
    np.testing.assert_array_equal(as_an_estimator_reads(column).numeric[:, 0], numbers)


def test_an_estimator_that_was_fitted_on_days_keeps_them():
    frame = pd.DataFrame({"x": SPANS})
    places = replace(ColumnPlaces.of(frame), duration_unit=86_400)
    np.testing.assert_array_equal(places.read(frame, slice(None)).numeric[:, 0], [1, 0.25, NAN])


def test_a_typed_date_can_stand_for_a_missing_value(cli, tmp_path):
    days = [dt.date(1900, 1, 1), *(dt.date(1970, 1, day) for day in range(1, 10))]
    pd.DataFrame({"x": days, "target": np.arange(10) + 0.5}).to_parquet("t.parquet")
    flags = ("--name", "t", "--target", "target", "--missing", "1900-01-01")
    assert cli("import", "t.parquet", *flags).code == 0
    np.testing.assert_array_equal(stored(tmp_path)["x (days)"], [NAN, *range(9)])
