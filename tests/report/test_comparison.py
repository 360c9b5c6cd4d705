import errno
import json
import shutil

import numpy as np
import pytest

from qfbench.core.record import MODEL, PREDICTIONS
from qfbench.report.statistics import comparison
from qfbench.report.statistics.comparison import compare_runs
from tests.made_up_runs import add_predicted_run, add_run


@pytest.fixture
def runs(tmp_path):
    scores = {"best": 0.25, "near": 0.251, "far": 0.5}
    return [add_run(tmp_path, "houses", label, test=score) for label, score in scores.items()]


def tied(runs, results):
    gaps = compare_runs(runs, results).gaps
    return {cell.record.label: gap.is_tied for cell, gap in gaps.items()}


CACHE = "runs/.statistics"
EXPECTED = {"best": True, "near": True, "far": False}


def test_the_second_time_reads_no_predictions(runs, tmp_path, monkeypatch):
    assert tied(runs, tmp_path) == EXPECTED
    monkeypatch.delattr(comparison, "_PredictionReader")
    assert tied(runs, tmp_path) == EXPECTED


def test_a_run_made_again_is_tested_again(runs, tmp_path):
    assert tied(runs, tmp_path) == EXPECTED
    shutil.rmtree(runs[2].folder)
    runs[2] = add_run(tmp_path, "houses", "far", test=0.252)
    assert tied(runs, tmp_path)["far"] is True


def test_a_damaged_cache_is_made_again(runs, tmp_path):
    tied(runs, tmp_path)
    (entry,) = (tmp_path / CACHE).iterdir()
    whole = entry.read_text()
    entry.write_text(whole[:20])
    assert tied(runs, tmp_path) == EXPECTED
    assert json.loads(entry.read_text()) == json.loads(whole)


def test_a_folder_that_cannot_be_written_needs_no_cache(runs, tmp_path, monkeypatch):
    def refuse(path, text):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(comparison, "write_text", refuse)
    assert tied(runs, tmp_path) == EXPECTED
    assert not list((tmp_path / CACHE).iterdir())


def test_the_cache_does_not_grow_for_ever(runs, tmp_path, monkeypatch):
    monkeypatch.setattr(comparison, "_MOST_CACHED", 4)
    for number in range(20):
        tied([runs[0], add_run(tmp_path, "houses", f"rival-{number}")], tmp_path)
    assert 0 < len(list((tmp_path / CACHE).iterdir())) <= 4


@pytest.mark.parametrize("fault", ["is missing", "is damaged", "does not give the record's score"])
def test_bad_predictions_leave_that_result_untested(runs, tmp_path, fault):
    tied(runs, tmp_path)
    path = runs[1].folder / PREDICTIONS
    path.unlink()
    if fault == "is damaged":
        path.write_bytes(b"PAR1 and no more")
    elif fault != "is missing":
        shutil.copy(runs[2].folder / PREDICTIONS, path)
    assert tied(runs, tmp_path) == EXPECTED | {"near": None}
    (problem,) = compare_runs(runs, tmp_path).problems
    assert f"{path} {fault}" in problem


def test_without_the_bests_predictions_nothing_is_tested(runs, tmp_path):
    (runs[0].folder / PREDICTIONS).unlink()
    assert tied(runs, tmp_path) == {"best": True, "near": None, "far": None}


def test_other_test_rows_are_not_paired(runs, tmp_path):
    runs.append(add_run(tmp_path, "houses", "short", test=0.3, n_rows=199))
    assert tied(runs, tmp_path) == EXPECTED | {"short": None}


def test_stored_groups_are_resampled_whole(tmp_path):
    groups = np.repeat(np.arange(10), 100)
    errors = {"best": np.ones(1000), "other": np.where(groups < 6, 1.2, 0.8)}
    for dataset, stored, expected in (("rows", None, False), ("queries", groups, True)):
        runs = [
            add_run(tmp_path, dataset, one, errors=errors[one], groups=stored) for one in errors
        ]
        assert tied(runs, tmp_path)["other"] is expected


def test_one_group_cannot_be_resampled(tmp_path):
    groups = np.zeros(200, int)
    runs = [add_run(tmp_path, "q", f"m{n}", test=n, groups=groups) for n in (1, 2)]
    assert tied(runs, tmp_path) == {"m1": True, "m2": None}


