"""How a download tells whoever started it what is going on."""


class Observer:
    """This base class listens to nothing."""

    def note(self, message: str) -> None:
        """Something that the user may want to know."""

    def warn(self, message: str) -> None:
        """Something went wrong, and the work goes on."""

    def progress(self, task: str, done: int, total: int | None, unit: str) -> None:
        """`task` has come to `done` of `total`. The unit is "bytes" or "rows"."""
