"""The tables and the figures come out of any results. These are made up, from a seed."""

import csv
import io
import json
import re

import numpy as np
import pytest
from rich.console import Console

from qfbench.report import compare, page
from qfbench.report.figures.canvas import NARROW, WIDE, log_breaks, plain_numbers
from qfbench.report.figures.leaderboard import leaderboard_figures
from qfbench.report.figures.predictions import prediction_figures
from qfbench.report.figures.runs import run_figures
from qfbench.report.figures.scores import score_figures
from qfbench.report.grid import build_grid
from qfbench.report.selection import Selection
from qfbench.report.statistics.comparison import compare_runs
from qfbench.report.statistics.leaderboard import leaderboard_of
from qfbench.report.tables.terminal import print_tables, print_verdicts
from qfbench.report.verdict import verdicts
from tests.made_up_runs import add_predicted_run, add_run, probabilities
from tests.report.factory import add_traces

SECONDS = [[14.34, 14.37, 14.42], [0.0], [5.0], [0.0, 1e-7, 3e5], [0.999, 1.0], [600, 600.001]]
MEGABYTES = [[500.0], [0.0], [None, 1e-3, 2e6], [1975.0, 1975.2]]
SCALES = [0.0, 1e-150, 1e-9, 1.0, 1975.0, 1e9, 1e150]
FAILURES = ["failed", "out_of_memory", "timeout", "interrupted"]


def made_up_results(folder, seed):
    random, runs = np.random.default_rng(seed), []

    def one_of(choices):
        return choices[random.integers(len(choices))]

    labels = ["forest", "lightgbm-strong", "node", "constant"][: one_of([1, 2, 3, 4])]
    n_seeds, failing = one_of([1, 1, 2, 3]), one_of([0, 0, 0.3, 0.9])
    seconds, megabytes = one_of(SECONDS), one_of(MEGABYTES)
    for dataset in ["higgs", "a", "b"][: one_of([1, 2, 3, 3])]:
        metric = one_of(["mse", "mae", "error", "auc", "log_loss"])
        scale, noises = one_of(SCALES), one_of([[0.0], [0.0, 3.0], [1.0], [0.1, 1.0, 30.0]])
        target, same = np.arange(40) % 2.0, random.normal(size=40)
        for label, run_seed in ((label, n) for label in labels for n in range(n_seeds)):
            names = dataset, label, run_seed
            fields = {"metric": metric, "origin": "full", "train_seconds": one_of(seconds)}
            fields["peak_memory_mb"] = one_of(megabytes)
            if random.random() < failing:
                runs.append(add_run(folder, *names, status=one_of(FAILURES), **fields))
                continue
            seen = 2 * target - 1 + one_of(noises) * one_of([same, random.normal(size=40)])
            rows = {"target": target, "predictions": probabilities(seen)}
            if metric in ("mse", "mae"):
                rows = {"target": scale * (2 * target - 1), "predictions": scale * seen}
            fields |= {"stopped_by_time": random.random() < 0.15, "steps": one_of([2, 300])}
            fields |= {"predict_seconds": one_of(seconds), "model_size_mb": one_of(megabytes)}
            runs.append(add_traces(add_predicted_run(folder, *names, **rows, **fields)))
    return runs


def seeds(n_quick, n_all):
    slow = (pytest.param(seed, marks=pytest.mark.slow) for seed in range(n_quick, n_all))
    return pytest.mark.parametrize("seed", [*range(n_quick), *slow])


def ticks(figure, size=WIDE):
    """For each panel, the labels along its two axes."""
    panels = figure.plot(size).draw().axes
    sides = [(panel.get_xticklabels(), panel.get_yticklabels()) for panel in panels]
    return [[[label.get_text() for label in side] for side in both] for both in sides]


@seeds(8, 80)
def test_every_view_comes_out_in_every_format(tmp_path, seed):
    runs = made_up_results(tmp_path, seed)
    views = [compare.results_view, compare.runs_view, compare.paper_view]
    views += [compare.leaderboard_view] * bool(leaderboard_of(build_grid(runs)))
    for view in (make(tmp_path, Selection()) for make in views):
        console = Console(file=io.StringIO(), width=80)
        print_tables(view.tables, console)
        print_verdicts(view.verdicts, console)
        assert max(map(len, console.file.getvalue().splitlines())) <= 80
        for text in console.file.getvalue(), *map(view.text, ["markdown", "latex", "csv"]):
            assert not re.search(r"\b(nan|inf|Infinity)\b|\d{25}", text)
        assert json.loads(view.text("json")) == json.loads(json.dumps(view.document))
        assert len(list(csv.DictReader(io.StringIO(view.text("csv"))))) == len(view.rows)
        for table in view.tables:
            marks = [note.mark for note in table.notes if note.mark]
            assert len(set(marks)) == len(marks)


