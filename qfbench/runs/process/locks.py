"""Who may write where. A run's own process does not import this, as filelock is large."""

import errno
import tempfile
from contextlib import AbstractContextManager
from pathlib import Path

from filelock import FileLock, Timeout

from qfbench.core.errors import InputError


def try_lock(root: Path, name: str) -> AbstractContextManager[object] | None:
    """Take the lock of a run or a study, unless a live process has it.

    It is held from now until a `with` block on it ends. The system frees that of a dead process.
    """
    (root / ".locks").mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(root / ".locks" / name, thread_local=False).acquire(timeout=0)
    except Timeout:
        return None


def require_writable(root: Path) -> None:
    try:
        root.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=root).close()
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InputError(
            f"cannot write to {root}: {error.strerror}. Change its permissions, or choose another "
            "folder with --results-dir."
        ) from error
