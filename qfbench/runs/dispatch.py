"""Handing the runs of a command to free slots, on this machine or on a cluster.

A `Backlog` has the runs: `suite.Suite` is that of `train`, and `search.Search` that of `tune`. An
`Executor` has the slots. `work_through` fills them until no run is left or a signal says to stop.
"""

import signal
import threading
import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from qfbench.core.errors import InputError, QfbenchError, missing_extra
from qfbench.core.machine import MachineShare, divide_machine, usable_cores
from qfbench.core.monitor import Activity, Progress
from qfbench.core.record import LOG, Record
from qfbench.core.wording import format_megabytes, format_score, format_seconds
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.preflight import Problems, checking
from qfbench.runs.process.supervisor import AttemptControl, Standing, perform
from qfbench.runs.process.workspace import Workspace, require_writable, try_lock
from qfbench.runs.status import StatusFile, named

_TICK_SECONDS = 0.2
_MOST_SLOTS = 1024
_MOST_LOSSES = 5  # of machines under one run, after which the run is the likelier cause


class SlotLost(Exception):
    """The machine went away, through no fault of the run. Another may take it."""


class Executor(Protocol):
    @property
    def threads(self) -> int:
        """Of a run."""

    def slots(self) -> Sequence[str]:
        """Names for the places that exist now, each good for one run at a time."""

    def checking(self, runs: list[PlannedRun], warm_up: bool) -> AbstractContextManager[Problems]:
        """As `preflight.checking`, on a machine where the runs would take place."""

    def perform(self, run: PlannedRun, slot: str, work: Workspace, control: AttemptControl) -> None:
        """As `supervisor.perform`. Called in a thread of its own."""


class Underway(NamedTuple):
    run: PlannedRun
    seconds: float  # since it was given to its slot
    standing: Standing


class Load(NamedTuple):
    """How many slots there are, and what they are doing, by the runs' ids."""

    n_slots: int = 1
    running: Mapping[str, Underway] = {}


