"""The record of a run and the files beside it: what `runs` writes and `report` reads."""

import csv
import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from qfbench.core import migrations
from qfbench.core.errors import InputError, damaged

Status = Literal["ok", "failed", "out_of_memory", "timeout", "interrupted"]

# The files in RESULTS/runs/ID/.
RECORD = "record.json"
CONFIG = "config.yaml"  # which repeats the run
SOURCE = "source"  # a folder, with a copy of the code of a user's model
MODEL = "model"  # a folder. Two things in it are needed even without the model:
MODEL_MANIFEST = f"{MODEL}/manifest.json"  # the data set's, which a report reads
MODEL_CODE = f"{MODEL}/code"  # the only copy of the source, if the run has no `SOURCE`
PREDICTIONS = "predictions.parquet"  # of the test rows, in the store's order: see task.predictions
CURVE = "curve.csv"  # step, seconds, valid
MEMORY = "memory.csv"  # seconds, memory_mb
LOG = "log.txt"
EXPLANATION = "explanation.json"  # once `explain` has run
WANTED = "wanted.txt"  # when `train` came back to this run from a later version, as in `finished`

#: `DATASET/best` is the best run on validation, and `DATASET/LABEL-refit` a model of all rows.
BEST, REFIT = "best", "-refit"
SAMPLE_SUFFIX = "-sample"  # ends the name of a data set's sample

#: Every run uses these, but only to hold its rows.
HARNESS_LIBRARIES = ("numpy", "pyarrow")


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


class RunSpec(BaseModel):
    """What a run is. All of this is settled when it is planned."""

    format: int = migrations.RECORD.newest
    id: str
    #: The id's hash without the seed and the fold. Only runs with the same `setup` may be averaged.
    setup: str
    dataset: str
    fingerprint: str
    task: Literal["binary", "multiclass", "regression"]
    #: "full" for a card's whole data set, "sample" for its first rows, "imported" for a user's.
    origin: Literal["full", "sample", "imported"]
    citation: str = ""  # of the data set
    model: str
    revision: int
    label: str
    seed: int
    fold: int | None = None  # from 0
    folds: int | None = None  # how many there are
    rolling: str | None = None  # for folds in time, a hash of the data that decide them
    official: int | None = None  # for a data set's own folds, how many there are in each repeat
    source: str | None = None  # for a model of the user's, a hash of its code
    weighted: bool = False
    giveaways: list[str] = []  # the data set's columns that alone give the target away
    encoding: str
    #: The user's, laid over the model's defaults. In a record, also what the fit has resolved.
    params: dict[str, Any]
    #: The user's parameters that differ from the model's defaults. `compare` names rows by them.
    overrides: dict[str, Any] = {}
    limits: dict[str, float] = {}  # "seconds" and "memory_mb", where set
    budget: float | None = None  # the seconds of the whole command, if they decided its limit
    #: After stopping, it was trained again with the validation rows. `valid` is from before that.
    refit: bool = False
    #: For a model of all rows, which has no score: the id of the run whose score estimates it.
    refit_of: str | None = None


