"""The executor that sends each attempt to a Dask worker, and brings its folder back.

The workers share no disk with this client. What takes place on them is in `cluster_worker.py`.
"""

import hashlib
import logging
import math
import shutil
import threading
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import IO, Any, TypeVar
from urllib.parse import urlsplit

from distributed import Client, KilledWorker

from qfbench import __version__
from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.files import replacing
from qfbench.core.monitor import Progress
from qfbench.core.record import RECORD
from qfbench.data.store.manifest import OFFICIAL_FOLDS, SPLITS
from qfbench.data.store.reader import Dataset, open_dataset
from qfbench.runs import cluster_worker as remote
from qfbench.runs.dispatch import SlotLost
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.preflight import Problems
from qfbench.runs.process.supervisor import CHECKPOINT_GRACE_SECONDS, AttemptControl, Standing
from qfbench.runs.process.workspace import Workspace, read_any_record

T = TypeVar("T")

_POLL_SECONDS = 0.25
_FRESH_SECONDS = 0.5  # for this long, the list of workers is not asked for again
_CONNECT_SECONDS, _SCHEDULER_SECONDS = 10, 60
_STOP_SECONDS = CHECKPOINT_GRACE_SECONDS + 4
#: They log each retry, with a traceback. Dask gives each its own level, so none follows its parent.
_DASK_LOGGERS = "distributed", "distributed.client", "distributed.gc", "tornado.application"


class ClusterExecutor:
    """Each worker is one slot, and its `--nthreads` are the threads of its run."""

    def __init__(
        self, address: str, data_dir: Path, threads: int | None, progress: Progress
    ) -> None:
        for name in _DASK_LOGGERS:
            logging.getLogger(name).setLevel(logging.CRITICAL)
        try:
            self.client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except Exception as error:
            raise InputError(
                f"cannot reach a Dask scheduler at {address!r} ({error}). Give the address that "
                "`dask scheduler` prints, such as tcp://HOST:8786."
            ) from error
        self._address, self._data_dir, self._progress = address, data_dir, progress
        self._sending: dict[tuple[str | None, str], threading.Lock] = defaultdict(threading.Lock)
        self._unusable: dict[str, str] = {}  # why, by worker
        self._present: list[str] = []
        self._asked, self._asked_threads, self._workers_threads = -math.inf, threads, 1

    @property
    def threads(self) -> int:
        self._workers()
        return self._asked_threads or self._workers_threads

    def close(self) -> None:
        with suppress(Exception):
            self.client.close(timeout=2)

    def slots(self) -> list[str]:
        """It is an error if there are some workers and none is any good."""
        workers = self._workers()
        if self._present and not workers:
            raise QfbenchError(
                f"no worker can be used. {self._unusable[self._present[0]]} Each needs room on "
                "its disk, and the same qfbench and models as here."
            )
        return workers

    @contextmanager
    def checking(self, runs: list[PlannedRun], warm_up: bool) -> Iterator[Problems]:
        """A worker answers, since the client may have no GPU. Each warms its own caches later."""
        if not self.slots():
            self._progress.note("waiting for a worker to join the scheduler")
        problems = None
        while problems is None:
            if workers := self.slots():
                with suppress(SlotLost):
                    problems = _Link(self, workers[0], AttemptControl()).call(remote.check, runs)
            else:
                time.sleep(_POLL_SECONDS)
        yield problems

    def perform(self, run: PlannedRun, slot: str, work: Workspace, control: AttemptControl) -> None:
        link, host = _Link(self, slot, control), urlsplit(slot).hostname
        control.standing = Standing("sending the data")
        with self._sending[host, run.dataset]:  # workers on one machine share a cache
            data_dir = _send(link, run, open_dataset(self._data_dir, run.dataset))
        shared = [urlsplit(worker).hostname for worker in self._workers()].count(host) > 1
        work.prepare()
        with work.log.open("wb", buffering=0) as log:
            link.attempt(log, run, data_dir, shared, work.discarded)
        _fetch(link, run, work.output)
        record = read_any_record(work.output)
        if record is None or (record.status == "interrupted" and not control.stop):
            shutil.rmtree(work.output)
            raise SlotLost(f"the worker {slot} was told to stop.")
        if record.status == "ok":
            with suppress(SlotLost):
                link.call(remote.forget, run)

    def require(self, worker: str) -> None:
        if worker not in self._workers():
            raise SlotLost(f"the worker {worker} was lost.")

    def drop(self, worker: str, error: BaseException) -> SlotLost:
        """After an error on a worker. If it is still there, it is not used again."""
        time.sleep(2 * _FRESH_SECONDS)  # for the scheduler to notice, if it died
        self.require(worker)
        self._unusable[worker] = f"the worker {worker} failed: {str(error).rstrip('.')}."
        return SlotLost(self._unusable[worker])

    def _workers(self) -> list[str]:
        """Those that the scheduler has, less those that have proved unusable."""
        if time.monotonic() - self._asked > _FRESH_SECONDS:
            try:
                threads = _in_thread(self.client.nthreads).result(_SCHEDULER_SECONDS)
            except Exception as error:
                raise QfbenchError(
                    f"lost the scheduler at {self._address}. Finished runs are kept: start it "
                    "again, and run the same command."
                ) from error
            self._present, self._asked = sorted(threads), time.monotonic()
            self._workers_threads = min(threads.values(), default=1)
        return [worker for worker in self._present if worker not in self._unusable]


