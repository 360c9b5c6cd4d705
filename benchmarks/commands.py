"""Run a `qfbench` command in a process of its own, and measure it. Needs Linux."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

# The peak is read inside the process, because its ru_maxrss would begin at this one's size.
_MEASURED = """
import re, sys, time
from qfbench.cli.main import main
code = main(sys.argv[1:])
print(re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1], time.process_time())
sys.exit(code)
"""


class Cost(NamedTuple):
    """The CPU time and the peak are those of the command's own process, without its runs."""

    seconds: float
    cpu_seconds: float
    peak_bytes: int


def environment(work: Path) -> dict[str, str]:
    """Makes a command keep its data in `work/datasets`, and its runs in `work/results`."""
    folders = {"QFBENCH_DATA_DIR": work / "datasets", "QFBENCH_RESULTS_DIR": work / "results"}
    return os.environ | {name: str(folder) for name, folder in folders.items()}


def measure(work: Path, *arguments: str | Path) -> Cost:
    command, start = [sys.executable, "-c", _MEASURED, *arguments], time.perf_counter()
    done = subprocess.run(command, env=environment(work), capture_output=True, text=True)
    if done.returncode:
        sys.exit(done.stderr)
    kilobytes, cpu_seconds = done.stdout.split()[-2:]
    return Cost(time.perf_counter() - start, float(cpu_seconds), int(kilobytes) * 1024)
