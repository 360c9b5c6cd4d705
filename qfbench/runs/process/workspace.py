"""Where runs are worked on, and how a finished one takes its place in one step.

ROOT/ID/          a run that has ended: always whole
ROOT/.work/ID/    one that has not: checkpoints, journal, and `output`, which becomes ROOT/ID
ROOT/.locks/ID    held by the command that works on it
"""

import contextlib
import errno
import os
import shutil
import socket
import tempfile
from collections.abc import Iterator
from pathlib import Path

import psutil

from qfbench.core import migrations
from qfbench.core.errors import DamagedError, InputError
from qfbench.core.record import LOG, RECORD, Record
from qfbench.runs.process.journal import Journal

_HOLDER = "holder"


class Workspace:
    """The folders of one run. Whoever changes them holds the run's lock."""

    def __init__(self, root: Path, run_id: str) -> None:
        self.root, self.destination = root, root / run_id
        self.folder = root / ".work" / run_id
        self.output = self.folder / "output"
        self.checkpoints = self.folder / "checkpoints"
        self.journal = Journal(self.folder / "journal.jsonl")
        self.valid_predictions = self.folder / "valid.parquet"
        self.stop = self.folder / "stop"  # appears when training is to be interrupted
        self.log = self.folder / LOG
        self.lock = lock_path(root, run_id)
        self.discarded = False

    def prepare(self) -> None:
        """Make room for a new attempt, keeping what earlier ones left."""
        shutil.rmtree(self.output, ignore_errors=True)
        self.output.mkdir(parents=True)
        self.checkpoints.mkdir(exist_ok=True)
        self.stop.unlink(missing_ok=True)

    @contextlib.contextmanager
    def at_work(self) -> Iterator[None]:
        """Meanwhile, other runs on this machine see this one as their neighbour."""
        (self.folder / _HOLDER).write_text(f"{os.getpid()} {socket.gethostname()}", "utf-8")
        try:
            yield
        finally:
            (self.folder / _HOLDER).unlink(missing_ok=True)

    def can_resume(self) -> bool:
        return any(self.checkpoints.glob("[!.]*"))

    def has_neighbours(self) -> bool:
        """Whether this machine is working on another run of the same results folder."""
        holders = self.folder.parent.glob(f"*/{_HOLDER}")
        return any(path.parent != self.folder and _is_at_work_here(path) for path in holders)

    def publish(self) -> Record | None:
        """Move a whole `output` into place, and return its record.

        A failure never replaces an earlier score. If a kill cuts this short, the next
        `recover` completes it.
        """
        record = read_any_record(self.output)
        if record is None:
            return None
        former = read_any_record(self.destination)
        if record.status == "ok" or not (former and former.status == "ok"):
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
        if (record := read_any_record(self.output)) and record.status == "ok":
            self.publish()

    def discard(self) -> None:
        """Forget all earlier attempts."""
        self.discarded = True
        shutil.rmtree(self.folder, ignore_errors=True)


def lock_path(root: Path, name: str) -> Path:
    """Of a run or a study."""
    return root / ".locks" / name


def try_lock(path: Path) -> contextlib.AbstractContextManager[object] | None:
    """Take a lock, unless a live process has it.

    It is held from now until a `with` block on it ends. The system frees that of a dead process.
    """
    from filelock import FileLock, Timeout  # too large for a run's own process

    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(path, thread_local=False).acquire(timeout=0)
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


def read_any_record(folder: Path) -> Record | None:
    """The record of a run or a trial, or None if there is no whole one."""
    try:
        return migrations.RECORD.read(folder / RECORD, Record, cure="")
    except DamagedError:
        return None


def _is_at_work_here(holder: Path) -> bool:
    try:
        pid, _, host = holder.read_text("utf-8").partition(" ")
        return host == socket.gethostname() and is_alive_here(int(pid), holder.stat().st_mtime)
    except (OSError, ValueError):
        return False


def is_alive_here(pid: int, written: float) -> bool:
    """A process that began after a file was `written` only has the number of its dead writer."""
    try:
        process = psutil.Process(pid)
        return process.create_time() < written + 1 and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
