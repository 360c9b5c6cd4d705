"""What `import` reads from each format is the table that was written."""

import csv

import arff
import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import dump_svmlight_file

from qfbench.data.read.recipe import recipe_of
from qfbench.data.store.reader import open_dataset
from qfbench.serving.loading import read_frame
from tests.data.read.tables import as_predicted, column_file, refusal, save, stored

WORDS = ["plain", "two words", "a, b", "it's", 'say "hi"', "50% off", "é;|", "{x}", "a\\b"]


def random_table(seed):
    random, n_rows = np.random.default_rng(seed), 30
    frame = pd.DataFrame(
        {
            "real": (random.normal(size=n_rows) * 10.0 ** random.integers(-6, 7)).astype(
                np.float32
            ),
            "whole": random.integers(-999, 999, n_rows),
            "day": 20240301 + random.integers(0, 8, n_rows),
            "word": random.choice(WORDS, n_rows),
        }
    ).astype({"real": float})
    frame = frame.mask((random.random(frame.shape) < 0.1) & (frame.columns != "whole"))
    return frame.assign(target=np.arange(n_rows) + 0.5)


def to_arff(frame, path):
    attributes = [(name, WORDS if name == "word" else "NUMERIC") for name in frame]
    rows = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    path.write_text(arff.dumps({"relation": "t", "attributes": attributes, "data": rows}), "utf-8")


