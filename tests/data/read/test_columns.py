"""No column or class changes its meaning: ids, missing words, mixed cells, times and new rows."""

import uuid
from itertools import cycle, islice

import numpy as np
import pandas as pd
import pytest

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.data.importing.importer import import_table
from qfbench.data.importing.plan import ImportRequest
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.recipe import recipe_of
from qfbench.task.columns import category_keys
from tests.data.read.tables import as_predicted, stored

N = 120
RANDOM = np.random.default_rng(0)
MEASURED = RANDOM.normal(50, 9, N).round(3)


@pytest.fixture
def write(tmp_path):
    """Each column is repeated to the length of the longest. The target counts the rows."""

    def file(columns, name="new.csv"):
        n_rows = max(N, *map(len, columns.values()))
        columns = {"filler": MEASURED, "target": range(n_rows)} | columns
        repeated = {key: list(islice(cycle(x), n_rows)) for key, x in columns.items()}
        frame = pd.DataFrame(repeated)
        save = frame.to_csv if name.endswith(".csv") else frame.to_parquet
        save(tmp_path / name, index=False)
        return tmp_path / name

    return file


@pytest.fixture
def load(write, tmp_path):
    def dataset(columns, name="t.csv", **flags):
        request = ImportRequest("t", "target", {"train": write(columns, name)}, force=True, **flags)
        return import_table(request, tmp_path / "datasets", Progress()).dataset

    return dataset


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_ids_and_free_text_are_left_out_and_measurements_stay(load, write, name):
    random, n = np.random.default_rng(1), 1500
    ids = {
        "counter": np.arange(n),
        "shuffled": random.permutation(3 * n)[:n],
        "with gaps": random.integers(1, 9000, n).cumsum(),
        "user_id": random.integers(10**9, size=n),
        "long": 2**60 + random.permutation(n),
        "padded": [f"{k:06}" for k in range(n)],
        "uuid": [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(n)],
        "mail": [f"p{k % 1450}@example.org" for k in range(n)],
    }
    kept = {
        "price": random.integers(10**7, size=n),
        "sorted": np.sort(random.normal(size=n)),
        "lab": np.where(np.arange(n) % 50, np.nan, 200 + 7 * random.permutation(n) // 20),
        "shop": [f"s{k % (n // 2)}" for k in range(n)],
        "mostly one": [f"c{k}" if k % 3 else "other" for k in range(n)],
    }
    dataset = load(ids | kept | {"review": [f"It broke after {k} days" for k in range(n)]}, name)
    wanted = dict.fromkeys(ids, "an id") | {"review": "free text is not read"}
    assert recipe_of(dataset.manifest).dropped == wanted
    assert len(as_predicted(write(kept), dataset)[0]) == n


@pytest.mark.parametrize(
    "flags", [{"numeric": ("x",)}, {"categorical": ("x",)}, {"keep": ("x",)}, {"time": "x"}]
)
def test_an_id_that_the_user_names_stays(load, flags):
    schema = load({"x": range(N)}, **flags).schema
    assert "x" in schema.numeric + schema.categorical


def test_a_measurement_that_rises_in_a_small_sorted_table_is_no_id(load):
    rising = {"season": range(1900, 1900 + N), "day": range(N), "dose": range(0, 5 * N, 5)}
    rising["sold"] = pd.date_range("2020", periods=N).strftime("%Y%m%d").tolist()
    rising["price index"] = RANDOM.permutation(10**5)[:N]
    assert set(load(rising).schema.numeric) == {"filler", *rising}
    uneven = {"x": np.arange(N) ** 2}
    with pytest.raises(InputError, match="--drop 'x' for an id, or --numeric 'x'"):
        load(uneven)
    assert "x" in load(uneven, numeric=("x",)).schema.numeric


@pytest.mark.parametrize("word", ["None", "NA", "-", "null", "nan", "N/A"])
def test_no_class_is_dropped_unasked(load, word):
    columns = {"x": [word] * 20 + list(MEASURED[20:]), "target": [word, "Mild", "Severe"]}
    with pytest.raises(InputError, match=f"--not-missing='{word}' to keep .* --missing='{word}'"):
        load(columns)
    dataset = load(columns, not_missing=(word,))
    assert set(dataset.schema.classes) == {word, "Mild", "Severe"}
    assert (dataset.manifest.n_rows, dataset.schema.numeric) == (N, ("filler", "x"))
    assert load(columns, options=ReadOptions(missing_values=(word,))).manifest.n_rows == 80


def test_one_none_among_numbers_leaves_a_class_and_a_category_their_name(load):
    grades = ["None", "Mild", "Severe"]
    schema = load({"x": ["None", *MEASURED[1:]], "pain": grades, "target": grades}).schema
    assert set(schema.classes) == set(schema.levels["pain"]) == set(grades)


def test_a_word_among_numbers_merges_no_categories(load, tmp_path):
    load({"x": ["None", *MEASURED[1:]], "pain": ["None", "Mild", ""]})
    assert stored(tmp_path).pain.fillna("gap")[:3].tolist() == ["None", "Mild", "gap"]


def test_case_makes_no_new_class_or_category(load, write):
    answers = ["yes", "Yes", "no", "No", "NO"]
    dataset = load({"x": answers, "gene": ["AA", "Aa", "aa"], "target": answers})
    assert dataset.schema.classes == ("no", "yes") and len(dataset.schema.levels["gene"]) == 3
    keys = as_predicted(write({"x": answers, "gene": ["AA"]}), dataset)[1][:5, 0]
    assert keys.tolist() == category_keys(list(map(str.lower, answers))).tolist()
    classes = load({"target": ["1", "1.0", "TRUE", "true", "5+"]}).schema.classes
    assert classes == ("1", "5+", "true")
    assert load({"target": ["1", "0", "TRUE", "false"]}).schema.classes == ("0", "1")


def test_classes_whose_case_may_matter_are_asked_about(load):
    with pytest.raises(InputError, match="Spell them alike, or pass --task multiclass"):
        load({"target": list("yYnN")})
    assert load({"target": list("yYnN")}, task="multiclass").schema.n_classes == 4


@pytest.mark.parametrize("word", ["unknown", "<5", "not done"])
@pytest.mark.parametrize("n_words", [1, 30, 100])
@pytest.mark.parametrize("name", ["x", "target"])
def test_measurements_with_words_are_never_categories(load, word, n_words, name):
    columns = {name: [word] * n_words + list(MEASURED[n_words:])}
    with pytest.raises(InputError, match=f"--missing '{word}'"):
        load(columns)
    schema = load(columns, options=ReadOptions(missing_values=(word,))).schema
    assert (schema.task, schema.categorical) == ("regression", ())


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_few_values_are_categories_in_any_file(load, name):
    sizes = ["1", "2", "3", "4", "1", "2", "5+"]
    schema = load({"x": sizes, "target": sizes}, name).schema
    assert set(schema.levels["x"]) == set(schema.classes) == set(sizes)


def test_a_few_numbers_among_words_are_categories(load):
    colours = ["red", "blue", "green", "pink", "grey"] * 9 + list(range(9))
    assert load({"x": colours}).schema.categorical == ("x",)


def test_text_in_a_typed_file_is_trusted(load):
    columns = {"code": ["V27", *map(str, range(30))], "zip": ["90210", "10001"]}
    assert load(columns, "t.parquet").schema.categorical == ("code", "zip")
    assert "NA" in load({"x": ["NA", "Cuban"]}, "t.parquet").schema.levels["x"]


def test_measurements_with_words_are_no_categories_in_a_typed_file(load):
    columns = {"x": ["unknown"] * 30 + list(map(str, MEASURED[30:]))}
    columns["chromosome"] = [*map(str, range(1, 23)), "X", "Y"]
    with pytest.raises(InputError, match="--missing 'unknown'"):
        load(columns, "t.parquet")
    schema = load(columns, "t.parquet", options=ReadOptions(missing_values=("unknown",))).schema
    assert schema.categorical == ("chromosome",)


def test_new_rows_inherit_the_quotes_unless_their_header_has_others(tmp_path):
    (train := tmp_path / "t.csv").write_text("x,target\n" + "'a, b',1\n'c',2\n" * 20)
    request = ImportRequest("t", "target", {"train": train}, options=ReadOptions(quote="single"))
    dataset = import_table(request, tmp_path / "datasets", Progress()).dataset
    for text in ("x,z\n'c',1\n", '"x","z"\n"c",1\n'):
        (new := tmp_path / "new.csv").write_text(text)
        assert as_predicted(new, dataset)[1][0].tolist() == category_keys(["c"]).tolist()


def test_all_bad_columns_are_named_at_once(load):
    columns = {f"m{k}": [*MEASURED[: 100 + k], "oops"] for k in range(8)}
    with pytest.raises(InputError) as error:
        load(columns | {"day": ["01/02/2024"], "far": ["1 m"] * 100 + ["2 km"]})
    with pytest.raises(InputError, match=r"(?s)may be a class.*'m0'"):
        load(columns | {"target": ["a", "b", "null"]})
    assert all(repr(name) in str(error.value) for name in (*columns, "day", "far"))
    with pytest.raises(InputError, match="--drop 'a' --drop 'b'"):
        load({"a": [[1]], "b": [[2]]}, "t.parquet")


@pytest.mark.parametrize(("first", "last"), [(1960, 1999), (1995, 2024), (1935, 2005)])
def test_two_digit_years_keep_their_order(load, write, tmp_path, first, last):
    years = np.linspace(first, last, N).astype(int)
    dataset = load({"x": [f"1/15/{year % 100:02}" for year in years]}, time="x")
    rows = stored(tmp_path)
    assert rows["x (year)"].tolist() == years.tolist() and rows.split.iloc[-1] == "test"
    numeric = as_predicted(write({"x": [f"1/15/{first % 100}"]}), dataset)[0]
    assert numeric[0, dataset.schema.numeric.index("x (year)")] == first


@pytest.mark.parametrize(
    ("cells", "words"),
    [
        ([f"1/15/{year:02}" for year in range(100)], "four digits"),
        (["01/02/2024", "02/01/2024", "03/01/2024"], "--date-order"),
        (["7:30", "23:00", "0:15"], "dates or numbers"),
        (["Q1 2024", "Q2 2023", "Q3 2023"], "dates or numbers"),
        (["1312024", "12312023", "2012024"], "--numeric 'x'"),
        (["1.2024", "12.2023", "2.2024"], "--numeric 'x'"),
        (["01312024", "12312023", "02012024"], "--numeric 'x'"),
        (["2024-01-31 10:00+09:00", "2024-01-31 09:00", "2024-02-01 09:00Z"], "without a zone"),
    ],
)
def test_a_time_whose_order_is_a_guess_is_refused(load, cells, words):
    with pytest.raises(InputError, match=words):
        load({"x": cells}, time="x")


TOKYO, LOCAL = "2024-01-31T10:00:00+09:00", "2024-01-31 10:00:00"


@pytest.mark.parametrize(
    ("trained", "new", "words"),
    [
        ("5%", "5", "not in %"),
        ("5%", 0.5, "not in %"),
        ("5 kg", "5 lb", "not in kg"),
        ("$5", "€5", "not in"),
        ("5", "5%", "not a number"),
        (TOKYO, LOCAL, "without a zone"),
        (TOKYO, pd.Timestamp(LOCAL), "without a zone"),
        (pd.Timestamp(TOKYO), LOCAL, "without a zone"),
        (LOCAL, TOKYO, "with a zone"),
        (LOCAL, pd.Timestamp(TOKYO), "with a zone"),
        ("7:30+09:00", "7:30", "without a zone"),
    ],
)
def test_new_rows_that_may_mean_something_else_are_refused(load, write, trained, new, words):
    dataset = load({"x": [trained]}, "t.csv" if isinstance(trained, str) else "t.parquet")
    with pytest.raises(InputError, match=words):
        as_predicted(write({"x": [new]}, "new.parquet"), dataset)


@pytest.mark.parametrize(
    ("trained", "new", "name"),
    [
        ("5 kg", "5", "new.csv"),
        ("1.234,0", "1.234", "new.csv"),
        ("1.234,0", "1.234", "new.parquet"),
        (TOKYO, "2024-01-31 01:00Z", "new.csv"),
        (TOKYO, pd.Timestamp(TOKYO), "new.parquet"),
    ],
)
def test_new_rows_are_read_as_the_training_rows_were(load, write, trained, new, name):
    dataset = load({"x": [trained], "filler": [1, 2]})
    wanted = dataset.split("test").chunk(0).numeric[0, 1:]
    numeric, _ = as_predicted(write({"x": [new], "filler": [1]}, name), dataset)
    assert numeric[0, 1:].tolist() == wanted.tolist()
