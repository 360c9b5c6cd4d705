import math

import pytest

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Monitor
from qfbench.models.stopping import Stopper


def play(scores, patience, most_rounds=100):
    stopper = Stopper(Monitor(), most_rounds, patience)
    for score in scores:
        if not stopper.goes_on(*score):
            break
    return stopper.finish(), stopper.rounds


def test_it_stops_a_patience_after_the_best_round_or_at_the_cap():
    curve = [(3,), (1,), (2,), (1,), (0,)]
    assert play(curve, patience=2) == (2, 4)
    assert play(curve, patience=3) == (5, 5)
    assert play(curve, patience=3, most_rounds=3) == (2, 3)


def test_without_patience_the_last_round_is_kept():
    assert play([(1,), (2,), (3,)], patience=None, most_rounds=3) == (3, 3)


def test_log_loss_breaks_a_tie_of_error_rates():
    assert play([(0.2, 0.6), (0.2, 0.5), (0.2, 0.55), (0.3, 0.1)], patience=5) == (2, 4)


def test_a_lucky_early_error_rate_does_not_end_a_model_that_still_learns():
    curve = [(0.20, 0.9), (0.21, 0.8), (0.21, 0.7), (0.21, 0.6), (0.15, 0.5)]
    assert play(curve, patience=2) == (5, 5)


@pytest.mark.parametrize("bad", [(math.nan,), (math.inf,), (0.1, math.nan)])
def test_a_loss_that_is_no_number_yields_no_result(bad):
    with pytest.raises(QfbenchError, match="round 2"):
        play([(1.0,), bad, (0.5,)], patience=5)