WRITERS = {
    "csv": lambda frame, path: frame.to_csv(path, index=False),
    "all-quoted.csv": lambda frame, path: frame.to_csv(path, index=False, quoting=csv.QUOTE_ALL),
    "r.csv": lambda frame, path: frame.to_csv(path, quoting=csv.QUOTE_NONNUMERIC, na_rep="NA"),
    "german.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "tsv": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "txt": lambda frame, path: frame.to_csv(path, sep=" ", index=False, na_rep="?"),
    "parquet": pd.DataFrame.to_parquet,
    "feather": pd.DataFrame.to_feather,
    "xlsx": lambda frame, path: frame.to_excel(path, index=False),
    "arff": to_arff,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("form", WRITERS)
def test_a_random_table_comes_back(form, seed, run_import, tmp_path):
    frame = random_table(seed)
    WRITERS[form](frame, path := tmp_path / f"t.{form}")
    assert run_import(path).code == 0
    found = stored(tmp_path)
    offsets = recipe_of(open_dataset(tmp_path / "datasets", "t").manifest).offsets
    assert list(offsets) == ["day"]
    for name in "real", "whole", "day", "target":
        np.testing.assert_array_equal(found[name].astype(float) + offsets.get(name, 0), frame[name])
    assert found.word.fillna("").tolist() == frame.word.fillna("").tolist()


@pytest.mark.parametrize("seed", range(3))
def test_a_random_libsvm_file_comes_back(seed, run_import, tmp_path):
    values = random_table(seed)[["real", "whole"]].fillna(0).to_numpy()
    dump_svmlight_file(values, np.arange(30) + 0.5, str(tmp_path / "t.svm"), zero_based=False)
    assert run_import(tmp_path / "t.svm").code == 0
    np.testing.assert_array_equal(stored(tmp_path).iloc[:, :2], values)


def test_numbers_that_float32_would_merge_stay_apart_in_predict_too(run_import, tmp_path):
    path = column_file(tmp_path / "t.csv", [0 if n == 5 else 20240301 + n % 8 for n in range(40)])
    assert "less 20240304" in run_import(path).err
    dataset, rows = open_dataset(tmp_path / "datasets", "t"), stored(tmp_path)
    assert rows.x.nunique() == 9
    assert np.array_equal(as_predicted(path, dataset)[0][:, 0], rows.x)
    own = as_predicted(dataset.folder / "test.parquet", dataset)[0]
    assert np.array_equal(own, dataset.split("test").chunk(0).numeric)
    with pytest.raises(ValueError, match="add that number back"):
        as_predicted(read_frame(rows), dataset)
    run_import(
        column_file(path, [100 if n == 5 else 20240401 + n % 8 for n in range(40)]), "--force"
    )
    assert stored(tmp_path).x.equals(rows.x)
    assert open_dataset(tmp_path / "datasets", "t").fingerprint != dataset.fingerprint


def test_where_no_offset_can_keep_them_apart_there_is_a_warning(run_import, tmp_path):
    cells = [10**10 * (n % 5) + n // 5 for n in range(40)]
    assert "float32 merges" in run_import(column_file(tmp_path / "t.csv", cells)).err
    long = [202403011200001 + n % 8 for n in range(40)]
    assert (
        "keeps its values apart" in run_import(column_file(tmp_path / "t.csv", long), "--force").err
    )
    noise = [[0.3, 0.1 + 0.2, 7.5][n % 3] for n in range(40)]
    assert "float32" not in run_import(column_file(tmp_path / "t.csv", noise), "--force").err


HEADER = """@RELATION t % remark
@attribute x numeric % remark
@attribute 'the word' {'a b', c%}
@attribute day date "dd/MM/yyyy"
@attribute target real
@data
"""


@pytest.mark.parametrize(
    "row",
    [
        "{0},'a b',01/02/2024,{0}.5,",
        "{0}\t'a b'\t01/02/2024\t{0}.5",
        "{0} , 'a b'  '01/02/2024',{0}.5",
        "{0},a b,01/02/2024,{0}.5 % it's a remark, with a comma",
        "{{0 {0}, 2 01/02/2024, 3 {0}.5,}}",
    ],
)
def test_arff_as_weka_describes_it(row, run_import, tmp_path):
    rows = "".join(row.format(n) + "\n" for n in range(20))
    assert run_import(save(tmp_path / "t.arff", HEADER + rows + "7,c%,?,99\n")).code == 0
    found = stored(tmp_path)
    assert found.x.tolist() == [*range(20), 7]
    assert found["the word"].tolist() == ["a b"] * 20 + ["c%"]
    assert set(found["day (month)"][:20]) == {2}


def test_an_arff_rows_weight_is_never_lost_in_silence(run_import, tmp_path):
    assert "--weight" in refusal(run_import(save(tmp_path / "t.arff", HEADER + "1,c%,?,2, {5}\n")))


@pytest.mark.parametrize("flags", [[], ["--separator", "space"]])
def test_aligned_numbers_with_a_tab_before_a_last_text(flags, cli, tmp_path):
    lines = (f'{n}.0   {n % 3}   {9 * n}.5      \t"ford torino {n % 4}"\n' for n in range(30))
    path = save(tmp_path / "auto.data", "".join(lines))
    assert (
        cli("import", path, "--name", "t", "--target", "column_1", "--header-line", 0, *flags).code
        == 0
    )
    assert stored(tmp_path).iloc[2].tolist()[:3] == [2, 18.5, "ford torino 2"]


@pytest.mark.parametrize("text", ['say "hi", twice', 'a 5" disk'])
def test_quotes_that_are_escaped_by_a_backslash(text, run_import, tmp_path):
    cell = text.replace('"', '\\"')
    rows = "".join(f'"{cell}",{n}\n' for n in range(20))
    assert run_import(save(tmp_path / "t.csv", "x,target\n" + rows)).code == 0
    assert set(stored(tmp_path).x) == {text}


@pytest.mark.parametrize("cell", ["'a,b'", "a\\,b"])
def test_other_quoting_is_named_as_the_cause(cell, run_import, tmp_path):
    rows = "".join(f"{cell if n == 9 else 'c'},{n}\n" for n in range(20))
    assert "backslashes or single" in refusal(
        run_import(save(tmp_path / "t.csv", "x,target\n" + rows))
    )


def test_a_missing_header_is_named_even_with_a_missing_value_on_top(run_import, tmp_path):
    rows = "".join(f"{n},{n or '?'},a\n" for n in range(20))
    assert "no header" in refusal(run_import(save(tmp_path / "t.csv", rows)))


def test_a_test_file_that_shares_no_class_is_refused(run_import, tmp_path):
    def file(name, end):
        return save(tmp_path / name, "x,target\n" + f"1,<=50K{end}\n2,>50K{end}\n" * 10)

    message = refusal(run_import(file("train.csv", ""), "--test", file("test.csv", ".")))
    assert "'<=50K.'" in message
    assert "'<=50K'" in message


@pytest.mark.parametrize("form", ["parquet", "xlsx"])
def test_a_cell_past_the_limit_is_refused(form, run_import, tmp_path, monkeypatch):
    for module in "table_reader", "workbook":
        monkeypatch.setattr(f"qfbench.data.read.{module}.LONGEST_CELL", 100)
    frame = random_table(0)
    frame.loc[4, "word"] = "x" * 101
    WRITERS[form](frame, path := tmp_path / f"t.{form}")
    assert "past the limit" in refusal(run_import(path))


def test_a_wide_splits_folder_is_read_as_its_own_file(run_import, tmp_path, monkeypatch):
    monkeypatch.setattr("qfbench.data.store.writer._MOST_COLUMNS_IN_ONE_FILE", 1)
    monkeypatch.setattr("qfbench.data.store.writer._chunk_rows", lambda n_columns: 3)
    run_import(column_file(tmp_path / "t.csv", [20240301 + n % 8 for n in range(40)]))
    dataset = open_dataset(tmp_path / "datasets", "t")
    folder = dataset.folder / "test.parquet"
    assert recipe_of(dataset.manifest).offsets and len(list(folder.iterdir())) == 3
    assert as_predicted(folder, dataset)[0][:, 0].tolist() == pd.read_parquet(folder).x.tolist()
