"""The target as the loss sees it, and outputs as the user sees them."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from qfbench.features.target_scale import TargetScale
from qfbench.task.table import Rows, Schema


@dataclass(frozen=True)
class TargetTransform:
    """A regression target is standardised. Classes keep their numbers."""

    schema: Schema
    scale: TargetScale = field(default_factory=TargetScale)

    @classmethod
    def fit(cls, schema: Schema, sample: Rows) -> Self:
        if schema.task != "regression":
            return cls(schema)
        return cls(schema, TargetScale.of(sample))

    def prior(self, sample: Rows, n_outputs: int) -> NDArray[np.float64]:
        """The best constant output (outputs,)."""
        if self.schema.task == "regression":
            return np.zeros(1)
        counts = np.bincount(sample.labels().astype(np.intp), sample.weight, self.schema.n_classes)
        logs: NDArray[np.float64] = np.log(counts + 1.0)
        return logs[1:] - logs[0] if n_outputs == 1 else logs - logs.mean()

    def decode(self, members: Tensor) -> NDArray[np.float64]:
        """The members' mean prediction: (rows,) values, or (rows, classes) probabilities."""
        members = members.cpu().double()
        if self.schema.task == "regression":
            return self.scale.undo(members.mean(1)[:, 0].numpy())
        if members.shape[2] > 1:
            return members.softmax(2).mean(1).numpy()
        positive = members.sigmoid().mean(1).numpy()
        return np.hstack([1 - positive, positive])
