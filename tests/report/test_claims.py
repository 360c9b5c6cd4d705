"""The verdict, the marks and the ranks claim only what the runs have shown."""

import html
import io

import numpy as np
import pytest
from rich.console import Console

from qfbench.report.compare import leaderboard_view, results_view
from qfbench.report.figures.canvas import WIDE
from qfbench.report.figures.scores import score_figures
from qfbench.report.grid import is_too_early
from qfbench.report.page import write_report
from qfbench.report.selection import Selection
from qfbench.report.statistics.comparison import compare_runs
from qfbench.report.tables.terminal import print_verdicts
from qfbench.report.verdict import verdicts
from tests.made_up_runs import add_run

CUT = {"stopped_by_time": True}


def shown(results):
    """The first verdict, the exported results by label, and the accuracy table's notes by mark."""
    view = results_view(results, Selection())
    notes = {note.mark: note.text for note in view.tables[0].notes}
    return view.verdicts[0], {row["label"]: row for row in view.rows}, notes


def marks(verdict):
    """Those in each row of a verdict's table, by the row's name."""
    rows = verdict.table.rows
    return {row[0].text: [note.mark for entry in row for note in entry.notes] for row in rows}


@pytest.mark.parametrize(
    ("n_seeds", "advice"), [(1, "add --seed 1 --seed 2."), (2, "add --seed 2."), (3, None)]
)
def test_methods_are_compared_from_three_seeds_on(tmp_path, n_seeds, advice):
    add_run(tmp_path, "d", "constant", test=2.0)
    for label, own_seeds, score in ("good", 3, 0.2), ("poor", n_seeds, 0.9):
        for seed in range(own_seeds):
            add_run(tmp_path, "d", label, seed, score + seed / 1000)
    verdict, rows, notes = shown(tmp_path)
    assert {row["compares_methods"] for row in rows.values()} == {not advice}
    assert verdict.summary.endswith("clear of the runner-up, poor.")
    assert not any("~" in own for own in marks(verdict).values())
    few = {note.mark: note.text for note in verdict.table.notes}.get("f")
    assert bool(few) == ("fitted models" in notes.get("", ""))
    assert few.endswith(advice) if advice else few is None


def test_equal_seeds_are_said_to_be_so_and_nearly_equal_ones_are_not(tmp_path):
    for seed in range(2):
        add_run(tmp_path, "d", "same", seed, test=0.2)
    for seed in range(3):
        add_run(tmp_path, "d", "near", seed, 0.9 + seed * 1e-9)
    verdict, rows, notes = shown(tmp_path)
    assert (rows["same"]["deterministic"], rows["near"]["deterministic"]) == (True, False)
    assert "d" in marks(verdict)["same"] and "d" not in marks(verdict)["near"] and "d" in notes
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
    assert verdict.summary.endswith("clear of the runner-up, constant.")
    assert marks(verdict)["begun"] == ["t", "early"] and verdict.table.rows[-1][3].text == "-"
    assert not verdict.warnings
    assert "early" in notes and "?" not in notes and rows["begun"]["too_early"]
    for key in "best", "tied_with_best", "p_value", "beats_constant", "mean_rank":
        assert rows["begun"][key] is None
    board = leaderboard_view(tmp_path, Selection())
    assert [row["label"] for row in board.rows] == ["good", "constant"]
    assert "too early" in board.warnings[0]
    times = results_view(tmp_path, Selection(), "time").tables[0]
    assert all(entry.tone != "best" for row in times.rows for entry in row)


@pytest.mark.parametrize(
    ("score", "words"), [(0.9, "no other model can be judged yet"), (0.1, "begun has the best")]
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
    verdict = shown(tmp_path)[0]
    assert verdict.summary == (
        "On a sample of d, good has the best MSE, 0.2000, clear of the runner-up, poor."
    )
    assert [entry.text for entry in verdict.table.rows[-1]] == ["lost", "failed", *"-----"]


def test_a_gap_is_real_although_the_intervals_overlap(tmp_path):
    errors = np.random.default_rng(0).normal(size=500)
    add_run(tmp_path, "d", "good", errors=errors)
    add_run(tmp_path, "d", "poor", errors=1.02 * errors)
    verdict, rows, _ = shown(tmp_path)
    assert rows["poor"]["test_low"] < rows["good"]["test"] < rows["good"]["test_high"]
    assert "clear of" in verdict.summary and marks(verdict)["poor"] == []


@pytest.mark.parametrize("n_wrong", [0, 1])
def test_a_lone_model_has_an_interval_of_possible_scores_unless_it_never_errs(tmp_path, n_wrong):
    add_run(tmp_path, errors=np.arange(50) < n_wrong, metric="error")
    row = shown(tmp_path)[1]["forest"]
    assert (row["test_low"], row["test_high"]) == (
        (0, pytest.approx(0.06, abs=0.01)) if n_wrong else (None, None)
    )


@pytest.mark.parametrize("scale", [1e-9, 0.25, 3e4, 2.5e9])
def test_the_verdict_fits_80_columns_in_one_part(tmp_path, scale):
    costs = {"train_seconds": 700.0, "peak_memory_mb": 1234.0, "model_size_mb": 0.25}
    for seed in range(3):
        add_run(tmp_path, "d", "lightgbm-strong", seed, scale * (1 + seed / 99), **costs, **CUT)
    for label, factor in ("xgboost-strong", 1.01), ("forest-plus", 1.5), ("constant", 30):
        add_run(tmp_path, "d", label, test=scale * factor, environment={"shared": True}, **costs)
    console = Console(file=io.StringIO(), width=80)
    print_verdicts([shown(tmp_path)[0]], console)
    text = console.file.getvalue()
    assert text.count("\nmodel ") == 1 and max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("metric", ["mse", "error"])
def test_a_score_far_behind_does_not_squash_the_plot(tmp_path, metric):
    scores = {"good": 0.05, "near": 0.055, "constant": 0.5}
    runs = [add_run(tmp_path, "d", one, test=scores[one], metric=metric) for one in scores]
    comparison = compare_runs(runs, tmp_path)
    (figure,) = score_figures(comparison, *verdicts(comparison, tmp_path, Selection()))
    (panel,) = figure.plot(WIDE).draw().axes
    assert panel.get_xlim()[1] < 0.15 and [one.get_text()[:5] for one in panel.texts] == ["0.500"]
