"""One attempt at a run: start its process, hold it to its limits, and record how it ended."""

import math
import os
import re
import shutil
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from qfbench.core.errors import QfbenchError
from qfbench.core.files import write_json
from qfbench.core.machine import (
    MB,
    MachineShare,
    MemoryGauge,
    describe_environment,
    memory_kills,
    usable_memory_bytes,
)
from qfbench.core.record import LOG, PREDICTIONS, RECORD, Record, Status, model_size_mb, time_now
from qfbench.core.wording import format_megabytes, format_score, format_seconds
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process import worker
from qfbench.runs.process.children import ChildProcess
from qfbench.runs.process.journal import History
from qfbench.runs.process.worker import Instructions, WorkerState
from qfbench.runs.process.workspace import Workspace
from qfbench.runs.repeating import keep_means_to_repeat, own_source
from qfbench.runs.scoring import add_scores
from qfbench.task.metrics import metric_named

#: How long an interrupted run has to save a checkpoint.
CHECKPOINT_GRACE_SECONDS = 8.0

_TICK_SECONDS = 0.05
_NEIGHBOUR_SECONDS = _LOGGED_SECONDS = 2.0
_PROGRESS = "--- after "  # begins our own lines in a log
_OVERRUN_SHARE, _LEAST_OVERRUN_SECONDS = 0.1, 5.0
_LEAST_OTHER_PHASE_SECONDS = 120.0
_LOG_TAIL_BYTES, _MOST_QUOTED = 16_384, 300
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE)  # which parameters can bring about

_Ending = tuple[Status, str]  # with its message


class Standing(NamedTuple):
    """How far an attempt has got."""

    phase: str = "starting"
    step: int | None = None  # of the latest validation
    metric: str = ""
    score: float | None = None
    seconds_left: float | None = None  # of training, if the score does not improve again
    memory_mb: float | None = None

    def __str__(self) -> str:
        parts = [self.phase]
        if self.phase == "training" and self.score is not None:
            parts = [f"step {self.step:,}, valid {self.metric} {format_score(self.score)}"]
        if self.seconds_left is not None:
            parts.append(f"{format_seconds(self.seconds_left)} left if no further gain")
        return ", ".join([*parts, format_megabytes(self.memory_mb)] if self.memory_mb else parts)


@dataclass
class AttemptControl:
    """Shared between the thread of an attempt and the one that started it."""

    standing: Standing = field(default_factory=Standing)
    stop: bool = False  # save a checkpoint, and end
    abandon: bool = False  # end now


def perform(
    run: PlannedRun, share: MachineShare, workspace: Workspace, control: AttemptControl
) -> None:
    """Make one attempt on this machine. However it ends, `workspace.output` is then whole."""
    if workspace.journal.path.exists() and workspace.journal.replay().cut_at < run.limit_seconds:
        shutil.rmtree(workspace.checkpoints, ignore_errors=True)  # they bear the lower limit's cut
    workspace.prepare()
    source = own_source(run)
    workspace.journal.add_attempt(resumed=workspace.can_resume())
    earlier = workspace.journal.replay()
    with workspace.log.open("a", encoding="utf-8") as log:
        log.write(f"--- {run.title}: attempt {earlier.attempts}\n")
    root, seconds = workspace.root.absolute(), earlier.train_seconds
    instructions = Instructions(run=run, share=share, root=root, earlier_seconds=seconds)
    path = workspace.folder / "instructions.json"
    path.write_text(instructions.model_dump_json(), encoding="utf-8")
    with workspace.at_work(), ChildProcess(worker.__name__, path, share, workspace.log) as child:
        supervisor = _Supervisor(instructions, child, earlier)
        state = supervisor.watch(control)

    history, output = workspace.journal.replay(), workspace.output
    record = _record(run, share, state, history, supervisor.gauge.method)
    if record.status == "ok":
        test = output / PREDICTIONS if run.trial is None else None
        try:
            if not run.refit_of:
                add_scores(record, workspace.valid_predictions, test)
            record.model_size_mb = model_size_mb(output)
        except QfbenchError as error:
            record.status, record.message, state.resumable = "failed", str(error), False
    workspace.valid_predictions.unlink(missing_ok=True)
    if record.status != "ok":
        record.valid = record.test = None
        record.stopped_by_time = record.stopped_by_cap = False
        shutil.rmtree(output)
        output.mkdir()
    if not state.resumable:
        shutil.rmtree(workspace.checkpoints, ignore_errors=True)
    history.write_tables(output)
    keep_means_to_repeat(run, source, output)
    shutil.copyfile(workspace.log, output / LOG)
    # After a power cut, no record may vouch for files that never reached the disk.
    for path in filter(Path.is_file, output.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())
    write_json(output / RECORD, record.model_dump(mode="json"))


