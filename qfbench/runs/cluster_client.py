"""The executor that sends each attempt to a Dask worker, and brings its folder back."""

import hashlib
import logging
import math
import shutil
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar
from urllib.parse import urlsplit

from distributed import Client, KilledWorker

from qfbench import __version__
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.files import replacing
from qfbench.core.progress import Progress
from qfbench.core.record import RECORD
from qfbench.data.store.manifest import SPLITS, SplitName, split_path
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.runs import cluster_worker
from qfbench.runs.dispatch import SlotLost
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.preflight import SetupCheck
from qfbench.runs.process.supervisor import CHECKPOINT_GRACE_SECONDS, AttemptControl, StatusLine
from qfbench.runs.process.workspace import Workspace, read_any_record

# MERGED link:
# Calls to one Dask worker that end promptly when the worker, or the scheduler, is gone.

T = TypeVar("T")

POLL_SECONDS = 0.25

_FRESH_SECONDS = 0.5
_STOP_SECONDS = CHECKPOINT_GRACE_SECONDS + 4
_SCHEDULER_SECONDS = 60.0


class WorkerPool:
    """The workers that the scheduler has, less those that have proved unusable."""

    def __init__(self, client: Client, address: str) -> None:
        self.client, self._address = client, address
        self._unusable: dict[str, str] = {}
        self._present: list[str] = []
        self._asked = -math.inf

    def workers(self) -> list[str]:
        if time.monotonic() - self._asked > _FRESH_SECONDS:
            try:
                self._present = sorted(_in_thread(self.client.nthreads).result(_SCHEDULER_SECONDS))
            except Exception as error:
                raise QfbenchError(
                    f"lost the scheduler at {self._address}. Finished runs are kept: start it "
                    "again, and run the same command."
                ) from error
            self._asked = time.monotonic()
        return [worker for worker in self._present if worker not in self._unusable]

    def usable(self) -> list[str]:
        """As `workers`, but it is an error if there are some and none is any good."""
        workers = self.workers()
        if self._present and not workers:
            raise QfbenchError(
                f"no worker can be used. {self._unusable[self._present[0]]} Each needs room on "
                "its disk, and the same qfbench and models as here."
            )
        return workers

    def require(self, worker: str) -> None:
        if worker not in self.workers():
            raise SlotLost(f"the worker {worker} was lost.")

    def blame(self, worker: str, error: BaseException) -> SlotLost:
        """After an error on a worker. If it is still there, it is not used again."""
        time.sleep(2 * _FRESH_SECONDS)  # for the scheduler to notice, if it died
        self.require(worker)
        self._unusable[worker] = f"the worker {worker} failed: {str(error).rstrip('.')}."
        return SlotLost(self._unusable[worker])


