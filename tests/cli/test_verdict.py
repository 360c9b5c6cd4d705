"""`compare` in words, under another metric, and with runs of several protocols."""

import json
import shlex

import numpy as np
import pytest
from markdown_it import MarkdownIt
from sklearn import metrics

from qfbench.serving.lookup import find_run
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
    assert "share the best error rate" in out and "not significantly better than constant" in out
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
    summary, header, _, *lines = filter(None, cli("compare", "--metric", "auc").out.splitlines())
    assert summary == (
        f"On claims, {best['label']} has the best AUC, {best['test']:.4f}, but {second['label']} "
        "is statistically tied with it."
    )
    assert " ".join(header.split()) == "model score 95% interval gap f time memory size"
    for line, one, gap in (lines[0], best, "best"), (lines[1], second, f"-{second['gap']:.4f} ~"):
        figures = f"{one['test']:.4f} {one['test_low']:.4f}\N{EN DASH}{one['test_high']:.4f} {gap}"
        assert " ".join(line.split()) == f"{one['label']} {figures} 1m30s 500 MB 256 kB"
    assert lines[-2:] == [
        "Early stopping used error rate.",
        "Warning: <b>blind is not significantly better than constant.",
    ]
    (verdict,) = json.loads(cli("compare", "--metric", "auc", "--format", "json").out)["verdicts"]
    assert verdict["summary"] == summary and len(verdict["costs"]) == 4
    assert verdict["costs"][0] == (
        f"{best['label']} trains in 1m30s, predicts 1,000 rows in 2.5 ms, needs 500 MB of memory "
        "and takes 256 kB on disk."
    )


def test_the_verdict_keeps_a_label_as_text_and_heads_the_report(cli, claims, tmp_path, monkeypatch):
    markdown = cli("compare", "--format", "markdown").out
    assert markdown.startswith("### Verdict") and markdown.count("###") == 1
    assert ">&lt;b&gt;blind</td>" in MarkdownIt().enable("table").render(markdown)
    monkeypatch.setattr("qfbench.report.page.run_figures", lambda *_: [])
    assert cli("report", "-o", "r.html", "--metric", "auc").code == 0
    page = (tmp_path / "r.html").read_text("utf-8")
    assert page.index("the best AUC") < page.index("<table") and "<b>blind" not in page


def command(cli, *flags):
    """What the last lines of `compare` tell the user to do, and the words to type."""
    *_, text, typed = cli("compare", *flags).out.splitlines()
    return (text, shlex.split(typed)) if text.startswith("Next") else None


@pytest.fixture
def rivals(results):
    """On validation, `steady` is the better."""
    add_run(results, "my data", "lucky", test=0.2, valid=0.4)
    return add_run(results, "my data", "steady", test=0.3, valid=0.3)


def test_the_next_command_names_the_run_that_is_best_on_validation(cli, results, rivals):
    text, words = command(cli)
    assert text == "Next, train steady, which is best on validation, on all rows:"
    assert words == ["qfbench", "refit", "my data/best"]
    assert find_run(results, words[2]).folder == rivals.folder
    assert command(cli, "--model", "steady") == ("Next, train steady on all rows:", words)
    assert find_run(results, command(cli, "--model", "lucky")[1][2]).record.label == "lucky"
    assert command(cli, "--metric", "mae") is None
    results.rename(results.with_name("other runs"))
    assert command(cli, "--results-dir", "other runs")[1][3:] == ["--results-dir", "other runs"]


@pytest.mark.parametrize("other", [{"label": "best"}, {"label": "a", "metric": "error"}])
def test_the_next_command_has_an_id_where_best_would_not_do(cli, results, rivals, other):
    add_run(results, "my data", test=0.5, **other)
    assert command(cli)[1][2] == rivals.record.id


def test_no_refit_is_suggested_of_what_nobody_ships(cli, results):
    add_run(results, "year", origin="full")
    add_run(results, "higgs-sample", origin="sample")
    add_run(results, "noise", "constant")
    add_run(results, "changed", fingerprint="old")
    add_run(results, "changed", fingerprint="new", status="failed", finished="2026-02-01T00:00:00Z")
    assert "refit" not in cli("compare", "--all-versions").out


def test_many_data_sets_share_their_footnotes_and_one_command(cli, results):
    for dataset in "abcd":
        add_run(results, dataset, "one")
        add_run(results, dataset, "other")
    out = cli("compare").out
    assert out.count("Compares these fits") == out.count("qfbench refit DATASET/best") == 1
    assert out.count("Next") == 1 and out.count("95% interval") == 4


def test_a_refitted_model_is_named_and_marked(cli, results):
    add_run(results, test=0.3)
    add_run(results, test=0.2, refit=True)
    for out in cli("compare").out, cli("compare", "--table", "accuracy").out:
        rows = {line.split()[1]: line.split() for line in out.splitlines() if line[:6] == "forest"}
        assert "r" in rows["(refit=true)"] and "r" not in rows["(refit=false)"]
        assert "Refitted" in out
    assert [one["refit"] for one in cells(cli)] == [True, False]


def test_the_limits_of_a_budget_are_stated_once(cli, results):
    for label, seed, seconds in ("a", 0, 20), ("a", 1, 24), ("b", 0, 22):
        cut = {"stopped_by_time": True, "limits": {"seconds": seconds}, "budget": 300}
        add_run(results, "d", label, seed, **cut)
    assert "a time limit of 20s to 24s. A larger --budget may help." in cli("compare").out
    assert "d: a time limit of 20s to 24s cut a, b short." in cli("compare", "--runs").out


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
    accuracy = cli("compare", "--table", "accuracy").out
    assert "0.1000 d c\n" in accuracy and "c Still improving" in accuracy
    assert "same d c " in cli("compare").out and "c Still improving" in cli("compare").out
    assert cells(cli)[0]["stopped_by_cap"] is True


def test_a_column_that_gives_the_target_away_is_named_with_the_scores(cli, results, tmp_path):
    own = {"target": TARGET, "predictions": PREDICTIONS["sharp"], "giveaways": ["paid"]}
    add_predicted_run(results, "claims", "sharp", metric="error", **own)
    assert "given away by 'paid'" in " ".join(cli("compare").out.split())
