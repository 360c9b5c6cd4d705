"""What a column's cells are taken to mean, and when the user is asked instead."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qfbench.data.read import delimited
from qfbench.data.store.reader import open_dataset
from qfbench.task.columns import category_keys
from tests.data.read.tables import as_predicted, column_file, refusal, save, stored

NAN = np.nan


@pytest.fixture
def read(run_import, tmp_path):
    """Import a column, repeated to make enough rows, and return what the store holds for it."""

    def values(cells, *flags, separator=",", feature="x"):
        outcome = run_import(
            column_file(tmp_path / "t.csv", cells * 5, separator), "--force", *flags
        )
        assert outcome.code == 0, outcome.err
        return stored(tmp_path)[feature][: len(cells)].tolist()

    return values


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234", "12,34,567"], [1234.5, 1234, 1234567]),
        (["1.234", "2,5", "1.000.000"], [1234, 2.5, 1e6]),
        (["1.234", "2.500"], [1.234, 2.5]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1'234.5", "1 234"], [1234.5, 1234]),
        (["−3", "(4)", "5-", "+6", "７"], [-3, -4, -5, 6, 7]),
        (["$1,200.50", "-$3", "($4)", "0"], [1200.5, -3, -4, 0]),
        (["45%", "7.5 %"], [0.45, 0.075]),
        (["EUR 6,50", "-EUR 1,5"], [6.5, -1.5]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (
            ["inf", "-Infinity", "1e300", "NA", "#DIV/0!", ".5"],
            [np.inf, -np.inf, np.inf, NAN, NAN, 0.5],
        ),
        (["TRUE", "false", ""], [1, 0, NAN]),
    ],
)
def test_numbers(read, cells, values):
    np.testing.assert_array_equal(np.float32(read(cells)), np.float32(values))


@pytest.mark.parametrize(
    ("cell", "separator", "point", "comma"),
    [("1.234", ";", 1.234, 1234), ("1,234", ",", 1234, 1.234), ("1,234", "\t", 1234, 1.234)],
)
def test_an_ambiguous_mark_is_asked_about(
    read, run_import, tmp_path, cell, separator, point, comma
):
    message = refusal(run_import(column_file(tmp_path / "t.csv", ["7", cell] * 5, separator)))
    assert f"line 3: '{cell}' in column 'x'" in message and "--decimal" in message
    for mark, value in (("point", point), ("comma", comma)):
        assert read([cell], "--decimal", mark, separator=separator) == pytest.approx([value])


def test_the_last_cell_of_a_file_can_settle_the_first(run_import, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 100)
    assert run_import(column_file(tmp_path / "t.csv", ["1.234"] * 60 + ["0,5"], ";")).code == 0
    assert stored(tmp_path).x[0] == 1234


def test_late_text_among_numbers_is_named_and_each_cure_works(run_import, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 100)
    path = column_file(tmp_path / "t.csv", [*range(30), *range(30), "unknown"])
    assert "line 62: 'unknown' in column 'x' is not a number" in refusal(run_import(path))
    for flags in (["--missing", "unknown"], ["--numeric", "x"]):
        assert run_import(path, "--force", *flags).code == 0
        np.testing.assert_array_equal(stored(tmp_path).x, [*range(30), *range(30), NAN])
    assert run_import(path, "--force", "--categorical", "x").code == 0
    assert stored(tmp_path).x.tolist()[-2:] == ["29", "unknown"]


@pytest.mark.parametrize(
    ("cells", "odd"),
    [(["1.5", "2.5"], "3,5"), (["1 kg", "2 kg"], "3 lb"), (["2024-01-31"] * 2, "2024-02-30")],
)
def test_a_cell_unlike_the_others_is_refused(run_import, tmp_path, cells, odd):
    path = column_file(tmp_path / "t.csv", [*cells * 5, odd])
    assert f"line 12: '{odd}'" in refusal(run_import(path))


def test_a_column_of_numbers_and_text_is_categories_with_a_warning(run_import, tmp_path):
    outcome = run_import(column_file(tmp_path / "t.csv", ["1", "2", "many", "few"] * 3))
    assert "warning: column 'x' holds numbers and text" in outcome.err
    assert stored(tmp_path).x.tolist()[:3] == ["1", "2", "many"]


def test_a_number_can_stand_for_a_missing_value(read):
    np.testing.assert_array_equal(read(["-999", "-999.0", "4"], "--missing=-999"), [NAN, NAN, 4])


@pytest.mark.parametrize(
    ("cells", "flags", "values"),
    [
        (["NA", "US", "DE"], [], ["NA", "US", "DE"]),
        (["NA", "US", "DE"], ["--missing", "NA"], [None, "US", "DE"]),
        (["NA", "red", "N/A"], [], [None, "red", None]),
        (["NA", "red", "N/A"], ["--not-missing", "N/A"], [None, "red", "N/A"]),
        (["NA", "Europe", ""], [], ["NA", "Europe", None]),
        (["None", "brick", "-"], [], ["None", "brick", "-"]),
        (["007", "7", "70"], [], ["007", "7", "70"]),
        (["2-door", "4-door"], [], ["2-door", "4-door"]),
        (["1.2.10", "1.2.11"], [], ["1.2.10", "1.2.11"]),
        (["1.50", "1.5", "1e3", "-0"], ["--categorical", "x"], ["1.5", "1.5", "1000", "0"]),
        ([str(2**64 - 1), str(2**64 - 2)], [], [str(2**64 - 1), str(2**64 - 2)]),
    ],
)
def test_categories(read, cells, flags, values):
    assert [None if pd.isna(value) else value for value in read(cells, *flags)] == values


def test_numeric_overrules_leading_zeros(read):
    assert read(["007", "12"], "--numeric", "x") == [7, 12]


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("2024-01-31T23:30:00-02:00", "2024-02-01 01:30"),
        ("2024-01-31 23:30:00 UTC", "2024-01-31 23:30"),
        ("31/01/2024 23:30 +05:30", "2024-01-31 18:00"),
        ("1/31/24 12:15 AM", "2024-01-31 00:15"),
        ("Wednesday, January 31st, 2024", "2024-01-31"),
        ("30 Sept 1969", "1969-09-30"),
        ("2024/1/5", "2024-01-05"),
        ("2024-03", "2024-03-01"),
    ],
)
def test_dates(read, cell, moment):
    days = pd.Timestamp(moment).timestamp() / 86_400
    assert read([cell], feature="x (days)") == [np.float32(days)]


def test_times_of_day_are_hours(read):
    assert read(["7:30", "11:15 pm"], feature="x (hour)") == [7.5, 23.25]


def test_an_ambiguous_date_is_asked_about(read, run_import, tmp_path):
    cells = ["01/01/2024", "01/02/2024"]
    message = refusal(run_import(column_file(tmp_path / "t.csv", cells * 5)))
    assert "line 3: the date '01/02/2024'" in message and "--date-order dmy" in message
    assert read(cells, "--date-order", "dmy", feature="x (month)") == [1, 2]
    assert read(cells, "--date-order", "mdy", feature="x (month)") == [1, 1]


def test_one_slip_does_not_overrule_the_order_that_was_asked_for(run_import, tmp_path):
    path = column_file(tmp_path / "t.csv", ["01/02/2024"] * 9 + ["13/02/2024"])
    assert "line 11: '13/02/2024'" in refusal(run_import(path, "--date-order", "mdy"))


@pytest.mark.parametrize(
    ("imported", "flags", "later"),
    [
        (["1", "2"], ["--categorical", "x"], pa.array([1.0, 2.0])),
        (
            ["1.0", "2.5"],
            ["--categorical", "x"],
            pa.array([decimal.Decimal(1), decimal.Decimal("2.50")]),
        ),
        (["0.1", "0.2"], ["--categorical", "x"], pa.array([0.1, 0.2], pa.float32())),
        (["True", "FALSE"], ["--categorical", "x"], pa.array([True, False])),
        (["true", "false"], ["--categorical", "x"], pa.array([1, 0])),
        (["01234", "90210"], [], pa.array([1234, 90210])),
        (["7", "b", "c"], [], pa.array(["7.0", " b", "c"]).dictionary_encode()),
        ([str(2**64 - 1), str(2**63 + 1)], [], pa.array([2**64 - 1, 2**63 + 1], pa.uint64())),
        (["31/01/2024"], ["--categorical", "x"], pa.array([datetime.datetime(2024, 1, 31)])),
    ],
)
def test_a_category_keeps_its_key_in_another_format(read, tmp_path, imported, flags, later):
    wanted = category_keys(read(imported, *flags))
    pq.write_table(pa.table({"filler": [0] * len(later), "X": later}), tmp_path / "later")
    _, keys = as_predicted(tmp_path / "later", open_dataset(tmp_path / "datasets", "t"))
    assert keys[:, 0].tolist() == wanted.tolist() and len(set(wanted)) == len(imported)


def test_a_later_file_that_leaves_it_open_is_read_like_the_first(read, tmp_path):
    read(["31/01/2024"], feature="x (day)")
    later = save(tmp_path / "later", "x,filler\n01/02/2024,0\n")
    dataset = open_dataset(tmp_path / "datasets", "t")
    month = dataset.schema.numeric.index("x (month)")
    assert as_predicted(later, dataset)[0][0, month] == 2
    assert as_predicted(later, dataset, date_order="mdy")[0][0, month] == 1


def test_a_later_file_in_another_dialect_is_not_read_like_the_first(read, tmp_path):
    read(["2,5"], separator=";")
    dataset = open_dataset(tmp_path / "datasets", "t")
    for text, value in (("x;filler\n1.250;0\n", 1250), ("x,filler\n1.250,0\n", 1.25)):
        assert as_predicted(save(tmp_path / "later", text), dataset)[0][0, 0] == value
    with pytest.raises(ValueError, match="--decimal"):
        as_predicted(save(tmp_path / "later", "x\tfiller\n1.250\t0\n"), dataset)
