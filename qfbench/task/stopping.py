"""Which state of a model is its best, and when it last gained. All models stop by this one rule."""

import math
from dataclasses import dataclass

#: Log loss falls for ever on classes that can be told apart. A smaller fall is no gain.
LEAST_GAIN = 1e-4


@dataclass
class Progress:
    """The best state has the least score, then the least log loss. A gain in either counts.

    An error rate moves in jumps, and alone would cut a slow learner short.
    """

    step: int = 0
    best_step: int = 0
    best_score: float = math.inf
    best_loss: float = math.inf
    last_gain: int = 0
    loss_to_beat: float = math.inf

    def note(self, score: float, log_loss: float = 0.0) -> bool:
        """Take a validation at the current step. True if it is the best so far."""
        if log_loss < self.loss_to_beat:
            self.loss_to_beat, self.last_gain = log_loss - LEAST_GAIN, self.step
        if score < self.best_score:
            self.last_gain = self.step
        if (score, log_loss) >= (self.best_score, self.best_loss):
            return False
        self.best_score, self.best_loss, self.best_step = score, log_loss, self.step
        return True

    def last_step(self, most_steps: int, patience: int | None) -> int:
        """Where training ends unless it gains again."""
        return most_steps if patience is None else min(most_steps, self.last_gain + patience)
