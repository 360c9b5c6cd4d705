"""How a model in training talks to whoever started it."""

from pathlib import Path


class Interrupted(Exception):
    """Training was told to stop, and has saved what it can. It has no result."""


class Monitor:
    """Receives progress and says when to stop. This base class listens to nothing."""

    #: A folder that outlives a killed attempt. A model that can resume keeps its state there.
    checkpoint_folder: Path | None = None

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        """Note a validation score in the run's metric, `Setup.metric`, and the target's units.

        `most_steps` is where training ends unless the score improves again: the cap, or the best
        step plus the patience. After a resume, steps may repeat; the later report counts.
        """

    def out_of_time(self) -> bool:
        """True once training should end and keep its best state so far."""
        return False

    def reserve(self, seconds: float) -> None:
        """Say that work of this length, such as a last validation, follows `out_of_time`."""

    def seconds_left(self) -> float | None:
        """How long until `out_of_time`, at most, for a model that plans. None without a limit."""
        return None

    def interrupted(self) -> bool:
        """True once training should save a checkpoint, if it can, and raise `Interrupted`."""
        return False
