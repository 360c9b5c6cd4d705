"""The target as the loss sees it, and outputs as the user sees them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qfbench.core.table import Floats, Rows, Schema


def count_outputs(schema: Schema) -> int:
    return schema.n_classes if schema.task == "multiclass" else 1


@dataclass(frozen=True)
class Target:
    """A regression target is standardised. Classes keep their numbers."""

    schema: Schema
    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def fit(cls, schema: Schema, sample: Rows) -> Self:
        if schema.task != "regression":
            return cls(schema)
        return cls(schema, float(sample.labels().mean()), float(sample.labels().std()) or 1.0)

    def encode(self, values: NDArray[np.float64]) -> Floats:
        return ((values - self.centre) / self.unit).astype(np.float32)

    def prior(self, sample: Rows) -> NDArray[np.float64]:
        """The best constant output (outputs,)."""
        if self.schema.task == "regression":
            return np.zeros(1)
        labels = sample.labels().astype(np.intp)
        logs = np.log(np.bincount(labels, sample.weight, self.schema.n_classes) + 1.0)
        return logs[1:] - logs[0] if self.schema.task == "binary" else logs - logs.mean()

    def decode(self, members: Tensor) -> NDArray[np.float64]:
        """The members' mean prediction: (rows,) values, or (rows, classes) probabilities."""
        members = members.cpu().double()
        if self.schema.task == "regression":
            return members.mean(1)[:, 0].numpy() * self.unit + self.centre
        if self.schema.task == "multiclass":
            return members.softmax(2).mean(1).numpy()
        positive = members.sigmoid().mean(1).numpy()
        return np.hstack([1 - positive, positive])