class Record(RunSpec):
    """A run's spec, and the outcome of its latest attempt."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    status: Status
    message: str = ""
    transient: bool = False  # it failed through no fault of its settings, as on a full disk
    stopped_by_time: bool = False  # scored at its best so far, as the time limit drew near
    stopped_by_cap: bool = False  # it took its last allowed step while still improving
    rows: dict[str, int] = {}  # in its training, validation and test rows, by the split's name
    metric: str  # the name of a `Metric`, which `valid` and `test` are values of
    higher_is_better: bool = False
    valid: float | None = None
    test: float | None = None
    metrics: dict[str, float | None] = {}  # on test: auc, log_loss; or rmse, mae, r2
    peak_memory_mb: float | None = None
    import_memory_mb: float | None = None
    peak_gpu_memory_mb: float | None = None
    memory_method: str | None = None
    train_seconds: float | None = None
    predict_seconds: float | None = None
    model_size_mb: float | None = None
    steps: int | None = None
    best_step: int | None = None
    attempts: int = 1
    finished: str  # ISO 8601, UTC
    environment: Environment

    @property
    def model_libraries(self) -> dict[str, str]:
        """The versions that decide the result, without the build, as in 2.5.0+cpu."""
        used = sorted(self.environment.libraries.items())
        return {name: x.partition("+")[0] for name, x in used if name not in HARNESS_LIBRARIES}

    @property
    def cut_by(self) -> dict[str, float]:
        """The limit that cut the run short or ended it, if one did, as in `limits`."""
        was_hit = {
            "seconds": self.stopped_by_time or self.status == "timeout",
            "memory_mb": self.status == "out_of_memory",
        }
        return {name: limit for name, limit in self.limits.items() if was_hit.get(name)}


@dataclass(frozen=True)
class StoredRun:
    record: Record
    folder: Path
    #: Set if the record has been scored again, by another metric than this one, the stored one.
    rescored_from: str | None = None

    @property
    def stopped_on(self) -> str:
        return self.rescored_from or self.record.metric

    @property
    def valid_loss(self) -> float:
        """The validation score, signed so that lower is better."""
        valid = self.record.valid
        return math.inf if valid is None else -valid if self.record.higher_is_better else valid

    def read_trace(self, name: str, *columns: str) -> list[list[float]]:
        """The finite rows of `CURVE` or `MEMORY`; none if the run did not get to write the file."""
        path = self.folder / name
        try:
            with path.open(encoding="utf-8", newline="") as file:
                rows = [[float(row[column]) for column in columns] for row in csv.DictReader(file)]
        except FileNotFoundError:
            return []
        except (OSError, ValueError, KeyError, TypeError, csv.Error) as error:
            raise InputError(f"{path} is damaged, and is left out of the figures.") from error
        return [row for row in rows if all(map(math.isfinite, row))]

    @property
    def last_wanted(self) -> str:
        with suppress(OSError, ValueError):
            return max(self.record.finished, (self.folder / WANTED).read_text("ascii"))
        return self.record.finished


def present_runs(runs: Sequence[StoredRun], fingerprints: Mapping[str, str]) -> list[StoredRun]:
    """The runs that are not of an earlier version of their data set, model or library.

    A data set's present version is in `fingerprints`, or else it is the one last trained on. A
    model's is the last that gave a score with the same settings, so a broken edit hides nothing.
    """
    times = {run.folder: run.last_wanted for run in runs}
    by_time = sorted(runs, key=lambda run: times[run.folder])
    overrides = defaultdict(set)  # which may differ between the folds of a setup
    for run in runs:
        overrides[run.record.setup].add(json.dumps(run.record.overrides, sort_keys=True))

    def settings(one: Record) -> tuple[object, ...]:
        named = one.dataset, one.fingerprint, one.label, one.model, one.encoding, one.metric
        return *named, one.folds, one.official, one.refit, frozenset(overrides[one.setup])

    data = {run.record.dataset: run.record.fingerprint for run in by_time} | dict(fingerprints)
    last = {settings(run.record): run for run in by_time if run.record.status == "ok"}

    def is_present(run: StoredRun) -> bool:
        own, newest = run.record, last.get(settings(run.record), run)
        is_same = (own.setup, own.source) == (newest.record.setup, newest.record.source)
        is_same &= own.model_libraries.items() <= newest.record.model_libraries.items()
        is_earlier = not is_same and times[run.folder] < times[newest.folder]
        return own.fingerprint == data[own.dataset] and not is_earlier

    return list(filter(is_present, runs))


def by_validation(runs: Iterable[StoredRun]) -> list[list[StoredRun]]:
    """The scored runs of each setup, the best setup first. The runs must share rows and a metric.

    A setup counts with its mean over the seeds that have all their folds. Its runs are in order of
    `preference`.
    """
    seeds = defaultdict(list)
    for run in runs:
        if run.record.status == "ok" and run.record.valid is not None:
            seeds[run.record.setup, run.record.seed].append(run)
    setups: dict[str, list[StoredRun]] = defaultdict(list)
    for (setup, _), folds in seeds.items():
        setups[setup] += folds if len(folds) >= (folds[0].record.folds or 1) else ()
    for own in setups.values():
        own.sort(key=preference)

    def rank(own: list[StoredRun]) -> tuple[float, bool, str]:
        return mean_valid_loss(own), not own[0].record.refit, own[0].record.setup

    return sorted(filter(None, setups.values()), key=rank)


def best_of_each_protocol(runs: Sequence[StoredRun]) -> list[StoredRun]:
    """Of one data set's present runs. `DATASET/best` needs there to be just one.

    Validation scores compare only under one metric and the same folds.
    """
    protocols = defaultdict(list)
    for run in present_runs(runs, {}):
        one = run.record
        protocols[one.metric, one.folds, one.official, one.rolling].append(run)
    return [ranked[0][0] for ranked in map(by_validation, protocols.values()) if ranked]


def preference(run: StoredRun) -> tuple[int, float, int]:
    """Of a setup's runs, the one to use is the best of the last fold, which knows the most."""
    return -(run.record.fold or 0), run.valid_loss, run.record.seed


def mean_valid_loss(runs: Sequence[StoredRun]) -> float:
    return math.fsum(run.valid_loss / len(runs) for run in runs)


def make_present(run_ids: Collection[str], results_dir: Path) -> None:
    """After a return to earlier data or code, the tables are to show these runs again."""
    stored = read_runs(results_dir)[0]
    folders = {run.folder for run in stored if run.record.id in run_ids}
    if folders - {run.folder for run in present_runs(stored, {})}:
        for folder in folders:
            with suppress(OSError):  # finished results may be read-only
                (folder / WANTED).write_text(time_now(), "ascii")


def model_size_mb(folder: Path) -> float | None:
    """Of the saved model in a run's folder."""
    sizes = [path.stat().st_size for path in (folder / MODEL).rglob("*") if path.is_file()]
    return sum(sizes) / 2**20 if sizes else None


def time_now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def runs_folder(results_dir: Path) -> Path:
    return results_dir / "runs"


def tuning_folder(results_dir: Path) -> Path:
    return results_dir / "tuning"


def read_record(folder: Path) -> Record:
    path, cure = folder / RECORD, "Train that run again, or delete its folder."
    record = migrations.RECORD.read(path, Record, cure=cure)
    if record.status == "ok" and record.test is None and not record.refit_of:
        raise damaged(path, "no score", cure)
    return record


def read_runs(results_dir: Path) -> tuple[list[StoredRun], list[str]]:
    """Every readable run, in order of id, and one message for each that is not."""
    runs, problems = [], []
    for folder in run_folders(results_dir):
        try:
            runs.append(StoredRun(read_record(folder), folder))
        except InputError as error:
            problems.append(str(error))
    return runs, problems


def run_folders(results_dir: Path) -> list[Path]:
    root = runs_folder(results_dir)
    if not root.is_dir():
        return []
    return sorted(path for path in root.iterdir() if path.name[0] != "." and path.is_dir())
