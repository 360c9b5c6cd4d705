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
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from distributed import Client, KilledWorker

from qfbench import __version__
from qfbench.core.errors import InputError
from qfbench.core.files import replacing
from qfbench.core.record import RECORD
from qfbench.data.store import SPLITS, Dataset, SplitName, open_dataset
from qfbench.data.store.manifest import split_path
from qfbench.runs.cluster import remote
from qfbench.runs.cluster.link import WorkerLink, WorkerPool
from qfbench.runs.executor import SlotLost
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.checker import SetupCheck
from qfbench.runs.process.supervisor import CHECKPOINT_GRACE_SECONDS, AttemptControl, Progress
from qfbench.runs.process.workspace import Workspace, read_any_record

_CONNECT_SECONDS = 10
_POLL_SECONDS = 0.25
_STOP_SECONDS = CHECKPOINT_GRACE_SECONDS + 4


class ClusterExecutor:
    """Each worker is one slot, and its `--nthreads` are the threads of its run."""

    def __init__(self, roster: WorkerPool, data_dir: Path, note: Callable[[str], None]) -> None:
        self._roster, self._data_dir, self._note = roster, data_dir, note
        self._sending: dict[tuple[str | None, str], threading.Lock] = defaultdict(threading.Lock)

    def slots(self) -> list[str]:
        return self._roster.usable()

    @contextmanager
    def asking(self, questions: Sequence[SetupCheck]) -> Iterator[list[str | None]]:
        """A worker answers, since the client may have no GPU. Each warms its own caches later."""
        cold = [question.model_copy(update={"warm_up": False}) for question in questions]
        problems = None
        while problems is None:
            link = WorkerLink(self._roster, self._any_worker(), gave_up=lambda: False)
            with suppress(SlotLost):
                link.call(remote.require_release, __version__)
                problems = link.call(remote.answer, cold)
        yield problems

    def perform(
        self, job: PlannedRun, slot: str, claim: Workspace, control: AttemptControl
    ) -> None:
        link = WorkerLink(self._roster, slot, _patience(control))
        link.call(remote.require_release, __version__)
        dataset = open_dataset(self._data_dir, job.dataset)
        parcel = remote.CachedDataset(dataset.name, dataset.manifest.model_dump_json())
        control.progress = Progress("sending the data")
        with self._sending[_host(slot), dataset.name]:  # workers on one machine share a cache
            wanted = [split for split in SPLITS if split != "test" or job.trial is None]
            for split in link.call(remote.missing_splits, parcel, wanted):
                _send(link, dataset, parcel, split)
        shared = sum(_host(worker) == _host(slot) for worker in self._roster.workers()) > 1
        self._attempt(link, slot, control, (job, parcel, shared, claim.discarded))
        claim.prepare()
        _fetch(link, job, claim.output)
        record = read_any_record(claim.output)
        if record is None or (record.status == "interrupted" and not control.stop):
            shutil.rmtree(claim.output)
            raise SlotLost(f"the worker {slot} was told to stop.")
        if record.status == "ok":
            with suppress(SlotLost):
                link.call(remote.forget, job)

    def _attempt(
        self, link: WorkerLink, slot: str, control: AttemptControl, arguments: tuple[object, ...]
    ) -> None:
        key = f"qfbench-{uuid.uuid4().hex}"
        future = self._roster.client.submit(remote.attempt, *arguments, key=key, workers=[slot])
        try:
            while not future.done():
                link.check()
                progress = link.call(remote.poll, key, control.stop)
                control.progress = progress or Progress("waiting for its worker")
                time.sleep(_POLL_SECONDS)
            if future.status != "finished":
                error = future.exception() if future.status == "error" else None
                if error is None or isinstance(error, KilledWorker):
                    raise SlotLost(f"the worker {slot} was lost.")
                raise self._roster.blame(slot, error) from error
        finally:
            future.release()

    def _any_worker(self) -> str:
        if not self.slots():
            self._note("waiting for a worker to join the scheduler")
        while not (workers := self.slots()):
            time.sleep(_POLL_SECONDS)
        return workers[0]


@contextmanager
def connected(
    address: str, data_dir: Path, note: Callable[[str], None]
) -> Iterator[ClusterExecutor]:
    logging.getLogger("distributed").setLevel(logging.CRITICAL)  # it logs tracebacks as it retries
    try:
        client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except Exception as error:
        raise InputError(
            f"cannot reach a Dask scheduler at {address!r} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://HOST:8786."
        ) from error
    try:
        yield ClusterExecutor(WorkerPool(client, address), data_dir, note)
    finally:
        with suppress(Exception):
            client.close(timeout=2)


def _host(worker: str) -> str | None:
    return urlsplit(worker).hostname


def _patience(control: AttemptControl) -> Callable[[], bool]:
    """Whether to wait no longer for a worker, once the command has been told to stop."""
    deadline = math.inf

    def gave_up() -> bool:
        nonlocal deadline
        if control.stop:
            deadline = min(deadline, time.monotonic() + _STOP_SECONDS)
        return control.abandon or time.monotonic() > deadline

    return gave_up


def _send(
    link: WorkerLink, dataset: Dataset, parcel: remote.CachedDataset, split: SplitName
) -> None:
    digest = hashlib.sha256()
    with split_path(dataset.folder, split).open("rb") as file:
        while piece := file.read(remote.PIECE_BYTES):
            link.check()
            link.call(remote.receive, parcel, split, file.tell() - len(piece), piece)
            digest.update(piece)
    link.call(remote.install, parcel, split, digest.hexdigest())


def _fetch(link: WorkerLink, job: PlannedRun, output: Path) -> None:
    """The record comes last, as it vouches for the rest."""
    sizes = link.call(remote.list_output, job)
    for name in sorted(sizes, key=lambda name: name == RECORD):
        path = output.joinpath(*PurePosixPath(name).parts)
        if not path.resolve().is_relative_to(output.resolve()):
            raise SlotLost(f"a worker sent {name!r}, which is outside its run's folder.")
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as partial, partial.open("wb") as file:
            for offset in range(0, sizes[name], remote.PIECE_BYTES):
                file.write(link.call(remote.read_output, job, name, offset))