class WorkerLink:
    """Raises `SlotLost` when its worker is gone, or takes too long after the order to stop."""

    def __init__(self, pool: WorkerPool, worker: str, control: AttemptControl) -> None:
        self._pool, self._worker, self._control = pool, worker, control
        self._deadline = math.inf

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(cache, *arguments)` on the worker. Dask would wait long for a dead one."""
        client, words = self._pool.client, (__version__, function, *arguments)
        reply = _in_thread(lambda: client.run(cluster_worker.call, *words, workers=[self._worker]))
        while not wait([reply], _FRESH_SECONDS).done:
            self.check()
        if error := reply.exception():
            raise self._pool.blame(self._worker, error) from error
        return reply.result()[self._worker]

    def attempt(self, *arguments: Any) -> None:
        """Run `remote.attempt` as a Dask task. Until it ends, pass on the status and any stop."""
        key, control = f"qfbench-{uuid.uuid4().hex}", self._control
        task = self._pool.client.submit(
            cluster_worker.attempt, *arguments, key=key, workers=[self._worker]
        )
        try:
            while not task.done():
                self.check()
                control.status = self.call(cluster_worker.poll, key, control.stop)
                time.sleep(POLL_SECONDS)
            if task.status != "finished":
                error = task.exception() if task.status == "error" else None
                if error is None or isinstance(error, KilledWorker):
                    raise SlotLost(f"the worker {self._worker} was lost.")
                raise self._pool.blame(self._worker, error) from error
        finally:
            task.release()

    def check(self) -> None:
        if self._control.stop:
            self._deadline = min(self._deadline, time.monotonic() + _STOP_SECONDS)
        if self._control.abandon or time.monotonic() > self._deadline:
            raise SlotLost(f"the worker {self._worker} was not waited for.")
        self._pool.require(self._worker)


def _in_thread(function: Callable[[], T]) -> Future[T]:
    """A daemon thread, so that a call which never returns does not keep the command alive."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


# MERGED client:
# (its docstring heads the file)

_CONNECT_SECONDS = 10


class ClusterExecutor:
    """Each worker is one slot, and its `--nthreads` are the threads of its run."""

    def __init__(self, pool: WorkerPool, data_dir: Path, progress: Progress) -> None:
        self._pool, self._data_dir, self._progress = pool, data_dir, progress
        self._sending: dict[tuple[str | None, str], threading.Lock] = defaultdict(threading.Lock)

    def slots(self) -> list[str]:
        return self._pool.usable()

    @contextmanager
    def checking(self, checks: Sequence[SetupCheck]) -> Iterator[list[str | None]]:
        """A worker answers, since the client may have no GPU. Each warms its own caches later."""
        cold = [check.model_copy(update={"warm_up": False}) for check in checks]
        problems = None
        while problems is None:
            link = WorkerLink(self._pool, self._any_worker(), AttemptControl())
            with suppress(SlotLost):
                problems = link.call(cluster_worker.answer, cold)
        yield problems

    def perform(
        self, run: PlannedRun, slot: str, workspace: Workspace, control: AttemptControl
    ) -> None:
        link = WorkerLink(self._pool, slot, control)
        dataset = open_dataset(self._data_dir, run.dataset)
        cached = cluster_worker.CachedDataset(dataset.name, dataset.manifest.model_dump_json())
        control.status = StatusLine("sending the data")
        with self._sending[_host(slot), dataset.name]:  # workers on one machine share a cache
            wanted = [split for split in SPLITS if split != "test" or run.needs_test_file]
            for split in link.call(cluster_worker.missing_splits, cached, wanted):
                _send(link, dataset, cached, split)
        shared = sum(_host(worker) == _host(slot) for worker in self._pool.workers()) > 1
        link.attempt(run, cached, shared, workspace.discarded)
        workspace.prepare()
        _fetch(link, run, workspace.output)
        record = read_any_record(workspace.output)
        if record is None or (record.status == "interrupted" and not control.stop):
            shutil.rmtree(workspace.output)
            raise SlotLost(f"the worker {slot} was told to stop.")
        if record.status == "ok":
            with suppress(SlotLost):
                link.call(cluster_worker.forget, run)

    def _any_worker(self) -> str:
        if not self.slots():
            self._progress.note("waiting for a worker to join the scheduler")
        while not (workers := self.slots()):
            time.sleep(POLL_SECONDS)
        return workers[0]


@contextmanager
def connected(address: str, data_dir: Path, progress: Progress) -> Iterator[ClusterExecutor]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs tracebacks as it retries
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from error
    try:
        yield ClusterExecutor(WorkerPool(client, address), data_dir, progress)
    finally:
        with suppress(Exception):
            client.close(timeout=2)


def _host(worker: str) -> str | None:
    return urlsplit(worker).hostname


def _send(
    link: WorkerLink, dataset: Dataset, cached: cluster_worker.CachedDataset, split: SplitName
) -> None:
    digest = hashlib.sha256()
    with split_path(dataset.folder, split).open("rb") as file:
        while piece := file.read(cluster_worker.PIECE_BYTES):
            link.check()
            link.call(cluster_worker.receive, cached, split, file.tell() - len(piece), piece)
            digest.update(piece)
    link.call(cluster_worker.install, cached, split, digest.hexdigest())


def _fetch(link: WorkerLink, run: PlannedRun, output: Path) -> None:
    """The record comes last, because a folder with a record counts as whole."""
    sizes = link.call(cluster_worker.list_output, run)
    for name in sorted(sizes, key=lambda name: name == RECORD):
        path = output.joinpath(*PurePosixPath(name).parts)
        if not path.resolve().is_relative_to(output.resolve()):
            raise SlotLost(f"a worker sent {name!r}, which is outside its run's folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            for offset in range(0, sizes[name], cluster_worker.PIECE_BYTES):
                file.write(link.call(cluster_worker.read_output, run, name, offset))
