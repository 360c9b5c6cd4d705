import errno

import numpy as np
import pytest

from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.training import batches
from qfbench.training.batches import Batches, Examples, PreparedChunks


def row_numbers(n_rows, chunk_rows, most_rows=None):
    def prepare(rows, first_row):
        assert rows.target[0] == first_row
        return Examples(rows.numeric, rows.target, rows.target)

    numbers = np.arange(n_rows, dtype=float)
    rows = Rows(np.zeros((n_rows, 1), np.float32), np.empty((n_rows, 0), np.uint64), numbers)
    table = MemoryTable(Schema("regression", ("x",)), rows, chunk_rows)
    return PreparedChunks(table, prepare, 1, most_rows)


def test_each_epoch_holds_every_row_once_in_a_new_order():
    source = Batches(row_numbers(103, 25), 10, seed=0)
    stream = np.concatenate([source[step].target for step in range(31)])
    first, second, third = stream[:309].reshape(3, 103)
    assert sorted(first) == sorted(second) == sorted(third) == list(range(103))
    assert (first != second).mean() > 0.8


def test_a_batch_depends_on_seed_and_step_alone():
    in_order = Batches(row_numbers(103, 25), 10, seed=0)
    expected = [in_order[step].target.tolist() for step in range(40)]
    jumping = Batches(row_numbers(103, 25), 10, seed=0)
    assert [jumping[step].target.tolist() for step in (37, 2, 10)] == [
        expected[i] for i in (37, 2, 10)
    ]
    assert Batches(row_numbers(103, 25), 10, seed=1)[2].target.tolist() != expected[2]


@pytest.mark.parametrize(
    ("disk", "times_prepared"), [("ample", 1), ("small", 3), ("missing", 3), ("fills up", 3)]
)
def test_a_large_table_is_prepared_once_if_the_disk_has_room(
    disk, times_prepared, tmp_path, monkeypatch
):
    monkeypatch.setattr(batches, "_KEPT_BYTES", 0)
    if disk == "small":
        monkeypatch.setattr(batches, "_SHARE_FOR_FILE", 1e-12)
    values, starts, dump = np.arange(100.0), [], batches.pickle.dump

    def prepare(rows, first_row):
        starts.append(first_row)
        return Examples(rows.numeric, rows.target, rows.target)

    def dump_two(examples, file, protocol):
        if len(starts) > 2:
            raise OSError(errno.ENOSPC, "No space left on device")
        dump(examples, file, protocol)

    if disk == "fills up":
        monkeypatch.setattr(batches.pickle, "dump", dump_two)
    rows = Rows(values[:, None], np.empty((100, 0), np.uint64), values)
    table = MemoryTable(Schema("regression", ("x",)), rows, 25)
    folder = tmp_path / "gone" if disk == "missing" else tmp_path
    chunks = PreparedChunks(table, prepare, 1, folder=folder)
    for _ in range(3):
        assert np.array_equal(np.concatenate([part.inputs for part in chunks]), rows.numeric)
    assert starts == [0, 25, 50, 75] * times_prepared
    del chunks
    assert not list(tmp_path.iterdir())


def test_a_huge_validation_split_is_sampled_from_end_to_end():
    rows = np.concatenate([part.target for part in row_numbers(10_000, 100, most_rows=320)])
    assert len(set(rows)) == 320
    assert rows.mean() == pytest.approx(5000, rel=0.02)


def test_a_sample_for_a_ranking_metric_keeps_groups_whole():
    group, nothing = np.random.default_rng(0).permutation(10_000) % 500, np.empty((10_000, 0))
    table = MemoryTable(Schema("regression", ()), Rows(nothing, nothing, group=group), 100)
    sample = PreparedChunks(table, lambda rows, _: rows, 1, 310, whole_groups=True)
    _, sizes = np.unique(np.concatenate([rows.group for rows in sample]), return_counts=True)
    assert sizes.tolist() == [20] * 16
