"""How much of the machine this process may use, container limits included."""

from pathlib import Path

import psutil

_MEMORY_LIMIT_FILES = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def usable_cores() -> int:
    """The cores left by the affinity mask and the container's CPU quota."""
    from joblib import cpu_count  # 0.1 s and some megabytes that a run with set threads is spared

    return int(cpu_count(only_physical_cores=True))


def usable_memory_bytes() -> int:
    """The machine's memory, or the container's limit where that is lower."""
    limits = [psutil.virtual_memory().total]
    for name in _MEMORY_LIMIT_FILES:
        try:
            limits.append(int(Path(name).read_text()))
        except (OSError, ValueError):  # no such controller, or "max"
            continue
    return min(limits)
