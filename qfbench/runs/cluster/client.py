"""The executor that sends each attempt to a Dask worker, and brings its folder back."""

import hashlib
import logging
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from distributed import Client

from qfbench.core.errors import InputError
from qfbench.core.files import replacing
from qfbench.core.progress import Progress
from qfbench.core.record import RECORD
from qfbench.data.store import SPLITS, Dataset, SplitName, open_dataset
from qfbench.data.store.manifest import split_path
from qfbench.runs.cluster import remote
from qfbench.runs.cluster.link import POLL_SECONDS, WorkerLink, WorkerPool
from qfbench.runs.executor import SlotLost
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.preflight import SetupCheck
from qfbench.runs.process.supervisor import AttemptControl, StatusLine
from qfbench.runs.process.workspace import Workspace, read_any_record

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
                problems = link.call(remote.answer, cold)
        yield problems

    def perform(
        self, run: PlannedRun, slot: str, workspace: Workspace, control: AttemptControl
    ) -> None:
        link = WorkerLink(self._pool, slot, control)
        dataset = open_dataset(self._data_dir, run.dataset)
        cached = remote.CachedDataset(dataset.name, dataset.manifest.model_dump_json())
        control.status = StatusLine("sending the data")
        with self._sending[_host(slot), dataset.name]:  # workers on one machine share a cache
            wanted = [split for split in SPLITS if split != "test" or run.needs_test_file]
            for split in link.call(remote.missing_splits, cached, wanted):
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
                link.call(remote.forget, run)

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
    link: WorkerLink, dataset: Dataset, cached: remote.CachedDataset, split: SplitName
) -> None:
    digest = hashlib.sha256()
    with split_path(dataset.folder, split).open("rb") as file:
        while piece := file.read(remote.PIECE_BYTES):
            link.check()
            link.call(remote.receive, cached, split, file.tell() - len(piece), piece)
            digest.update(piece)
    link.call(remote.install, cached, split, digest.hexdigest())


def _fetch(link: WorkerLink, run: PlannedRun, output: Path) -> None:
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
