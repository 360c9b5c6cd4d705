"""The one rule for when training ends and which state is kept, whatever the model."""

import math
import operator
from dataclasses import dataclass, field
from typing import Literal

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.task.metrics import Metric

#: Log loss falls for ever on classes that can be told apart. A smaller fall is no gain.
LEAST_GAIN = 1e-4
#: With a `least_gain`: see `worthwhile`.
_SCALE_OF_WHAT_IS_LEARNT, _LEAST_SHARE_OF_FIRST = 7, 1e-5
_RISE_OF_OVERFITTING = 3  # times a worthwhile gain

#: Which state training ends with: the best on validation or, for a model that has no validation
#: rows or cannot go back to an earlier state, the last.
Keep = Literal["best", "last"]


def worthwhile(least_gain: float, loss: float, first: float) -> float:
    """By how much `loss` must fall to be worth more training. `first` is the untrained model's.

    Most of a noisy target's loss never goes, so there the measure is what has been learnt so far.
    """
    scale = min(abs(loss), _SCALE_OF_WHAT_IS_LEARNT * (first - loss))
    return max(least_gain * scale, _LEAST_SHARE_OF_FIRST * abs(first))


@dataclass
class StoppingState:
    """What the rule remembers. Checkpoints store the fields by name, and saved models in order."""

    step: int = 0
    best_step: int = 0
    best_score: float = math.inf  # as a loss: see `Metric.as_loss`
    best_loss: float = math.inf  # the tie-break at the best step
    last_gain: int = 0
    loss_to_beat: float = math.inf
    #: Above 0, only a `worthwhile` gain counts, and the patience grows to the steps that it took.
    least_gain: float = 0.0
    #: With a `least_gain`: the step, and the lowest score and tie-break so far, at each gain.
    gains: list[list[float]] = field(default_factory=list)
    is_overfitting: bool = False  # which halves that patience
    beyond_reach: float = 0.0  # the part of the score that outliers cause, and `gains` leave out

    def note(self, score: float, tie_break: float = 0.0) -> bool:
        """Take a validation at the current step. True if it is the best so far.

        The best state has the lowest score, then the lowest tie-break. A gain in either restarts
        the patience, as an error rate moves in jumps and alone would cut a slow learner short.
        """
        if self.least_gain:
            self._note_if_worthwhile(score - self.beyond_reach, tie_break)
        else:
            if tie_break < self.loss_to_beat:
                self.loss_to_beat, self.last_gain = tie_break - LEAST_GAIN, self.step
            if score < self.best_score:
                self.last_gain = self.step
        if (score, tie_break) >= (self.best_score, self.best_loss):
            return False
        self.best_score, self.best_loss, self.best_step = score, tie_break, self.step
        return True

    def _note_if_worthwhile(self, *losses: float) -> None:
        if self.gains:
            firsts, lasts = self.gains[0][1:], self.gains[-1][1:]
            least = [worthwhile(self.least_gain, *pair) for pair in zip(lasts, firsts, strict=True)]
            falls = [last - now for last, now in zip(lasts, losses, strict=True)]
            smoothest = self._smoothest()
            self.is_overfitting = -falls[smoothest] > _RISE_OF_OVERFITTING * least[smoothest]
            if all(map(operator.le, falls, least)):
                return
            losses = tuple(map(min, losses, lasts))
        self.gains.append([self.step, *losses])
        self.last_gain = self.step

    def _smoothest(self) -> int:
        """1 for the tie-break if the metric has one, and otherwise 0 for the score."""
        return 1 if self.gains[0][2] else 0

    def late_gain(self) -> float:
        """The share of its loss that the second half of the steps shed. It needs `gains`."""
        if not (earlier := [gain for gain in self.gains if 2 * gain[0] <= self.step]):
            return 0.0
        which = 1 + self._smoothest()
        halfway, last = earlier[-1][which], self.gains[-1][which]
        return (halfway - last) / abs(halfway) if halfway else 0.0

    def grown(self, patience: int) -> int:
        if not self.least_gain:
            return patience
        return max(patience, self.last_gain) // (2 if self.is_overfitting else 1)

    def last_step(self, most_steps: int, patience: int | None) -> int:
        """Where training ends unless it gains again."""
        if patience is None:
            return most_steps
        return min(most_steps, self.last_gain + self.grown(patience))

    def was_cut_short(self, most_steps: int, patience: int | None) -> bool:
        """Whether the cap ended training, with a gain in its last tenth and patience to spare."""
        idle = self.step - self.last_gain
        is_patient = patience is None or idle < self.grown(patience)
        return self.step >= most_steps and idle <= self.step / 10 and is_patient


@dataclass
class Stopper:
    """Ends training after `patience` steps without a gain, at `most_steps`, or at the time limit.

    A loop that validates now and then advances `state.step` itself, and uses `at_limit`, `observe`
    and `is_done`. One that validates after every step needs `goes_on` alone. Both call `finish`.
    """

    metric: Metric
    monitor: Monitor
    most_steps: int
    patience: int | None
    keep: Keep = "best"
    state: StoppingState = field(default_factory=StoppingState)
    heeds_time: bool = True  # False while it goes through steps that have been taken already
    _failure: Exception | None = field(default=None, init=False)

    @property
    def kept_step(self) -> int:
        return self.state.best_step if self.keep == "best" else self.state.step

    @property
    def stopped_by_cap(self) -> bool:
        return self.state.was_cut_short(self.most_steps, self.patience)

    def begin(self) -> None:
        """Call before a first step that may be long, so that the monitor learns how long one is."""
        self.monitor.out_of_time()

    def at_limit(self) -> bool:
        """Whether this step is the last, so that it is validated even if none is due."""
        return self.state.step >= self.most_steps or self.monitor.out_of_time()

    def is_done(self) -> bool:
        """Ask after each validation, which may have used up the patience or the time."""
        last_step = self.state.last_step(self.most_steps, self.patience)
        return self.state.step >= last_step or (self.heeds_time and self.monitor.out_of_time())

    def observe(self, score: float, tie_break: float = 0.0) -> bool:
        """Note and report a validation at the current step. True if this state is to be kept."""
        state = self.state
        if not math.isfinite(score) or math.isnan(tie_break):
            raise QfbenchError(
                f"the validation loss turned NaN or infinite at step {state.step}. Lower the "
                "learning rate, or look for huge values in the target."
            )
        is_best = state.note(self.metric.as_loss(score), tie_break)
        end = state.last_step(self.most_steps, self.patience)
        self.monitor.report(state.step, score, most_steps=end, best_step=self.kept_step)
        return is_best or self.keep == "last"

    def goes_on(self, score: float, tie_break: float = 0.0) -> bool:
        """Count a step and observe it. Errors wait for `finish`, as a library may be calling."""
        self.state.step += 1
        try:
            self.observe(score, tie_break)
            if self.monitor.interrupted():
                raise Interrupted
        except Exception as error:  # a full disk, say, which CatBoost would turn into its own error
            self._failure = error
            return False
        return not self.is_done()

    def finish(self) -> int:
        """The step to keep, which `state.best_step` then holds. Raises what `goes_on` held back."""
        if self._failure is not None:
            raise self._failure
        self.state.best_step = self.kept_step
        return self.kept_step
