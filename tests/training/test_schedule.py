"""The learning rate's rise and fall, the easing of the weight decay, and averaged weights."""

import numpy as np
import pytest
import torch

from qfbench.core.monitor import Monitor
from qfbench.core.table import Schema
from qfbench.forest.settings import ForestPlusSettings
from qfbench.task.stopping import StoppingState
from qfbench.training.schedule import MovingAverage, Multipliers, Schedule, Snapshots
from qfbench.training.settings import TrainingSettings

NUMBERS = Schema("regression", ("x",))


class Clock(Monitor):
    def __init__(self, seconds):
        self.left, self.was_cut = seconds, False

    def seconds_left(self):
        return self.left

    def cut_by_time(self):
        self.was_cut = True


def rates(*, seconds=None, last_gain=10**9, patience=None, cost=lambda step: 1, **settings):
    """The share of the rate at each step. A step takes `cost` seconds."""
    clock, shares = Clock(seconds), []
    chosen = ForestPlusSettings(**{"validate_every": 1, "patience": patience} | settings)
    schedule = Schedule(chosen.resolve(100, NUMBERS), 10, clock)
    while not schedule.is_over(step := len(shares)) and (seconds is None or clock.left > 0):
        shares.append(
            schedule.next_multipliers(StoppingState(step, last_gain=min(step, last_gain)))[0]
        )
        clock.left = seconds and clock.left - cost(step)
    return np.array(shares)


@pytest.mark.parametrize(("seconds", "expected"), [(None, False), (5000, False), (500, True)])
def test_a_fall_that_the_time_limit_hastens_marks_the_run_as_cut(seconds, expected):
    clock = Clock(seconds)
    chosen = ForestPlusSettings(max_steps=1000, patience=None, cooldown=0.25)
    schedule = Schedule(chosen.resolve(100, NUMBERS), 10, clock)
    for step in range(min(1000, seconds or 1000)):
        schedule.next_multipliers(StoppingState(step, last_gain=step))
        clock.left = seconds and clock.left - 1
    assert clock.was_cut is expected


def line(n_steps, first_falling):
    steps = np.arange(n_steps)
    return np.minimum((steps + 1) / 100, 1) * np.minimum(
        1, (n_steps - steps) / (n_steps - first_falling + 1)
    )


@pytest.mark.parametrize(("cooldown", "first_falling"), [(0.25, 1500), (0.5, 1000), (1, 0)])
def test_it_falls_over_the_last_of_max_steps(cooldown, first_falling):
    assert rates(max_steps=2000, cooldown=cooldown) == pytest.approx(line(2000, first_falling))


def test_it_falls_over_the_last_of_the_time():
    assert rates(seconds=2000, cooldown=0.5) == pytest.approx(line(2000, 1000))


def test_it_still_reaches_zero_when_steps_become_slower():
    shares = rates(seconds=2000, cooldown=0.5, cost=lambda step: 1 + (step > 1200))
    assert len(shares) == 1601 and (np.diff(shares[100:]) <= 0).all() and shares[-1] < 0.02


def test_a_time_limit_that_is_not_neared_changes_no_bit():
    limited = rates(seconds=5000, max_steps=2000, cooldown=0.5)
    assert np.array_equal(limited, rates(max_steps=2000, cooldown=0.5))


def test_after_a_stall_it_falls_over_the_second_half_of_the_patience():
    assert rates(last_gain=700, patience=400, cooldown=0.5) == pytest.approx(line(1100, 900))


def test_steps_that_are_not_validated_yet_are_no_stall():
    shares = rates(last_gain=0, patience=400, validate_every=300, cooldown=0.5)
    assert shares == pytest.approx(line(400, 300))


def trial_steps(losses, seconds=None, max_steps=100_000):
    """How long the first pack of a large table trains, and whether the clock had a say."""
    clock, plan = Clock(seconds), ForestPlusSettings(max_steps=max_steps).resolve(10**5, NUMBERS)
    schedule, progress = Schedule(plan, 100, clock), StoppingState(least_gain=plan.least_gain)
    while not schedule.is_over(progress.step) and clock.left != 0:
        if plan.validates_at(progress.step):
            progress.note(losses(progress.step))
        schedule.next_multipliers(progress)
        progress.step, clock.left = progress.step + 1, seconds and clock.left - 1
    return progress.step, clock.was_cut


def test_a_trial_is_halved_for_a_steep_learner_and_given_up_without_room_for_more():
    gentle, steep = (lambda step: (step + 1) ** -0.05), (lambda step: (step + 1) ** -0.5)
    assert [trial_steps(gentle), trial_steps(steep)] == [(1600, False), (800, False)]
    assert trial_steps(steep, seconds=10_000) == (800, False)
    assert trial_steps(steep, seconds=2000) == (2000, True)
    assert trial_steps(steep, max_steps=2000) == (2000, False)


def test_the_decay_follows_the_loss_that_is_left_and_then_the_steps():
    schedule = Schedule(ForestPlusSettings(n_layers=2).resolve(100, NUMBERS), 500, Monitor())
    for step in range(1, 3000):
        schedule.observe(step, 4.0 if step <= 8 else 2.0)
    found = [schedule.next_multipliers(StoppingState(step)).weight_decay for step in (3999, 7999)]
    assert found == pytest.approx([1 / 4, 1 / 8])


def test_other_models_keep_their_rate_and_decay_and_store_nothing():
    schedule = Schedule(
        TrainingSettings(max_steps=10, patience=2).resolve(100, NUMBERS), 1, Clock(0)
    )
    schedule.observe(9, 1.0)
    assert schedule.next_multipliers(StoppingState(9)) == Multipliers(1, 1) and not schedule.arrays


def test_averages_worked_by_hand():
    def values(steps, kind, *arguments):
        weight = torch.tensor(100.0)
        average = kind({"w": weight}, *arguments)
        for step in range(1, max(steps) + 1):
            weight.fill_(step)
            average.observe(step)
            if step in steps:
                yield average.value(step)["w"].item()

    assert list(values([10, 20, 40, 44], Snapshots, 3, 10)) == [10, 15, 30, 38]
    assert list(values([3, 5, 10], MovingAverage, 0.5)) == pytest.approx([3, 5, 10 - 5 / 32])
    assert list(values([10], MovingAverage, 0.99)) == pytest.approx([10 - 5 * (10 / 13) ** 5])
