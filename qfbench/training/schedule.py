"""What changes in the course of a run: the learning rate, the weight decay, the averaged weights.

A run does not know its own length, as the patience or the time may end it. Each class keeps all
that it remembers in `arrays`, which go into the checkpoints.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from qfbench.core.monitor import Monitor
from qfbench.task.stopping import StoppingState
from qfbench.training.settings import TrainingPlan

Weights = dict[str, Tensor]

_WARMUP_STEPS = 100
_LEAST_TIMED_STEPS = 20  # the first are slow
_FIRST_STEPS, _RECENT_STEPS = 8, 100  # over which the first and the current loss are averaged
_PASSES_AT_FULL_DECAY = 8
_ROOM_FOR_A_TRIAL = 3  # times its steps. With less, the trial itself is the better use of them
_STEEP = 0.08  # a `late_gain` that shows a model to be too small for its table


class Multipliers(NamedTuple):
    """Of the learning rate and the weight decay in the plan, for one step."""

    learning_rate: float = 1.0
    weight_decay: float = 1.0


class Schedule:
    """Constant, unless the plan has a `cooldown` or `eases_decay`."""

    def __init__(self, plan: TrainingPlan, steps_per_pass: float, monitor: Monitor) -> None:
        self._plan, self._steps_per_pass, self._monitor = plan, steps_per_pass, monitor
        self._first_timed: tuple[int, float] | None = None  # a step, and the seconds left then
        self.arrays: Weights = {}
        if plan.cooldown:  # the last step, which is infinite until the fall begins, and the rate
            self.arrays["rate"] = torch.tensor([math.inf, 1.0], dtype=torch.float64)
        if plan.eases_decay:  # the first loss, and the current one
            self.arrays["decay"] = torch.zeros(2, dtype=torch.float64)

    def next_multipliers(self, progress: StoppingState) -> Multipliers:
        """Call it once before each step."""
        return Multipliers(
            self._next_rate(progress) if self._plan.cooldown else 1.0,
            self._decay(progress.step) if self._plan.eases_decay else 1.0,
        )

    def observe(self, step: int, loss: float) -> None:
        """Note the loss of a step, the first of which is 1."""
        if self._plan.eases_decay:
            losses = self.arrays["decay"]
            first, current = losses.tolist()
            if step <= _FIRST_STEPS:
                losses[0] = first + (loss - first) / step
            losses[1] = current + (loss - current) / min(step, _RECENT_STEPS)

    def is_over(self, step: int) -> bool:
        return "rate" in self.arrays and step >= self.arrays["rate"][0].item()

    def _next_rate(self, progress: StoppingState) -> float:
        """A warm-up, a constant stretch, and a linear fall to 0 (Hägele et al., arXiv:2405.18392).

        The fall takes the last share of `max_steps` or of the time, whichever ends sooner. If a
        validation finds half of the patience gone before that, the fall takes the other half.
        As the fall is planned from the limit, a longer limit gives a better model, and not the same
        model later.
        """
        plan, step, state = self._plan, progress.step, self.arrays["rate"]
        in_time = self._steps_in_time(step)
        end, rate = state.tolist()
        if min(plan.max_steps - step, in_time) * (1 - plan.cooldown) <= step * plan.cooldown:
            end = min(end, plan.max_steps)
        end = min(end, self._end_of_trial(progress, in_time))
        # Between validations, nobody knows whether the steps since the last one have gained.
        idle = step - progress.last_gain if plan.validates_at(step) else 0
        if (
            plan.patience
            and not progress.is_overfitting
            and 2 * idle >= progress.grown(plan.patience)
        ):
            end = min(end, progress.last_step(plan.max_steps, plan.patience))
        if end < math.inf:
            if in_time < end - step:  # the patience may yet end the run before the time does
                self._monitor.cut_by_time()
            rate -= rate / (1 + min(end - step, in_time))
            state[0], state[1] = end, rate
        return float(rate * min(1, (step + 1) / min(_WARMUP_STEPS, plan.max_steps / 10)))

    def _end_of_trial(self, progress: StoppingState, in_time: float) -> float:
        """Infinite, unless a trial's fall begins at this step. A steep learner gets half of one."""
        plan, step = self._plan, progress.step
        if not plan.trial_steps:
            return math.inf
        for length in plan.trial_steps // 2, plan.trial_steps:
            is_due = step == int(length * (1 - plan.cooldown))
            if not (is_due and (length == plan.trial_steps or progress.late_gain() > _STEEP)):
                continue
            room = _ROOM_FOR_A_TRIAL * length
            if min(plan.max_steps, step + in_time) >= room:
                return length
            if plan.max_steps >= room:
                self._monitor.cut_by_time()
        return math.inf

    def _steps_in_time(self, step: int) -> float:
        """How many more steps the time allows, at the speed so far."""
        left = self._monitor.seconds_left()
        if left is None:
            return math.inf
        first_step, at_first = self._first_timed = self._first_timed or (step, left)
        if step - first_step < _LEAST_TIMED_STEPS or left >= at_first:
            return math.inf
        return max(0, left) * (step - first_step) / (at_first - left)

    def _decay(self, step: int) -> float:
        """(current loss / first loss)², which after some passes also falls as 1 / step.

        A noisy target keeps most of its loss, and needs a strong decay. That would only blur a
        target that can be fitted closely. The later fall takes the run through ever weaker decays,
        and validation keeps the best.
        """
        first, current = self.arrays["decay"].tolist()
        left = float(current / first) if current < first else 1.0
        return left**2 * min(1, _PASSES_AT_FULL_DECAY * self._steps_per_pass / (step + 1))


