import numpy as np
import pytest
from sklearn import metrics as reference

from qfbench.core.errors import InputError
from qfbench.core.table import Rows
from qfbench.task.metrics import (
    ERROR,
    METRICS,
    MSE,
    Outcomes,
    Tally,
    UndefinedScore,
    chosen_metric,
    metric_named,
    validation_scores,
)

RANDOM, N_ROWS = np.random.default_rng(0), 120
VALUES, GUESSES, WEIGHT = RANDOM.random((3, N_ROWS))
WEIGHT[::9] = 0
GROUP = RANDOM.permutation(N_ROWS) % 15 * 10**17 - 5


def classes(n_classes):
    """The probabilities take few values, so that many rows tie."""
    target = RANDOM.integers(n_classes, size=N_ROWS)
    counts = RANDOM.integers(1, 4, (N_ROWS, n_classes)) + np.eye(n_classes)[target]
    return target * 1.0, counts / counts.sum(axis=1, keepdims=True)


def against_the_rest(score):
    def theirs(target, chances, **weights):
        if chances.shape[1] == 2:
            return score(target, chances[:, 1], **weights)
        return score(np.eye(chances.shape[1])[target.astype(int)], chances, **weights)

    return theirs


def their_ndcg(depth):
    def theirs(target, scores, sample_weight):
        scores = scores if scores.ndim == 1 else scores @ np.arange(scores.shape[1])
        rows = np.argsort(GROUP, kind="stable").reshape(15, -1)
        weight = None if sample_weight is None else sample_weight[rows].mean(axis=1)
        return reference.ndcg_score(target[rows], scores[rows], k=depth, sample_weight=weight)

    return theirs


OF_CLASSES = {
    "error": lambda y, p, **k: reference.zero_one_loss(y, p.argmax(1), **k),
    "balanced_error": lambda y, p, **k: 1 - reference.balanced_accuracy_score(y, p.argmax(1), **k),
    "log_loss": reference.log_loss,
    "auc": against_the_rest(reference.roc_auc_score),
    "average_precision": against_the_rest(reference.average_precision_score),
}
OF_VALUES = {
    "mse": reference.mean_squared_error,
    "rmse": reference.root_mean_squared_error,
    "mae": reference.mean_absolute_error,
}
GRADES = RANDOM.integers(4, size=N_ROWS) * (GROUP > 0) * 1.0  # one group has no relevant row
CASES = [
    *((name, *classes(n), theirs) for name, theirs in OF_CLASSES.items() for n in (2, 3)),
    *((name, VALUES, GUESSES, theirs) for name, theirs in OF_VALUES.items()),
    *(
        (f"ndcg@{k}", GRADES, GUESSES.round(n), their_ndcg(k))
        for k in (1, 3, 50)
        for n in (0, 1, 9)
    ),
    ("ndcg@3", *classes(2), their_ndcg(3)),
]
each_case = pytest.mark.parametrize(("name", "target", "predictions", "theirs"), CASES)


def test_every_metric_is_tested_here():
    assert METRICS.keys() == {*OF_CLASSES, *OF_VALUES}


@each_case
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_whole_or_in_chunks_it_is_scikit_learns(name, target, predictions, theirs, weight):
    metric = metric_named(name)
    expected = pytest.approx(theirs(target, predictions, sample_weight=weight), rel=1e-12)
    assert metric.score(target, predictions, weight, GROUP) == expected
    tally = Tally(metric)
    for part in (slice(7), slice(7, None)):
        own = None if weight is None else weight[part]
        tally.add(target[part], predictions[part], own, GROUP[part])
    assert tally.score == expected


@each_case
def test_contributions_follow_the_score_when_weights_change(name, target, predictions, theirs):
    """Against a finite difference of scikit-learn's score."""
    metric = metric_named(name)
    given = predictions if metric.needs_probabilities else metric.decisions(predictions)
    contributions = metric.contributions(Outcomes(target, given, WEIGHT, GROUP))
    weights = WEIGHT, WEIGHT + 1e-6 * np.random.default_rng(1).random(N_ROWS)
    ours = [np.average(contributions, weights=weight) for weight in weights]
    exact = [theirs(target, predictions, sample_weight=weight) for weight in weights]
    assert ours[0] == pytest.approx(exact[0], rel=1e-12)
    assert ours[1] - ours[0] == pytest.approx(exact[1] - exact[0], rel=1e-4, abs=1e-15)


def test_ndcg_of_uneven_groups_worked_by_hand():
    target, scores = np.array([1.0, 0, 2, 3, 0]), np.array([5.0, 1, 0, 1, 9])
    second = 1 / np.log2(3)
    # The lone relevant row scores 1, and the lone irrelevant one 0. Two rows tie for the top.
    of_three = 3 * (1 + second) / 2 / (3 + 2 * second)
    found = metric_named("ndcg@2").score(target, scores, group=np.array([7, 8, 8, 8, 9]))
    assert found == pytest.approx((1 + of_three + 0) / 3)


def test_a_class_that_does_not_occur_is_left_out_of_a_mean_over_classes():
    target, chances = np.array([0.0, 2, 2]), np.array([[0.6, 0.1, 0.3], [0.2, 0.7, 0.1], [0, 0, 1]])
    assert metric_named("balanced_error").score(target, chances) == 0.25
    assert metric_named("auc").score(target, chances) == 0.75


@pytest.mark.parametrize(
    ("name", "target", "more", "why"),
    [
        ("auc", [1, 1], {}, "only one class"),
        ("average_precision", [0, 1], {"weight": np.array([1.0, 0])}, "only one class"),
        ("log_loss", [0, 1], {"weight": np.zeros(2)}, "weight above 0"),
        ("ndcg@5", [0, 1], {}, "no groups"),
        ("ndcg@5", [-1, 1], {"group": np.zeros(2, int)}, "negative"),
    ],
)
def test_a_score_that_is_undefined_says_why(name, target, more, why):
    with pytest.raises(UndefinedScore, match=why):
        metric_named(name).score(np.array(target, float), np.full((2, 2), 0.5), **more)


def test_the_error_rate_takes_stored_class_numbers_too():
    target, chances = classes(3)
    assert ERROR.score(target, chances.argmax(1).astype(float)) == ERROR.score(target, chances)


def test_validation_adds_the_log_loss_for_classes_alone():
    def scores(task, target, prediction):
        rows = Rows(np.empty((1, 0)), np.empty((1, 0)), np.array([target]))
        return validation_scores(chosen_metric(None, task), [(rows, np.array([prediction]))])

    assert scores("binary", 0.0, [0.0, 1.0]) == [1.0, pytest.approx(15 * np.log(10))]
    assert scores("regression", 1.0, 3.0) == [4.0]


def test_a_metric_is_found_by_its_name_in_a_record():
    assert metric_named("mse") is MSE and metric_named("ndcg@7").name == "ndcg@7"
    for name, near in {
        "eror": "error",
        "AUC": "auc",
        "ndcg": "ndcg@10",
        "ndcg@0": "ndcg@10",
    }.items():
        with pytest.raises(InputError, match=f"Did you mean '{near}'"):
            metric_named(name)
