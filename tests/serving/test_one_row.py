"""A row on its own takes short cuts, and must be read as it is among other rows."""

import warnings
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

import qfbench
from qfbench.data.read.options import LONGEST_CELL
from qfbench.data.store.reader import open_dataset
from qfbench.serving.frames import ColumnPlaces
from qfbench.serving.loading import read_frame
from tests.data.read.tables import as_predicted
from tests.runs.trained import trained_on_houses  # noqa: F401

# ruff: noqa: F811

#: What the columns hold in training. The first and the last have too many values to list them.
TRAINED = {
    "id": [f"u{n}" for n in range(100)],
    "word": ["red", "sky blue", "Zürich", "None", "12", "true"],
    "answer": ["Yes", "Yes", "yes", "No"],
    "grade": ["1", "2.5", "1000"],
    "member": ["TRUE", "FALSE"],
    "postcode": [f"{n:05}" for n in range(950, 1050)],
}
TEXTS = [
    *("u7", "red", " red", "red\t", "red\n", "sky blue", "sky\u00a0blue", "Zu\u0308rich", "yes"),
    *("12", "12.0", "-12.00", "12.5", "012", "00999", "999", "1e3", "1", "0", "1.0", "2.50"),
    *("true", "TRUE", "False", "None", "NA", "N/A", "?", "-999", "", " ", "a\r\nb", None),
    *("Zürich", "-0", "+1", "١٢", "²", "a.0", "\ufeffred", "x" * 2000, "9" * 50),
]
COLUMNS = [
    *(pd.Series(TEXTS, dtype=dtype) for dtype in (object, "string", "category")),
    pd.Series([1, 0, 12, 999, 1000, -999, -5, 12345, 2**62 + 1]),
    pd.Series([1, None, 999], dtype="Int16"),
    pd.Series([1.0, -0.0, 2.5, 0.1, 999, 1e20, np.inf, np.nan]),
    pd.Series([0.1, 2.5], dtype="float32"),
    pd.Series([True, False, None]),
    pd.Series([Decimal("2.50"), Decimal("1.00")]),
    pd.Series(pd.to_datetime(["2024-01-31", None])),
]


@pytest.fixture
def trained():
    return pd.DataFrame({name: np.resize(texts, 600) for name, texts in TRAINED.items()})


def assert_alone_as_together(keys_of):
    for column in COLUMNS:
        frame = pd.DataFrame(dict.fromkeys(TRAINED, column))
        alone = [keys_of(frame[row : row + 1]) for row in range(len(frame))]
        assert np.vstack(alone).tolist() == keys_of(frame).tolist(), column


def test_a_run_reads_a_category_alone_as_among_others(trained, cli, tmp_path):
    trained.assign(y=np.arange(600) / 7).to_csv("t.csv", index=False)
    flags = [f"--categorical={name}" for name in TRAINED]
    assert cli("import", "t.csv", "--name=t", "--target=y", "--missing=-999", *flags).code == 0
    dataset = open_dataset(tmp_path / "datasets", "t")
    assert_alone_as_together(lambda frame: as_predicted(read_frame(frame), dataset)[1])


def test_an_estimator_reads_a_category_alone_as_among_others(trained):
    places = ColumnPlaces.of(trained.astype("category"))
    assert_alone_as_together(lambda frame: places.read(frame, slice(None)).keys)


def test_rows_are_predicted_alone_as_together(trained_on_houses):
    run = qfbench.load_run(trained_on_houses.folder)
    path = trained_on_houses.folder.parents[2] / "houses.csv"
    typed = pd.read_csv(path, parse_dates=["sold", "seen at"], nrows=20)[run.feature_names_in_]
    typed = typed.mask(np.eye(*typed.shape, dtype=bool))
    for rows in typed, typed.convert_dtypes(), typed.to_numpy(), pd.read_csv(path, dtype=str)[:20]:
        with warnings.catch_warnings(action="error"):
            alone = [run.predict_proba(rows[row : row + 1]) for row in range(len(rows))]
        assert np.array_equal(np.vstack(alone), run.predict_proba(rows))


@pytest.mark.parametrize(
    ("cell", "told"),
    [
        ({"rooms": "many"}, "'many' in column 'rooms' is not a number"),
        ({"rooms": pd.Timestamp(2024, 1, 31)}, "column 'rooms' is not a number"),
        ({"sold": 45000}, "column 'sold' is not a date"),
        ({"sold": pd.Timestamp(2024, 1, 31, tz="UTC")}, "'sold' has times with a zone"),
        ({"city": "x" + " " * LONGEST_CELL}, "past the limit"),
        ({"city": [[1, 2]]}, "'city' of the data frame holds list"),
    ],
)
def test_a_bad_cell_is_refused_in_one_row(cell, told, trained_on_houses):
    run = qfbench.load_run(trained_on_houses.folder)
    row = pd.read_csv(trained_on_houses.folder.parents[2] / "houses.csv", nrows=1)
    with pytest.raises(ValueError, match=told):
        run.predict(row.assign(**cell))


def test_blank_columns_of_several_rows_are_named(trained_on_houses):
    run = qfbench.load_run(trained_on_houses.folder)
    rows = pd.read_csv(trained_on_houses.folder.parents[2] / "houses.csv", nrows=2)
    with pytest.warns(UserWarning, match="every value is missing in 'city', 'rooms'$"):
        run.predict(rows.assign(rooms=np.nan, city=[" ", None], sold="NA"))
