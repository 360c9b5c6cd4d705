"""One attempt at a run: start its process, watch it, hold it to its limits, say how it ended."""

import math
import re
import signal
import time
from dataclasses import dataclass
from pathlib import Path

from qfbench.core.machine import usable_memory_bytes
from qfbench.core.record import LOG, Status
from qfbench.runs.planning.planned_run import MachineShare, PlannedRun
from qfbench.runs.process.children import ChildProcess
from qfbench.runs.process.journal import Journal
from qfbench.runs.process.memory import MB, MemoryGauge, memory_kills
from qfbench.runs.process.messages import Instructions, Message, Point, WorkerState
from qfbench.runs.process.workspace import Workspace
from qfbench.runs.units import format_megabytes, format_seconds

#: How long an interrupted run has to save a checkpoint.
CHECKPOINT_GRACE_SECONDS = 8.0

_TICK_SECONDS = 0.05
_NEIGHBOUR_SECONDS = 2.0
_OVERRUN_SHARE, _LEAST_OVERRUN_SECONDS = 0.1, 5.0
_LEAST_OTHER_PHASE_SECONDS = 120.0
_LOG_TAIL_BYTES, _MOST_QUOTED = 16_384, 300


@dataclass(frozen=True)
class Progress:
    phase: str = "starting"
    step: int | None = None
    score: float | None = None
    seconds_left: float | None = None  # if the score does not improve again
    memory_mb: float | None = None


@dataclass
class AttemptControl:
    """Shared between the thread of an attempt and the one that started it."""

    progress: Progress = Progress()
    stop: bool = False  # save a checkpoint, and end
    abandon: bool = False  # end now


@dataclass(frozen=True)
class Attempt:
    state: WorkerState
    journal: Journal
    memory_method: str


def supervise(
    job: PlannedRun, place: MachineShare, claim: Workspace, control: AttemptControl
) -> Attempt:
    claim.prepare()
    journal = Journal(claim.journal)
    journal.begin(resumed=claim.can_resume())
    journal.flush()
    order = Instructions(
        job=job,
        place=place,
        output=claim.output.absolute(),
        checkpoints=claim.checkpoints.absolute(),
        journal=claim.journal.absolute(),
        stop=(claim.folder / "stop").absolute(),
        earlier_seconds=journal.train_seconds,
    )
    with claim.log.open("a", encoding="utf-8") as log:
        log.write(f"--- {job.title}: attempt {journal.attempts}\n")
    order.stop.unlink(missing_ok=True)
    order_file = claim.folder / "order.json"
    order_file.write_text(order.model_dump_json(), encoding="utf-8")
    with ChildProcess("qfbench.runs.process.worker", order_file, place, claim.log) as child:
        return _Watch(order, child, journal, claim).until_the_end(control)


