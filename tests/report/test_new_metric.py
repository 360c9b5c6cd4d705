"""A metric that is added to the table of metrics needs no edit in `report` or in the record."""

import json

import numpy as np
import pytest

from qfbench.core.record import CURVE, RECORD
from qfbench.report.compare import results_view
from qfbench.report.figures.canvas import WIDE
from qfbench.report.figures.runs import run_figures
from qfbench.report.grid import build_grid
from qfbench.report.selection import Selection
from qfbench.task.metrics import METRICS, Metric
from tests.made_up_runs import add_run

HITS = Metric("hits", "hit rate", np.equal, higher_is_better=True, decimals=3)


@pytest.fixture
def runs(tmp_path):
    made = [
        add_run(tmp_path, dataset, label, test=error, metric="error")
        for dataset in ("a", "b")
        for label, error in (("far", 0.45), ("near", 0.105), ("top", 0.1))
    ]
    for run in made:
        run.record.metric, run.record.test = HITS.name, 1 - run.record.test
        (run.folder / RECORD).write_text(run.record.model_dump_json())
    return made


def test_ranks_marks_and_labels_follow_a_metric_that_should_be_high(runs, tmp_path, monkeypatch):
    monkeypatch.setitem(METRICS, HITS.name, HITS)
    view = results_view(tmp_path, Selection())
    keys = ("label", "mean_rank", "best", "tied_with_best")
    results = [[one[key] for key in keys] for one in json.loads(view.text("json"))["results"]]
    expected = [["top", 1, True, True], ["near", 2, False, True], ["far", 3, False, False]]
    assert results == expected * 2
    for words in ("higher is better for hit rate", "a (hit rate)", "| top | **0.900** |"):
        assert words in view.text("markdown")


def test_its_learning_curve_loses_the_early_low_scores(runs, monkeypatch):
    monkeypatch.setitem(METRICS, HITS.name, HITS)
    (runs[0].folder / CURVE).write_text("step,seconds,valid\n1,1,0.1\n2,2,0.8\n3,3,0.9\n")
    figures = {figure.name: figure for figure in run_figures(build_grid(runs[:1]), [])}
    assert figures["learning-curves"].plot(WIDE).data.y.tolist() == [0.8, 0.9]


def test_a_run_with_an_unknown_metric_is_named_and_skipped(runs, tmp_path):
    add_run(tmp_path, "c", "known")
    view = results_view(tmp_path, Selection())
    assert [one["label"] for one in json.loads(view.text("json"))["results"]] == ["known"]
    assert sum("'hits'. Upgrade" in warning for warning in view.warnings) == len(runs)
