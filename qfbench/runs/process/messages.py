"""What passes between a run's process and its supervisor."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from qfbench.core.record import Status
from qfbench.models.base import Fitted
from qfbench.runs.planning.planned_run import MachineShare, PlannedRun


class Instructions(BaseModel):
    """The supervisor's instructions. The file `stop` appears when training is to be interrupted."""

    job: PlannedRun
    place: MachineShare
    output: Path
    checkpoints: Path
    journal: Path
    stop: Path
    earlier_seconds: float  # of training, in the attempts that this one continues


class Point(BaseModel):
    """One validation score. `seconds` of training include those of earlier attempts."""

    step: int
    score: float
    seconds: float
    most_steps: int
    best_step: int


class WorkerState(BaseModel):
    """What the run has found out so far. `status` is set once it has ended."""

    phase: Literal["starting", "training", "scoring"] = "starting"
    status: Status | None = None
    message: str = ""
    resumable: bool = True  # False if the fault may lie in the checkpoint
    libraries: dict[str, str] = {}
    fitted: Fitted | None = None
    stopped_by_time: bool = False
    valid: float | None = None
    test: float | None = None
    train_seconds: float | None = None
    predict_seconds: float | None = None
    import_memory_mb: float | None = None
    peak_memory_mb: float | None = None


class Message(BaseModel):
    """One line from the run."""

    point: Point | None = None
    state: WorkerState | None = None