class _Link:
    """Calls to one worker. They raise `SlotLost` if it is gone, or too slow to stop when told."""

    def __init__(self, cluster: ClusterExecutor, worker: str, control: AttemptControl) -> None:
        self._cluster, self._worker, self._control = cluster, worker, control
        self._deadline = math.inf

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(cache, *arguments)` on the worker. Dask would wait long for a dead one."""
        client, words = self._cluster.client, (__version__, function, *arguments)
        reply = _in_thread(lambda: client.run(remote.call, *words, workers=[self._worker]))
        while not wait([reply], _FRESH_SECONDS).done:
            self.check()
        if error := reply.exception():
            raise self._cluster.drop(self._worker, error) from error
        return reply.result()[self._worker]

    def attempt(self, log: IO[bytes], run: PlannedRun, *more: Any) -> None:
        """Run `remote.attempt` as a Dask task. Until it ends, pass on its news and any stop."""
        key, control, client = f"qfbench-{uuid.uuid4().hex}", self._control, self._cluster.client
        task = client.submit(remote.attempt, run, *more, key=key, workers=[self._worker])
        try:
            while not task.done():
                self.check()
                control.standing, text = self.call(remote.poll, key, control.stop, run, log.tell())
                log.write(text)
                time.sleep(_POLL_SECONDS)
            if task.status != "finished":
                error = task.exception() if task.status == "error" else None
                if error is None or isinstance(error, KilledWorker):
                    raise SlotLost(f"the worker {self._worker} was lost.")
                raise self._cluster.drop(self._worker, error) from error
        finally:
            task.release()

    def check(self) -> None:
        if self._control.stop:
            self._deadline = min(self._deadline, time.monotonic() + _STOP_SECONDS)
        if self._control.abandon or time.monotonic() > self._deadline:
            raise SlotLost(f"the worker {self._worker} was not waited for.")
        self._cluster.require(self._worker)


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


def _send(link: _Link, run: PlannedRun, dataset: Dataset) -> str:
    """The files that the run reads and the worker lacks. Returns the worker's data folder."""
    data_dir, missing = link.call(remote.lay_out, dataset.name, dataset.manifest.model_dump_json())
    splits = SPLITS if run.trial is None or (run.folds and not run.inner) else SPLITS[:2]
    paths = [path for split in splits for path in dataset.manifest.files(dataset.folder, split)]
    for path in [*paths, dataset.folder / OFFICIAL_FOLDS] if run.official else paths:
        if stand_in := missing.get(path.relative_to(dataset.folder).as_posix()):
            digest = hashlib.sha256()
            with path.open("rb") as file:
                while piece := file.read(remote.PIECE_BYTES):
                    link.check()
                    link.call(remote.receive, stand_in, file.tell() - len(piece), piece)
                    digest.update(piece)
            link.call(remote.install, stand_in, digest.hexdigest())
    return data_dir


def _fetch(link: _Link, run: PlannedRun, output: Path) -> None:
    """The record comes last, because a folder with a record counts as whole."""
    sizes = link.call(remote.list_output, run)
    for name in sorted(sizes, key=lambda name: name == RECORD):
        path = output.joinpath(*PurePosixPath(name).parts)
        if not path.resolve().is_relative_to(output.resolve()):
            raise SlotLost(f"a worker sent {name!r}, which is outside its run's folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            for offset in range(0, sizes[name], remote.PIECE_BYTES):
                file.write(link.call(remote.read_output, run, name, offset))