def _record(
    run: PlannedRun, share: MachineShare, state: WorkerState, history: History, memory_method: str
) -> Record:
    """The run, the fit and the worker name their values as the record does. Later ones win."""
    known = dict(run) | (vars(state.fitted) if state.fitted else {}) | dict(state)
    known |= {
        "params": known["params"] or run.params,
        "higher_is_better": metric_named(run.metric).higher_is_better,
        "stopped_by_time": state.stopped_by_time or history.cut_at < math.inf,
        "peak_memory_mb": history.peak_mb or None,
        "memory_method": memory_method,
        "train_seconds": state.train_seconds or history.train_seconds,
        "attempts": history.attempts,
        "finished": time_now(),
        "environment": describe_environment(
            share, known["device"], known.get("kernel"), state.libraries, shared=history.shared
        ),
    }
    return Record(**{key: known[key] for key in Record.model_fields if key in known})


class _Supervisor:
    def __init__(self, instructions: Instructions, child: ChildProcess, earlier: History) -> None:
        self.gauge, self._kills_before = MemoryGauge(child.process.pid), memory_kills()
        self._run, self._workspace = instructions.run, instructions.workspace
        self._child, self._earlier = child, earlier
        self._state, self._shared = WorkerState(), instructions.share.shared
        self._phase_began = time.monotonic()
        # The memory trace goes on from where the earlier attempts left it.
        self._trace_began = self._phase_began - (earlier.trace[-1][0] if earlier.trace else 0.0)
        self._journaled_at = self._looked_for_neighbours_at = -math.inf
        self._logged, self._logged_at = Standing(), self._phase_began
        self._stop_asked_at = math.inf
        self._highest_unjournaled = self._seconds_to_prepare = 0.0

    def watch(self, control: AttemptControl) -> WorkerState:
        """Wait until the process has ended or must be killed. The state returned has a status."""
        ending = None
        while self._child.alive() and ending is None:
            self._listen(_TICK_SECONDS)
            memory = self.gauge.sample()
            self._write_journal(memory)
            control.standing = self._standing(memory)
            self._log(control.standing)
            ending = self._over_memory() or self._over_time() or self._stopped(control)
        self._child.kill()
        self._listen(1.0)
        # The worker's own word on how it ended counts, unless it went past its memory.
        if over_memory := self._over_memory():
            self._state.status, self._state.message = over_memory
            self._state.transient = False
        elif self._state.status is None:
            self._state.status, self._state.message = ending or self._cause_of_death()
            crashed = -self._child.process.returncode in _CRASHES
            self._state.transient = not (ending or crashed or self._state.status == "interrupted")
        self._write_journal(0.0, last=True)
        return self._state

    def _listen(self, seconds: float) -> None:
        if line := self._child.latest_line(seconds):
            state = WorkerState.model_validate_json(line)
            has_got_on = state.predicted_parts > self._state.predicted_parts
            if has_got_on or state.phase != self._state.phase:
                self._phase_began = time.monotonic()
            if self._state.is_preparing and not state.is_preparing:
                self._seconds_to_prepare = time.monotonic() - self._phase_began
            self._state = state

    @property
    def _peak_mb(self) -> float:
        return max(self.gauge.peak_mb, self._state.peak_memory_mb)

    @property
    def _train_seconds(self) -> float:
        if self._state.train_seconds is not None:
            return self._state.train_seconds
        spent = time.monotonic() - self._phase_began if self._state.phase == "training" else 0.0
        return self._earlier.train_seconds + spent

    def _write_journal(self, memory_mb: float, *, last: bool = False) -> None:
        """Often at first, and every two seconds in a long run."""
        now, journal = time.monotonic(), self._workspace.journal
        if now - self._looked_for_neighbours_at > _NEIGHBOUR_SECONDS and not self._shared:
            self._shared, self._looked_for_neighbours_at = self._workspace.has_neighbours(), now
        self._highest_unjournaled = max(self._highest_unjournaled, memory_mb)
        if last or now - self._journaled_at > min(2.0, (now - self._trace_began) / 100):
            if self._highest_unjournaled:
                journal.add_sample(now - self._trace_began, self._highest_unjournaled)
            journal.add_totals(self._train_seconds, self._peak_mb, shared=self._shared)
            self._journaled_at, self._highest_unjournaled = now, 0.0

    def _standing(self, memory_mb: float) -> Standing:
        state, left = self._state, None
        phase = "refitting" if state.is_refitting and state.phase == "training" else state.phase
        if phase == "training" and state.expected_seconds is not None:
            end = min(state.expected_seconds, self._run.limit_seconds)
            left = max(0.0, end - self._train_seconds)
        return Standing(phase, state.step, self._run.metric, state.score, left, memory_mb or None)

    def _log(self, standing: Standing) -> None:
        """Each new phase, and a new step every few seconds. In a long run, ever more seldom."""
        now = time.monotonic()
        age, last = now - self._trace_began, self._logged
        is_due = standing.step != last.step and now - self._logged_at > _LOGGED_SECONDS + age / 100
        if is_due or standing.phase != last.phase:
            self._logged, self._logged_at = standing, now
            with self._workspace.log.open("a", encoding="utf-8") as log:
                log.write(f"{_PROGRESS}{format_seconds(age)}: {standing}\n")

    def _over_memory(self) -> _Ending | None:
        limit = self._run.limit_memory_mb
        if self._peak_mb <= limit:
            return None
        held, allowed = format_megabytes(self._peak_mb), format_megabytes(limit)
        return "out_of_memory", f"it held {held}, and the limit is {allowed}"

    def _over_time(self) -> _Ending | None:
        """The limit is on training. Each other phase gets as long again, in case it hangs.

        Scoring gets that for each part of the rows, as it can take longer than training did.
        A start-up that cannot be cut short is waited for, or the run would end without a score.
        """
        limit, phase = self._run.limit_seconds, self._state.phase
        allowed = max(limit, _LEAST_OTHER_PHASE_SECONDS)
        if phase == "training":
            overrun = max(_OVERRUN_SHARE * limit, _LEAST_OVERRUN_SECONDS)
            if self._state.is_preparing:
                overrun = max(overrun, _LEAST_OTHER_PHASE_SECONDS)
            allowed = max(self._seconds_to_prepare, limit - self._earlier.train_seconds) + overrun
        if time.monotonic() - self._phase_began <= allowed:
            return None
        return "timeout", f"it was still {phase} past its limit of {format_seconds(limit)}"

    def _stopped(self, control: AttemptControl) -> _Ending | None:
        if control.stop and self._stop_asked_at == math.inf:
            self._stop_asked_at = time.monotonic()
            self._workspace.stop.touch()
        overdue = time.monotonic() - self._stop_asked_at > CHECKPOINT_GRACE_SECONDS
        nothing_to_save = control.stop and self._state.phase == "starting"
        return ("interrupted", "") if control.abandon or overdue or nothing_to_save else None

    def _cause_of_death(self) -> _Ending:
        """For a process that ended without saying why."""
        code = self._child.process.returncode
        if code >= 0:
            words = _last_words(self._workspace.log)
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
    lines = [line for line in rest.splitlines() if line.strip() and not line.startswith(_PROGRESS)]
    chosen = [line for line in lines if not line.startswith("  ")] if traceback else lines[-1:]
    return " ".join(" ".join(chosen).split())[:_MOST_QUOTED]
