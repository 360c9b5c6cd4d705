"""What passes between a run's process, the worker, and the supervisor that started it."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from qfbench.core.record import Status
from qfbench.models.base import Fitted
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.hardware import MachineShare


class Instructions(BaseModel):
    """What the worker reads as it starts."""

    run: PlannedRun
    share: MachineShare
    root: Path  # of its `Workspace`
    earlier_seconds: float  # of training, in the attempts that this one continues


class WorkerState(BaseModel):
    """All that the worker has found out so far. It sends this as one line after each change."""

    phase: Literal["starting", "training", "scoring"] = "starting"
    is_preparing: bool = False  # it will heed the clock once it has its next score
    step: int | None = None  # of the latest validation
    score: float | None = None
    expected_seconds: float | None = None  # of all training, if the score does not improve again
    predicted_parts: int = 0  # a sign of life while scoring
    resumable: bool = True  # False if a fault may lie in the checkpoint
    libraries: dict[str, str] = {}
    fitted: Fitted | None = None

    # These go into the record under the same names.
    status: Status | None = None  # set once the run has ended
    message: str = ""
    stopped_by_time: bool = False
    train_seconds: float | None = None
    predict_seconds: float | None = None
    import_memory_mb: float | None = None
    peak_memory_mb: float | None = None