def test_every_seed_counts_in_the_test(tmp_path):
    noise = np.random.default_rng(0).normal(size=500)
    runs = [add_run(tmp_path, "d", "best", errors=noise)]
    runs += [add_run(tmp_path, "d", "uneven", n, errors=noise * (2 if n else 1)) for n in range(8)]
    assert tied(runs[:2], tmp_path)["uneven"] is True
    assert tied(runs, tmp_path)["uneven"] is False


def test_a_gap_within_the_spread_of_the_seeds_is_no_difference(tmp_path):
    noise = np.random.default_rng(0).normal(size=20_000)
    for dataset, step, expected in (("steady", 0.001, False), ("erratic", 0.1, True)):
        runs = [
            add_run(tmp_path, dataset, label, seed, errors=noise * (size + step * seed))
            for label, size in (("best", 1.0), ("other", 1.05))
            for seed in range(3)
        ]
        assert tied(runs, tmp_path)["other"] is expected


def test_a_gap_within_the_spread_of_the_folds_is_no_difference(tmp_path):
    noise = np.random.default_rng(0).normal(size=(4, 20_000))
    for dataset, spread, expected in (("steady", 0.001, False), ("erratic", 0.1, True)):
        sizes = {"best": np.ones(4), "other": 1.05 + spread * np.array([1, -1, 1, -1])}
        runs = [
            add_run(tmp_path, dataset, label, errors=noise[fold] * own[fold], fold=fold, folds=4)
            for label, own in sizes.items()
            for fold in range(4)
        ]
        assert tied(runs, tmp_path)["other"] is expected


@pytest.mark.parametrize("has_times", [True, False])
def test_a_split_by_time_is_resampled_in_periods(tmp_path, has_times):
    time = np.arange(2000.0)
    errors = {"best": np.ones(2000), "other": np.where(time < 1100, 1.2, 0.8)}
    labels = {"time": time} if has_times else {}
    runs = [
        add_predicted_run(tmp_path, "d", one, target=0 * time, predictions=own, labels=labels)
        for one, own in errors.items()
    ]
    assert tied(runs, tmp_path)["other"] is has_times


def test_a_split_by_time_without_its_times_is_not_tested_and_says_so(cli, tmp_path):
    """Resampled by row, these two would differ."""
    runs = [add_run(tmp_path / "results", "d", f"m{n}", test=n) for n in (1, 2)]
    for run in runs:
        (run.folder / MODEL).mkdir()
        recipe = {"format": 1, "columns": [], "split": "in the order of 'day'"}
        manifest = {"format": 1, "splits": {}, "imported": recipe}
        (run.folder / MODEL / "manifest.json").write_text(json.dumps(manifest))
    outcome = cli("compare")
    assert "2x ?" in outcome.out and "the lead over m2 is not tested" in outcome.out
    assert "significantly" not in outcome.out
    assert "d is split by time, but its runs did not keep the times" in outcome.err


def test_a_test_split_of_one_year_is_resampled_by_row(tmp_path):
    year, noise = np.full(500, 2024.0), np.random.default_rng(0).normal(size=500)
    runs = [
        add_predicted_run(
            tmp_path, "d", one, target=0 * year, predictions=size * noise, labels={"time": year}
        )
        for one, size in (("best", 1), ("other", 2))
    ]
    assert tied(runs, tmp_path)["other"] is False


def test_rows_count_by_their_weight(tmp_path):
    """The models differ in many light rows one way, and in a few heavy rows both ways."""
    errors = {"best": np.ones(1000), "other": np.r_[np.tile([1.5, 0.5], 10), np.full(980, 1.1)]}
    for dataset, heavy, expected in (("even", 1, False), ("uneven", 1000, True)):
        labels = {"weight": np.r_[np.full(20, heavy), np.ones(970), np.zeros(10)]}
        runs = [
            add_predicted_run(
                tmp_path, dataset, one, target=0 * own, predictions=own, labels=labels
            )
            for one, own in errors.items()
        ]
        assert tied(runs, tmp_path)["other"] is expected
