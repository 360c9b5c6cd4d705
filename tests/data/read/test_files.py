"""Files that cannot be read, or only with a flag; and the corners of each format."""

import bz2
import gzip
import io
import lzma
import random
import zipfile
from functools import reduce

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.datasets import dump_svmlight_file

from qfbench.data.read.input_file import MOST_LINE_BYTES
from qfbench.data.read.options import MOST_CLASSES, MOST_COLUMNS
from qfbench.data.store.manifest import prepared_names
from qfbench.data.store.reader import open_dataset
from tests.data.publishers import tarred
from tests.data.read.tables import as_predicted, column_file, numbers, refusal, save, stored

ROWS = "".join(f"{n},w{n % 3},{n}\n" for n in range(10))
CLEAN = "a,b,target\n" + ROWS


def archive(*names):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as packed:
        for name in names:
            packed.writestr(name, CLEAN)
    return file.getvalue()


BAD = {
    "empty": (b"", "is empty"),
    "blank": (b"\xef\xbb\xbf \n\n", "is empty"),
    "header only": ("a,b,target\n", "no rows"),
    "binary": (random.Random(0).randbytes(5000), "binary file"),
    "zeros": (bytes(5000), "binary file"),
    "xls": (b"\xd0\xcf\x11\xe0" + bytes(600), "old Excel"),
    "json": ('{"a": 1, "target": 2}\n', "is JSON"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-12], "cut short"),
    "junk after gzip": (gzip.compress(CLEAN.encode()) + b"junk after the end", "damaged"),
    "cut second bzip2": (bz2.compress(CLEAN.encode()) + b"B", "cut short"),
    "cut parquet": (numbers().frame().to_parquet()[:-40], "cut short"),
    "cut zip": (archive("a.csv")[:-30], "cut short"),
    "cut zstd": (pa.compress(CLEAN.encode(), "zstd", asbytes=True)[:-9], "cut short"),
    "cut tar": (tarred({"a.csv": CLEAN.encode()})[:550], "cut short"),
    "packed too deep": (reduce(lambda b, _: gzip.compress(b), range(9), b"a"), "layers deep"),
    "empty zip": (archive(), "holds 0 files"),
    "two tables in a tar": (tarred({"a.pdf": b"%PDF", "b.csv": b"1"}), "holds 2 files"),
    "open document": (archive("mimetype", "content.xml"), "OpenDocument"),
    "two tables": (archive("a.csv", "b.csv"), "holds 2 files (a.csv, b.csv)"),
    "no workbook": (archive("[Content_Types].xml"), "cannot be read as a workbook"),
    "duplicate names": ("a, a,target\n" + ROWS, "2 columns named 'a'"),
    "misspelt": ("a,b,Target\n" + ROWS, "Did you mean 'Target'?"),
    "no header": (ROWS, "--header-line 0"),
    "long row": (CLEAN + "1,w,2,3\n", "line 12 has 4 cells"),
    "short row": (CLEAN + '1,"two\nlines",1\n1,w\n', "line 14 has 2 cells"),
    "cut in a number": (CLEAN + "1", "line 12 has 1 cell,"),
    "prose between rows": (CLEAN + "page two\n" + ROWS, "line 12 has 1 cell,"),
    "stray quotes": (CLEAN + '1,"w,1\n2,w,2\n3,w",3\n', "lines 12 to 14 may be rows"),
    "open quote": ("a,target,b\n" + '1,2,"w\n' + "3,4,w\n" * 9, "line 2: a quote opens"),
    "unusual separator": (CLEAN.replace(",", "~"), "--separator"),
    "one class": ("a,target\n" + "1,yes\n" * 9, "only one value, 'yes'"),
    "one number": ("a,target\n" + "1,2.0\n" * 9, "only one value, '2'"),
    "no targets": ("a,target\n" + "1,\n2,NA\n" * 5, "has a value for the target"),
    "no features": ("target\n1\n2\n3\n4\n5\n", "no column to learn from"),
    "two rows": ("a,target\n1,2\n3,4\n", "Give it more rows"),
    "date target": (
        "a,target\n" + "".join(f"1,2024-01-0{n}\n" for n in range(1, 9)),
        "holds dates",
    ),
    "taken feature": ("d,d (day),target\n" + "2024-01-31,1,2\n2024-01-31,1,3\n", "Rename it"),
    "nested": (pd.DataFrame({"a": [[1]], "target": [1]}).to_parquet(), "--drop 'a'"),
    "long line": ("a,target\n" + "x" * (MOST_LINE_BYTES + 9), "line 2 is longer than the limit"),
    "wide": ("".join(f"c{n}," for n in range(MOST_COLUMNS)) + "target\n", "limit is 20,000"),
    "wide libsvm": ("1 99999999:1\n", "limit is 20,000"),
    "bad libsvm": ("1 1:2\n\n0 1:3\n1 1:x\n0 1:3\n", "line 4: '1:x' is not index:value"),
    "bad arff": ("@relation r\n@attribute target real\n@data\n1,2\n", "line 4 has 2 values"),
    "many classes": (
        "a,target\n" + "".join(f"1,c{n}x\n" for n in range(MOST_CLASSES + 1)),
        "more than 1,000 classes",
    ),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_gets_one_message_and_leaves_nothing(run_import, tmp_path, case):
    content, words = BAD[case]
    assert words in refusal(run_import(save(tmp_path / "t.csv", content)))
    assert prepared_names(tmp_path / "datasets") == []


