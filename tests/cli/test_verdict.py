"""`compare` in words, under another metric, and with runs of several protocols."""

import json

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sklearn import metrics

from tests.data.read.tables import refusal
from tests.made_up_runs import add_predicted_run, add_run, probabilities

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(-3.3, 0.8, 20_000)
TARGET = (RANDOM.logistic(size=20_000) < LOGITS) * 1.0
#: None of them ever predicts the rare class.
PREDICTIONS = {
    label: probabilities(np.minimum(logits, -0.1))
    for label, logits in {
        "sharp": LOGITS,
        "close": LOGITS + RANDOM.normal(0, 0.05, 20_000),
        "<b>blind": RANDOM.normal(-3, 0.5, 20_000),
        "constant": np.full(20_000, -3.0),
    }.items()
}


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"


@pytest.fixture
def claims(results):
    for label, own in PREDICTIONS.items():
        costs = {"train_seconds": 90.0, "predict_seconds": 0.05, "model_size_mb": 0.25}
        add_predicted_run(
            results, "claims", label, target=TARGET, predictions=own, metric="error", **costs
        )


def cells(cli, *flags):
    outcome = cli("compare", "--format", "json", *flags)
    assert outcome.code == 0, outcome.err
    return json.loads(outcome.out)["results"]


def test_under_the_error_rate_it_says_that_nothing_was_shown_and_what_to_do(cli, claims):
    out = cli("compare").out
    assert "share the best score" in out and "not significantly better than constant" in out
    assert f"one class is {1 - TARGET.mean():.0%} of the rows" in out and "Use --metric auc" in out


def test_with_even_classes_the_advice_comes_only_if_no_model_beats_constant(cli, results):
    add_run(results, "d", "constant", test=0.5, metric="error")
    add_run(results, "d", "poor", test=0.49, metric="error")
    assert "no model is shown to beat constant, so the error rate" in cli("compare").out
    add_run(results, "d", "good", test=0.1, metric="error")
    out = cli("compare").out
    assert "Warning: poor is not significantly better" in out and "--metric" not in out


@pytest.mark.parametrize(
    ("name", "theirs"), [("auc", metrics.roc_auc_score), ("log_loss", metrics.log_loss)]
)
def test_stored_predictions_are_scored_again(cli, claims, name, theirs):
    found = {one["label"]: one for one in cells(cli, "--metric", name)}
    scores = {label: theirs(TARGET, own[:, 1]) for label, own in PREDICTIONS.items()}
    best = (max if name == "auc" else min)(scores.values())
    for label, one in found.items():
        assert (one["metric"], one["stopped_on"], one["valid"]) == (name, "error", None)
        assert one["test"] == pytest.approx(scores[label])
        assert one["gap"] == pytest.approx(abs(scores[label] - best), abs=1e-12)
        assert one["gap_low"] <= one["gap"] <= one["gap_high"]
        assert (one["gap_low"] <= 0) is one["tied_with_best"] is (label in ("sharp", "close"))
    assert [found[label]["beats_constant"] for label in PREDICTIONS] == [True, True, False, None]
    assert cells(cli, "--metric", name) == list(found.values())  # now from the cache
    listed = json.loads(cli("compare", "--runs", "--format", "json", "--metric", name).out)
    assert {one["label"]: one["test"] for one in listed} == pytest.approx(scores)
    assert {one["stopped_on"] for one in listed} == {"error"}
    assert "early stopping on error rate" in cli("compare", "--runs", "--metric", name).out


def test_the_verdict_has_the_best_the_gap_the_ties_and_the_costs(cli, claims):
    best, second, *_ = cells(cli, "--metric", "auc")
    verdict = cli("compare", "--metric", "auc").out.partition("\nVerdict\n")[2]
    summary, *costs, warning = verdict.splitlines()
    assert summary.startswith(
        f"On claims, by AUC, {best['label']} has the best score, {best['test']:.4f}."
    )
    assert f"(95% interval: {second['gap_low']:.4f} to {second['gap_high']:.4f})" in summary
    assert f"{second['label']} is statistically tied with it." in summary
    assert "Early stopping used error rate." in summary and len(costs) == 4
    assert costs[0] == (
        f"- {best['label']} trains in 1m30s, predicts 1,000 rows in 2.5 ms, needs 500 MB of memory "
        "and takes 256 kB on disk."
    )
    assert warning == "Warning: <b>blind is not significantly better than constant."


def test_the_verdict_keeps_a_label_as_text_and_heads_the_report(cli, claims, tmp_path, monkeypatch):
    markdown = cli("compare", "--format", "markdown").out.partition("### Verdict")[2]
    assert "<li>&lt;b&gt;blind trains" in MarkdownIt().render(markdown)
    monkeypatch.setattr("qfbench.report.page.run_figures", lambda *_: [])
    assert cli("report", "-o", "r.html", "--metric", "auc").code == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.index("by AUC") < page.index("<table") and "<b>blind" not in page


