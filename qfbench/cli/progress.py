"""Showing progress on stderr: live lines on a terminal, and a plain line now and then in a log."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import rich.progress
from rich.console import Console, RenderableType
from rich.filesize import decimal
from rich.text import Text

from qfbench.cli import terminal
from qfbench.core.progress import Activity, Progress

_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LOGGED_COUNTS = 15.0
_SECONDS_BETWEEN_LOGGED_STATUSES = 30.0


@contextmanager
def showing_progress() -> Iterator[Progress]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    if not console.file.isatty() or console.is_dumb_terminal:
        yield _LogProgress()
        return
    with _LiveLines(console) as lines:
        yield _LiveProgress(lines)


class _LogProgress(Progress):
    def note(self, message: str) -> None:
        terminal.note(message)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    def start(self, title: str, unit: str = "") -> Activity:
        return _LogActivity(title, unit)


class _LogActivity(Activity):
    def __init__(self, title: str, unit: str) -> None:
        self._title, self._unit = title, unit
        self._logged_at = time.monotonic()

    def advance(self, done: int, total: int | None = None) -> None:
        if time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LOGGED_COUNTS:
            self._log(_amount_text(done, total, self._unit))

    def describe(self, status: str, *, milestone: bool = False) -> None:
        if milestone or time.monotonic() - self._logged_at >= _SECONDS_BETWEEN_LOGGED_STATUSES:
            self._log(status)

    def _log(self, status: str) -> None:
        self._logged_at = time.monotonic()
        terminal.note(f"{self._title}: {status}")


class _LiveLines(rich.progress.Progress):
    """A bar for each activity that counts, and a line of text for each that describes itself."""

    def __init__(self, console: Console) -> None:
        super().__init__(
            rich.progress.TextColumn("{task.description}", markup=False),
            rich.progress.BarColumn(),
            rich.progress.TextColumn("{task.fields[amount]}", markup=False),
            rich.progress.TimeRemainingColumn(),
            console=console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
        )

    def get_renderables(self) -> Iterator[RenderableType]:
        if counted := [task for task in self.tasks if "amount" in task.fields]:
            yield self.make_tasks_table(counted)
        for task in self.tasks:
            if "status" in task.fields:
                yield Text(f"{task.description}: {task.fields['status']}", style="cyan")


class _LiveProgress(_LogProgress):
    def __init__(self, lines: _LiveLines) -> None:
        self._lines = lines

    def note(self, message: str) -> None:
        self._lines.console.print(terminal.printable(message), soft_wrap=True)

    def start(self, title: str, unit: str = "") -> Activity:
        return _LiveActivity(self._lines, title, unit)


class _LiveActivity(Activity):
    def __init__(self, lines: _LiveLines, title: str, unit: str) -> None:
        self._lines, self._unit = lines, unit
        self._task = lines.add_task(terminal.printable(title), total=None)
        self._drawn_at = time.monotonic()

    def advance(self, done: int, total: int | None = None) -> None:
        if time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_FRAMES:
            self._drawn_at = time.monotonic()
            amount = _amount_text(done, total, self._unit)
            self._lines.update(self._task, completed=done, total=total, amount=amount, refresh=True)

    def describe(self, status: str, *, milestone: bool = False) -> None:
        self._lines.update(self._task, status=terminal.printable(status), refresh=True)

    def __exit__(self, *_: object) -> None:
        self._lines.remove_task(self._task)
        self._lines.refresh()


def _amount_text(done: int, total: int | None, unit: str) -> str:
    counts = [done, total] if total else [done]
    if unit == "bytes":
        return " of ".join(map(decimal, counts))
    return f"{' of '.join(f'{count:,}' for count in counts)} {unit}".rstrip()