@pytest.mark.parametrize(
    ("content", "flags", "word"),
    [
        (CLEAN.replace(",", "~"), ["--separator", "~"], "w"),
        (CLEAN.replace("w", "Москва").encode("cp1251"), ["--encoding", "cp1251"], "Москва"),
        ("x,y,target\n" + CLEAN, ["--header-line", "2"], "w"),
        (CLEAN.replace("w", '"5" x'), [], "5 x"),
        (CLEAN.replace("\n", ",\n").replace("target,", "target"), [], "w"),
    ],
    ids=["separator", "encoding", "header", "text after a quote", "closing separators"],
)
def test_a_flag_settles_it(run_import, tmp_path, content, flags, word):
    assert run_import(save(tmp_path / "t.csv", content), *flags).code == 0
    assert stored(tmp_path).b.tolist() == [f"{word}{n % 3}" for n in range(10)]


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_zeros_may_pad_each_section(run_import, tmp_path, compress):
    content = compress(CLEAN.encode()) + bytes(4) + compress(ROWS.encode()) + bytes(10_240) + b"\n"
    assert run_import(save(tmp_path / "t.csv", content)).code == 0
    assert len(stored(tmp_path)) == 20


def test_a_text_padded_with_zeros_is_read_once_its_encoding_is_named(run_import, tmp_path):
    path = save(tmp_path / "t.csv", CLEAN.encode() + bytes(5000))
    assert "--encoding utf-8" in refusal(run_import(path))
    assert run_import(path, "--encoding", "utf-8").code == 0
    assert len(stored(tmp_path)) == 10


def test_a_damaged_parquet_page_gets_one_message(run_import, tmp_path):
    content = pd.DataFrame({"a": range(50), "target": range(50)}).to_parquet()
    path = save(tmp_path / "t.parquet", content[:5] + b"\xff" * 20 + content[25:])
    assert "is cut short or damaged" in refusal(run_import(path))


@pytest.mark.parametrize("encoding", ["idna", "punycode", "hex", "latin-99"])
def test_a_codec_that_is_not_for_files_is_refused(run_import, tmp_path, encoding):
    outcome = run_import(save(tmp_path / "t.csv", CLEAN), "--encoding", encoding)
    assert "unknown --encoding" in refusal(outcome)


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress, lzma.compress])
def test_a_damaged_later_section_is_not_taken_for_the_end(run_import, tmp_path, compress):
    first, second = compress(CLEAN.encode()), compress(ROWS.encode())
    for rest in (b"junk after the end", b"X" + second[1:], second[:12] + b"X" + second[13:]):
        assert "t.csv is " in refusal(run_import(save(tmp_path / "t.csv", first + rest)))
    assert run_import(save(tmp_path / "t.csv", first + second)).code == 0
    assert len(stored(tmp_path)) == 20