def test_a_metric_that_fits_only_some_data_sets_leaves_out_the_others(cli, claims, results):
    add_run(results, "houses")
    assert {one["dataset"] for one in cells(cli, "--metric", "auc")} == {"claims"}
    assert "auc does not fit houses" in cli("compare", "--metric", "auc").err
    assert "does not fit houses" in refusal(
        cli("compare", "--metric", "auc", "--dataset", "houses")
    )
    assert "have no groups" in refusal(cli("compare", "--metric", "ndcg@3"))
    assert "Did you mean 'auc'" in refusal(cli("compare", "--metric", "AUC"))
    assert "Leave out --metric" in refusal(cli("compare", "--metric", "auc", "--paper"))


def test_without_a_test_a_model_that_is_worse_than_constant_still_gets_its_warning(cli, results):
    (
        add_run(results, "d", "constant", test=0.4, metric="error").folder / "predictions.parquet"
    ).unlink()
    add_run(results, "d", "worse", test=0.45, metric="error")
    add_run(results, "d", "better", test=0.1, metric="error")
    out = cli("compare").out
    assert "Warning: worse is not significantly" in out and "no model is shown" not in out


def test_a_very_rare_class_is_not_rounded_away(cli, results):
    target = np.arange(10_000) < 3
    add_predicted_run(
        results, target=target, predictions=probabilities(0 * target - 5), metric="error"
    )
    assert "one class is 99.97% of the rows" in cli("compare").out


def test_rolling_folds_are_not_set_against_random_ones(cli, results):
    add_run(results, "d", "a", fold=0, folds=2)
    add_run(results, "d", "b", fold=0, folds=2, rolling="abc")
    assert all(name in cli("compare").out for name in ("d [2 folds]", "d [2 rolling folds]"))


def test_rolling_folds_on_other_times_get_a_column_of_their_own(cli, results):
    for label, times in ("a", "abc"), ("b", "xyz"):
        add_run(results, "d", label, fold=0, folds=2, rolling=times)
    assert all(name in cli("compare").out for name in ("d [times abc]", "d [times xyz]"))


def test_a_run_without_predictions_is_left_out_of_new_scores(cli, results):
    add_run(results, "d", "whole")
    add_run(results, "d", "lost", 1, status="failed")
    (add_run(results, "d", "lost").folder / "predictions.parquet").unlink()
    assert [one["label"] for one in cells(cli, "--metric", "mae")] == ["whole"]
    assert "is missing, so that result is left out" in cli("compare", "--metric", "mae").err


@pytest.mark.parametrize("flags", [[], ["--metric", "rmse"]])
def test_other_metrics_and_folds_are_never_averaged_or_ranked_together(cli, results, flags):
    def add(dataset, label, size, **protocol):
        own = size * np.random.default_rng(0).normal(size=50)
        add_predicted_run(results, dataset, label, target=0 * own, predictions=own, **protocol)

    for label, size in {"a": 1, "b": 2}.items():
        add("d", label, size)
        add("e", label, size)
        add("d", label, 1 / size, metric="mae")
        for fold in range(2):
            add("d", label, 3 / size, fold=fold, folds=2)
    found = cells(cli, *flags)
    assert [(one["stopped_on"], one["folds"], one["label"]) for one in found if one["best"]] == [
        ("mae", None, "b"),
        ("mse", None, "a"),
        ("mse", 2, "b"),
        ("mse", None, "a"),
    ]
    assert len(found) == 8 and not any(one["variant"] for one in found)
    assert len(json.loads(cli("compare", "--format", "json").out)["ranked_on"]) == 2
    assert all(name in cli("compare").out for name in ("d [mae]", "d [mse]", "d [mse, 2 folds]"))


def test_a_seed_counts_only_with_all_its_folds(cli, results):
    for seed, fold in (0, 0), (0, 1), (1, 0):
        add_run(results, "d", "whole", seed, test=0.2 + seed, fold=fold, folds=2)
    add_run(results, "d", "begun", test=0.1, fold=0, folds=2)
    add_run(results, "d", "broken", test=0.1, fold=0, folds=2)
    add_run(results, "d", "broken", status="timeout", fold=1, folds=2)
    found = {one["label"]: (one["status"], one["test"], one["failed_seeds"]) for one in cells(cli)}
    assert found == {
        "whole": ("ok", 0.2, [1]),
        "begun": ("interrupted", None, [0]),
        "broken": ("timeout", None, [0]),
    }


def test_seeds_that_cannot_differ_show_no_spread_and_a_cap_is_marked(cli, results):
    for seed in range(3):
        add_run(results, "d", "same", seed, test=0.1, stopped_by_cap=True)
    accuracy = cli("compare").out.partition("Peak memory")[0]
    assert "0.1000 d c\n" in accuracy and "c Still improving" in accuracy
    assert "Stopped early by a limit, and may improve: same." in cli("compare").out
    assert cells(cli)[0]["stopped_by_cap"] is True


def test_a_column_that_gives_the_target_away_is_named_with_the_scores(cli, results, tmp_path):
    own = {"target": TARGET, "predictions": PREDICTIONS["sharp"], "giveaways": ["paid"]}
    add_predicted_run(results, "claims", "sharp", metric="error", **own)
    assert "given away by 'paid'" in " ".join(cli("compare").out.split())