class _Watch:
    def __init__(
        self, order: Instructions, child: ChildProcess, journal: Journal, claim: Workspace
    ) -> None:
        self._order, self._job = order, order.job
        self._child, self._journal, self._claim = child, journal, claim
        self._gauge, self._kills_before = MemoryGauge(child.process.pid), memory_kills()
        self._state = WorkerState()
        self._first_point: Point | None = None
        self._last_point: Point | None = None
        self._shared = order.place.shared
        now = time.monotonic()
        self._origin = now - journal.seconds  # when the run would have begun, had it not paused
        self._phase_began = now
        self._noted = self._looked_around = -math.inf
        self._stop_asked = math.inf
        self._highest_unnoted = 0.0

    def until_the_end(self, control: AttemptControl) -> Attempt:
        reason = None
        while self._child.alive() and reason is None:
            self._hear(_TICK_SECONDS)
            memory = self._gauge.sample()
            self._note(memory)
            control.progress = self._progress(memory)
            reason = self._over_memory() or self._over_time() or self._stopped(control)
        self._child.kill()
        self._hear(1.0)
        self._conclude(reason)
        self._note(0.0, last=True)
        return Attempt(self._state, Journal(self._order.journal), self._gauge.method)

    def _hear(self, seconds: float) -> None:
        for line in self._child.lines(seconds):
            message = Message.model_validate_json(line)
            if message.point:
                self._first_point = self._first_point or message.point
                self._last_point = message.point
            if message.state:
                if message.state.phase != self._state.phase:
                    self._phase_began = time.monotonic()
                self._state = message.state

    @property
    def _peak_mb(self) -> float:
        return max(self._gauge.peak_mb, self._state.peak_memory_mb or 0.0)

    @property
    def _train_seconds(self) -> float:
        if self._state.train_seconds is not None:
            return self._state.train_seconds
        spent = time.monotonic() - self._phase_began if self._state.phase == "training" else 0.0
        return self._order.earlier_seconds + spent

    def _note(self, memory_mb: float, *, last: bool = False) -> None:
        """Write to the journal: often at first, and every two seconds in a long run."""
        now = time.monotonic()
        if now - self._looked_around > _NEIGHBOUR_SECONDS and not self._shared:
            self._shared, self._looked_around = self._claim.has_neighbours(), now
        self._highest_unnoted = max(self._highest_unnoted, memory_mb)
        if last or now - self._noted > min(2.0, (now - self._origin) / 100):
            if self._highest_unnoted:
                self._journal.add_sample(now - self._origin, self._highest_unnoted)
            self._journal.add_totals(self._train_seconds, self._peak_mb, shared=self._shared)
            self._journal.flush()
            self._noted, self._highest_unnoted = now, 0.0

    def _progress(self, memory_mb: float) -> Progress:
        first, last = self._first_point, self._last_point
        if first is None or last is None:
            return Progress(self._state.phase, memory_mb=memory_mb)
        left = None
        if last.step > first.step and self._state.phase == "training":
            pace = (last.seconds - first.seconds) / (last.step - first.step)
            end = last.seconds + pace * (last.most_steps - last.step)
            left = max(0.0, min(end, self._job.limit_seconds or end) - self._train_seconds)
        return Progress(self._state.phase, last.step, last.score, left, memory_mb)

    def _over_memory(self) -> tuple[Status, str] | None:
        limit = self._job.limit_memory_mb
        if limit is None or self._peak_mb <= limit:
            return None
        held, allowed = format_megabytes(self._peak_mb), format_megabytes(limit)
        return "out_of_memory", f"it held {held}, and the limit is {allowed}"

    def _over_time(self) -> tuple[Status, str] | None:
        """The limit is on training. The other phases get as long again, lest one hang for ever."""
        limit, phase = self._job.limit_seconds, self._state.phase
        if limit is None:
            return None
        allowed = max(limit, _LEAST_OTHER_PHASE_SECONDS)
        if phase == "training":
            overrun = max(_OVERRUN_SHARE * limit, _LEAST_OVERRUN_SECONDS)
            allowed = max(0.0, limit - self._order.earlier_seconds) + overrun
        if time.monotonic() - self._phase_began <= allowed:
            return None
        return "timeout", f"it was still {phase} past its limit of {format_seconds(limit)}"

    def _stopped(self, control: AttemptControl) -> tuple[Status, str] | None:
        if control.stop and self._stop_asked == math.inf:
            self._stop_asked = time.monotonic()
            self._order.stop.touch()
        overdue = time.monotonic() - self._stop_asked > CHECKPOINT_GRACE_SECONDS
        nothing_to_save = control.stop and self._state.phase == "starting"
        return ("interrupted", "") if control.abandon or overdue or nothing_to_save else None

    def _conclude(self, reason: tuple[Status, str] | None) -> None:
        """The run's own word on how it ended counts, unless it went past its memory."""
        silent = self._state.status is None
        reason = self._over_memory() or ((reason or self._death()) if silent else None)
        if reason:
            self._state.status, self._state.message = reason

    def _death(self) -> tuple[Status, str]:
        """Why the process ended without a word."""
        code = self._child.process.returncode
        if code >= 0:
            words = _last_words(self._claim.log)
            said = f"; its {LOG} ends with: {words}" if words else ", and printed nothing"
            return "failed", f"its process exited with code {code}{said}"
        name = next((known.name for known in signal.Signals if known == -code), f"signal {-code}")
        if name in ("SIGINT", "SIGTERM"):
            return "interrupted", ""
        counted = memory_kills() != self._kills_before
        if name == "SIGKILL" and (counted or self._peak_mb > 0.8 * usable_memory_bytes() / MB):
            held = format_megabytes(self._peak_mb)
            return "out_of_memory", f"the system killed it for want of memory, at {held}"
        return "failed", f"its process died of {name} ({signal.strsignal(-code)})"


def _last_words(log: Path) -> str:
    """The error of the latest attempt's last traceback, or else its last line."""
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - _LOG_TAIL_BYTES))
        text = file.read().decode(errors="replace")
    text = re.split(r"--- .*: attempt \d+\r?\n", text)[-1]
    _, traceback, rest = text.rpartition("Traceback (most recent call last):")
    lines = [line for line in rest.splitlines() if line.strip()]
    chosen = [line for line in lines if not line.startswith("  ")] if traceback else lines[-1:]
    return " ".join(" ".join(chosen).split())[:_MOST_QUOTED]
