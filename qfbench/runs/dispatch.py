"""The loop that hands jobs to free slots until none is left, or a signal says to stop."""

import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from qfbench.core.errors import QfbenchError
from qfbench.core.record import Record
from qfbench.runs.executor import Executor, SlotLost
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.supervisor import AttemptControl, Progress
from qfbench.runs.process.workspace import Workspace, lock_workspace

_TICK_SECONDS = 0.2
_MOST_SLOTS = 1024
_MOST_LOSSES = 5  # of machines under one run, after which the run is the likelier cause


class Backlog(Protocol):
    """The work of one command."""

    def candidates(self) -> Iterator[PlannedRun]:
        """The jobs that have not ended, most urgent first. Read only as far as is needed."""

    def claimed(self, job: PlannedRun, claim: Workspace) -> Record | None:
        """Get ready for an attempt, or return the record if another command has done the job."""

    def ended(self, job: PlannedRun, record: Record) -> None: ...


class Listener:
    """Hears how the work goes. This base class shows nothing."""

    def note(self, message: str) -> None: ...

    def warn(self, message: str) -> None: ...

    def planned(self, n_jobs: int | None) -> None: ...

    def started(self, job: PlannedRun, *, resumed: bool) -> None: ...

    def running(self, runs: Sequence[tuple[PlannedRun, Progress]]) -> None: ...

    def ended(self, job: PlannedRun, record: Record, folder: Path) -> None: ...


@dataclass(frozen=True)
class _Running:
    job: PlannedRun
    claim: Workspace
    control: AttemptControl
    future: Future[None]


class Dispatcher:
    def __init__(self, root: Path, backlog: Backlog, executor: Executor, listener: Listener):
        self._root, self._backlog, self._executor = root, backlog, executor
        self._listener = listener
        self._running: dict[str, _Running] = {}
        self._signals: list[int] = []
        self._losses: Counter[str] = Counter()
        self._said: set[str] = set()

    def run(self) -> int | None:
        """Work through the backlog. Returns the number of the signal that cut it short, if any."""
        with _catching_signals(self._signals), ThreadPoolExecutor(_MOST_SLOTS) as pool:
            try:
                while not self._signals and self._fill_slots(pool):
                    self._wait()
            finally:  # also after a full disk: the other runs get to save what they can
                self._wind_down()
        return self._signals[0] if self._signals else None

    def _fill_slots(self, pool: ThreadPoolExecutor) -> bool:
        """Start what can be started. Returns whether any work is left."""
        free = [slot for slot in self._executor.slots() if slot not in self._running]
        if not free and self._running:
            return True
        busy, held_elsewhere = {run.job.id for run in self._running.values()}, False
        for job in self._backlog.candidates():
            if not free:
                self._say_once("waiting for a worker")
                return True
            if job.id in busy:
                continue
            if (claim := lock_workspace(self._root, job.id)) is None:
                held_elsewhere = True
            elif self._still_to_do(job, claim):
                self._start(pool, job, claim, free.pop(0))
                if not free:
                    break
        if held_elsewhere and not self._running:
            self._say_once("another command is doing the remaining runs; waiting for it")
        return held_elsewhere or bool(self._running)

    def _still_to_do(self, job: PlannedRun, claim: Workspace) -> bool:
        try:
            claim.recover()
            record = self._backlog.claimed(job, claim)
        except BaseException:
            claim.release()
            raise
        if record is not None:
            claim.release()
            self._end(job, record, claim.destination)
        return record is None

    def _start(
        self, pool: ThreadPoolExecutor, job: PlannedRun, claim: Workspace, slot: str
    ) -> None:
        control = AttemptControl()
        self._listener.started(job, resumed=claim.can_resume())
        future = pool.submit(self._executor.perform, job, slot, claim, control)
        self._running[slot] = _Running(job, claim, control, future)

    def _wait(self) -> None:
        runs = list(self._running.values())
        self._listener.running([(run.job, run.control.progress) for run in runs])
        if runs:
            wait([run.future for run in runs], _TICK_SECONDS, FIRST_COMPLETED)
        else:
            time.sleep(_TICK_SECONDS)
        for slot in [slot for slot, run in self._running.items() if run.future.done()]:
            self._collect(self._running.pop(slot))

    def _collect(self, run: _Running) -> None:
        try:
            run.future.result()
            if (record := run.claim.publish()) is not None:
                self._end(run.job, record, run.claim.log_folder(record))
        except SlotLost as lost:
            if run.control.stop:
                return
            self._losses[run.job.id] += 1
            if self._losses[run.job.id] >= _MOST_LOSSES:
                raise QfbenchError(
                    f"{_MOST_LOSSES} workers were lost under {run.job.title}. See their logs; if "
                    "they run out of memory, set limits.memory below theirs."
                ) from lost
            self._listener.warn(f"{run.job.title}: {lost} The run goes to another.")
        except OSError as error:
            error.filename = error.filename or str(self._root)
            raise
        finally:
            run.claim.release()

    def _end(self, job: PlannedRun, record: Record, folder: Path) -> None:
        self._backlog.ended(job, record)
        self._listener.ended(job, record, folder)

    def _wind_down(self) -> None:
        first_error = None
        while self._running:
            for run in self._running.values():
                run.control.stop, run.control.abandon = True, len(self._signals) > 1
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
            self._listener.note(message)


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
