"""Where runs are worked on, and how a finished one takes its place in one step.

ROOT/ID/          a run that has ended: always whole
ROOT/.work/ID/    one that has not: checkpoints, journal, and `output`, which becomes ROOT/ID
ROOT/.locks/ID    held by whoever works on it. The system frees the lock of a dead process.
"""

import contextlib
import errno
import os
import shutil
import socket
import tempfile
from pathlib import Path
from typing import Self

import psutil
from filelock import FileLock, Timeout

from qfbench.core.errors import DamagedError, InputError
from qfbench.core.record import FORMAT, LOG, RECORD, Record
from qfbench.core.versioned import read_versioned
from qfbench.runs.process.journal import Journal

_WORK, _LOCKS = ".work", ".locks"
_CHECKPOINTS, _HOLDER = "checkpoints", "holder"


class Workspace:
    """The sole right to work on one run, until its `with` block ends."""

    def __init__(self, root: Path, run_id: str, lock: FileLock) -> None:
        self.destination = root / run_id
        self.folder = root / _WORK / run_id
        self.output = output_folder(root, run_id)
        self.checkpoints = self.folder / _CHECKPOINTS
        self.journal = Journal(self.folder / "journal.jsonl")
        self.stop = self.folder / "stop"
        self.log = self.folder / LOG
        self.discarded = False
        self._lock = lock

    def prepare(self) -> None:
        """Make room for a new attempt, keeping what earlier ones have left to continue from."""
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir(parents=True)
        self.checkpoints.mkdir(exist_ok=True)
        self.stop.unlink(missing_ok=True)
        (self.folder / _HOLDER).write_text(f"{os.getpid()} {socket.gethostname()}", "utf-8")

    def can_resume(self) -> bool:
        return has_checkpoint(self.destination.parent, self.destination.name)

    def has_neighbours(self) -> bool:
        """Whether this machine is working on another run of the same results folder."""
        holders = self.folder.parent.glob(f"*/{_HOLDER}")
        return any(path.parent != self.folder and _is_at_work_here(path) for path in holders)

    def publish(self) -> Record | None:
        """Move a whole `output` into place, and return its record.

        A failure never replaces an earlier score. If a kill cuts this short, the next holder's
        `recover` completes it.
        """
        record = read_any_record(self.output)
        if record is None:
            return None
        former = read_any_record(self.destination)
        if record.status == "ok" or former is None or former.status != "ok":
            if self.destination.exists():
                shutil.rmtree(self.folder / "former", ignore_errors=True)
                self.destination.rename(self.folder / "former")
            self.output.rename(self.destination)
        else:  # another machine's log is only in `output`
            with contextlib.suppress(FileNotFoundError):
                (self.output / LOG).replace(self.log)
        if record.status == "ok":
            self.discard()
        shutil.rmtree(self.output, ignore_errors=True)
        return record

    def log_folder(self, record: Record) -> Path:
        """Where the log of a published attempt lies: apart, if an earlier score was kept."""
        kept = read_any_record(self.destination)
        return self.destination if kept and kept.status == record.status else self.folder

    def recover(self) -> None:
        """Publish a score that a killed command had made and not yet moved into place."""
        record = read_any_record(self.output)
        if record is not None and record.status == "ok":
            self.publish()

    def discard(self) -> None:
        """Forget all earlier attempts."""
        self.discarded = True
        shutil.rmtree(self.folder, ignore_errors=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with contextlib.suppress(OSError):
            (self.folder / _HOLDER).unlink()
        self._lock.release()


def lock_workspace(root: Path, run_id: str) -> Workspace | None:
    """None if a live process has the lock."""
    (root / _LOCKS).mkdir(parents=True, exist_ok=True)
    lock = FileLock(root / _LOCKS / run_id, thread_local=False)
    try:
        lock.acquire(timeout=0)
    except Timeout:
        return None
    return Workspace(root, run_id, lock)


def output_folder(root: Path, run_id: str) -> Path:
    return root / _WORK / run_id / "output"


def has_checkpoint(root: Path, run_id: str) -> bool:
    return any((root / _WORK / run_id / _CHECKPOINTS).glob("[!.]*"))


def read_any_record(folder: Path) -> Record | None:
    """The record of a run or a trial, or None if there is no whole one."""
    try:
        return read_versioned(folder / RECORD, Record, FORMAT, cure="")
    except DamagedError:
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


def _is_at_work_here(holder: Path) -> bool:
    try:
        pid, _, host = holder.read_text("utf-8").partition(" ")
        process = psutil.Process(int(pid))
        # A process that began after the file was written only has a dead holder's number.
        older = process.create_time() < holder.stat().st_mtime + 1
        return host == socket.gethostname() and older and process.status() != psutil.STATUS_ZOMBIE
    except (OSError, ValueError, psutil.Error):
        return False
