"""Which rows are data, and where a cell ends: totals, units, quotes and row names."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.data.read import delimited
from qfbench.data.read.input_file import WantedNames
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.table_reader import TableReader
from tests.data.read.tables import save


@pytest.fixture
def read(tmp_path):
    """The rows of data in a file, as lists of text."""

    def rows(content, **options):
        path, wanted = save(tmp_path / "t", content), WantedNames(["y"])
        reader = TableReader(path, ReadOptions(**options), wanted, Progress(), ())
        columns = ([c.cast("string").to_pylist() for c in b.columns] for b in reader.batches())
        return [list(row) for batch in columns for row in zip(*batch, strict=True)]

    return rows


def sales(n_rows=40):
    draw = np.random.default_rng(0)
    shops, items = draw.choice(["north", "south"], n_rows), draw.integers(1, 60, n_rows)
    return pd.DataFrame({"shop": shops, "items": items, "y": draw.uniform(0, 99, n_rows).round(2)})


def closed(frame, how, label=None):
    last = frame[["items", "y"]].agg([how]).round(4).assign(shop=label)
    return pd.concat([frame, last], ignore_index=True)


def workbook(frame):
    frame.to_excel(file := io.BytesIO(), index=False)
    return file.getvalue()


SAVED = {
    "csv": lambda frame: frame.to_csv(index=False),
    "german, with an index": lambda frame: frame.to_csv(sep=";", decimal=","),
    "xlsx": workbook,
}


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("label", [None, "Yhteensä"])
@pytest.mark.parametrize("how", ["sum", "mean"])
def test_a_last_row_of_sums_or_means_is_no_data(read, form, label, how):
    assert len(read(SAVED[form](closed(sales(), how, label)))) == 40


def test_totals_are_found_across_batches_beside_a_ratio_and_above_a_remark(read, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 300)
    frame = closed(sales(200), "sum").assign(price=lambda f: (f.y / f["items"]).round(3))
    assert len(read(frame.to_csv(index=False) + "Source: the tills,,,\n")) == 200


@pytest.mark.parametrize("form", SAVED)
@pytest.mark.parametrize("how", ["sum", "mean"])
def test_subtotals_are_refused(read, form, how):
    parts = [closed(part, how, "Välisumma") for _, part in sales().groupby("shop")]
    with pytest.raises(InputError, match=f" {len(parts[0]) + 1} holds the sums or means"):
        read(SAVED[form](pd.concat(parts, ignore_index=True)))


@pytest.mark.parametrize("seed", range(5))
def test_no_row_of_data_passes_for_totals(read, seed):
    draw, n = np.random.default_rng(seed), 300
    kinds = [
        np.arange(n),
        draw.integers(0, 2, n),
        draw.integers(1, 6, n),
        draw.choice([-1, 1], n),
        draw.choice([0, 100], n, p=[0.98, 0.02]),
        draw.pareto(1, n).astype(int),
        draw.normal(size=n).round(1),
        draw.normal(size=n // 5).repeat(5),
        draw.integers(1, 5, n) * 1000,
        (draw.normal(size=n).cumsum() / 50).round(2),
    ]
    for x, y in zip(kinds, kinds[seed:] + kinds[:seed], strict=True):
        assert len(read(pd.DataFrame({"x": x, "y": y}).to_csv(index=False))) == n


@pytest.mark.parametrize("form", SAVED)
def test_totals_in_the_first_row_are_refused(read, form):
    with pytest.raises(InputError, match=" 2 holds the sums or means"):
        read(SAVED[form](closed(sales(), "sum", "All shops")[::-1]))


def test_a_company_named_total_stays(read):
    frame = sales().assign(shop=[*(f"firm {n}" for n in range(39)), "Total"])
    assert len(read(frame.to_csv(index=False))) == 40


def test_a_repeated_header_is_no_data(read):
    assert read("x,y\na,b\n\ufeffx,y\nx,b\n") == [["a", "b"], ["x", "b"]]


def test_units_are_refused_but_a_first_row_of_words_or_signs_stays(read):
    with pytest.raises(InputError, match="line 2 seems to hold units, with 'kg'"):
        read("x,y\n-,kg\n1,2\n3,4\n")
    assert len(read("x,y\nmany,a\n1,b\nmany,a\n")) == len(read("x,y\n+,-\n-,+\n+,-\n")) == 3


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("marks", [('"', '"'), ('"big', 'disk 5"')])
@pytest.mark.parametrize("at", range(2))
def test_stray_quotes_swallow_no_rows(read, separator, marks, at):
    rows = [[f"w{n}", f"v{n}"] for n in range(9)]
    rows[2][at], rows[6][at] = marks
    text = "\n".join(map(separator.join, [["x", "y"], *rows]))
    with pytest.raises(InputError, match=r"lines 4 to 8 .* --quote none"):
        read(text)
    assert read(text, quote="none") == rows
    assert len(read(text, quote="double")) == 5


def test_a_word_among_numbers_does_not_hide_ditto_marks(read):
    with pytest.raises(InputError, match="lines 3 to 5"):
        read('x,y\na,1\n",unknown\nb,2\n",3\n')


@pytest.mark.parametrize(
    "text", ["Thanks\nBest, Ann", "Hi\nwell, fine\nBye, Ann", "a\nb,c\nd\ne,f"]
)
def test_valid_quotes_around_lines_with_commas_need_no_flag(read, text):
    assert read(f'y,x\ngood,"{text}"\nbad,no\n') == [["good", text], ["bad", "no"]]


def test_an_address_on_two_lines_is_one_cell(read):
    address = "1 Main St, Apt 4\nSalem, OR"
    assert read(f'x,to,y\n1,"{address}",2\n') == [["1", address, "2"]]


@pytest.mark.parametrize("batch_bytes", [20, 2000])
def test_a_tsv_without_quoting_is_read(read, monkeypatch, batch_bytes):
    monkeypatch.setattr(delimited, "BATCH_BYTES", batch_bytes)
    texts = ['"Never', "plain", "plain", '"Hi" she said', 'a 5" disk', '"open', "plain"]
    rows = [[text, str(n)] for n, text in enumerate(texts)]
    assert read("\n".join(map("\t".join, [["x", "y"], *rows]))) == rows


def test_single_quotes_are_read(read):
    rows = "'a, b',1\n'it''s \"c\"',2\n"
    wanted = [["a, b", "1"], ['it\'s "c"', "2"]]
    assert read("'x','y'\n" + rows) == read("x,y\n" + rows, quote="single") == wanted


@pytest.mark.parametrize("names", [(0, 1, 2), (17, 3, 250), ("Mazda RX4", "Fiat 128", "Volvo")])
def test_r_s_row_names_are_read(read, names):
    text = '"x"\t"y"\n' + "".join(f'"{name}"\t5\t7\n' for name in names)
    assert read(text) == [[str(name), "5", "7"] for name in names]


@pytest.mark.parametrize("firsts", [(1.5, 2.5, 3.5), ("a", "b", "a")])
def test_a_header_that_lacks_a_name_shifts_no_column(read, firsts):
    with pytest.raises(InputError, match="has 3 cells"):
        read("x,y\n" + "".join(f"{first},5,7\n" for first in firsts))


@pytest.mark.parametrize("members", [["xl/t.csv"], ["xl/", "xl/t.csv"], ["mimetypes.csv"]])
def test_a_zip_is_not_taken_for_a_workbook(read, members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name in members:
            archive.writestr(name, "" if name.endswith("/") else "x,y\n1,2\n")
    assert read(file.getvalue()) == [["1", "2"]]
