"""One rule for when boosting ends and which round is kept, whatever the library."""

import math

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.task.stopping import Progress


class Stopper:
    """Keeps the best round by `Progress`, as the forests do, or without `patience` the last."""

    def __init__(self, monitor: Monitor, most_rounds: int, patience: int | None) -> None:
        self.most_rounds = most_rounds
        self.patience = patience
        self._monitor = monitor
        self._progress = Progress()
        self._failure: Exception | None = None

    @property
    def rounds(self) -> int:
        return self._progress.step

    @property
    def best_round(self) -> int:
        return self.rounds if self.patience is None else self._progress.best_step

    def goes_on(self, score: float, log_loss: float = 0.0) -> bool:
        """Note a round. Never raises, as a library may be calling: see `finish`."""
        self._progress.step += 1
        if not math.isfinite(score) or math.isnan(log_loss):
            self._failure = QfbenchError(
                f"the validation loss is not a finite number at round {self.rounds}. "
                "Lower the learning rate, or look for huge values in the target."
            )
            return False
        self._progress.note(score, log_loss)
        end = self._progress.last_step(self.most_rounds, self.patience)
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
