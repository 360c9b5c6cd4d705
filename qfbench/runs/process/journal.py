"""What a run's attempts have added up to, kept where a kill cannot lose it.

The journal is a file of JSON lines that only ever grows. Replaying it gives the time, the peak, the
learning curve and the memory trace of all attempts together.
"""

import contextlib
import json
import math
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from qfbench.core import record

_MOST_TRACE_ROWS = 2000


@dataclass
class History:
    attempts: int = 0
    train_seconds: float = 0.0
    peak_mb: float = 0.0
    shared: bool = False
    cut_at: float = math.inf  # the time limit for whose sake some work was left undone
    curve: list[tuple[int, float, float]] = field(default_factory=list)  # step, seconds, score
    trace: list[tuple[float, float]] = field(default_factory=list)  # seconds, memory in MB

    def write_tables(self, folder: Path) -> None:
        rows = [f"{step},{seconds},{score}\n" for step, seconds, score in self.curve]
        (folder / record.CURVE).write_text("step,seconds,valid\n" + "".join(rows), newline="")
        rows = [f"{seconds},{memory}\n" for seconds, memory in self._thinned_trace()]
        (folder / record.MEMORY).write_text("seconds,memory_mb\n" + "".join(rows), newline="")

    def _thinned_trace(self) -> list[tuple[float, float]]:
        """The highest sample of each stretch, so that thinning hides no spike."""
        size = max(1, math.ceil(len(self.trace) / _MOST_TRACE_ROWS))
        stretches = (self.trace[at : at + size] for at in range(0, len(self.trace), size))
        return [max(stretch, key=lambda sample: sample[1]) for stretch in stretches]


@dataclass(frozen=True)
class Journal:
    path: Path

    def add_attempt(self, *, resumed: bool) -> None:
        self._append("attempt", resumed, before="\n")  # ends a line that a kill may have cut

    def add_score(self, step: int, seconds: float, score: float) -> None:
        """The worker writes these itself, so that no checkpoint is ever ahead of the curve."""
        self._append("point", step, round(seconds, 3), score)

    def add_cut(self, limit_seconds: float) -> None:
        self._append("cut", limit_seconds)

    def add_sample(self, seconds: float, memory_mb: float) -> None:
        self._append("sample", round(seconds, 3), round(memory_mb, 1))

    def add_totals(self, train_seconds: float, peak_mb: float, *, shared: bool) -> None:
        self._append("totals", round(train_seconds, 3), round(peak_mb, 1), shared)

    def replay(self) -> History:
        """Damaged lines are skipped."""
        history = History()
        for line in self.path.read_bytes().splitlines():
            with contextlib.suppress(ValueError, TypeError):
                history = _with_entry(history, json.loads(line))
        return history

    def _append(self, *entry: object, before: str = "") -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(f"{before}{json.dumps(entry)}\n")


def _with_entry(history: History, entry: Any) -> History:
    match entry:
        case ["attempt", resumed]:
            history.attempts += 1
            if not resumed:  # without a checkpoint it starts again, and so do its time and peak
                return History(history.attempts)
        case ["point", step, seconds, score]:
            while history.curve and history.curve[-1][0] >= step:  # these steps are being repeated
                history.curve.pop()
            history.curve.append((int(step), seconds, score))
            history.train_seconds = max(history.train_seconds, seconds)
        case ["cut", limit_seconds]:
            history.cut_at = min(history.cut_at, limit_seconds)
        case ["sample", seconds, memory_mb]:
            history.trace.append((seconds, memory_mb))
        case ["totals", train_seconds, peak_mb, shared]:
            history.train_seconds = max(history.train_seconds, train_seconds)
            history.peak_mb = max(history.peak_mb, peak_mb)
            history.shared |= bool(shared)
    return history
