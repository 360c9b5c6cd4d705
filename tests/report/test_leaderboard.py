"""The leaderboard, against cases worked by hand and against other libraries."""

import json

import numpy as np
import pytest
from scipy.stats import rankdata
from sklearn.linear_model import LogisticRegression

from qfbench.report.figures.leaderboard import cliques
from qfbench.report.statistics.bootstrap import PairedTest
from qfbench.report.statistics.leaderboard import PRIOR_GAMES, critical_difference, elo_ratings
from tests.made_up_runs import add_run


def board(cli, *flags):
    document = json.loads(cli("compare", "--leaderboard", "--format", "json", *flags).out)
    assert document["format"] == 1
    return {entry["label"]: entry for entry in document["results"]}


def test_elo_is_a_logistic_regression_on_the_games():
    wins = np.random.default_rng(0).integers(0, 9, (5, 5)) * (1 - np.eye(5))
    wins[:, 0] = 0  # one model never loses
    pairs = [(i, j) for i, j in np.ndindex(5, 5) if i != j]
    games = np.array([np.eye(5)[i] - np.eye(5)[j] for i, j in pairs])
    weights = np.array([wins[pair] + PRIOR_GAMES / 2 for pair in pairs])
    peer = LogisticRegression(C=1e9, fit_intercept=False, tol=1e-10, max_iter=5000)
    peer.fit(np.vstack([games, -games]), np.repeat([1, 0], 20), np.tile(weights, 2))
    skill = peer.coef_[0] - peer.coef_.mean()
    np.testing.assert_allclose(elo_ratings(wins), 1000 + skill * 400 / np.log(10), atol=0.05)


def test_odds_of_ten_to_one_are_400_points():
    assert elo_ratings(np.array([[0, 1e6], [1e5, 0]])) == pytest.approx([1200, 800], abs=0.01)


def test_the_critical_difference_is_that_of_demsars_example():
    assert critical_difference(4, 14) == pytest.approx(1.25, abs=0.005)
    assert cliques([1.9, 2.0, 2.9, 3.1], 1.15) == [(1.9, 2.9), (2.0, 3.1)]


def test_ranks_and_win_rates_with_ties_and_failures(cli, tmp_path):
    scores = np.array([[1, 2, 3], [1, 1, 2], [3, 2, np.inf], [np.inf, 1, np.inf]])
    for (dataset, model), score in np.ndenumerate(scores):
        outcome = {"test": score} if score < np.inf else {"status": "failed"}
        add_run(tmp_path / "results", f"d{dataset}", "abc"[model], **outcome)
    found = board(cli)
    assert list(found) == ["b", "a", "c"]
    assert [found[m]["mean_rank"] for m in "abc"] == rankdata(scores, axis=1).mean(0).tolist()
    assert [found[m]["win_rate"] for m in "abc"] == [5 / 8, 6.5 / 8, 0.5 / 8]
    assert [found[m]["n_failed"] for m in "abc"] == [1, 0, 2]
    assert all(one["elo_low"] < one["elo"] < one["elo_high"] for one in found.values())
    for form in "table", "markdown", "latex", "csv":
        assert "elo" in cli("compare", "--leaderboard", "--format", form).out.lower()
    refused = cli("compare", "--leaderboard", "--dataset", "d0", "--dataset", "d1")
    assert (refused.code, "3 data sets" in refused.err) == (2, True)


def test_a_failed_seed_loses_though_another_has_the_best_score(cli, tmp_path):
    for dataset in "xyz":
        add_run(tmp_path / "results", dataset, "shaky", 0, test=0.1)
        add_run(tmp_path / "results", dataset, "shaky", 1, status="timeout")
        add_run(tmp_path / "results", dataset, "steady", 0, test=0.2)
    assert board(cli)["shaky"]["win_rate"] == 0.5


def test_repeats_of_the_same_rows_are_no_new_evidence():
    sums = list(np.random.default_rng(0).random((2, 1, 300)))
    once = PairedTest(sums, np.ones(300), np.zeros(300, int)).difference(0, 1).margin
    repeated = [np.tile(own, 4) for own in sums], np.ones(1200), np.arange(1200) // 300
    margin = PairedTest(*repeated, rolling=True, n_repeats=4).difference(0, 1).margin
    assert margin == pytest.approx(once, rel=0.1)


def test_models_on_too_few_data_sets_are_named_and_do_not_hide_the_others(cli, tmp_path):
    for label, datasets in {"a": "xyz", "b": "xyz", "c": "xy", "d": "xy"}.items():
        for dataset in datasets:
            add_run(tmp_path / "results", dataset, label)
    assert sorted(board(cli)) == ["a", "b"]
    assert "Not ranked" in cli("compare", "--leaderboard").err
