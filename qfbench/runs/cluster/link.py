"""Calls to one Dask worker that end promptly when the worker, or the scheduler, is gone."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, TypeVar

from distributed import Client

from qfbench.core.errors import QfbenchError
from qfbench.runs.cluster import remote
from qfbench.runs.executor import SlotLost

T = TypeVar("T")

_FRESH_SECONDS = 0.5
_SCHEDULER_SECONDS = 60.0


class WorkerPool:
    """The workers that the scheduler has, less those that have proved unusable."""

    def __init__(self, client: Client, address: str) -> None:
        self.client, self._address = client, address
        self._unusable: dict[str, str] = {}
        self._present: list[str] = []
        self._asked = float("-inf")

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
        """After an error on a worker. One that is still there would only fail again."""
        time.sleep(2 * _FRESH_SECONDS)  # for the scheduler to notice, if it died
        self.require(worker)
        self._unusable[worker] = f"the worker {worker} failed: {str(error).rstrip('.')}."
        return SlotLost(self._unusable[worker])


class WorkerLink:
    def __init__(self, roster: WorkerPool, worker: str, gave_up: Callable[[], bool]) -> None:
        self._roster, self._worker, self._gave_up = roster, worker, gave_up

    def call(self, function: Callable[..., T], *arguments: Any) -> T:
        """`function(cache, *arguments)` on the worker. Dask would wait long for a dead one."""
        client = self._roster.client
        reply = _in_thread(
            lambda: client.run(remote.call, function, *arguments, workers=[self._worker])
        )
        while not wait([reply], _FRESH_SECONDS).done:
            self.check()
        if error := reply.exception():
            raise self._roster.blame(self._worker, error) from error
        return reply.result()[self._worker]

    def check(self) -> None:
        if self._gave_up():
            raise SlotLost(f"the worker {self._worker} was not waited for.")
        self._roster.require(self._worker)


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
