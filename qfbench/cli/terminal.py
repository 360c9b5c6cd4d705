"""Plain lists on stdout, and messages and progress on stderr.

Whatever is printed is text, never markup. Progress is live lines on a terminal, and a plain line
now and then in a log.
"""

import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from itertools import accumulate, zip_longest
from typing import TYPE_CHECKING

import rich.progress
from rich import box
from rich.cells import cell_len
from rich.console import Console, RenderableType
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from qfbench.core.monitor import Activity, Progress
from qfbench.core.wording import format_score

if TYPE_CHECKING:
    from qfbench.core.record import Record, RunSpec


_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")
_SPACING = 2  # between columns: one of padding, and the blank edge of rich's box
_NARROWEST_PROSE = 30
_SECONDS_BETWEEN_FRAMES = 0.1
_SECONDS_BETWEEN_LOGGED_COUNTS = 15.0
_SECONDS_BETWEEN_LOGGED_STATUSES = 30.0


def stdout_console() -> Console:
    """For tables. Lines are not folded to a terminal's width when there is no terminal."""
    width = None if sys.stdout.isatty() else 10_000
    return Console(markup=False, highlight=False, emoji=False, width=width)


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a file cannot drive the terminal."""
    return _CONTROL.sub(lambda match: f"\\x{ord(match[0]):02x}", text)


def note(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)


def warn(*messages: str) -> None:
    for message in messages:
        note(f"warning: {message}")


def error(message: str) -> None:
    note(f"error: {message}")


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], right: Collection[str] = ()
) -> None:
    """Text is folded between words. Columns that do not fit even so go into a further table."""
    console, lines = stdout_console(), [[*map(printable, row)] for row in rows]
    widths, least = [], []
    for header, *texts in zip_longest(headers, *lines, fillvalue=""):
        widest = max(map(cell_len, texts), default=0)
        folded = widest if header in right else min(widest // 2, _NARROWEST_PROSE)
        widths.append(max(widest, len(header)))
        least.append(max([folded, *map(cell_len, " ".join([header, *texts]).split())]))
    room = console.width + _SPACING
    n_fitting = max(2, sum(end <= room for end in accumulate(one + _SPACING for one in least)))
    del widths[n_fitting:]
    for _ in range(sum(widths) + _SPACING * len(widths) - room):
        roomiest = max(range(len(widths)), key=lambda index: widths[index] - least[index])
        widths[roomiest] = max(widths[roomiest] - 1, least[roomiest])

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    table.width = sum(widths) + _SPACING * (len(widths) - 1)  # or rich would narrow the columns
    for header, width in zip(headers, widths, strict=False):
        table.add_column(header, justify="right" if header in right else "left", width=width)
    for line in lines:
        table.add_row(*line[:n_fitting])
    console.print(table, crop=False)
    if rest := headers[n_fitting:]:
        console.print()
        print_table([headers[0], *rest], [[line[0], *line[n_fitting:]] for line in lines], right)


def score_text(record: "Record") -> str:
    return "" if record.test is None else f"{record.metric} {format_score(record.test)}"


def print_runs(runs: "Sequence[RunSpec]", headers: list[str], rows: list[list[str]]) -> None:
    """Columns that say which run each row is, and then the given ones."""
    has_folds = any(run.folds for run in runs)
    numbers, lines = ["Seed", "Fold"] if has_folds else ["Seed"], []
    for run, row in zip(runs, rows, strict=True):
        fold = ["" if run.fold is None else str(run.fold)] if has_folds else []
        lines.append([run.id, run.dataset, run.label, str(run.seed), *fold, *row])
    print_table(["Run", "Data set", "Model", *numbers, *headers], lines, right=numbers)


@contextmanager
def showing_progress() -> Iterator[Progress]:
    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    is_log = not console.file.isatty() or console.is_dumb_terminal
    with nullcontext() if is_log else _LiveLines(console) as lines:
        yield _ShownProgress(lines)


class _ShownProgress(Progress):
    def __init__(self, lines: "_LiveLines | None") -> None:
        self._lines = lines  # None in a log

    def note(self, message: str) -> None:
        if self._lines is None:
            note(message)
        else:
            self._lines.console.print(printable(message), soft_wrap=True)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    def start(self, title: str, unit: str = "") -> Activity:
        return _LiveActivity(self._lines, title, unit) if self._lines else _LogActivity(title, unit)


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
        note(f"{self._title}: {status}")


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


class _LiveActivity(Activity):
    def __init__(self, lines: _LiveLines, title: str, unit: str) -> None:
        self._lines, self._unit = lines, unit
        self._task = lines.add_task(printable(title), total=None)
        self._drawn_at = time.monotonic()

    def advance(self, done: int, total: int | None = None) -> None:
        if time.monotonic() - self._drawn_at >= _SECONDS_BETWEEN_FRAMES:
            self._drawn_at = time.monotonic()
            amount = _amount_text(done, total, self._unit)
            self._lines.update(self._task, completed=done, total=total, amount=amount, refresh=True)

    def describe(self, status: str, *, milestone: bool = False) -> None:
        self._lines.update(self._task, status=printable(status), refresh=True)

    def __exit__(self, *_: object) -> None:
        self._lines.remove_task(self._task)
        self._lines.refresh()


def _amount_text(done: int, total: int | None, unit: str) -> str:
    counts = [done, total] if total else [done]
    if unit == "bytes":
        return " of ".join(map(decimal, counts))
    return f"{' of '.join(f'{count:,}' for count in counts)} {unit}".rstrip()
