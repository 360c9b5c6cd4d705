"""Showing runs as they go, on stderr: live lines on a terminal, and plain ones in a log."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from rich.console import Group
from rich.live import Live
from rich.text import Text

from qfbench.cli import terminal
from qfbench.cli.listing import number_text, score_text
from qfbench.core.record import LOG, Record
from qfbench.runs.dispatch import Listener
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.supervisor import Progress
from qfbench.runs.scoring import metric_name
from qfbench.runs.units import format_megabytes, format_seconds

_PLAIN_SECONDS = 30.0


class _PlainProgress(Listener):
    def __init__(self) -> None:
        self._n_jobs: int | None = None
        self._n_ended = 0
        self._shown: dict[str, float] = {}

    def note(self, message: str) -> None:
        terminal.note(message)

    def warn(self, message: str) -> None:
        self.note(f"warning: {message}")

    def planned(self, n_jobs: int | None) -> None:
        self._n_jobs = n_jobs

    def started(self, job: PlannedRun, *, resumed: bool) -> None:
        self.note(f"{job.title}: {'resuming from its checkpoint' if resumed else 'starting'}")

    def running(self, runs: Sequence[tuple[PlannedRun, Progress]]) -> None:
        """A line for a run's first estimate of its time, and then one now and again."""
        now = time.monotonic()
        for job, progress in runs:
            due = self._shown[job.id] + _PLAIN_SECONDS if job.id in self._shown else now
            if progress.seconds_left is not None and now >= due:
                self._shown[job.id] = now
                self.note(f"{job.title}: {_progress_text(job, progress)}")

    def ended(self, job: PlannedRun, record: Record, folder: Path) -> None:
        self._n_ended += 1
        count = f"{self._n_ended}/{self._n_jobs}" if self._n_jobs else self._n_ended
        self.note(f"[{count}] {job.title}: {_ending_text(record, folder)}")


class _LiveProgress(_PlainProgress):
    def __init__(self, live: Live) -> None:
        super().__init__()
        self._live = live

    def note(self, message: str) -> None:
        self._live.console.print(terminal.printable(message), soft_wrap=True)

    def started(self, job: PlannedRun, *, resumed: bool) -> None:
        if resumed:
            super().started(job, resumed=resumed)

    def running(self, runs: Sequence[tuple[PlannedRun, Progress]]) -> None:
        lines = [f"{job.title}: {_progress_text(job, progress)}" for job, progress in runs]
        texts = [Text(terminal.printable(line), style="cyan") for line in lines]
        self._live.update(Group(*texts), refresh=True)


@contextmanager
def showing_progress() -> Iterator[Listener]:
    console = terminal.stderr_console()
    if not console.file.isatty() or console.is_dumb_terminal:
        yield _PlainProgress()
        return
    with Live(console=console, auto_refresh=False, transient=True, redirect_stdout=False) as live:
        yield _LiveProgress(live)


def _progress_text(job: PlannedRun, progress: Progress) -> str:
    parts = [progress.phase]
    if progress.phase == "training" and progress.score is not None:
        metric = metric_name(job.task)
        parts = [f"step {progress.step:,}", f"valid {metric} {number_text(progress.score)}"]
    if progress.seconds_left is not None:
        parts.append(f"{format_seconds(progress.seconds_left)} left if no further gain")
    if progress.memory_mb:
        parts.append(format_megabytes(progress.memory_mb))
    return ", ".join(parts)


def _ending_text(record: Record, folder: Path) -> str:
    if record.status == "interrupted":
        return "interrupted"
    if record.status != "ok":
        return f"{record.status}: {record.message.rstrip('.')}. Log: {folder / LOG}"
    scored = f"valid {record.metric} {number_text(record.valid or 0.0)}"
    parts = [
        scored if record.test is None else f"test {score_text(record)}",
        format_seconds(record.train_seconds or 0.0),
        format_megabytes(record.peak_memory_mb or 0.0),
        "stopped by the time limit" if record.stopped_by_time else "",
        record.message,
    ]
    return ", ".join(part for part in parts if part)
