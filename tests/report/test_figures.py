import re

import numpy as np
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import confusion_matrix, roc_auc_score

from qfbench.report.figures import predictions
from qfbench.report.figures.canvas import NARROW, WIDE, log_breaks, render
from qfbench.report.figures.explanations import explanation_figures
from qfbench.report.figures.predictions import prediction_figures
from qfbench.report.figures.runs import goal_of, read_curve, run_figures, thinned
from qfbench.report.grid import build_grid
from tests.made_up_runs import add_predicted_run, add_run, probabilities
from tests.report.factory import add_explanation, add_traces

RANDOM = np.random.default_rng(0)
TARGET = RANDOM.integers(0, 2, 3000)
SHARES = probabilities(2 * TARGET - 1 + RANDOM.normal(size=3000))


def words(figure, size=WIDE):
    return re.findall(r"<!-- (.*?) -->", render(figure.plot(size), ["svg"])["svg"].decode())


def test_thinning_keeps_the_ends_and_a_spike():
    points = [(float(n), 9000.0 if n == 5555 else 100.0 + n % 7) for n in range(20_000)]
    kept = thinned(points, max)
    assert len(kept) <= 151
    assert {points[0], points[5555], points[-1]} <= set(kept)


def test_a_step_reported_twice_counts_once_and_nan_not_at_all(tmp_path):
    run = add_run(tmp_path)
    (run.folder / "curve.csv").write_text("step,seconds,valid\n1,1,9\n2,2,8\n2,3,7\n3,4,nan\n")
    assert read_curve(run) == [(1, 9), (3, 7)]


@pytest.mark.parametrize(
    ("params", "scores"), [({"validation_rows": 100}, [12, 3, 6]), ({}, [8, 2, 4])]
)
def test_a_curve_of_a_sample_is_scaled_to_the_score_on_all_rows(tmp_path, params, scores):
    run = add_run(tmp_path, test=3.0, params=params, best_step=2)
    (run.folder / "curve.csv").write_text("step,seconds,valid\n1,1,8\n2,2,2\n3,3,4\n")
    assert [score for _, score in read_curve(run)] == scores


def test_a_log_axis_always_has_two_to_four_ticks():
    for low, ratio in 10 ** np.random.default_rng(0).uniform([-3, 0.02], [5, 6], (300, 2)):
        breaks = log_breaks((low, low * ratio))
        assert 2 <= len(breaks) <= 4
        assert low <= min(breaks) < max(breaks) <= low * ratio


def test_each_point_is_its_own_models_result(tmp_path):
    runs = [
        add_run(tmp_path, "d", label, test=score, train_seconds=seconds)
        for label, score, seconds in (("a", 0.2, 30.0), ("b", 0.3, 4.0), ("constant", 9.0, 1.0))
    ]
    figures = {figure.name: figure for figure in run_figures(build_grid(runs), [])}
    data = figures["accuracy-against-time"].plot(WIDE).data
    assert data[["model", "x", "y"]].to_numpy().tolist() == [["0", 30, 0.2], ["1", 4, 0.3]]
    assert "learning-curves" not in figures


def test_a_tree_has_its_left_branch_above(tmp_path):
    run = add_explanation(add_run(tmp_path), depth=2)
    (figures,) = explanation_figures(build_grid([run]), []).values()
    nodes = figures[-1].plot(WIDE).data
    assert nodes.y.tolist() == [-0.5, -0.25, -0.75, -0.125, -0.375, -0.625, -0.875]


@pytest.mark.slow
def test_a_lone_perfect_run_with_one_point_is_drawn(tmp_path):
    run = add_run(tmp_path, test=0.0, metric="error")
    (run.folder / "curve.csv").write_text("step,seconds,valid\n1,0.5,0\n")
    (run.folder / "memory.csv").write_text("seconds,memory_mb\n0,10\n0.5,80\n")
    figures = run_figures(build_grid([run]), [])
    assert len(figures) == 5
    assert all("forest" in words(figure) for figure in figures)


@pytest.mark.slow
def test_more_models_than_colours_are_cut_with_a_word(tmp_path):
    runs = [add_traces(add_run(tmp_path, "d", f"model-{n:02}", test=1e9 + n)) for n in range(12)]
    for figure in run_figures(build_grid(runs), []):
        assert "--model" in figure.caption
        assert len([word for word in words(figure, NARROW) if word.startswith("model-")]) == 10


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "n_gates"), [(1, 1), (8, 31)])
def test_trees_of_any_depth_are_drawn(tmp_path, depth, n_gates):
    run = add_explanation(add_run(tmp_path), depth=depth)
    (figures,) = explanation_figures(build_grid([run]), []).values()
    assert sum(word.startswith("&gt; ") for word in words(figures[-1])) == n_gates


def test_the_curves_agree_with_scikit_learn():
    weight = RANDOM.random(3000)
    weighted = predictions.Predicted(TARGET, SHARES, weight, SHARES.argmax(1))
    area = np.trapezoid(*predictions.roc(weighted)[::-1])
    assert area == pytest.approx(
        roc_auc_score(TARGET, SHARES[:, 1], sample_weight=weight), abs=1e-3
    )
    expected = confusion_matrix(TARGET, SHARES.argmax(1), sample_weight=weight)
    np.testing.assert_allclose(predictions.confusion(weighted), expected)
    found = predictions.calibration(weighted._replace(weight=np.ones(3000)))
    expected = calibration_curve(TARGET, SHARES[:, 1], n_bins=10, strategy="quantile")
    np.testing.assert_allclose(found, expected[::-1])
    recall, precision = predictions.precision_and_recall(weighted)
    assert (recall[-1], precision[-1]) == pytest.approx((1, np.average(TARGET, weights=weight)))
    assert predictions.roc(weighted._replace(target=np.ones(3000))) is None


def test_each_task_gets_its_own_figures(tmp_path):
    of_classes = add_predicted_run(
        tmp_path, "a", "m", target=TARGET, predictions=SHARES, metric="auc"
    )
    names = [figure.name.split("-")[0] for figure in prediction_figures(build_grid([of_classes]))]
    assert names == ["roc", "precision", "calibration", "confusion"]
    names = [figure.name for figure in prediction_figures(build_grid([add_run(tmp_path)]))]
    assert names == ["predicted-against-true", "residuals"]


@pytest.mark.parametrize(
    ("dataset", "origin", "is_papers"), [("higgs", "full", True), ("houses", "imported", False)]
)
def test_only_the_papers_data_makes_the_papers_figure(dataset, origin, is_papers, tmp_path):
    figures = run_figures(build_grid([add_run(tmp_path, dataset, origin=origin)]), [])
    assert ("Figure 3" in figures[0].caption) == is_papers


def test_the_goal_is_near_the_best_strong_booster(tmp_path):
    scores = {"forest": 0.1, "lightgbm-strong": 0.5, "xgboost-strong": 0.4, "constant": 0.9}
    runs = [add_run(tmp_path, "d", label, test=score) for label, score in scores.items()]
    assert goal_of(build_grid(runs).cells.values()) == pytest.approx(0.41)
    for some in runs[:3], runs[::3]:
        assert goal_of(build_grid(some).cells.values()) is None
