"""Calls to one Dask worker that end promptly when the worker, or the scheduler, is gone."""

import math
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from distributed import Client, KilledWorker

from qfbench import __version__
from qfbench.core.errors import QfbenchError
from qfbench.runs.cluster import remote
from qfbench.runs.executor import SlotLost
from qfbench.runs.process.supervisor import CHECKPOINT_GRACE_SECONDS, AttemptControl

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
        reply = _in_thread(lambda: client.run(remote.call, *words, workers=[self._worker]))
        while not wait([reply], _FRESH_SECONDS).done:
            self.check()
        if error := reply.exception():
            raise self._pool.blame(self._worker, error) from error
        return reply.result()[self._worker]

    def attempt(self, *arguments: Any) -> None:
        """Run `remote.attempt` as a Dask task. Until it ends, pass on the status and any stop."""
        key, control = f"qfbench-{uuid.uuid4().hex}", self._control
        task = self._pool.client.submit(remote.attempt, *arguments, key=key, workers=[self._worker])
        try:
            while not task.done():
                self.check()
                control.status = self.call(remote.poll, key, control.stop)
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
