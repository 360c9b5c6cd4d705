"""Handing the runs of a command to free slots, on this machine or on a cluster.

A `Backlog` has the runs: `Suite` is that of `train`, and `search.Search` that of `tune`. An
`Executor` has the slots. `work_through` fills them until no run is left or a signal says to stop.
"""

import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from qfbench.core.errors import InputError, QfbenchError, missing_extra
from qfbench.core.machine import MachineShare, divide_machine, usable_cores
from qfbench.core.monitor import Activity, Progress
from qfbench.core.record import LOG, Record, runs_folder
from qfbench.core.wording import format_megabytes, format_score, format_seconds
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.preflight import Problems, checking
from qfbench.runs.process.supervisor import TIME_LEFT, AttemptControl, perform
from qfbench.runs.process.workspace import Workspace, read_any_record, require_writable, try_lock

_TICK_SECONDS = 0.2
_MOST_SLOTS = 1024
_MOST_LOSSES = 5  # of machines under one run, after which the run is the likelier cause


class SlotLost(Exception):
    """The machine went away, through no fault of the run. Another may take it."""


class Executor(Protocol):
    def slots(self) -> Sequence[str]:
        """Names for the places that exist now, each good for one run at a time."""

    def checking(self, runs: list[PlannedRun], warm_up: bool) -> AbstractContextManager[Problems]:
        """As `preflight.checking`, on a machine where the runs would take place."""

    def perform(self, run: PlannedRun, slot: str, work: Workspace, control: AttemptControl) -> None:
        """As `supervisor.perform`. Called in a thread of its own."""


