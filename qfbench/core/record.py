"""The record of a run and the files beside it: what `runs` writes and `report` reads."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from qfbench.core.errors import InputError, damaged, suggestion
from qfbench.core.versioned import read_versioned
from qfbench.core.wording import listed

FORMAT = 1

Status = Literal["ok", "failed", "out_of_memory", "timeout", "interrupted"]

# The files in RESULTS/runs/ID/.
RECORD = "record.json"
MODEL = "model"  # a folder
#: One row per test row, in the store's order: `target` and `prediction` (float64: the value, or
#: the class's number), `probability_0`... for classes, and `group` where the data set has one.
PREDICTIONS = "predictions.parquet"
CURVE = "curve.csv"  # step, seconds, valid
MEMORY = "memory.csv"  # seconds, memory_mb
LOG = "log.txt"
EXPLANATION = "explanation.json"  # once `explain` has run


class Environment(BaseModel):
    model_config = ConfigDict(extra="allow")

    qfbench: str
    python: str
    system: str
    cpu: str
    threads: int
    device: str
    gpu: str | None = None
    kernel: str | None = None  # the forests' path: "numba" or "torch"
    libraries: dict[str, str] = {}
    shared: bool = False  # other runs had the machine at the same time


class Record(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    format: int = FORMAT
    id: str
    #: The id's hash without the seed. Only runs with the same `setup` may be averaged.
    setup: str
    dataset: str
    fingerprint: str
    task: Literal["binary", "multiclass", "regression"]
    #: "full" for a card's whole data set, "sample" for its first rows, "imported" for a user's.
    origin: Literal["full", "sample", "imported"]
    model: str
    revision: int
    label: str
    seed: int
    encoding: str
    params: dict[str, Any]
    #: The user's parameters that differ from the model's defaults. `compare` names rows by them.
    overrides: dict[str, Any] = {}
    limits: dict[str, float] = {}  # "seconds" and "memory_mb", where set
    status: Status
    message: str = ""
    stopped_by_time: bool = False  # scored at its best so far, as the time limit drew near
    metric: str  # the name of a `Metric`, which `valid` and `test` are values of
    valid: float | None = None
    test: float | None = None
    metrics: dict[str, float | None] = {}  # on test: auc, log_loss; or rmse, mae, r2
    peak_memory_mb: float | None = None
    import_memory_mb: float | None = None
    peak_gpu_memory_mb: float | None = None
    memory_method: str | None = None
    train_seconds: float | None = None
    predict_seconds: float | None = None
    steps: int | None = None
    best_step: int | None = None
    attempts: int = 1
    finished: str  # ISO 8601, UTC
    environment: Environment


@dataclass(frozen=True)
class StoredRun:
    record: Record
    folder: Path


def runs_folder(results_dir: Path) -> Path:
    return results_dir / "runs"


def read_record(folder: Path) -> Record:
    path, cure = folder / RECORD, "Train that run again, or delete its folder."
    record = read_versioned(path, Record, FORMAT, cure=cure)
    if record.status == "ok" and record.test is None:
        raise damaged(path, "no score", cure)
    return record


def read_runs(results_dir: Path) -> tuple[list[StoredRun], list[str]]:
    """Every readable run, in order of id, and one message for each that is not."""
    runs, problems = [], []
    for folder in _run_folders(results_dir):
        try:
            runs.append(StoredRun(read_record(folder), folder))
        except InputError as error:
            problems.append(str(error))
    return runs, problems


def find_run(results_dir: Path, prefix: str) -> StoredRun:
    """The run whose id is, or alone begins with, `prefix`."""
    folders = _run_folders(results_dir)
    matches = [folder for folder in folders if folder.name.startswith(prefix)]
    if not folders:
        raise InputError(f"there is no run in {results_dir}. Make one with `qfbench train`.")
    if not matches:
        hint = suggestion(prefix, [folder.name for folder in folders])
        raise InputError(f"no run's id begins with {prefix!r}. {hint} See `qfbench list runs`.")
    if len(matches) > 1:
        some = listed((folder.name for folder in matches), most=4)
        raise InputError(
            f"{len(matches)} runs begin with {prefix!r} ({some}). Give more of the id."
        )
    return StoredRun(read_record(matches[0]), matches[0])


def _run_folders(results_dir: Path) -> list[Path]:
    root = runs_folder(results_dir)
    if not root.is_dir():
        return []
    return sorted(path for path in root.iterdir() if path.name[0] != "." and path.is_dir())
