"""Where attempts take place: the contract, and this machine."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_cores
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.attempt import perform
from qfbench.runs.process.checker import SetupCheck
from qfbench.runs.process.hardware import divide_machine
from qfbench.runs.process.preflight import asking
from qfbench.runs.process.supervisor import AttemptControl
from qfbench.runs.process.workspace import Workspace


class SlotLost(Exception):
    """The machine went away, through no fault of the run. Another may take it."""


class Executor(Protocol):
    def slots(self) -> Sequence[str]:
        """Names for the places that exist now, each good for one run at a time."""

    def asking(self, questions: Sequence[SetupCheck]) -> AbstractContextManager[list[str | None]]:
        """As `preflight.asking`, on a machine where the runs would take place."""

    def perform(
        self, job: PlannedRun, slot: str, claim: Workspace, control: AttemptControl
    ) -> None:
        """As `recording.perform`. Called in a thread of its own."""


@dataclass(frozen=True)
class Resources:
    """The folders and machines that a command works with."""

    data_dir: Path
    results_dir: Path
    n_jobs: int = 1
    scheduler: str | None = None


class LocalExecutor:
    def __init__(self, data_dir: Path, n_jobs: int, threads: int | None) -> None:
        self._places = divide_machine(data_dir, n_jobs, threads)

    def slots(self) -> list[str]:
        return [str(number) for number in range(len(self._places))]

    def asking(self, questions: Sequence[SetupCheck]) -> AbstractContextManager[list[str | None]]:
        return asking(questions, self._places[0])

    def perform(
        self, job: PlannedRun, slot: str, claim: Workspace, control: AttemptControl
    ) -> None:
        perform(job, self._places[int(slot)], claim, control)


def warn_of_crowding(
    resources: Resources, threads: int | None, warn: Callable[[str], None]
) -> None:
    wanted = resources.n_jobs * (threads or 1)
    if resources.scheduler is None and wanted > usable_cores():
        warn(
            f"{wanted} threads will share {usable_cores()} cores, which slows every run. "
            "Lower `threads` or --jobs."
        )


@contextmanager
def open_executor(
    resources: Resources, threads: int | None, note: Callable[[str], None]
) -> Iterator[Executor]:
    if resources.scheduler is None:
        yield LocalExecutor(resources.data_dir, resources.n_jobs, threads)
        return
    if resources.n_jobs != 1:
        raise InputError(
            "with --scheduler each Dask worker takes one run at a time. Leave out --jobs, and "
            "start as many workers as you want runs."
        )
    if not resources.scheduler.strip():  # as from a variable that is not set
        raise InputError("--scheduler is empty. Give an address, such as tcp://HOST:8786.")
    if find_spec("distributed") is None:
        raise InputError(
            "--scheduler needs Dask. Install the `cluster` extra: pip install '.[cluster]' in "
            "qfbench's folder."
        )
    from qfbench.runs.cluster.client import connected

    with connected(resources.scheduler, resources.data_dir, note) as executor:
        yield executor
