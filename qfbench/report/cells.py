"""A cell of the tables: the runs of one setup, which differ in nothing but seed and fold."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from qfbench.core.record import Record, Status, StoredRun, model_size_mb
from qfbench.core.wording import counted
from qfbench.task.metrics import Metric, metric_named

Measure = Literal[
    "test",
    "valid",
    "peak_memory_mb",
    "peak_gpu_memory_mb",
    "train_seconds",
    "predict_seconds",
    "model_size_mb",
]


class SeedSummary(NamedTuple):
    """Mean and sample standard deviation over runs. One run has no deviation."""

    mean: float
    std: float | None


class Contest(NamedTuple):
    """What runs must share to be set against each other."""

    dataset: str
    fingerprint: str
    stopped_on: str
    folds: int  # 0 for the data set's own splits
    rolling: str  # as in the record, or ""
    official: int = 0  # as in the record, or 0

    @property
    def n_repeats(self) -> int:
        return self.folds // self.official if self.official else 1

    @property
    def folds_text(self) -> str:
        if self.official:
            repeats = f", {self.n_repeats} times" if self.n_repeats > 1 else ""
            return counted(self.official, "official fold") + repeats
        return f"{self.folds} rolling folds" if self.rolling else f"{self.folds} folds"


def contest_of(run: StoredRun) -> Contest:
    record = run.record
    folds = record.folds or 0, record.rolling or "", record.official or 0
    return Contest(record.dataset, record.fingerprint, run.stopped_on, *folds)


class Hardware(NamedTuple):
    cpu: str
    threads: int
    device: str

    def __str__(self) -> str:
        text = f"{self.cpu}, {counted(self.threads, 'thread')}"
        return text if self.device == "cpu" else f"{text}, {self.device}"


def hardware_of(record: Record) -> Hardware:
    """What a run computed on. A GPU that it did not use is no part of that."""
    where = record.environment
    device = "cpu" if where.device == "cpu" else where.gpu or where.device
    return Hardware(where.cpu, where.threads, device)


@dataclass(frozen=True, eq=False)
class Cell:
    """`runs` are in order of seed and fold. A seed counts only if all its folds have a score."""

    runs: list[StoredRun]

    @cached_property
    def seeds(self) -> list[int]:
        """Those that count."""
        n_ok = Counter(run.record.seed for run in self.runs if run.record.status == "ok")
        return [seed for seed, count in n_ok.items() if count >= (self.runs[0].record.folds or 1)]

    @cached_property
    def failed_seeds(self) -> list[int]:
        return sorted({run.record.seed for run in self.runs}.difference(self.seeds))

    @property
    def n_tried_seeds(self) -> int:
        return len(self.seeds) + len(self.failed_seeds)

    @cached_property
    def scored(self) -> list[StoredRun]:
        return [run for run in self.runs if run.record.seed in self.seeds]

    @property
    def contest(self) -> Contest:
        return contest_of(self.first)

    @property
    def is_constant(self) -> bool:
        return self.record.model == "constant"

    @property
    def first(self) -> StoredRun:
        """The run that stands for all seeds: a scored one if there is any."""
        return (self.scored or self.runs)[0]

    @property
    def record(self) -> Record:
        return self.first.record

    @property
    def status(self) -> Status:
        """`ok` if any seed has a score, else the commonest failure. Folds yet to run are none."""
        if self.scored:
            return "ok"
        counts = Counter(run.record.status for run in self.runs if run.record.status != "ok")
        counts["interrupted"] = 0  # only if there is no other
        return max(counts, key=counts.__getitem__)

    @property
    def metric(self) -> Metric:
        return metric_named(self.record.metric)

    @cached_property
    def loss(self) -> float:
        """The mean test score, signed so that lower is better. Infinite where there is none."""
        summary = self.summary("test")
        return self.metric.as_loss(summary.mean) if summary else math.inf

    @property
    def stopped_by_time(self) -> bool:
        return any(run.record.stopped_by_time for run in self.scored)

    @property
    def stopped_by_cap(self) -> bool:
        return any(run.record.stopped_by_cap for run in self.scored)

    @property
    def shared(self) -> bool:
        return any(run.record.environment.shared for run in self.scored)

    @property
    def model_size_mb(self) -> float | None:
        """A record from before sizes were noted has it measured now."""
        summary = self.summary("model_size_mb")
        return summary.mean if summary else model_size_mb(self.first.folder)

    @cached_property
    def hardware(self) -> list[Hardware]:
        return sorted({hardware_of(run.record) for run in self.scored})

    def summary(self, measure: Measure) -> SeedSummary | None:
        values = [
            value for run in self.scored if (value := getattr(run.record, measure)) is not None
        ]
        if not values:
            return None
        # Dividing first, and hypot, keep the huge score of a diverged run from overflowing.
        mean = math.fsum(value / len(values) for value in values)
        if len(values) == 1:
            return SeedSummary(mean, None)
        if min(values) == max(values):
            return SeedSummary(values[0], 0.0)
        distance = math.hypot(*(value - mean for value in values))
        return SeedSummary(mean, distance / math.sqrt(len(values) - 1))


def group_into_cells(runs: Iterable[StoredRun]) -> list[Cell]:
    groups: dict[tuple[Contest, str, str], list[StoredRun]] = defaultdict(list)
    for run in runs:
        groups[contest_of(run), run.record.label, run.record.setup].append(run)
    return [
        Cell(sorted(group, key=lambda run: (run.record.seed, run.record.fold)))
        for group in groups.values()
    ]
