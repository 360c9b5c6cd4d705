"""This machine: how much of it may be used, how runs divide it, and how much memory they hold.

Memory is resident memory, in MB of 2**20 bytes. On Linux the kernel keeps each process's high-water
mark, VmHWM, which misses no spike. `ru_maxrss` would not do: it carries the parent's size across
fork and exec.
"""

import contextlib
import functools
import os
import platform
import re
import subprocess
import time
from pathlib import Path

import psutil
from pydantic import BaseModel

from qfbench import __version__
from qfbench.core.record import Environment

MB = 1 << 20

#: The devices that a user may name.
DEVICE_PATTERN = r"^(auto|cpu|cuda(:\d+)?)$"

_MEMORY_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
# Finding children means reading about every process of the machine.
_LEAST_SCAN_SECONDS, _MOST_SCAN_SHARE = 0.25, 0.01


def usable_cores() -> int:
    """The cores left by the affinity mask and the container's CPU quota."""
    from joblib import cpu_count  # 0.1 s and some megabytes that a run with set threads is spared

    return int(cpu_count(only_physical_cores=True))


def usable_memory_bytes() -> int:
    """The machine's memory, or the container's limit where that is lower."""
    limits = [psutil.virtual_memory().total]
    for name in _MEMORY_LIMIT_FILES:
        with contextlib.suppress(OSError, ValueError):  # no such controller, or "max"
            limits.append(int(Path(name).read_text()))
    return min(limits)


class MachineShare(BaseModel, frozen=True):
    """A run's share of a machine. `gpu` is its CUDA_VISIBLE_DEVICES, if it gets only one."""

    data_dir: Path
    threads: int
    gpu: str | None = None
    shared: bool = False


def divide_machine(data_dir: Path, n_jobs: int, threads: int | None) -> list[MachineShare]:
    """Equal shares of the cores, up to any OMP_NUM_THREADS, and the GPUs given out in turn."""
    if threads is None:
        asked, cores = os.environ.get("OMP_NUM_THREADS", ""), max(1, usable_cores() // n_jobs)
        threads = min(cores, int(asked)) if re.fullmatch(r"[1-9]\d*", asked) else cores
    gpus = _visible_gpus() if n_jobs > 1 else []
    return [
        MachineShare(
            data_dir=data_dir.absolute(),
            threads=threads,
            gpu=gpus[number % len(gpus)] if gpus else None,
            shared=n_jobs > 1,
        )
        for number in range(n_jobs)
    ]


def describe_environment(
    share: MachineShare, device: str, kernel: str | None, libraries: dict[str, str], *, shared: bool
) -> Environment:
    return Environment(
        qfbench=__version__,
        python=platform.python_version(),
        system=f"{platform.system()} {platform.machine()}",
        cpu=_cpu_name(),
        threads=share.threads,
        device=device,
        gpu=_gpu_name(share) if device.startswith("cuda") else None,
        kernel=kernel,
        libraries=libraries,
        shared=shared,
    )


@functools.cache
def _cpu_name() -> str:
    with contextlib.suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1].strip()
    brand = _output_of("sysctl", "-n", "machdep.cpu.brand_string")
    return brand[0] if brand else platform.processor() or platform.machine()


def _visible_gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return os.environ["CUDA_VISIBLE_DEVICES"].replace(",", " ").split()
    return _output_of("nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader")


def _gpu_name(share: MachineShare) -> str | None:
    which = [f"--id={gpu}" for gpu in ([share.gpu] if share.gpu else _visible_gpus()[:1])]
    names = _output_of("nvidia-smi", "--query-gpu=name", "--format=csv,noheader", *which)
    return names[0] if names else None


def _output_of(*command: str) -> list[str]:
    """The lines that a program prints, or none if it is missing or fails."""
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.strip().splitlines()


def own_peak_mb() -> float:
    """This process's high-water mark, or failing that its present size."""
    peak = _high_water_mb()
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
        own = "sampled" if _high_water_mb() is None else "VmHWM"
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
        self.peak_mb = max(self.peak_mb, held, _high_water_mb(self._process.pid) or 0.0)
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


def _high_water_mb(pid: int | str = "self") -> float | None:
    """The most that the process has held, where the system keeps that figure."""
    return _kernel_figure(f"/proc/{pid}/status", "VmHWM:", per_unit=1024)


def _kernel_figure(path: str, name: str, per_unit: int) -> float | None:
    try:
        match = re.search(rf"^{name}\s+(\d+)", Path(path).read_text(errors="replace"), re.MULTILINE)
    except OSError:
        return None
    return int(match[1]) / per_unit if match else None