def averaging(plan: TrainingPlan, weights: Weights) -> "Averaging":
    """Which weights are validated and kept. Training always goes on from the latest."""
    if plan.average_decay:
        return MovingAverage(weights, plan.average_decay)
    if plan.snapshots > 1:
        return Snapshots(weights, plan.snapshots, plan.validate_every)
    return Averaging(weights)


class Averaging:
    """No averaging: the latest `weights`, which the optimizer changes in place."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.arrays: Weights = {}

    def observe(self, step: int) -> None:
        """Called after each step, the first of which is 1."""

    def value(self, step: int) -> Weights:
        return self._weights


class Snapshots(Averaging):
    """The mean of the latest weights and of those at the last validations: `count` in all."""

    def __init__(self, weights: Weights, count: int, every: int) -> None:
        self._weights, self._count, self._every = weights, count, every
        self.arrays = {name: w.new_zeros(count, *w.shape) for name, w in weights.items()}

    def observe(self, step: int) -> None:
        if step % self._every == 0:
            for name, weight in self._weights.items():
                self.arrays[name][(step // self._every - 1) % self._count] = weight

    def value(self, step: int) -> Weights:
        latest = (step - 1) // self._every  # also for a last step between two validations
        earlier = [i % self._count for i in range(max(0, latest - self._count + 1), latest)]
        return {
            name: sum((self.arrays[name][i] for i in earlier), weight) / (len(earlier) + 1)
            for name, weight in self._weights.items()
        }


class MovingAverage(Averaging):
    """An exponential moving average, with `decay` a step. To be cheap, it samples every few steps.

    Early on it spans only about a quarter of the steps so far, so that it forgets the start.
    """

    _EVERY, _SPANS = 5, 3

    def __init__(self, weights: Weights, decay: float) -> None:
        self._weights, self._decay = weights, decay
        self.arrays = {name: weight.clone() for name, weight in weights.items()}

    def observe(self, step: int) -> None:
        if step % self._EVERY == 0:
            decay = min(self._decay, step / (step + self._SPANS))
            share = 1.0 if step == self._EVERY else 1 - decay**self._EVERY
            torch._foreach_lerp_(list(self.arrays.values()), list(self._weights.values()), share)

    def value(self, step: int) -> Weights:
        return self.arrays if step >= self._EVERY else self._weights
