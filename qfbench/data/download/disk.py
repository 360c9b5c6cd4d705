"""Refusing work that the disk has no room for."""

import shutil
from pathlib import Path

from qfbench.core.errors import QfbenchError


class NoRoom(QfbenchError):
    """No other source would fare better."""


def size_text(n_bytes: float) -> str:
    for unit, size in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if n_bytes >= size:
            return f"{n_bytes / size:,.1f} {unit}"
    return f"{n_bytes:.0f} B"


def require_room(folder: Path, n_bytes: int, purpose: str) -> None:
    existing = next(path for path in (folder, *folder.resolve().parents) if path.exists())
    if (free := shutil.disk_usage(existing).free) < n_bytes:
        raise NoRoom(
            f"{purpose} needs about {size_text(n_bytes)} of disk, and {folder} has "
            f"{size_text(free)} free. Free some space, choose another --data-dir, or take a "
            "sample with --rows."
        )
