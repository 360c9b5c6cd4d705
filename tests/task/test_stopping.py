import math
from dataclasses import asdict, replace

import pytest

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Monitor
from qfbench.task.metrics import ERROR
from qfbench.task.stopping import Stopper, StoppingState
from tests.models.tables import Recorder


def play(scores, patience, most_steps=100, keep="best", metric=ERROR, monitor=None):
    stopper = Stopper(metric, monitor or Monitor(), most_steps, patience, keep)
    for score in scores:
        if not stopper.goes_on(*score):
            break
    return stopper.finish(), stopper.state.step


def test_it_stops_a_patience_after_the_best_round_or_at_the_cap():
    curve = [(3,), (1,), (2,), (1,), (0,)]
    assert play(curve, patience=2) == (2, 4)
    assert play(curve, patience=3) == (5, 5)
    assert play(curve, patience=3, most_steps=3) == (2, 3)


@pytest.mark.parametrize(("keep", "kept"), [("best", 1), ("last", 3)])
def test_without_patience_it_runs_to_the_cap_and_keeps_the_state_asked_for(keep, kept):
    assert play([(1,), (2,), (3,), (0,)], patience=None, most_steps=3, keep=keep) == (kept, 3)


def test_a_metric_may_be_better_when_higher_and_is_reported_as_it_is():
    monitor, accuracy = Recorder(), replace(ERROR, higher_is_better=True)
    assert play([(1,), (3,), (2,), (2,), (9,)], 2, metric=accuracy, monitor=monitor) == (2, 4)
    assert monitor.curve == {1: 1, 2: 3, 3: 2, 4: 2}
    assert monitor.most_steps == [3, 4, 4, 4]


def test_a_checkpoint_of_the_release_names_these_fields():
    stored = "step best_step best_score best_loss last_gain loss_to_beat"
    assert list(asdict(StoppingState()))[:6] == stored.split()


def test_log_loss_breaks_a_tie_of_error_rates():
    assert play([(0.2, 0.6), (0.2, 0.5), (0.2, 0.55), (0.3, 0.1)], patience=5) == (2, 4)


def test_a_lucky_early_error_rate_does_not_end_a_model_that_still_learns():
    curve = [(0.20, 0.9), (0.21, 0.8), (0.21, 0.7), (0.21, 0.6), (0.15, 0.5)]
    assert play(curve, patience=2) == (5, 5)


@pytest.mark.parametrize("bad", [(math.nan,), (math.inf,), (0.1, math.nan)])
def test_a_loss_that_is_no_number_yields_no_result(bad):
    with pytest.raises(QfbenchError, match="step 2"):
        play([(1.0,), bad, (0.5,)], patience=5)


def after(*validations):
    state = StoppingState()
    for score, log_loss in validations:
        state.step += 1
        state.note(score, log_loss)
    return state.best_step, state.last_gain


def test_a_falling_log_loss_is_a_gain_but_does_not_choose_the_best():
    assert after((0.2, 0.5), (0.3, 0.4), (0.3, 0.45)) == (1, 2)


def test_a_creeping_log_loss_breaks_ties_and_is_a_gain_only_once_it_adds_up():
    creeping = [(0.0, 0.01 - 4e-5 * step) for step in range(5)]
    assert after(*creeping[:3]) == (3, 1)
    assert after(*creeping) == (5, 4)


@pytest.mark.parametrize(
    ("last_gain", "patience", "cut_short"),
    [(50, 10, True), (46, None, True), (44, None, False), (20, 100, False), (47, 3, False)],
)
def test_the_cap_cuts_short_only_a_model_that_still_gains(last_gain, patience, cut_short):
    state = StoppingState(step=50, last_gain=last_gain)
    assert state.was_cut_short(50, patience) is cut_short
    assert not state.was_cut_short(51, patience)


def thrifty(*losses):
    """Validated every 100 steps from step 0."""
    state = StoppingState(least_gain=0.01)
    for number, loss in enumerate(losses):
        state.step = 100 * number
        state.note(loss)
    return state


def test_only_a_worthwhile_gain_counts_and_the_patience_grows_with_it():
    state = thrifty(9, 5, 3, 1, 0.995, 0.991)
    assert (state.best_step, state.last_gain, state.last_step(9999, 50)) == (500, 300, 600)
    assert thrifty(9, 5, 3, 1, 0.995, 0.989).last_gain == 500
    assert thrifty(9, 5, 3, 1).last_step(9999, 400) == 700


def test_on_a_noisy_target_a_gain_is_measured_by_what_was_learnt():
    assert thrifty(1, 0.99, 0.989).last_gain == 200
    assert thrifty(1, 0.99, 0.9895).last_gain == 100


def test_a_rising_loss_halves_the_patience():
    assert [thrifty(9, 5, 1, last).last_step(9999, 50) for last in (1.02, 1.04)] == [400, 300]


def test_the_late_gain_is_that_of_the_second_half():
    assert thrifty(9, 8, 4, 3, 1).late_gain() == 0.75
