from dataclasses import replace
from types import SimpleNamespace

import pytest

from qfbench.runs.config import parse_space
from qfbench.runs.experiment import plan_experiment
from qfbench.runs.overrides import chosen_config
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.study import Study, TuningBudget
from qfbench.task.metrics import MSE
from tests.runs.tables import make_dataset


@pytest.mark.parametrize(("higher_is_better", "best"), [(False, min), (True, max)])
def test_a_search_follows_the_direction_of_its_metric(
    tmp_path, monkeypatch, higher_is_better, best
):
    metric = replace(MSE, higher_is_better=higher_is_better)
    monkeypatch.setattr(PlannedRun, "metric", metric)
    make_dataset(tmp_path)
    (run,) = plan_experiment(chosen_config(datasets=["toy"], labels=["constant"]), tmp_path).runs()
    study = Study(run, parse_space({"x": {"low": -1.0, "high": 1.0}}), TuningBudget(30), tmp_path)
    while study.can_draw():
        trial = study.draw()
        record = SimpleNamespace(status="ok", valid=trial.params.get("x", 0.0), train_seconds=0)
        study.settle(trial, record, 0)
    scores = [trial.valid for trial in study.trials]
    assert study.best.valid == best(scores)
    assert sum(scores[-10:]) / 10 == pytest.approx(best(-1, 1), abs=0.5)
