"""How the learning rate and the weight decay change in a run that does not know its own length."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from qfbench.core.monitor import Monitor
from qfbench.task.stopping import StoppingState
from qfbench.training.settings import TrainingSettings

# MERGED averaging:
# Which weights are validated and kept: the latest, or an average over recent steps.
#
# Training always goes on from the latest. An average is a function of its arrays and of the step,
# so
# a checkpoint needs nothing else.

Weights = dict[str, Tensor]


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

    Early on it spans only about a ninth of the steps so far, so that it forgets the start.
    """

    _EVERY, _SPANS = 5, 8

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


# MERGED schedule:
# (its docstring heads the file)

_RISING_STEPS = 100
_LEAST_TIMED_STEPS = 20  # the first are slow
_FIRST_STEPS, _RECENT_STEPS = 8, 100
_PASSES_AT_FULL_DECAY = 8


class Pace(NamedTuple):
    """One step's multipliers of the values in the settings."""

    learning_rate: float = 1.0
    weight_decay: float = 1.0


STEADY = Pace()


class Schedule:
    """Steady, unless the settings ask for a cooldown or an easing decay."""

    def __init__(
        self,
        settings: TrainingSettings,
        patience: int | None,
        steps_per_pass: float,
        monitor: Monitor,
    ) -> None:
        self._rate = _Cooldown(settings, patience, monitor) if settings.share_to_cool() else None
        self._decay = _Easing(steps_per_pass) if settings.eases_decay() else None
        parts = {"rate": self._rate, "decay": self._decay}
        #: All that it remembers, for checkpoints.
        self.arrays: Weights = {name: part.state for name, part in parts.items() if part}

    def next_pace(self, progress: StoppingState) -> Pace:
        """Call it once before each step."""
        return Pace(
            self._rate.next_share(progress) if self._rate else 1.0,
            self._decay.share(progress.step) if self._decay else 1.0,
        )

    def observe(self, step: int, loss: float) -> None:
        """Note the loss of a step, the first of which is 1."""
        if self._decay:
            self._decay.observe(step, loss)

    def is_over(self, step: int) -> bool:
        return self._rate is not None and step >= self._rate.state[0].item()


class _Cooldown:
    """A short rise, a constant stretch, and a linear fall to 0 (Hägele et al., arXiv:2405.18392).

    The fall takes the last share of `max_steps` or of the time. If validation stalls sooner, it
    takes the rest of the patience.
    """

    def __init__(self, settings: TrainingSettings, patience: int | None, monitor: Monitor) -> None:
        self._share, self._max_steps = settings.share_to_cool(), settings.max_steps
        self._patience, self._validates_at, self._monitor = patience, settings.validates_at, monitor
        self._first_timed: tuple[int, float] | None = None
        #: The last step, which is infinite until the fall begins, and the share of the rate.
        self.state = torch.tensor([math.inf, 1.0], dtype=torch.float64)

    def next_share(self, progress: StoppingState) -> float:
        step, in_time = progress.step, self._steps_in_time(progress.step)
        end, share = self.state.tolist()
        if min(self._max_steps - step, in_time) * (1 - self._share) <= step * self._share:
            end = min(end, self._max_steps)
        # Between validations, nobody knows whether the steps since the last one have gained.
        idle = step - progress.last_gain if self._validates_at(step) else 0
        if self._patience is not None and 2 * idle >= self._patience:
            end = min(end, self._max_steps, progress.last_gain + self._patience)
        if end < math.inf:
            share -= share / (1 + min(end - step, in_time))
            self.state[0], self.state[1] = end, share
        rising = min(_RISING_STEPS, self._max_steps / 10)
        return float(share * min(1, (step + 1) / rising))

    def _steps_in_time(self, step: int) -> float:
        """How many more steps the time allows, at the pace so far."""
        left = self._monitor.seconds_left()
        if left is None:
            return math.inf
        first_step, at_first = self._first_timed = self._first_timed or (step, left)
        if step - first_step < _LEAST_TIMED_STEPS or left >= at_first:
            return math.inf
        return max(0, left) * (step - first_step) / (at_first - left)


class _Easing:
    """Decay in proportion to the square of the share of the first loss that is left.

    A noisy target keeps most of its loss, and needs a strong decay. That would only blur a target
    that can be fitted closely. After some passes the decay also falls as 1 / step, so that the run
    goes through ever weaker decays, and validation keeps the best.
    """

    def __init__(self, steps_per_pass: float) -> None:
        self._full_steps = _PASSES_AT_FULL_DECAY * steps_per_pass
        self.state = torch.zeros(2, dtype=torch.float64)  # the first loss, and the recent one

    def observe(self, step: int, loss: float) -> None:
        first, recent = self.state.tolist()
        if step <= _FIRST_STEPS:
            self.state[0] = first + (loss - first) / step
        self.state[1] = recent + (loss - recent) / min(step, _RECENT_STEPS)

    def share(self, step: int) -> float:
        first, recent = self.state.tolist()
        left = float(recent / first) if recent < first else 1.0
        return left**2 * min(1, self._full_steps / (step + 1))