class Backlog(Protocol):
    experiment: Experiment
    root: Path  # where the runs' folders go
    warnings: list[str]

    @property
    def n_left(self) -> int | None:
        """How many runs are left, or None if there are some and their number is not known."""

    def check(self, executor: Executor, *, warm_up: bool) -> None:
        """Raise `InputError` if what is left cannot take place."""

    def candidates(self) -> Iterator[PlannedRun]:
        """The runs that have not ended, most urgent first. Read only as far as is needed."""

    def claim(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        """Get ready for an attempt, or return the record if another command has done the run."""

    def finish(self, run: PlannedRun, record: Record) -> None: ...


@dataclass
class SuiteRun:
    """A run and its latest record. It is `to_do` until it has a score or has been tried now."""

    run: PlannedRun
    record: Record | None
    to_do: bool
    resumable: bool = False

    @property
    def result(self) -> Record | None:
        return None if self.to_do else self.record

    @property
    def state(self) -> str:
        if self.result:
            if self.result.stopped_by_time:
                return "ok, stopped by time"
            return "ok, stopped by its cap" if self.result.stopped_by_cap else self.result.status
        if self.record is None:
            return "to resume" if self.resumable else "to do"
        if self.record.status == "ok":
            return f"to do again ({self.run.why_again(self.record) or '--force'})"
        return f"to {'resume' if self.resumable else 'retry'} ({self.record.status})"


class Suite:
    """The `Backlog` of `train`: an experiment's runs, less the done ones unless `force` is set."""

    def __init__(self, experiment: Experiment, results_dir: Path, *, force: bool) -> None:
        self.experiment, self.root = experiment, runs_folder(results_dir)
        self.warnings = experiment.check_data()
        self.runs: dict[str, SuiteRun] = {}
        for run in experiment.runs():
            workspace = Workspace(self.root, run.id)
            record = read_any_record(workspace.destination)
            to_do = force or not run.is_done_by(record)
            self.runs[run.id] = SuiteRun(run, record, to_do, not force and workspace.can_resume())
            if record and record.status == "ok" and (why := run.why_again(record)):
                self.warnings.append(f"{run.label} on {run.dataset} runs again ({why}).")
        self.warnings = list(dict.fromkeys(self.warnings))
        self._to_discard = set(self.runs) if force else set()

    @property
    def n_left(self) -> int:
        return sum(entry.to_do for entry in self.runs.values())

    def check(self, executor: Executor, *, warm_up: bool) -> None:
        runs = list({run.setup: run for run in self.candidates()}.values())
        with executor.checking(runs, warm_up) as problems:
            for run in runs:
                if run.id in problems:
                    raise InputError(f"{run.label} on {run.dataset}: {problems[run.id]}")

    def candidates(self) -> Iterator[PlannedRun]:
        return (entry.run for entry in list(self.runs.values()) if entry.to_do)

    def claim(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        found = read_any_record(workspace.destination)
        if found and found != self.runs[run.id].record and found.status != "interrupted":
            return found
        if run.id in self._to_discard:
            self._to_discard.remove(run.id)
            workspace.discard()
        return None

    def finish(self, run: PlannedRun, record: Record) -> None:
        self.runs[run.id] = SuiteRun(run, record, to_do=False)


def work_through(
    backlog: Backlog, n_jobs: int, scheduler: str | None, progress: Progress, dry_run: bool = False
) -> int | None:
    """Check what is left, and do it. Returns the number of the signal that cut it short, if any."""
    for message in [f"skipped: {why}" for why in backlog.experiment.skipped] + backlog.warnings:
        progress.warn(message)
    if backlog.n_left == 0:
        return None
    if not dry_run:
        require_writable(backlog.root)
    with _executor(backlog.experiment, n_jobs, scheduler, progress) as executor:
        if not dry_run:
            progress.note("checking the models (after an install, this compiles the kernels)")
        backlog.check(executor, warm_up=not dry_run)
        return None if dry_run else _Dispatcher(backlog, executor, progress).run()


@dataclass(frozen=True)
class _LocalExecutor:
    shares: list[MachineShare]

    def slots(self) -> list[str]:
        return [str(number) for number in range(len(self.shares))]

    def checking(self, runs: list[PlannedRun], warm_up: bool) -> AbstractContextManager[Problems]:
        return checking(runs, self.shares[0], warm_up)

    def perform(self, run: PlannedRun, slot: str, work: Workspace, control: AttemptControl) -> None:
        perform(run, self.shares[int(slot)], work, control)


def _executor(
    experiment: Experiment, n_jobs: int, scheduler: str | None, progress: Progress
) -> AbstractContextManager[Executor]:
    """The scheduler's workers if there is one, or else this machine."""
    threads = experiment.config.threads
    if scheduler is None:
        if (wanted := n_jobs * (threads or 1)) > usable_cores():
            progress.warn(
                f"{wanted} threads will share {usable_cores()} cores, which slows every run. "
                "Lower `threads` or --jobs."
            )
        return nullcontext(_LocalExecutor(divide_machine(experiment.data_dir, n_jobs, threads)))
    if n_jobs != 1:
        raise InputError(
            "with --scheduler each Dask worker takes one run at a time. Leave out --jobs, and "
            "start as many workers as you want runs."
        )
    if not scheduler.strip():  # as from a variable that is not set
        raise InputError("--scheduler is empty. Give an address, such as tcp://HOST:8786.")
    if find_spec("distributed") is None:
        raise missing_extra("--scheduler", "cluster")
    from qfbench.runs.cluster_client import ClusterExecutor  # imports Dask, which is optional

    return closing(ClusterExecutor(scheduler, experiment.data_dir, progress))


@dataclass
class _Attempt:
    run: PlannedRun
    workspace: Workspace
    lock: ExitStack  # holds the run's lock
    control: AttemptControl
    future: Future[None]
    activity: Activity
    showed_time_left: bool = False

    def show(self) -> None:
        """The first estimate of the time left goes into a log at once."""
        has_time_left = TIME_LEFT in (text := self.control.status)
        self.activity.describe(text, milestone=has_time_left and not self.showed_time_left)
        self.showed_time_left |= has_time_left


class _Dispatcher:
    def __init__(self, backlog: Backlog, executor: Executor, progress: Progress) -> None:
        self._backlog, self._executor, self._progress = backlog, executor, progress
        self._n_runs, self._n_ended = backlog.n_left, 0
        self._threads = ThreadPoolExecutor(_MOST_SLOTS)
        self._attempts: dict[str, _Attempt] = {}  # by slot
        self._signals: list[int] = []
        self._losses: Counter[str] = Counter()
        self._said: set[str] = set()

    def run(self) -> int | None:
        with _catching_signals(self._signals), self._threads:
            try:
                while not self._signals and self._fill_slots():
                    self._wait()
            finally:  # also after a full disk: the other runs get to save what they can
                self._wind_down()
        return self._signals[0] if self._signals else None

    def _fill_slots(self) -> bool:
        """Start what can be started. Returns whether any work is left."""
        free = [slot for slot in self._executor.slots() if slot not in self._attempts]
        if not free and self._attempts:
            return True
        busy, held_elsewhere = {attempt.run.id for attempt in self._attempts.values()}, False
        for run in self._backlog.candidates():
            if not free:
                self._say_once("waiting for a worker")
                return True
            if run.id in busy:
                continue
            if (lock := try_lock(self._backlog.root, run.id)) is None:
                held_elsewhere = True
                continue
            with ExitStack() as held:
                held.enter_context(lock)
                workspace = Workspace(self._backlog.root, run.id)
                workspace.recover()
                if (record := self._backlog.claim(run, workspace)) is None:
                    self._start(run, workspace, held.pop_all(), free.pop(0))
                else:
                    self._end(run, record, workspace.destination)
            if not free:
                break
        if held_elsewhere and not self._attempts:
            self._say_once("another command is doing the remaining runs; waiting for it")
        return held_elsewhere or bool(self._attempts)

    def _start(self, run: PlannedRun, workspace: Workspace, lock: ExitStack, slot: str) -> None:
        control, activity = AttemptControl(), self._progress.start(run.title)
        if workspace.can_resume():
            self._progress.note(f"{run.title}: resuming from its checkpoint")
        else:
            activity.describe("starting", milestone=True)
        future = self._threads.submit(self._executor.perform, run, slot, workspace, control)
        self._attempts[slot] = _Attempt(run, workspace, lock, control, future, activity)

    def _wait(self) -> None:
        if futures := [attempt.future for attempt in self._attempts.values()]:
            wait(futures, _TICK_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(_TICK_SECONDS)
        for slot in [slot for slot, attempt in self._attempts.items() if attempt.future.done()]:
            self._collect(self._attempts.pop(slot))
        for attempt in self._attempts.values():  # last, so that a closed stderr holds nothing up
            attempt.show()

    def _collect(self, attempt: _Attempt) -> None:
        run, workspace = attempt.run, attempt.workspace
        try:
            with attempt.lock, attempt.activity:
                attempt.future.result()
                if (record := workspace.publish()) is not None:
                    self._end(run, record, workspace.log_folder(record))
        except SlotLost as lost:
            if attempt.control.stop:
                return
            self._losses[run.id] += 1
            if self._losses[run.id] >= _MOST_LOSSES:
                raise QfbenchError(
                    f"{_MOST_LOSSES} workers were lost under {run.title}. See their logs; if "
                    "they run out of memory, set limits.memory below theirs."
                ) from lost
            self._progress.warn(f"{run.title}: {lost} The run goes to another.")
        except OSError as error:
            error.filename = error.filename or str(self._backlog.root)
            raise

    def _end(self, run: PlannedRun, record: Record, log_folder: Path) -> None:
        self._backlog.finish(run, record)
        self._n_ended += 1
        count = f"{self._n_ended}/{self._n_runs}" if self._n_runs else self._n_ended
        self._progress.note(f"[{count}] {run.title}: {_ending_text(record, log_folder)}")

    def _wind_down(self) -> None:
        first_error = None
        while self._attempts:
            for attempt in self._attempts.values():
                attempt.control.stop, attempt.control.abandon = True, len(self._signals) > 1
            try:
                self._say_once("stopping: saving checkpoints (Ctrl-C again stops at once)")
                self._wait()
            except Exception as error:
                first_error = first_error or error
        if first_error:
            raise first_error

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._progress.note(message)


def _ending_text(record: Record, log_folder: Path) -> str:
    if record.status == "interrupted":
        return "interrupted"
    if record.status != "ok":
        return f"{record.status}: {record.message.rstrip('.')}. Log: {log_folder / LOG}"
    split, score = ("valid", record.valid) if record.test is None else ("test", record.test)
    parts = [
        f"{split} {record.metric} {format_score(score or 0.0)}",
        format_seconds(record.train_seconds or 0.0),
        format_megabytes(record.peak_memory_mb or 0.0),
        "stopped by the time limit" if record.stopped_by_time else "",
        "still improving at its last step" if record.stopped_by_cap else "",
        record.message,
    ]
    return ", ".join(part for part in parts if part)


@contextmanager
def _catching_signals(caught: list[int]) -> Iterator[None]:
    in_main_thread = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if in_main_thread else ()
    former = {n: signal.signal(n, lambda number, _: caught.append(number)) for n in numbers}
    try:
        yield
    finally:
        for number, handler in former.items():
            signal.signal(number, handler)
