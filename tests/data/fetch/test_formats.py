"""A card may name the formats that `import` reads."""

import io

import numpy as np
import pandas as pd
import pytest

from tests.data.fixtures import toy_text, toy_values
from tests.data.publishers import gz, zipped

TOY = pd.DataFrame(toy_values(), columns=["target", "f1", "f2", "f3"])


def saved(frame, kind):
    if kind == "arff":
        types = {
            name: "numeric" if t.kind in "if" else "string" for name, t in frame.dtypes.items()
        }
        header = "".join(f"@attribute {name} {kind}\n" for name, kind in types.items())
        rows = frame.to_csv(index=False, header=False, na_rep="?")
        return f"@relation toy\n{header}@data\n{rows}".encode()
    content = io.BytesIO()
    if kind == "xlsx":
        frame.to_excel(content, index=False)
    else:
        getattr(frame, f"to_{kind}")(content)
    return content.getvalue()


@pytest.fixture
def take(cli, world):
    def run(content, kind, *options, source=None, **changes):
        source = {"format": kind, "parts": {"all": f"toy.{kind}"}} | (source or {})
        world.toy_card(world.server.serve(f"toy.{kind}", content), source=source, **changes)
        return cli("download", "toy", *options)

    return run


@pytest.mark.parametrize("kind", ["parquet", "feather", "arff", "xlsx"])
def test_each_format_gives_the_data_set_that_a_csv_gives(take, world, kind):
    assert take(toy_text(), "csv").code == 0
    of_csv = world.manifest("toy").fingerprint
    content = saved(TOY.assign(other="x").iloc[:, ::-1], kind)
    assert take(content, kind, "--from", f"{world.server.origin}/toy.{kind}").code == 0
    assert world.manifest("toy").download.request and world.manifest("toy").fingerprint == of_csv


@pytest.mark.parametrize("pack", [bytes, gz, lambda content: zipped({"toy.parquet": content})])
def test_a_sample_of_a_stream_that_needs_seeking_leaves_no_copy(take, world, pack):
    assert take(pack(saved(TOY, "parquet")), "parquet", "--rows", 100).code == 0
    world.assert_holds_toy(name="toy-sample", n_rows=100)
    assert world.raw_files() == []
    assert len(list((world.data_dir / "prepared" / "toy-sample").iterdir())) == 4


@pytest.mark.parametrize("kind", ["parquet", "arff", "xlsx"])
def test_text_and_missing_values_are_kept(take, world, kind):
    rows = {"size": [np.nan, 2, 3.5], "word": ["a", "NA", None], "target": ["ham", "spam", "ham"]}
    card = {"features": ["size", "word"], "categorical": ["word"], "classes": ["ham", "spam"]}
    card["split"] = {"train": 6, "valid": 3, "test": 3, "test_is_last": True}
    frame = pd.concat([pd.DataFrame(rows)] * 4, ignore_index=True)
    assert take(saved(frame, kind), kind, **card).code == 0
    test = world.frames("toy")["test"].fillna({"size": -1, "word": "missing"})
    assert test.to_numpy().tolist() == [[-1, "a", 0], [2, "NA", 1], [3.5, "missing", 0]]


def test_a_cards_categories_are_spelt_as_predict_spells_them(take, world):
    rows = {"size": np.arange(12.0), "word": [" a", "TRUE", "12.0"] * 4, "target": [0, 1] * 6}
    card = {"features": ["size", "word"], "categorical": ["word"]}
    card["split"] = {"train": 6, "valid": 3, "test": 3, "test_is_last": True}
    assert take(saved(pd.DataFrame(rows), "parquet"), "parquet", **card).code == 0
    assert world.frames("toy")["test"].word.tolist() == ["a", "true", "12"]


@pytest.mark.parametrize(
    ("frame", "phrase"),
    [
        (TOY.rename(columns={"f2": "F2"}), "toy.parquet: there is no column 'f2'"),
        (TOY.assign(target=TOY.target.mask(TOY.f1 > 2998, 7)), "row 3000: the target 7 is not"),
        (TOY.assign(f3=TOY.f3.astype(str).mask(TOY.f1 == 9, "x")), "row 10: 'x' in column 'f3'"),
        (TOY.assign(f3=pd.Timestamp("2024-01-31")), "in column 'f3' is not a number"),
        (TOY[1:], "has 3,999 rows, not the card's 4,000"),
    ],
    ids=range(5),
)
def test_a_fault_is_named_with_the_publishers_file(take, world, frame, phrase):
    outcome = take(saved(frame, "parquet"), "parquet")
    world.assert_failed(outcome, f"{world.server.origin}/toy.parquet", phrase)


def test_a_cut_file_and_a_needless_header_are_refused(take, world):
    content = saved(TOY, "parquet")
    world.assert_failed(take(content[:-99], "parquet"), "toy.parquet is cut short")
    outcome = take(content, "parquet", source={"header": "skip"})
    world.assert_failed(outcome, "name their own columns", code=2)
