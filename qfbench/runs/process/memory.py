"""Measuring a process's resident memory, in MB of 2**20 bytes.

On Linux the kernel keeps each process's high-water mark, VmHWM, which misses no spike. `ru_maxrss`
would not do: it carries the parent's size across fork and exec.
"""

import contextlib
import re
import time
from pathlib import Path

import psutil

MB = 1 << 20

# Finding children means reading about every process of the machine.
_LEAST_SCAN_SECONDS, _MOST_SCAN_SHARE = 0.25, 0.01


def high_water_mb(pid: int | str = "self") -> float | None:
    """The most that the process has held, where the system keeps that figure."""
    return _kernel_figure(f"/proc/{pid}/status", "VmHWM:", per_unit=1024)


def own_peak_mb() -> float:
    """This process's high-water mark, or failing that its present size."""
    peak = high_water_mb()
    if peak is not None:
        return peak
    memory = psutil.Process().memory_info()
    return float(getattr(memory, "peak_wset", memory.rss)) / MB


def memory_kills() -> float | None:
    """How many processes the system has killed for want of memory, where it tells."""
    return _kernel_figure("/proc/vmstat", "oom_kill", per_unit=1)


class MemoryGauge:
    """Watches another process and its children."""

    def __init__(self, pid: int) -> None:
        self.peak_mb = 0.0
        self._process = psutil.Process(pid)
        self._children: set[psutil.Process] = set()
        self._children_mb = 0.0
        self._children_counted = False
        self._next_scan = time.monotonic() + _LEAST_SCAN_SECONDS

    @property
    def method(self) -> str:
        own = "sampled" if high_water_mb() is None else "VmHWM"
        return f"{own}, children sampled" if self._children_counted else own

    def sample(self) -> float:
        """The memory held now, or 0 once the process is gone."""
        try:
            held = self._process.memory_info().rss / MB
            if time.monotonic() > self._next_scan:
                self._scan_children()
        except psutil.Error:
            return 0.0
        held += self._children_mb
        self.peak_mb = max(self.peak_mb, held, high_water_mb(self._process.pid) or 0.0)
        return held

    def _scan_children(self) -> None:
        """Count a child's own pages only, and only from its second scan on.

        Between fork and exec, even a brief `uname` looks as large as its parent.
        """
        started = time.thread_time()
        children, total = set(self._process.children(recursive=True)), 0
        for child in children & self._children:
            with contextlib.suppress(psutil.Error):
                total += child.memory_full_info().uss
        self._children, self._children_mb = children, total / MB
        pause = max(_LEAST_SCAN_SECONDS, (time.thread_time() - started) / _MOST_SCAN_SHARE)
        self._next_scan = time.monotonic() + pause
        self._children_counted |= total > 0


def _kernel_figure(path: str, name: str, per_unit: int) -> float | None:
    try:
        match = re.search(rf"^{name}\s+(\d+)", Path(path).read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) / per_unit if match else None
