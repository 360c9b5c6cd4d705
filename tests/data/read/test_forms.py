"""However a table is saved, it gives the clean file's data set, and `predict` the same rows."""

import bz2
import csv
import datetime
import gzip
import io
import lzma
import tarfile
import unicodedata
import zipfile

import numpy as np
import openpyxl
import pyarrow as pa
import pytest

from qfbench.core.monitor import Progress
from qfbench.data.importing.importer import import_table
from qfbench.data.importing.plan import ImportRequest
from qfbench.data.read import delimited
from tests.data.read.tables import as_predicted, houses, numbers, save


def floats(spell):
    return lambda value: spell(value) if type(value) in (int, float) else str(value)


def moments(day, clock="%H:%M"):
    def spell(value):
        if isinstance(value, datetime.datetime):
            return value.strftime(f"{day} {clock}")
        return value.strftime(day) if isinstance(value, datetime.date) else str(value)

    return spell


def written(write):
    def content(sample):
        file = io.BytesIO()
        write(sample, file)
        return file.getvalue()

    return content


def zipped(sample, file):
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("../table.csv", sample.text())
        archive.writestr("__MACOSX/._table.csv", b"\0\5")


def tarred(sample, file):
    with tarfile.open(fileobj=file, mode="w:gz") as archive:
        member = tarfile.TarInfo("table.csv")
        member.size = len(data := sample.text().encode())
        archive.addfile(member, io.BytesIO(data))


def laid_out_sheet(sample, file):
    book = openpyxl.Workbook()
    for row in (["Sales, 2024"], [], sample.names, *sample.rows[:5], [], *sample.rows[5:]):
        book.active.append([None, *row])
    book.active.append([None, "Total", 12])
    book.create_sheet("Read me", 0).append(["The target is in the last column."])
    book.save(file)


def arff(sample):
    def spell(value):
        if isinstance(value, str | datetime.date):
            return "'" + str(value).replace("'", "\\'").replace("\n", "\\n") + "'"
        return "?" if value is None else str(value)

    kinds = {"city": "{'Zürich', 'São Paulo', 'New York'}", "garden": "{True,False}"}
    kinds |= {"sold": 'date "yyyy-MM-dd"', "note": "string"}
    lines = ["% a comment", "@RELATION sample"]
    lines += [f"@attribute '{name}' {kinds.get(name, 'numeric')}" for name in sample.names]
    return "\n".join([*lines, "@data", *(", ".join(map(spell, row)) for row in sample.rows)])


def libsvm(sample):
    def line(row):
        pairs = [f"{at}:{'nan' if v is None else v}" for at, v in enumerate(row[:-1], 1) if v != 0]
        return " ".join([str(row[-1]), *pairs, "# a remark\r\n"])

    return "".join(map(line, sample.rows))


def with_rows_above(text, *lines):
    return "\n".join([*lines, text])


def german(value):
    return f"{value:,}".translate(str.maketrans(",.", ".,"))


