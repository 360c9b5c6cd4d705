"""One run before it has happened: what it is, and the id that follows from that."""

import hashlib
import json
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from qfbench.core.table import Schema, Task
from qfbench.data.store.manifest import Origin
from qfbench.models.base import Setup
from qfbench.task.metrics import Metric, chosen_metric

Encoding = Literal["leak-free", "crossed", "published"]

#: Training is asked to end at this share of the time limit.
NEAR_THE_LIMIT = 0.95

_ID_LENGTH = 12


class PlannedRun(BaseModel, frozen=True):
    """One data set, one model, one seed, one fold. `params` are the user's, laid over our defaults.

    With a `trial` number it is scored on validation alone: it reads no test row, and saves no
    model.
    """

    dataset: str
    fingerprint: str
    task: Task
    origin: Origin
    label: str
    model: str
    revision: int
    encoding: Encoding
    params: dict[str, Any]
    seed: int
    metric_name: str | None = None  # None for the task's default, however it was asked for
    folds: int | None = None
    fold: int | None = None
    inner: bool = False  # the folds are cut from the training and validation splits alone
    per_fold: list[dict[str, Any]] = []  # laid over `params`
    times: str | None = None  # `Dataset.time_fingerprint`, which decides periods and folds
    official: int | None = None  # the folds in each repeat, if they are the data set's own
    source: str | None = None  # `ModelSpec.source`. An edit repeats the run, under the same id
    weighted: bool = False
    device: str = "auto"
    threads: int | None = None
    limit_seconds: float | None = None
    limit_memory_mb: float | None = None
    trial: int | None = None

    @cached_property
    def setup_id(self) -> str:
        """The same for runs that differ only in their seed and fold."""
        data = [self.dataset, self.fingerprint]
        facts = [data, self.label, self.model, self.revision, self.encoding, self.params]
        if self.metric_name or self.folds or self.times:
            facts += [self.metric_name, self.folds, self.inner, self.per_fold, self.times]
        if self.official:
            facts.append("official")
        return short_hash(facts)

    @cached_property
    def id(self) -> str:
        return short_hash([self.setup_id, self.seed, *([self.fold] if self.folds else [])])

    @property
    def metric(self) -> Metric:
        return chosen_metric(self.metric_name, self.task)

    @property
    def own_params(self) -> dict[str, Any]:
        return self.params | (self.per_fold[self.fold or 0] if self.per_fold else {})

    @property
    def needs_test_file(self) -> bool:
        return self.trial is None or bool(self.folds and not self.inner)

    @property
    def title(self) -> str:
        which = f"seed {self.seed}" if self.trial is None else f"trial {self.trial + 1}"
        fold = "" if self.fold is None else f", fold {self.fold}"
        return f"{self.label} on {self.dataset}, {which}{fold}"

    def in_each_fold(self) -> list["PlannedRun"]:
        if not self.folds or self.fold is not None:
            return [self]
        return [self.changed(fold=fold) for fold in range(self.folds)]

    def changed(self, **fields: Any) -> "PlannedRun":
        """A copy with other values. `model_copy` would keep the cached ids."""
        return PlannedRun(**{**self.model_dump(), **fields})

    def setup(self, schema: Schema, threads: int) -> Setup:
        return Setup(
            schema,
            self.own_params,
            self.seed,
            threads,
            self.device,
            self.encoding,
            self.metric_name,
        )


def short_hash(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_LENGTH]
