"""What a run's attempts have added up to, kept where a kill cannot lose it.

The journal is a file of JSON lines that only ever grows. Replaying it gives the time, the peak, the
learning curve and the memory trace of all attempts together.
"""

import contextlib
import json
import math
from pathlib import Path

from qfbench.core import record
from qfbench.runs.process.messages import Point

_MOST_TRACE_ROWS = 2000


def add_point(path: Path, point: Point) -> None:
    """The run writes its own points, so that no checkpoint is ever ahead of the curve."""
    with path.open("a", encoding="utf-8") as file:
        file.write(json.dumps(["point", point.step, round(point.seconds, 3), point.score]) + "\n")


class Journal:
    """What the file held when this was made, and what has been added through it since."""

    def __init__(self, path: Path) -> None:
        self.attempts = 0
        self._path = path
        self._unwritten = ["\n"]  # ends a line that a kill may have cut
        self._start_afresh()
        with contextlib.suppress(FileNotFoundError):
            for line in path.read_bytes().splitlines():
                with contextlib.suppress(ValueError, TypeError):
                    self._replay(*json.loads(line))

    def begin(self, *, resumed: bool) -> None:
        """An attempt that has no checkpoint starts again, and so do its time and its peak."""
        self._add("attempt", resumed)

    def add_sample(self, seconds: float, memory_mb: float) -> None:
        self._add("sample", round(seconds, 3), round(memory_mb, 1))

    def add_totals(self, train_seconds: float, peak_mb: float, *, shared: bool) -> None:
        self._add("totals", round(train_seconds, 3), round(peak_mb, 1), shared)

    def flush(self) -> None:
        with self._path.open("a", encoding="utf-8") as file:
            file.writelines(self._unwritten)
        self._unwritten = []

    def write_tables(self, folder: Path) -> None:
        rows = [f"{step},{seconds},{score}\n" for step, seconds, score in self._curve]
        (folder / record.CURVE).write_text("step,seconds,valid\n" + "".join(rows), newline="")
        rows = [f"{seconds},{memory}\n" for seconds, memory in self._thinned_trace()]
        (folder / record.MEMORY).write_text("seconds,memory_mb\n" + "".join(rows), newline="")

    def _start_afresh(self) -> None:
        self.seconds = self.train_seconds = self.peak_mb = 0.0
        self.shared = False
        self._curve: list[tuple[int, float, float]] = []
        self._trace: list[tuple[float, float]] = []

    def _add(self, kind: str, *values: float) -> None:
        self._replay(kind, *values)
        self._unwritten.append(json.dumps([kind, *values]) + "\n")

    def _replay(self, kind: str, *values: float) -> None:
        match kind, values:
            case "attempt", (resumed,):
                self.attempts += 1
                if not resumed:
                    self._start_afresh()
            case "point", (step, seconds, score):
                while self._curve and self._curve[-1][0] >= step:  # these steps are being repeated
                    self._curve.pop()
                self._curve.append((int(step), seconds, score))
                self.train_seconds = max(self.train_seconds, seconds)
            case "sample", (seconds, memory_mb):
                self.seconds = seconds
                self._trace.append((seconds, memory_mb))
            case "totals", (train_seconds, peak_mb, shared):
                self.train_seconds = max(self.train_seconds, train_seconds)
                self.peak_mb = max(self.peak_mb, peak_mb)
                self.shared |= bool(shared)

    def _thinned_trace(self) -> list[tuple[float, float]]:
        """The highest sample of each stretch, so that thinning hides no spike."""
        size = max(1, math.ceil(len(self._trace) / _MOST_TRACE_ROWS))
        stretches = (self._trace[at : at + size] for at in range(0, len(self._trace), size))
        return [max(stretch, key=lambda sample: sample[1]) for stretch in stretches]