FORMS = {
    "crlf": lambda s: s.text().replace("\n", "\r\n"),
    "cr": lambda s: s.text().replace("\n", "\r"),
    "no final newline": lambda s: s.text().rstrip(),
    "semicolons": lambda s: s.text(";"),
    "tabs": lambda s: s.text("\t"),
    "bars": lambda s: s.text("|"),
    "excel's hint": lambda s: "sep=;\n" + s.text(";"),
    "all quoted": lambda s: s.text(quoting=csv.QUOTE_ALL),
    "padded": lambda s: s.text(spell=lambda value: f" {value} "),
    "utf-8 mark": lambda s: s.text().encode("utf-8-sig"),
    "utf-16": lambda s: s.text("\t").encode("utf-16"),
    "utf-16 unmarked": lambda s: s.text().encode("utf-16-be"),
    "cp1252": lambda s: s.text().encode("cp1252"),
    "decomposed accents": lambda s: unicodedata.normalize("NFD", s.text()),
    "code fence": lambda s: f"```csv\n{s.text()}```\n",
    "title": lambda s: with_rows_above(s.text(), "Sales, 2024", ""),
    "titles with commas": lambda s: with_rows_above(s.text(";", floats(german)), "a, b", "c, d"),
    "padded title": lambda s: with_rows_above(s.text(), "target" + "," * (len(s.names) - 1)),
    "empty rows": lambda s: s.text() + "\n  \n" + "," * (len(s.names) - 1) + "\n",
    "footer": lambda s: s.text() + "(40 rows)\n",
    "total": lambda s: s.text() + "Total" + ",99" * (len(s.names) - 1) + "\n",
    "index": lambda s: s.frame().to_csv(),
    "index twice": lambda s: s.frame().reset_index(names="Unnamed: 0").to_csv(),
    "r's row names": lambda s: s.frame().rename(lambda row: row + 1).to_csv(index_label=False),
    "decimal comma": lambda s: s.text(";", floats(lambda v: str(v).replace(".", ","))),
    "thousands points": lambda s: s.text(";", floats(german)),
    "thousands commas": lambda s: s.text(spell=floats("{:,}".format)),
    "thousands spaces": lambda s: s.text(";", floats(lambda v: german(v).replace(".", "\u202f"))),
    "exponents": lambda s: s.text(spell=floats("{:.12E}".format)),
    "brackets": lambda s: s.text(spell=floats(lambda v: f"({-v})" if v < 0 else str(v))),
    "day first": lambda s: s.text(spell=moments("%d.%m.%Y")),
    "month first": lambda s: s.text(spell=moments("%m/%d/%Y", "%I:%M:%S %p")),
    "month names": lambda s: s.text(spell=moments("%d-%b-%y")),
    **{
        f"missing values as {gap}": lambda s, gap=gap: s.text(gap=gap)
        for gap in ("NA", "NaN", "null", "None", "?", "-", "#N/A")
    },
    "gzip": lambda s: gzip.compress(s.text().encode()),
    "bzip2": lambda s: bz2.compress(s.text().encode()),
    "xz": lambda s: lzma.compress(s.text().encode()),
    "zstandard": lambda s: pa.compress(s.text().encode(), "zstd", asbytes=True),
    "zip": written(zipped),
    "zip, gzipped": lambda s: gzip.compress(written(zipped)(s)),
    "tar.gz": written(tarred),
    "parquet": written(lambda s, file: s.frame().to_parquet(file)),
    "parquet, index": written(lambda s, file: s.frame().to_parquet(file, index=True)),
    "parquet, gzipped": lambda s: gzip.compress(s.frame().to_parquet()),
    "feather": written(lambda s, file: s.frame().to_feather(file)),
    "xlsx": written(lambda s, file: s.frame().to_excel(file)),
    "xlsx, laid out": written(laid_out_sheet),
    "arff": arff,
}
SAMPLES = {"numbers": numbers(), "houses": houses()}
CASES = [(sample, form) for sample in SAMPLES for form in FORMS]
FORMS |= {"libsvm": libsvm, "spaces": lambda s: s.frame().to_string(index=False)}
CASES += [("numbers", "libsvm"), ("numbers", "spaces")]


def imported(path):
    return import_table(
        ImportRequest("t", "target", {"train": path}), path.parent, Progress()
    ).dataset


@pytest.fixture(scope="module")
def clean(tmp_path_factory):
    paths = {n: save(tmp_path_factory.mktemp(n) / "clean", s.text()) for n, s in SAMPLES.items()}
    return {name: (path, imported(path)) for name, path in paths.items()}


def assert_reads_like(path, clean_path, dataset):
    assert imported(path).fingerprint == dataset.fingerprint
    for found, wanted in zip(
        as_predicted(path, dataset), as_predicted(clean_path, dataset), strict=True
    ):
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize(("sample", "form"), CASES)
def test_a_form_reads_like_the_clean_file(sample, form, clean, tmp_path):
    assert_reads_like(save(tmp_path / "table", FORMS[form](SAMPLES[sample])), *clean[sample])


@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("form", ["crlf", "thousands points", "month first", "footer", "total"])
@pytest.mark.slow
def test_where_blocks_end_changes_nothing(sample, form, clean, tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 211)
    assert_reads_like(save(tmp_path / "table", FORMS[form](SAMPLES[sample])), *clean[sample])


def test_the_clean_file_gives_its_own_values(clean):
    frame = SAMPLES["houses"].frame().astype({"sold": "datetime64[s]"})
    path, dataset = clean["houses"]
    found = dict(zip(dataset.schema.numeric, as_predicted(path, dataset)[0].T, strict=True))
    sold, seen = frame["sold"].dt, frame["seen at"].dt
    wanted = {
        "größe": frame["größe"],
        "garden": frame["garden"],
        "sold (days)": (frame["sold"] - datetime.datetime(1970, 1, 1)).dt.days,
        "sold (year)": sold.year,
        "sold (month)": sold.month,
        "sold (day)": sold.day,
        "sold (weekday)": sold.day_of_week,
        "seen at (hour)": seen.hour + seen.minute / 60,
    }
    for name, values in wanted.items():
        np.testing.assert_array_equal(found[name], values.to_numpy(np.float32), name)
    assert "sold (hour)" not in found
    assert dataset.schema.levels["zip"] == ("00501", "01234", "90210")
    assert dataset.schema.levels["note"] == ("it's\ntwo lines", 'the "best"', "work, then; rest")
