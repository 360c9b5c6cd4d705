import statistics
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from qfbench.core.record import StoredRun
from qfbench.report.grid import build_grid, hardware_of
from qfbench.report.statistics.leaderboard import rank_rows
from tests.made_up_runs import make_record


def grid_of(*records):
    return build_grid(StoredRun(record, Path()) for record in records)


def test_a_run_that_ended_before_it_chose_a_device_is_not_said_to_have_used_one():
    found = {
        device: hardware_of(make_record(environment={"device": device}))
        for device in ("cpu", "auto", "cuda")
    }
    assert found["auto"] == found["cpu"] != found["cuda"]


def names(*records):
    return [row.name for row in grid_of(*records).rows]


def mean_ranks(*records):
    return {row.name: rank for row, rank in rank_rows(grid_of(*records)).mean_ranks.items()}


def test_seeds_are_averaged_and_a_failed_one_is_not():
    scores = [0.2, 0.25, 0.36]
    records = [make_record(seed=seed, test=score) for seed, score in enumerate(scores)]
    (cell,) = grid_of(*records, make_record(seed=9, status="timeout", valid=5.0)).cells.values()
    expected = pytest.approx((statistics.mean(scores), statistics.stdev(scores)))
    assert (cell.mean("test"), cell.std("test")) == expected
    assert (cell.mean("valid"), cell.std("valid")) == expected
    assert cell.status == "ok"


def test_other_parameters_make_another_row_that_names_them():
    usual = make_record(params={"n_trees": 1024, "depth": 5})
    small = make_record(params={"depth": 5}, overrides={"n_trees": 64})
    assert names(usual, small) == ["forest (n_trees=64)", "forest (n_trees=1024)"]


def test_parameters_set_for_one_data_set_keep_one_row():
    assert names(make_record("a"), make_record("b", overrides={"depth": 6})) == ["forest"]


def test_two_setups_line_up_across_data_sets_that_have_their_own_parameters():
    records = [
        make_record(dataset, overrides=own | {"n_trees": n_trees})
        for dataset, own in (("a", {}), ("b", {"depth": 6}))
        for n_trees in (8, 16)
    ]
    grid = grid_of(*records)
    assert (len(grid.rows), len(grid.cells)) == (2, 4)


def test_what_a_library_fills_in_does_not_name_or_split_a_row():
    records = [
        make_record("a", params={"rate": 0.11, "other": 1}),
        make_record("b", params={"rate": 0.07}),
        make_record("c", status="failed"),
        make_record("a", overrides={"rate": 0.5}, params={"other": 2}),
    ]
    assert names(*records) == ["forest (rate=0.5)", "forest (rate=default)"]


@pytest.mark.parametrize(
    ("change", "name"),
    [
        ({"encoding": "published"}, "forest (encoding=published)"),
        ({"revision": 2}, "forest (revision=2)"),
        ({"model": "node"}, "forest (model=node)"),
        ({"setup": "f" * 12, "params": {"depth": 6, "seed": 1}}, "forest (depth=6)"),
        ({"setup": "f" * 12, "params": {"depth": 5}}, "forest (id=ae586141d6cc)"),
    ],
)
def test_setups_are_never_averaged(change, name):
    found = names(make_record(params={"depth": 5, "seed": 0}), make_record(seed=1, **change))
    assert len(found) == 2
    assert name in found


@pytest.mark.parametrize(
    ("budget", "expected"), [(300, [[0, 1, 2], [3, 4], [5]]), (None, [[0], [1], [2, 5], [3], [4]])]
)
def test_limits_that_are_near_make_one_cell_only_if_a_budget_set_them(budget, expected):
    records = [
        make_record(seed=seed, stopped_by_time=True, limits={"seconds": limit}, budget=budget)
        for seed, limit in {0: 30, 1: 20, 3: 19, 4: 15}.items()
    ]
    records += [make_record(seed=2, train_seconds=45), make_record(seed=5, train_seconds=46)]
    assert sorted(cell.seeds for cell in grid_of(*records).cells.values()) == expected


def test_one_label_for_two_models_is_two_rows_even_on_two_data_sets():
    assert len(names(make_record("a"), make_record("b", model="node"))) == 2


def test_no_setup_is_lost_however_they_differ():
    random = np.random.default_rng(0)
    for _ in range(100):
        records = [
            make_record(
                str(random.choice(["a", "b"])),
                setup=f"{'0' * 9}{number}",
                overrides={key: int(random.integers(2)) for key in "xy" if random.random() < 0.4},
                params={key: int(random.integers(2)) for key in "xz" if random.random() < 0.7},
            )
            for number in range(6)
        ]
        grid = grid_of(*records)
        assert len(grid.cells) == len(records)
        assert len({row.name for row in grid.rows}) == len(grid.rows)


def test_other_data_under_one_name_is_another_column():
    grid = grid_of(make_record(fingerprint="abcdef012"), make_record(fingerprint="abcdef999"))
    assert [column.name for column in grid.columns] == ["houses@abcdef0", "houses@abcdef9"]


def test_mean_ranks_are_scipys():
    scores = np.random.default_rng(0).integers(4, size=(5, 4)) / 10  # with ties
    found = mean_ranks(
        *(make_record(f"d{j}", f"m{i}", test=score) for (i, j), score in np.ndenumerate(scores))
    )
    assert list(found.values()) == pytest.approx(stats.rankdata(scores, axis=0).mean(axis=1))


def full_block(datasets="abc"):
    scores = {"good": 0.2, "poor": 0.3}
    return [make_record(name, one, test=scores[one]) for name in datasets for one in scores]


def test_a_model_gains_no_rank_by_skipping_data_sets():
    assert mean_ranks(*full_block(), make_record("a", "lazy", test=0.1)) == {"good": 1, "poor": 2}


def test_a_data_set_that_few_models_ran_on_does_not_count():
    assert mean_ranks(*full_block(), make_record("d", "poor", test=0.1)) == {"good": 1, "poor": 2}


@pytest.mark.parametrize(("status", "rank"), [("out_of_memory", 1.5), ("interrupted", 1)])
def test_a_failure_ranks_last_and_an_interruption_is_a_hole(status, rank):
    third = [make_record(name, "big", test=0.1) for name in "abc"]
    assert (
        mean_ranks(*full_block("abcd"), *third, make_record("d", "big", status=status))["big"]
        == rank
    )


def test_one_data_set_has_no_mean_rank():
    assert mean_ranks(*full_block("a")) == {}
