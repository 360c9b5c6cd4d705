"""How long work tells its caller what is going on. `cli/progress.py` shows it to the user.

with progress.start("reading higgs.csv", unit="rows") as activity:
    activity.advance(n_rows, total)
progress.warn("train has only one class")
"""

from contextlib import AbstractContextManager


class Activity(AbstractContextManager["Activity"]):
    """One piece of work, which ends with its `with` block. This base class shows nothing."""

    def advance(self, done: int, total: int | None = None) -> None:
        """`done` units are finished so far, out of `total` if that is known."""

    def describe(self, status: str, *, milestone: bool = False) -> None:
        """For work that cannot be counted. A log skips most statuses, but never a milestone."""

    def __exit__(self, *_: object) -> None:
        """The work is over, whether or not it went well."""


class Progress:
    """Receives notes, warnings and activities. This base class shows nothing."""

    def note(self, message: str) -> None:
        """Something that the user may want to know."""

    def warn(self, message: str) -> None:
        """Something went wrong, and the work goes on."""

    def start(self, title: str, unit: str = "") -> Activity:
        """Begin an activity. `unit` is a plural noun; "bytes" are shown as kB, MB or GB."""
        return Activity()
