"""This machine: its description in a record, and its division between runs."""

import contextlib
import functools
import os
import platform
import re
import subprocess
from pathlib import Path

from pydantic import BaseModel

from qfbench import __version__
from qfbench.core.machine import usable_cores
from qfbench.core.record import Environment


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