@seeds(2, 30)
def test_the_page_comes_out_around_its_figures(tmp_path, monkeypatch, seed):
    runs = made_up_results(tmp_path, seed)
    svg = {"svg": b'<svg width="1pt">'}
    monkeypatch.setattr(page, "render", lambda plot, file_types: svg)
    assert page.write_report(tmp_path, Selection(), tmp_path / "r.html", None) == []
    assert f"<p>{len(runs)} run" in (tmp_path / "r.html").read_text("utf-8")


@pytest.mark.filterwarnings("ignore:geom_path")
@seeds(0, 8)
def test_every_figure_is_drawn_and_no_two_ticks_read_alike(tmp_path, seed):
    comparison = compare_runs(made_up_results(tmp_path, seed), tmp_path)
    grid = comparison.grid
    board = leaderboard_of(grid)
    figures = run_figures(grid, []) + prediction_figures(grid)
    for verdict in verdicts(comparison, tmp_path, Selection()):
        figures += score_figures(comparison, verdict)
    for figure in figures + (leaderboard_figures(board) if board else []):
        for both in ticks(figure, NARROW if seed % 2 else WIDE):
            assert all(len(set(labels)) == len(labels) for labels in both), figure.name
            assert len(both[0]) > 1 or figure.name == "peak-memory", figure.name


@pytest.mark.slow
def test_the_report_of_runs_that_met_one_time_limit(tmp_path):
    for label, seconds in zip("abc", SECONDS[0], strict=True):
        add_run(tmp_path, "d", label, train_seconds=seconds, stopped_by_time=True)
    assert page.write_report(tmp_path, Selection(), tmp_path / "r.html", None) == []
    assert "Accuracy against time" in (tmp_path / "r.html").read_text("utf-8")


def test_a_narrow_log_axis_has_ticks_that_differ():
    for low, width in 10 ** np.random.default_rng(0).uniform([-3, -8], [5, 0], (100, 2)):
        inside = [
            one for one in log_breaks((low, low + low * width)) if 0 <= one / low - 1 <= width
        ]
        assert len(set(plain_numbers(inside))) == len(inside) > 1


def test_a_year_has_no_separator():
    assert plain_numbers([1975, 1975.5, 0.1 + 0.2, 250_000]) == ["1975", "1975.5", "0.3", "250,000"]


@pytest.mark.parametrize(
    ("metric", "scores"), [("auc", [0.85]), ("auc", [0.5, 1.0, 1.0]), ("error", [0.0])]
)
def test_an_axis_shows_only_possible_scores(tmp_path, metric, scores):
    runs = [add_run(tmp_path, seed=n, test=one, metric=metric) for n, one in enumerate(scores)]
    figures = {figure.name: figure for figure in run_figures(build_grid(runs), [])}
    ((seconds, shown),) = ticks(figures["accuracy-against-time"])
    assert len(seconds) > 1 and len(shown) > 1 and all(0 <= float(one) <= 1 for one in shown)


def test_a_caveat_of_the_paper_and_a_capped_run_have_different_marks(tmp_path):
    add_run(tmp_path, "year", origin="full", stopped_by_cap=True)
    marks = [note.mark for note in compare.paper_view(tmp_path, Selection()).tables[0].notes]
    assert marks.count("c") == 1 and "[3]" in marks


def test_models_without_a_rank_are_in_order_of_score(tmp_path):
    for dataset in "d", "e", "f":
        add_run(tmp_path, dataset, "x", test=0.4)
        add_run(tmp_path, dataset, "y", test=0.3)
    add_run(tmp_path, "d", "a", status="failed")
    add_run(tmp_path, "d", "b", test=0.5)
    add_run(tmp_path, "e", "c", test=0.1)
    accuracy = compare.results_view(tmp_path, Selection()).tables[0]
    assert [row[0].text for row in accuracy.rows] == ["y", "x", "c", "b", "a"]
