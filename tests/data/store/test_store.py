import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from qfbench.core.errors import InputError
from qfbench.core.table import Schema, chunks
from qfbench.data.store import spool
from qfbench.data.store import writer as writing
from qfbench.data.store.manifest import SPLITS, check_name, prepared_names
from qfbench.data.store.reader import open_dataset
from qfbench.data.store.spool import Block
from qfbench.data.store.writer import dataset_writer
from qfbench.task.columns import category_keys

NARROW, WIDE = 2, 250


def make(data_dir, width=NARROW, n_rows=500, block_rows=500, shift=0.0, name="t"):
    """Row r has the numbers r, r + 1... (missing in row 0), and the target r + 0.1."""
    names = ("target", "group", *(f"a.{n}" for n in range(width)))[:width]
    schema = Schema("regression", names, ("few", "many"))
    with dataset_writer(data_dir, name, schema) as writer:
        for split in SPLITS:
            for first in range(0, n_rows, block_rows):
                rows = np.arange(first, min(first + block_rows, n_rows))
                numeric = np.where(rows[:, None], rows[:, None] + np.arange(width), np.nan)
                few = pa.array([(split, None, "é")[row % 3] for row in rows], pa.string())
                many = pa.array([str(2**64 - 1 - int(row)) for row in rows])
                writer.write(
                    split, Block.of(numeric, rows + 0.1 + shift, [few, many], group=rows // 7)
                )
        return writer.commit("imported")


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(writing, "_FEWEST_CHUNK_ROWS", 1)
    monkeypatch.setattr(writing, "_MOST_CHUNK_ROWS", 30)


@pytest.mark.parametrize(("width", "n_rows"), [(0, 99), (NARROW, 500), (WIDE, 70), (WIDE, 500)])
def test_our_reader_and_pandas_give_the_rows_back(tmp_path, small_chunks, width, n_rows):
    dataset = make(tmp_path, width, n_rows, block_rows=64)
    table = dataset.split("train")
    frame = pd.read_parquet(dataset.folder / "train.parquet")
    footers = [pq.read_metadata(path) for path in dataset.manifest.files(dataset.folder, "train")]
    assert len(frame) == sum(table.chunk_sizes) == n_rows
    assert sum(footer.num_row_groups for footer in footers) == len(table.chunk_sizes) > 2
    assert len(footers) == (len(table.chunk_sizes) if width == WIDE else 1)
    for index in reversed(range(len(table.chunk_sizes))):
        chunk, seen = table.chunk(index), frame[30 * index : 30 * (index + 1)]
        rows = chunk.target.astype(int)
        expected = np.where(rows[:, None], rows[:, None] + np.arange(width), np.nan)
        assert chunk.numeric.flags.c_contiguous and chunk.numeric.dtype == np.float32
        np.testing.assert_array_equal(chunk.numeric, expected)
        np.testing.assert_array_equal(seen[list(table.schema.numeric)], expected)
        assert chunk.target.tolist() == (rows + 0.1).tolist()
        assert seen[dataset.manifest.target_column].tolist() == chunk.target.tolist()
        assert chunk.group.tolist() == (rows // 7).tolist()
        assert seen["many"].tolist() == [str(2**64 - 1 - int(row)) for row in rows]
        assert table.texts(index, 1).to_pylist() == seen["many"].tolist()
        assert chunk.keys[:, 1].tolist() == category_keys(seen["many"].tolist()).tolist()
        assert ((chunk.keys[:, 0] == 0) == (rows % 3 == 1)).all()
    assert dataset.schema.levels == {"few": ("train", "é")}


def test_train_is_shuffled_and_the_others_keep_their_order(tmp_path):
    dataset = make(tmp_path, n_rows=5000)
    train, test = (dataset.split(name).chunk(0).target.astype(int) for name in ("train", "test"))
    assert test.tolist() == sorted(train) == list(range(5000))
    assert abs(np.corrcoef(train, test)[0, 1]) < 0.05
    assert abs(np.corrcoef(train[1:], train[:-1])[0, 1]) < 0.05
    assert train[:6].tolist() == [3144, 3811, 2076, 757, 3780, 3703]


def test_the_fingerprint_follows_the_values_alone(tmp_path, monkeypatch, small_chunks):
    plain = make(tmp_path)
    assert plain.fingerprint[:16] == "441fe18a92f62b2d"
    assert make(tmp_path, shift=1e-9).fingerprint != plain.fingerprint
    monkeypatch.setattr(writing, "_MOST_CHUNK_ROWS", 77)
    monkeypatch.setattr(writing, "_MOST_COLUMNS_IN_ONE_FILE", 1)
    monkeypatch.setattr(spool, "_RUN_BYTES", 3000)  # shuffled on disk
    assert make(tmp_path, block_rows=41, name="other").fingerprint == plain.fingerprint
    monkeypatch.setattr(spool, "_MOST_SORTED_BYTES", 2500)  # and large buckets are sorted again
    assert make(tmp_path, block_rows=13, name="third").fingerprint == plain.fingerprint


def test_every_label_changes_the_fingerprint_and_times_do_not_change_the_chunks(tmp_path):
    def written(**labels):
        schema = Schema("regression", tuple(map(str, range(99))))
        with dataset_writer(tmp_path, "t", schema) as writer:
            for split in SPLITS:
                writer.write(split, Block.of(np.ones((len(rows), 99)), rows, **labels))
            dataset = writer.commit("imported")
        table = dataset.split("train")
        for name, values in labels.items():
            chunk = table.chunk(1)
            assert getattr(chunk, name).tolist() == values[chunk.target.astype(int)].tolist()
        return dataset.fingerprint, table.chunk_sizes

    rows = np.arange(21_000)
    plain, timed = written(), written(time=rows / 2)
    assert plain[1] == timed[1]
    others = [written(time=rows / 3), written(weight=rows / 2), written(copy=rows // 2)]
    assert len({fingerprint for fingerprint, _ in (plain, timed, *others)}) == 5


def test_a_writer_that_fails_changes_nothing(tmp_path):
    before = make(tmp_path)
    with pytest.raises(InputError, match="no valid rows"):
        schema = Schema("binary", ("x",), classes=("a", "b"))
        with dataset_writer(tmp_path, "t", schema) as writer:
            with pytest.raises(ValueError, match="number of a class"):
                writer.write("train", Block.of([[1.0]], [2]))
            writer.write("train", Block.of([[1.0]], [1]))
            writer.commit("imported")
    assert open_dataset(tmp_path, "t") == before
    assert [path.name for path in (tmp_path / "prepared").iterdir() if path.is_dir()] == ["t"]


def test_a_data_set_caught_between_two_renames_is_still_there(tmp_path):
    before = make(tmp_path)
    before.folder.rename(before.folder.with_name(".t.former"))
    assert prepared_names(tmp_path) == ["t"]
    assert open_dataset(tmp_path, "t").fingerprint == before.fingerprint
    assert make(tmp_path, shift=1).folder == before.folder
    assert not before.folder.with_name(".t.former").exists()


@pytest.mark.parametrize("width", [NARROW, WIDE])
@pytest.mark.parametrize("n_new_rows", [40, 100])
def test_an_open_split_outlives_its_data_set(tmp_path, small_chunks, width, n_new_rows):
    dataset = make(tmp_path, width, n_rows=100)
    table = dataset.split("test")
    make(tmp_path, width, n_rows=n_new_rows, shift=1)
    targets = np.concatenate([rows.target for _, rows in chunks(table)])
    assert targets.tolist() == (np.arange(100) + 0.1).tolist()
    with pytest.raises(InputError, match="is damaged"):
        dataset.split("test")


def first_file(folder, split):
    path = folder / f"{split}.parquet"
    return min(path.iterdir()) if path.is_dir() else path


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[200] ^= 1
    path.write_bytes(content)


def swap(folder):
    """Another file of the same length, as if the data set were replaced after it was opened."""
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["splits"]["train"]["fingerprint"] = "0" * 64
    (folder / "manifest.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize("width", [NARROW, WIDE])
@pytest.mark.parametrize(
    "damage",
    [
        lambda folder: (folder / "manifest.json").unlink(),
        lambda folder: (folder / "manifest.json").write_text('{"format": 1, "ori'),
        lambda folder: (folder / "manifest.json").write_text('{"format": 1}'),
        lambda folder: first_file(folder, "test").unlink(),
        lambda folder: first_file(folder, "valid").write_bytes(b"PAR1"),
        lambda folder: flip_a_bit(first_file(folder, "train")),
        swap,
    ],
)
def test_damage_gives_one_message(tmp_path, damage, width):
    damage(make(tmp_path, width, n_rows=100).folder)
    with pytest.raises(InputError, match=r"is damaged \(.*\). Delete that folder"):
        list(chunks(open_dataset(tmp_path, "t").split("train")))


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    (make(tmp_path).folder / "manifest.json").write_text('{"format": 99}')
    with pytest.raises(InputError, match="Upgrade"):
        open_dataset(tmp_path, "t")


@pytest.mark.parametrize(
    "name", ["", "../x", "a/b", "a\\b", ".x", "x.", "-x", "nul", "a\n", "x" * 101]
)
def test_a_name_cannot_leave_its_folder(name):
    with pytest.raises(InputError, match="cannot be the name"):
        check_name(name)


def test_reading_imports_nothing_heavy(tmp_path):
    make(tmp_path, name="narrow"), make(tmp_path, WIDE, name="wide")
    script = """
import pathlib, sys
from qfbench.data.store.reader import open_dataset
for name in ("narrow", "wide"):
    table = open_dataset(pathlib.Path(sys.argv[1]), name).split("train")
    table.chunk(0), table.labels(0)
print(*{"pandas", "sklearn", "httpx", "numba", "torch", "isal"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b""
