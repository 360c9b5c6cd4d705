"""Imports of whole, real tables, most as the tutorial has them, and what they must give."""

import json
import re
import shlex
from itertools import combinations
from pathlib import Path

import pandas as pd
import pytest
from sklearn.metrics import log_loss

from qfbench.core import record
from qfbench.core.table import all_labels
from qfbench.data.store.folds import Folds
from qfbench.data.store.manifest import SPLITS
from qfbench.data.store.reader import open_dataset

pytestmark = pytest.mark.slow

TUTORIAL = (Path(__file__).parents[1] / "docs" / "tutorial.md").read_text("utf-8")


@pytest.fixture
def imported(cli, real_data):
    def run(name):
        (line,) = re.findall(rf"^\$ qfbench (import {name}\.parquet .*)", TUTORIAL, re.M)
        words = shlex.split(line)
        outcome = cli("import", real_data / "large" / words[1], *words[2:])
        assert outcome.code == 0, outcome.err
        return open_dataset(Path("datasets"), name)

    return run


def labels_of_folds(dataset):
    folds = Folds(dataset, 5, SPLITS)
    return [[all_labels(view) for view in folds.views(fold).values()] for fold in range(5)]


def test_no_patient_is_in_two_parts_of_a_fold(imported):
    folds = labels_of_folds(imported("diabetes130"))
    for parts in folds:
        assert sum(map(len, parts)) == 101_766
        for one, other in combinations(parts, 2):
            assert set(one.group).isdisjoint(other.group)
    assert sum(len(set(test.group)) for _, _, test in folds) == 71_518


def test_no_training_row_is_later_than_a_test_row(imported):
    for train, valid, test in labels_of_folds(imported("beijing_pm25")):
        assert train.time.max() < valid.time.min() and valid.time.max() < test.time.min()
        assert len(test) == pytest.approx(412_029 / 6, rel=0.001)


def trained(cli, dataset, metric, *settings):
    models = ["--model", "constant", "--model", "lightgbm", "--set", "n_estimators=60"]
    outcome = cli("train", "--dataset", dataset, "--metric", metric, *models, *settings)
    assert outcome.code == 0, outcome.err
    runs, _ = record.read_runs(Path("results"))
    return next(
        run for run in runs if (run.record.model, run.record.metric) == ("lightgbm", metric)
    )


def test_a_booster_that_weighs_a_rare_class_keeps_a_real_model(cli, imported):
    imported("fremtpl2")
    unbalanced = ("--set", "lightgbm.is_unbalance=true", "--set", "early_stopping_rounds=30")
    for metric in ("auc", "log_loss"):
        assert trained(cli, "fremtpl2", metric, *unbalanced).record.best_step > 20
    results = json.loads(cli("compare", "--format", "json").out)["results"]
    assert [one["beats_constant"] for one in results if one["label"] == "lightgbm"] == [True, True]


def test_the_census_is_scored_by_its_weights(cli, real_data):
    file = real_data / "large" / "census_kdd.parquet"
    outcome = cli("import", file, "--name=census_kdd", "--target=target", "--weight=weight")
    assert outcome.code == 0, outcome.err
    assert "weight" not in open_dataset(Path("datasets"), "census_kdd").schema.numeric
    run = trained(cli, "census_kdd", "log_loss")
    rows = pd.read_parquet(run.folder / record.PREDICTIONS)
    expected = log_loss(rows.target, rows.probability_1, sample_weight=rows.weight)
    assert run.record.test == pytest.approx(expected) and expected < 0.13
    assert expected != pytest.approx(log_loss(rows.target, rows.probability_1), rel=1e-3)
