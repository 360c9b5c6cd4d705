"""The verdict, the marks and the ranks claim only what the runs have shown."""

import html

import numpy as np
import pytest

from qfbench.report.compare import leaderboard_view, results_view
from qfbench.report.grid import is_too_early
from qfbench.report.page import write_report
from qfbench.report.selection import Selection
from tests.made_up_runs import add_run

CUT = {"stopped_by_time": True}


def shown(results):
    """The first verdict, the exported results by label, and the accuracy table's notes by mark."""
    view = results_view(results, Selection())
    notes = {note.mark: note.text for note in view.tables[0].notes}
    return view.verdicts[0], {row["label"]: row for row in view.rows}, notes


@pytest.mark.parametrize(
    ("n_seeds", "advice"), [(1, "with --seed 1 --seed 2."), (2, "with --seed 2."), (3, None)]
)
def test_methods_are_compared_from_three_seeds_on(tmp_path, n_seeds, advice):
    add_run(tmp_path, "d", "constant", test=2.0)
    for label, own_seeds, score in ("good", 3, 0.2), ("poor", n_seeds, 0.9):
        for seed in range(own_seeds):
            add_run(tmp_path, "d", label, seed, score + seed / 1000)
    verdict, rows, notes = shown(tmp_path)
    assert {row["compares_methods"] for row in rows.values()} == {not advice}
    assert "poor and constant are significantly worse." in verdict.summary
    assert ("As fitted here" in verdict.summary) == ("fitted models" in notes.get("", ""))
    assert verdict.summary.endswith(advice) if advice else "fitted" not in verdict.summary


def test_equal_seeds_are_said_to_be_so_and_nearly_equal_ones_are_not(tmp_path):
    for seed in range(2):
        add_run(tmp_path, "d", "same", seed, test=0.2)
    for seed in range(3):
        add_run(tmp_path, "d", "near", seed, 0.9 + seed * 1e-9)
    verdict, rows, notes = shown(tmp_path)
    assert (rows["same"]["deterministic"], rows["near"]["deterministic"]) == (True, False)
    assert "same is deterministic" in verdict.summary and "d" in notes
    assert rows["near"]["compares_methods"] is True


@pytest.mark.parametrize(
    ("steps", "every", "limit", "expected"),
    [
        (2, 1, CUT, True),
        (8, 1, {"stopped_by_cap": True}, True),
        (8, 1, {}, False),  # it ended of its own accord
        (40, 1, CUT, True),
        (400, 1, CUT, False),
        (400, 400, CUT, True),  # one validation shows no flattening
    ],
)
@pytest.mark.parametrize("metric", ["mse", "auc"])
def test_a_run_is_too_early_until_its_curve_flattens(
    tmp_path, metric, steps, every, limit, expected
):
    run = add_run(tmp_path, steps=steps, metric=metric, **limit)
    lines = ["step,seconds,valid"]
    for step in range(every, steps + 1, every):
        loss = 0.1 + 0.4 * np.exp(-step / 50)
        lines.append(f"{step},{step},{1 - loss if metric == 'auc' else loss}")
    (run.folder / "curve.csv").write_text("\n".join(lines))
    assert is_too_early(run) is expected


@pytest.mark.parametrize(
    "losses",
    [
        [0.20, 0.21, 0.23, 0.26],  # it overfits from the first validation on
        [0.2000, 0.2010, 0.2004, 0.1999],  # noise on a plateau
        [0.20, 0.17, *[0.15] * 30, 0.20, 0.15, *[0.11] * 10],  # a second try gains
    ],
)
def test_a_cut_run_whose_curve_has_flattened_is_judged(tmp_path, losses):
    run = add_run(tmp_path, steps=100 * len(losses), **CUT)
    lines = [f"{100 * n},{n},{loss}" for n, loss in enumerate(losses, 1)]
    (run.folder / "curve.csv").write_text("\n".join(["step,seconds,valid", *lines]))
    assert not is_too_early(run)


def test_a_run_that_leads_is_ranked_however_early(tmp_path):
    for dataset in "d", "e", "f":
        add_run(tmp_path, dataset, "done", test=0.5)
        add_run(tmp_path, dataset, "begun", test=0.1, steps=8, **CUT)
    assert [row["mean_rank"] for row in shown(tmp_path)[1].values()] == [1, 2]
    board = leaderboard_view(tmp_path, Selection())
    assert [row["label"] for row in board.rows] == ["begun", "done"]


@pytest.mark.slow
def test_the_report_names_a_column_that_gives_the_target_away(tmp_path):
    add_run(tmp_path, giveaways=["<paid>"])
    write_report(tmp_path, Selection(), tmp_path / "report.html", None)
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "the target is given away by '<paid>'." in html.unescape(page)
    assert "<paid>" not in page


def test_nothing_is_concluded_against_a_run_that_had_barely_begun(tmp_path):
    for dataset in "d", "e", "f":
        add_run(tmp_path, dataset, "good", test=0.2)
        add_run(tmp_path, dataset, "constant", test=1.0)
        add_run(tmp_path, dataset, "begun", test=1.1, steps=8, train_seconds=1.0, **CUT)
    verdict, rows, notes = shown(tmp_path)
    assert "As fitted here, constant is significantly worse." in verdict.summary
    assert "too early to judge begun" in verdict.summary and not verdict.warnings
    assert "early" in notes and "?" not in notes and rows["begun"]["too_early"]
    for key in "best", "tied_with_best", "p_value", "beats_constant", "mean_rank":
        assert rows["begun"][key] is None
    board = leaderboard_view(tmp_path, Selection())
    assert [row["label"] for row in board.rows] == ["good", "constant"]
    assert "too early" in board.warnings[0]
    times = results_view(tmp_path, Selection(), "time").tables[0]
    assert all(entry.tone != "best" for row in times.rows for entry in row)


@pytest.mark.parametrize(
    ("score", "words"), [(0.9, "No other model can be judged yet"), (0.1, "begun has the best")]
)
def test_a_run_that_had_barely_begun_is_a_rival_only_if_it_leads(tmp_path, score, words):
    add_run(tmp_path, "d", "done", test=0.5)
    add_run(tmp_path, "d", "begun", test=score, steps=2, **CUT)
    verdict, rows, _ = shown(tmp_path)
    assert words in verdict.summary and not rows["done"]["best"]


def test_a_failed_rival_is_not_called_worse_and_a_sample_is_called_one(tmp_path):
    add_run(tmp_path, "d", "good", test=0.2, origin="sample")
    add_run(tmp_path, "d", "poor", test=0.9, origin="sample")
    add_run(tmp_path, "d", "lost", status="failed", origin="sample")
    summary = shown(tmp_path)[0].summary
    assert summary.startswith("On a sample of d, by MSE, good has the best score, 0.2000.")
    assert "here, poor is significantly worse." in summary and "no score for lost" in summary
