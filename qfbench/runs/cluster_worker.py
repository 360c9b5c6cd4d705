"""What takes place on a Dask worker. Its cache outlives it, and serves its machine's other workers.

CACHE/data/KEY/   a data folder with one prepared data set
CACHE/runs/       attempts resume here, and the client fetches their output
CACHE/trials/     the same for tuning
"""

import asyncio
import hashlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from distributed import Worker, get_worker

from qfbench import __version__
from qfbench.core.errors import QfbenchError
from qfbench.core.files import write_text
from qfbench.core.machine import MachineShare, usable_cores
from qfbench.data.store.manifest import MANIFEST, OFFICIAL_FOLDS, SPLITS, Manifest, dataset_folder
from qfbench.models.registry import model_spec
from qfbench.runs.planned_run import PlannedRun, short_hash
from qfbench.runs.process.preflight import Problems, checking
from qfbench.runs.process.supervisor import AttemptControl, Standing, perform
from qfbench.runs.process.workspace import Workspace, read_any_record, try_lock

PIECE_BYTES = 8 << 20

_WATCH_SECONDS = 0.2

_controls: dict[str, AttemptControl] = {}  # by the key of their task
_warmed: set[tuple[str, str, str]] = set()


async def call(
    version: str, function: Callable[..., Any], *arguments: Any, dask_worker: Worker
) -> Any:
    """Run one of the functions below beside the worker's event loop, and give it the cache."""
    if version != __version__:
        raise QfbenchError(f"it has qfbench {__version__}, not {version}")
    return await asyncio.to_thread(function, _cache(dask_worker), *arguments)


def check(cache: Path, runs: list[PlannedRun]) -> Problems:
    with checking(runs, MachineShare(data_dir=cache, threads=1), warm_up=False) as problems:
        return problems


def lay_out(cache: Path, name: str, manifest: str) -> tuple[str, dict[str, str]]:
    """Make a data folder for a data set, with a blank stand-in for each file that it lacks.

    Returns that folder, and the paths of the stand-ins by their names within the data set.
    """
    data_dir = cache / "data" / short_hash([name, manifest])
    folder, described = dataset_folder(data_dir, name), Manifest.model_validate_json(manifest)
    missing = {}
    for split in SPLITS:
        for path, size in described.files(folder, split).items():
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("ab") as file:
                if file.tell() != size:
                    file.truncate(size)
            if not _has_arrived(path):
                missing[path.relative_to(folder).as_posix()] = str(path)
    if described.official_folds and not _has_arrived(folder / OFFICIAL_FOLDS):
        missing[OFFICIAL_FOLDS] = str(folder / OFFICIAL_FOLDS)
    write_text(folder / MANIFEST, manifest)
    return str(data_dir), missing


def receive(cache: Path, stand_in: str, offset: int, piece: bytes) -> None:
    partial = Path(f"{stand_in}.partial")
    partial.touch()
    with partial.open("rb+") as file:
        file.seek(offset)
        file.write(piece)


def install(cache: Path, stand_in: str, sha256: str) -> None:
    path, partial = Path(stand_in), Path(f"{stand_in}.partial")
    try:
        if not _has_arrived(path):  # another client may have been quicker
            with partial.open("rb+") as file:
                if hashlib.file_digest(file, "sha256").hexdigest() != sha256:
                    raise QfbenchError(f"{path} arrived damaged")
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def attempt(run: PlannedRun, data_dir: str, shared: bool, afresh: bool) -> None:
    """The Dask task: leave a whole output for `run` in the cache, unless told to stop first."""
    worker = get_worker()
    cache, key, control = _cache(worker), str(worker.get_current_task()), AttemptControl()
    if model_spec(run.model).revision != run.revision:
        raise QfbenchError(f"it has another revision of {run.model}")
    threads = run.threads or min(worker.state.nthreads, usable_cores())
    share = MachineShare(data_dir=Path(data_dir), threads=threads, shared=shared)
    _controls[key] = control
    threading.Thread(target=_stop_if_unwanted, args=(worker, key, control), daemon=True).start()
    try:
        if (kind := (run.model, run.label, run.fingerprint)) not in _warmed:
            with checking([run], share, warm_up=True):
                _warmed.add(kind)
        workspace = _workspace(cache, run)
        # The attempt of a killed client may still be saving its checkpoint.
        while (lock := try_lock(workspace.lock)) is None:
            if control.stop:
                return
            time.sleep(_WATCH_SECONDS)
        with lock:
            if afresh:
                workspace.discard()
            if not run.is_done_by(read_any_record(workspace.output)):  # done, and never fetched
                perform(run, share, workspace, control)
    finally:
        del _controls[key]


def poll(cache: Path, key: str, stop: bool, run: PlannedRun, at: int) -> tuple[Standing, bytes]:
    """Also the run's log, from that byte on."""
    if (control := _controls.get(key)) is None:
        return Standing("waiting for its worker"), b""
    control.stop |= stop
    if control.standing.memory_mb is None:  # its process has not begun, and an old log may yet go
        return control.standing, b""
    with _workspace(cache, run).log.open("rb") as log:
        log.seek(at)
        return control.standing, log.read(PIECE_BYTES)


def list_output(cache: Path, run: PlannedRun) -> dict[str, int]:
    folder = _workspace(cache, run).output
    files = [path for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(folder).as_posix(): path.stat().st_size for path in files}


def read_output(cache: Path, run: PlannedRun, name: str, offset: int) -> bytes:
    with (_workspace(cache, run).output / name).open("rb") as file:
        file.seek(offset)
        return file.read(PIECE_BYTES)


def forget(cache: Path, run: PlannedRun) -> None:
    workspace = _workspace(cache, run)
    if lock := try_lock(workspace.lock):
        with lock:
            workspace.discard()


def _cache(worker: Worker) -> Path:
    return Path(worker.local_directory).parent / "qfbench"


def _workspace(cache: Path, run: PlannedRun) -> Workspace:
    return Workspace(cache / ("runs" if run.trial is None else "trials"), run.id)


def _has_arrived(path: Path) -> bool:
    if path.name == OFFICIAL_FOLDS:  # which gets no stand-in, as only its own runs look for it
        return path.exists()
    with path.open("rb") as file:
        file.seek(-4, os.SEEK_END)
        return file.read() == b"PAR1"  # as every Parquet file ends


def _stop_if_unwanted(worker: Worker, key: str, control: AttemptControl) -> None:
    """Dask cannot end a thread. It marks the task as cancelled once its client is gone."""
    while key in _controls:
        task = worker.state.tasks.get(key)
        if task is None or task.state != "executing" or worker.status.name.startswith("clos"):
            control.stop = True
        time.sleep(_WATCH_SECONDS)
