import numpy as np
import pytest
from sklearn import metrics as reference

from qfbench.core.errors import InputError
from qfbench.task.metrics import ERROR, LOG_LOSS, MSE, ValidationTally, default_metric, metric_named

RANDOM = np.random.default_rng(0)
CLASSES = RANDOM.integers(0, 3, 200).astype(float)
CHANCES = RANDOM.dirichlet(np.ones(3), 200)
VALUES, GUESSES, WEIGHT = RANDOM.random((3, 200))
CASES = [
    (ERROR, CLASSES, CHANCES, lambda y, p, **k: reference.zero_one_loss(y, p.argmax(1), **k)),
    (LOG_LOSS, CLASSES, CHANCES, reference.log_loss),
    (MSE, VALUES, GUESSES, reference.mean_squared_error),
]


@pytest.mark.parametrize(("metric", "target", "predictions", "theirs"), CASES)
@pytest.mark.parametrize("weight", [None, WEIGHT])
def test_whole_or_in_chunks_it_is_scikit_learns(metric, target, predictions, theirs, weight):
    expected = pytest.approx(theirs(target, predictions, sample_weight=weight), rel=1e-12)
    assert metric.score(target, predictions, weight) == expected
    assert np.average(metric.row_losses(target, predictions), weights=weight) == expected
    tally = metric.tally()
    for part in (slice(7), slice(7, None)):
        tally.add(target[part], predictions[part], None if weight is None else weight[part])
    assert tally.score == expected


def test_the_error_rate_takes_stored_class_numbers_too():
    assert ERROR.score(CLASSES, CHANCES.argmax(1).astype(float)) == ERROR.score(CLASSES, CHANCES)


def test_validation_adds_the_log_loss_for_classes_alone():
    of_classes, of_values = (ValidationTally(default_metric(t)) for t in ("binary", "regression"))
    of_classes.add(np.array([0.0]), np.array([[0.0, 1.0]]))
    of_values.add(np.array([1.0]), np.array([3.0]))
    assert of_classes.scores == [1.0, pytest.approx(15 * np.log(10))]
    assert of_values.scores == [4.0]


def test_a_metric_is_found_by_its_name_in_a_record():
    assert metric_named("mse") is MSE
    with pytest.raises(InputError, match="'error'"):
        metric_named("eror")
