"""A cell of the tables: the runs of one setup, which differ in nothing but their seed."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

from qfbench.core.record import Record, Status, StoredRun
from qfbench.core.wording import counted
from qfbench.task.metrics import Metric, metric_named

Measure = Literal[
    "test", "valid", "peak_memory_mb", "peak_gpu_memory_mb", "train_seconds", "predict_seconds"
]


class SeedSummary(NamedTuple):
    """Mean and sample standard deviation over seeds. One seed has no deviation."""

    mean: float
    std: float | None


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
    """`runs` are in order of seed. Only those with the status `ok` count in any figure."""

    runs: list[StoredRun]

    @cached_property
    def scored(self) -> list[StoredRun]:
        return [run for run in self.runs if run.record.status == "ok"]

    @cached_property
    def unscored(self) -> list[StoredRun]:
        return [run for run in self.runs if run.record.status != "ok"]

    @property
    def first(self) -> StoredRun:
        """The run that stands for all seeds: a scored one if there is any."""
        return (self.scored or self.runs)[0]

    @property
    def record(self) -> Record:
        return self.first.record

    @property
    def status(self) -> Status:
        """`ok` if any seed has a score, else the commonest way in which they failed."""
        if self.scored:
            return "ok"
        counts = Counter(run.record.status for run in self.runs)
        return max(counts, key=lambda status: (status != "interrupted", counts[status]))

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
    def shared(self) -> bool:
        return any(run.record.environment.shared for run in self.scored)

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
        distance = math.hypot(*(value - mean for value in values))
        return SeedSummary(mean, distance / math.sqrt(len(values) - 1))


def group_into_cells(runs: Iterable[StoredRun]) -> list[Cell]:
    groups: dict[tuple[str, ...], list[StoredRun]] = defaultdict(list)
    for run in runs:
        record = run.record
        groups[record.dataset, record.fingerprint, record.label, record.setup].append(run)
    return [Cell(sorted(group, key=lambda run: run.record.seed)) for group in groups.values()]