class Backlog(ABC):
    experiment: Experiment
    root: Path  # where the runs' folders go
    warnings: list[str]  # those that have not been shown yet

    @property
    @abstractmethod
    def is_done(self) -> bool: ...

    @property
    def is_overdue(self) -> bool:
        """Whether the runs that are still training must end, with nothing to show."""
        return False

    @abstractmethod
    def check(self, executor: Executor, *, warm_up: bool) -> None:
        """Raise `InputError` if what is left cannot take place."""

    @abstractmethod
    def candidates(self, load: Load) -> Iterator[PlannedRun]:
        """The runs that may start, most urgent first. Read only as far as is needed."""

    @abstractmethod
    def claim(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        """Get ready for an attempt, or return the record if another command has done the run."""

    @abstractmethod
    def finish(self, run: PlannedRun, record: Record, seconds: float) -> None:
        """`seconds` are those for which it had its slot."""

    def queued(self, load: Load) -> list[PlannedRun] | None:
        """The runs that wait, or None if they are not known in advance."""
        return None

    def seconds_left(self, load: Load) -> float | None:
        """An estimate for the whole command, if there is one."""
        return None


def work_through(
    backlog: Backlog, n_jobs: int, scheduler: str | None, progress: Progress, dry_run: bool = False
) -> int | None:
    """Check what is left, and do it. Returns the number of the signal that cut it short, if any."""
    backlog.warnings[:0] = [f"skipped: {why}" for why in backlog.experiment.skipped]
    _show_warnings(backlog, progress)
    if backlog.is_done:
        return None
    if not dry_run:
        require_writable(backlog.root)
    with ExitStack() as stack:
        executor = stack.enter_context(_executor(backlog.experiment, n_jobs, scheduler, progress))
        if dry_run:
            backlog.check(executor, warm_up=False)
            _show_warnings(backlog, progress)
            return None
        status = stack.enter_context(StatusFile(backlog.root))
        return _Dispatcher(backlog, executor, progress, status).run()


def _show_warnings(backlog: Backlog, progress: Progress) -> None:
    while backlog.warnings:
        progress.warn(backlog.warnings.pop(0))


@dataclass(frozen=True)
class _LocalExecutor:
    shares: list[MachineShare]

    @property
    def threads(self) -> int:
        return self.shares[0].threads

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

    return closing(ClusterExecutor(scheduler, experiment.data_dir, threads, progress))


@dataclass
class _Attempt:
    run: PlannedRun
    workspace: Workspace
    lock: ExitStack  # holds the run's lock
    control: AttemptControl
    future: Future[None]
    activity: Activity
    began: float = field(default_factory=time.monotonic)
    showed_time_left: bool = False

    def show(self) -> None:
        """The first estimate of the time left goes into a log at once."""
        standing = self.control.standing
        has_time_left = standing.seconds_left is not None
        self.activity.describe(str(standing), milestone=has_time_left and not self.showed_time_left)
        self.showed_time_left |= has_time_left


class _Dispatcher:
    def __init__(
        self, backlog: Backlog, executor: Executor, progress: Progress, status: StatusFile
    ) -> None:
        self._backlog, self._executor, self._progress = backlog, executor, progress
        self._status, self._whole = status, Activity()
        self._n_ended, self._n_slots = 0, 1
        self._threads = ThreadPoolExecutor(_MOST_SLOTS)
        self._attempts: dict[str, _Attempt] = {}  # by slot
        self._signals: list[int] = []
        self._losses: Counter[str] = Counter()
        self._said: set[str] = set()

    def run(self) -> int | None:
        queued = list(map(named, self._backlog.queued(Load()) or ()))
        self._status.update(lambda: {"seconds_left": None, "running": [], "queued": queued})
        while not self._executor.slots():
            if self._backlog.is_overdue:
                raise QfbenchError("no worker joined the scheduler within the budget. Start one.")
            self._say_once("waiting for a worker to join the scheduler")
            time.sleep(_TICK_SECONDS)
        self._progress.note("checking the models (after an install, this compiles the kernels)")
        self._backlog.check(self._executor, warm_up=True)
        _show_warnings(self._backlog, self._progress)
        self._whole = self._progress.start("in all")
        with _catching_signals(self._signals), self._whole, self._threads:
            try:
                while not self._signals and self._fill_slots():
                    self._wait()
            finally:  # also after a full disk: the other runs get to save what they can
                self._wind_down()
        return self._signals[0] if self._signals else None

    def _fill_slots(self) -> bool:
        """Start what can be started. Returns whether any work is left."""
        slots, held_elsewhere = self._executor.slots(), set[str]()
        free = [slot for slot in slots if slot not in self._attempts]
        self._n_slots = len(slots)
        while free or not self._attempts:
            load = self._load()
            waiting = (x for x in self._backlog.candidates(load) if x.id not in load.running)
            if (run := next((x for x in waiting if x.id not in held_elsewhere), None)) is None:
                break
            if not free:
                self._say_once("waiting for a worker")
                return True
            workspace = Workspace(self._backlog.root, run.id)
            if (lock := try_lock(workspace.lock)) is None:
                held_elsewhere.add(run.id)
                continue
            with ExitStack() as held:
                held.enter_context(lock)
                workspace.recover()
                if (record := self._backlog.claim(run, workspace)) is None:
                    self._start(run, workspace, held.pop_all(), free.pop(0))
                else:
                    self._end(run, record, workspace.destination, 0.0)
        if held_elsewhere and not self._attempts:
            self._say_once("another command is doing the remaining runs; waiting for it")
        return bool(held_elsewhere or self._attempts)

    def _load(self) -> Load:
        now, attempts = time.monotonic(), self._attempts.values()
        running = {x.run.id: Underway(x.run, now - x.began, x.control.standing) for x in attempts}
        return Load(self._n_slots, running)

    def _overview(self) -> dict[str, Any]:
        """For `status`, and for the last line of the progress."""
        load, root = self._load(), self._backlog.root.absolute()
        queued, left = self._backlog.queued(load), self._backlog.seconds_left(load)
        if queued is not None:
            counts = f"{self._n_ended} ended, {len(load.running)} running, {len(queued)} queued"
            self._whole.describe(counts + (f", about {format_seconds(left)} left" if left else ""))
        running = [
            named(run)
            | standing._asdict()
            | {"seconds": seconds, "log": str(Workspace(root, key).log)}
            for key, (run, seconds, standing) in load.running.items()
        ]
        return {"seconds_left": left, "running": running, "queued": list(map(named, queued or ()))}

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
        for control in (attempt.control for attempt in self._attempts.values()):
            if self._backlog.is_overdue and control.standing.phase != "scoring":
                control.stop = control.abandon = True
        for attempt in self._attempts.values():  # last, so that a closed stderr holds nothing up
            attempt.show()
        self._status.update(self._overview)

    def _collect(self, attempt: _Attempt) -> None:
        run, workspace = attempt.run, attempt.workspace
        try:
            with attempt.lock, attempt.activity:
                attempt.future.result()
                if (record := workspace.publish()) is not None:
                    seconds = time.monotonic() - attempt.began
                    self._end(run, record, workspace.log_folder(record), seconds)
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

    def _end(self, run: PlannedRun, record: Record, log_folder: Path, seconds: float) -> None:
        self._backlog.finish(run, record, seconds)
        self._n_ended += 1
        count, load = str(self._n_ended), self._load()
        if (queued := self._backlog.queued(load)) is not None:
            count += f"/{self._n_ended + len(load.running) + len(queued)}"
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
        "" if score is None else f"{split} {record.metric} {format_score(score)}",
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