def test_a_file_without_a_header_loses_no_row(cli, tmp_path):
    command = ("import", save(tmp_path / "t.csv", ROWS), "--name", "t", "--target")
    assert "no header" in refusal(cli(*command, "w0"))
    assert cli(*command, "column_3", "--header-line", "0").code == 0
    assert stored(tmp_path).column_1.tolist() == list(range(10))


def test_an_accent_far_down_decides_the_encoding(run_import, tmp_path):
    path = column_file(tmp_path / "t.csv", ["w" * 60_000] * 20 + ["café"])
    outcome = run_import(save(path, path.read_text("utf-8").encode("cp1252")))
    assert "If 'café' is misspelt" in outcome.err
    assert stored(tmp_path).x.iloc[-1] == "café"


def test_a_category_named_total_stays(run_import, tmp_path):
    assert run_import(column_file(tmp_path / "t.csv", ["Shell", "Total"] * 5)).code == 0
    assert len(stored(tmp_path)) == 10


def test_dashes_below_the_header_are_no_row(run_import, tmp_path):
    run_import(save(tmp_path / "t.csv", CLEAN))
    later = save(tmp_path / "later.csv", "a,b\n-,\n1,w0\n")
    assert as_predicted(later, open_dataset(tmp_path / "datasets", "t"))[0].tolist() == [[1]]


def test_one_of_several_sheets_must_be_chosen(run_import, tmp_path):
    book = openpyxl.Workbook()
    for sheet, value in ((book.active, 1.5), (book.create_sheet("second"), 1.234)):
        for row in (["x", "text", "target"], *([value, "2,5", n] for n in range(9))):
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    assert "'Sheet', 'second'" in refusal(run_import("t.xlsx"))
    assert "Did you mean 'second'?" in refusal(run_import("t.xlsx", "--sheet", "secnd"))
    assert run_import("t.xlsx", "--sheet", "second").code == 0
    assert stored(tmp_path).loc[0, ["x", "text"]].tolist() == pytest.approx([1.234, 2.5])


def test_sparse_arff_leaves_out_zeros_and_first_values(run_import, tmp_path):
    header = "@relation r\n@attribute x real\n@attribute c {7,8}\n@attribute target real\n@data\n"
    rows = "{}\n{0 ?, 2 1}\n{1 '8', 2 2}\n{0 1.5,2 3}\n{2 4}\n"
    assert run_import(save(tmp_path / "t.arff", header + rows)).code == 0
    table = stored(tmp_path)
    np.testing.assert_array_equal(table.x, [0, np.nan, 0, 1.5, 0])
    assert table.c.tolist() == ["7", "7", "8", "7", "7"]


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_from_scikit_learn(run_import, tmp_path, zero_based):
    features = np.random.default_rng(0).integers(-1, 2, (30, 4)) / 4
    path, queries = str(tmp_path / "t.svm"), np.arange(30) // 5
    dump_svmlight_file(features, np.arange(30), path, zero_based=zero_based, query_id=queries)
    assert "by whole groups of 'qid'" in run_import(path).out
    np.testing.assert_array_equal(stored(tmp_path).iloc[:, :4], features)

    dataset = open_dataset(tmp_path / "datasets", "t")
    short = save(tmp_path / "short", f"0 {2 - zero_based}:7\n")
    assert as_predicted(short, dataset)[0].tolist() == [[0, 7, 0, 0]]
    dump_svmlight_file(features, np.arange(30), path, zero_based=not zero_based)
    with pytest.raises(ValueError, match="same numbering"):
        as_predicted(tmp_path / "t.svm", dataset)


def test_a_data_frame_s_categories_stay_categories(run_import, tmp_path):
    frame = pd.DataFrame({"x": [1, 2] * 6, "target": [1, 2, 3] * 4}, dtype="category")
    frame.to_parquet(tmp_path / "t.parquet")
    assert run_import("t.parquet").code == 0
    schema = open_dataset(tmp_path / "datasets", "t").schema
    assert (schema.categorical, schema.classes) == (("x",), ("1", "2", "3"))
