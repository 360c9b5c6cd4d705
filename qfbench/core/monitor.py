"""How long work talks to whoever started it.

A model in training reports to a `Monitor`, which also says when to stop. All other work reports to
a `Progress`, which `cli/terminal.py` shows to the user.
"""

from contextlib import AbstractContextManager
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

    def cut_by_time(self) -> None:
        """Say that some work was left undone for want of time, though training goes on."""

    def prepares_again(self) -> None:
        """Say that a second start-up follows, in which the model cannot stop until it reports."""

    def interrupted(self) -> bool:
        """True once training should save a checkpoint, if it can, and raise `Interrupted`."""
        return False


class TimeShare:
    """A share of the time that is left now, for work that a model need not finish.

    Calling it says whether that share is used up, so call it only while work remains. It raises
    `Interrupted` if the run is to stop.
    """

    def __init__(self, monitor: Monitor, share: float) -> None:
        self._monitor, left = monitor, monitor.seconds_left()
        self._left_at_end = None if left is None else left * (1 - share)

    def __call__(self) -> bool:
        if self._monitor.interrupted():
            raise Interrupted
        if self._left_at_end is None or (self._monitor.seconds_left() or 0) > self._left_at_end:
            return False
        self._monitor.cut_by_time()
        return True


class Activity(AbstractContextManager["Activity"]):
    """One piece of work, which ends with its `with` block. This base class shows nothing."""

    def advance(self, done: int, total: int | None = None) -> None:
        """`done` units are finished so far, out of `total` if that is known."""

    def describe(self, status: str, *, milestone: bool = False) -> None:
        """For work that cannot be counted. A log skips most statuses, but never a milestone."""

    def __exit__(self, *_: object) -> None:
        """The work is over, whether or not it went well."""


class Progress:
    """Receives notes, warnings and activities. This base class shows nothing.

    with progress.start("reading higgs.csv", unit="rows") as activity:
        activity.advance(n_rows, total)
    """

    def note(self, message: str) -> None:
        """Something that the user may want to know."""

    def warn(self, message: str) -> None:
        """Something went wrong, and the work goes on."""

    def start(self, title: str, unit: str = "") -> Activity:
        """Begin an activity. `unit` is a plural noun; "bytes" are shown as kB, MB or GB."""
        return Activity()
