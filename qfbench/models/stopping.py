"""One rule for when boosting ends and which round is kept, whatever the library."""

import math

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor


class Stopper:
    """Keeps the round with the best validation score, as the forests do.

    For classes the score is the error rate, with ties broken by log loss. An error rate moves in
    jumps, so patience runs from the last gain in either: a slow learner is not cut short.
    Without `patience`, the last round is kept.
    """

    def __init__(self, monitor: Monitor, most_rounds: int, patience: int | None) -> None:
        self.most_rounds = most_rounds
        self.patience = patience
        self.rounds = 0
        self.best_round = 0
        self._monitor = monitor
        self._best = (math.inf, math.inf)
        self._least_loss = math.inf
        self._last_gain = 0
        self._failure: Exception | None = None

    def goes_on(self, score: float, log_loss: float = 0.0) -> bool:
        """Note a round. Never raises, as a library may be calling: see `finish`."""
        self.rounds += 1
        if not math.isfinite(score) or math.isnan(log_loss):
            self._failure = QfbenchError(
                f"the validation loss is not a finite number at round {self.rounds}. "
                "Lower the learning rate, or look for huge values in the target."
            )
            return False
        if self.patience is None or (score, log_loss) < self._best:
            self._best = (score, log_loss)
            self.best_round = self._last_gain = self.rounds
        if log_loss < self._least_loss:
            self._least_loss, self._last_gain = log_loss, self.rounds
        end = self.most_rounds
        if self.patience is not None:
            end = min(end, self._last_gain + self.patience)
        try:
            self._monitor.report(self.rounds, score, most_steps=end, best_step=self.best_round)
        except Exception as error:  # a full disk, say, which CatBoost would turn into its own error
            self._failure = error
        if self._monitor.interrupted():
            self._failure = Interrupted()
        return self._failure is None and self.rounds < end and not self._monitor.out_of_time()

    def finish(self) -> int:
        """The number of rounds to keep. Raises whatever ended the training without a result."""
        if self._failure is not None:
            raise self._failure
        return self.best_round
