from functools import partial

import pytest

from qfbench.runs.config import chosen_config, parse_space
from qfbench.runs.experiment import Experiment
from qfbench.runs.study import Study, TuningBudget
from tests.made_up_runs import make_record
from tests.runs.tables import make_dataset


@pytest.mark.parametrize(("metric", "best"), [("log_loss", min), ("auc", max)])
def test_a_search_follows_the_direction_of_its_metric(tmp_path, metric, best):
    make_dataset(tmp_path)
    config = chosen_config(datasets=["toy"], entry_names=["constant"], metric=metric)
    plan = partial(Experiment(config, tmp_path).runs_of, config.models[0], "toy", 0)
    space = parse_space({"x": {"low": -1.0, "high": 1.0}})
    study = Study(plan, None, space, TuningBudget(30), tmp_path)
    while study.can_draw():
        trial = study.draw()
        record = make_record(valid=trial.params.get("x", 0.0))
        study.settle(trial, record, 0)
    scores = [trial.valid for trial in study.trials]
    assert study.result.best.valid == best(scores)
    assert sum(scores[-10:]) / 10 == pytest.approx(best(-1, 1), abs=0.5)
