"""What the commands on a results folder are doing, for `qfbench status`.

Each keeps a file of its own current in ROOT/.commands/. A killed command leaves its file behind,
so a reader first asks whether the writer is still alive.
"""

import os
import socket
import time
import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from qfbench.core.files import write_text
from qfbench.core.record import RunSpec, present_runs, read_runs, runs_folder, tuning_folder
from qfbench.runs.process.workspace import is_alive_here

_FOLDER = ".commands"
_LEAST_SECONDS, _DURATIONS = 1.0, 50  # between two writes: a long queue takes long to write
_SILENT_SECONDS = 300  # after which a command on another machine is taken for dead


class CommandStatus(BaseModel):
    pid: int
    host: str
    seconds_left: float | None
    running: list[dict[str, Any]]  # `named`, the `Standing`, `seconds` and `log`
    queued: list[dict[str, Any]]


def named(run: RunSpec) -> dict[str, Any]:
    return {
        key: getattr(run, key) for key in ("id", "dataset", "label", "seed", "fold", "refit_of")
    }


class StatusFile(AbstractContextManager["StatusFile"]):
    """A failure to write it must not end the runs."""

    def __init__(self, root: Path) -> None:
        self._path, self._due = root / _FOLDER / f"{uuid.uuid4().hex}.json", 0.0
        with suppress(OSError):
            self._path.parent.mkdir(exist_ok=True)
            for path in self._path.parent.glob("*.json"):
                if _read(path) is None:
                    path.unlink()

    def update(self, now: Callable[[], dict[str, Any]]) -> None:
        """`now` gives the fields that change. It is called only if a write is due."""
        if (started := time.monotonic()) >= self._due:
            status = CommandStatus(pid=os.getpid(), host=socket.gethostname(), **now())
            with suppress(OSError):
                write_text(self._path, status.model_dump_json())
            self._due = started + max(_LEAST_SECONDS, _DURATIONS * (time.monotonic() - started))

    def __exit__(self, *_: object) -> None:
        with suppress(OSError):
            self._path.unlink()


def overview(results_dir: Path) -> dict[str, Any]:
    """The document of `status --format json`. Several commands may have queued one run."""
    paths = [*runs_folder(results_dir).glob(f"{_FOLDER}/*.json")]
    paths += tuning_folder(results_dir).glob(f"*/{_FOLDER}/*.json")
    commands = list(filter(None, map(_read, sorted(paths))))
    running = {run["id"]: run | {"host": one.host} for one in commands for run in one.running}
    queued = {run["id"]: run for one in commands for run in one.queued if run["id"] not in running}
    records = [run.record for run in present_runs(read_runs(results_dir)[0], {})]
    ended = [one for one in records if one.id not in running and one.id not in queued]
    return {
        "format": 1,
        "running": list(running.values()),
        "queued": list(queued.values()),
        "failed": [
            named(one) | {"status": one.status, "message": one.message}
            for one in ended
            if one.status != "ok"
        ],
        "n_ok": sum(one.status == "ok" for one in ended),
        "seconds_left": max(filter(None, (one.seconds_left for one in commands)), default=None),
    }


def _read(path: Path) -> CommandStatus | None:
    """None if its command has ended."""
    try:
        status, written = CommandStatus.model_validate_json(path.read_bytes()), path.stat().st_mtime
    except (OSError, ValueError):
        return None
    if status.host == socket.gethostname():
        return status if is_alive_here(status.pid, written) else None
    return status if time.time() - written < _SILENT_SECONDS else None
