"""What `download` prints: progress on stderr, and its summary on stdout."""

import time

from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from qfbench.cli import terminal
from qfbench.cli.listing import print_table
from qfbench.core.errors import describe
from qfbench.data.download.disk import size_text
from qfbench.data.download.prepare import Outcome
from qfbench.data.download.probe import Probe
from qfbench.data.observer import Observer
from qfbench.data.store import SPLITS

_SECONDS_BETWEEN_LINES = 15.0
_SECONDS_BETWEEN_FRAMES = 0.2


class Display(Observer):
    """A bar on a terminal; elsewhere a plain line now and then."""

    def __init__(self) -> None:
        self._console = terminal.stderr_console()
        self._bar: Progress | None = None
        self._shown_at = time.monotonic()
        live = self._console.is_terminal
        self._pause = _SECONDS_BETWEEN_FRAMES if live else _SECONDS_BETWEEN_LINES

    def note(self, message: str) -> None:
        self.close()
        terminal.note(message)

    def warn(self, message: str) -> None:
        self.close()
        terminal.warn(message)

    def progress(self, task: str, done: int, total: int | None, unit: str) -> None:
        if time.monotonic() - self._shown_at < self._pause:
            return
        self._shown_at = time.monotonic()
        counts = [done, total] if total else [done]
        amounts = [size_text(count) if unit == "bytes" else f"{count:,}" for count in counts]
        amount = " of ".join(amounts) + ("" if unit == "bytes" else f" {unit}")
        if self._console.is_terminal:
            self._draw(terminal.printable(task), done, total, amount)
        else:
            terminal.note(f"{task}: {amount}")

    def close(self) -> None:
        if self._bar:
            self._bar.stop()
        self._bar = None

    def _draw(self, task: str, done: int, total: int | None, amount: str) -> None:
        if self._bar is None or self._bar.tasks[0].description != task:
            self.close()
            self._bar = Progress(
                TextColumn("{task.description}", markup=False),
                BarColumn(),
                TextColumn("{task.fields[amount]}"),
                TimeRemainingColumn(),
                console=self._console,
                transient=True,
                auto_refresh=False,
            )
            self._bar.add_task(task, total=total, completed=done, amount=amount)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, amount=amount, refresh=True)


def print_summary(outcomes: list[Outcome]) -> None:
    """The table, and then what to do about each failure."""
    numbers = ["Train", "Valid", "Test", "Size"]
    print_table(["Name", "State", *numbers, "Source"], map(_summary_row, outcomes), numbers)
    for outcome in outcomes:
        if outcome.error:
            message = describe(outcome.error)
            named = outcome.name in message.split()
            terminal.error(message if named else f"{outcome.name}: {message}")


def _summary_row(outcome: Outcome) -> list[str]:
    if outcome.dataset is None:
        return [outcome.name, "failed"]
    splits, made = outcome.dataset.manifest.splits, outcome.dataset.manifest.download
    return [
        outcome.name,
        "prepared" if outcome.made else "already prepared",
        *(f"{splits[split].rows:,}" for split in SPLITS),
        size_text(sum(file.bytes for file in splits.values())),
        made.source if made and not made.request else "--from",
    ]


def print_probes(probes: dict[str, list[Probe]]) -> None:
    rows = [
        [
            name,
            probe.source,
            f"{probe.state}: {probe.problem}" if probe.problem else probe.state,
            size_text(probe.size) if probe.size else "unknown",
            "known" if probe.checksum else "none",
            probe.location,
        ]
        for name, found in probes.items()
        for probe in found
    ]
    print_table(["Name", "Source", "State", "Size", "Checksum", "File"], rows, ["Size"])
