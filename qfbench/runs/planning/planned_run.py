"""One run before it has happened: what it is, and the id that follows from that."""

import hashlib
import json
from functools import cached_property
from typing import Any, Literal

from pydantic import BaseModel

from qfbench.data.store import Origin
from qfbench.models.base import Setup
from qfbench.task.metrics import Metric, default_metric
from qfbench.task.table import Schema, Task

Encoding = Literal["leak-free", "published"]

#: Training is asked to end at this share of the time limit.
NEAR_THE_LIMIT = 0.95

_ID_LENGTH = 12


class PlannedRun(BaseModel, frozen=True):
    """One data set, one model, one seed. `params` are the user's, laid over our defaults.

    With a `trial` number it is scored on validation alone: it opens no test split, and saves no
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
    device: str = "auto"
    threads: int | None = None
    limit_seconds: float | None = None
    limit_memory_mb: float | None = None
    trial: int | None = None

    @cached_property
    def setup_id(self) -> str:
        """The same for runs that differ only in their seed."""
        data = [self.dataset, self.fingerprint]
        return short_hash([data, self.label, self.model, self.revision, self.encoding, self.params])

    @cached_property
    def id(self) -> str:
        return short_hash([self.setup_id, self.seed])

    @property
    def metric(self) -> Metric:
        return default_metric(self.task)

    @property
    def title(self) -> str:
        which = f"seed {self.seed}" if self.trial is None else f"trial {self.trial + 1}"
        return f"{self.label} on {self.dataset}, {which}"

    def changed(self, **fields: Any) -> "PlannedRun":
        """A copy with other values. `model_copy` would keep the cached ids."""
        return PlannedRun(**{**self.model_dump(), **fields})

    def setup(self, schema: Schema, threads: int) -> Setup:
        return Setup(schema, dict(self.params), self.seed, threads, self.device, self.encoding)


def short_hash(value: object) -> str:
    text = json.dumps(value, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()[:_ID_LENGTH]
