"""Where attempts take place: what the dispatcher needs of such a place, and this machine as one."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Protocol

from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.attempt import perform
from qfbench.runs.process.hardware import MachineShare
from qfbench.runs.process.preflight import SetupCheck, checking
from qfbench.runs.process.supervisor import AttemptControl
from qfbench.runs.process.workspace import Workspace


class SlotLost(Exception):
    """The machine went away, through no fault of the run. Another may take it."""


class Executor(Protocol):
    def slots(self) -> Sequence[str]:
        """Names for the places that exist now, each good for one run at a time."""

    def checking(self, checks: Sequence[SetupCheck]) -> AbstractContextManager[list[str | None]]:
        """As `preflight.checking`, on a machine where the runs would take place."""

    def perform(
        self, run: PlannedRun, slot: str, workspace: Workspace, control: AttemptControl
    ) -> None:
        """As `attempt.perform`. Called in a thread of its own."""


class LocalExecutor:
    def __init__(self, shares: Sequence[MachineShare]) -> None:
        self._shares = shares

    def slots(self) -> list[str]:
        return [str(number) for number in range(len(self._shares))]

    def checking(self, checks: Sequence[SetupCheck]) -> AbstractContextManager[list[str | None]]:
        return checking(checks, self._shares[0])

    def perform(
        self, run: PlannedRun, slot: str, workspace: Workspace, control: AttemptControl
    ) -> None:
        perform(run, self._shares[int(slot)], workspace, control)
