"""Preparing a regression target: its scale for float32 models, and its outliers."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from qfbench.core.table import ChangedTable, Doubles, Rows, Table, chunks

_FILE = "target.safetensors"
#: How far a target may lie outside the middle 98% of them, in widths of that range.
_REACH = 10


@dataclass(frozen=True)
class TargetScale:
    """A model learns (target - centre) / unit. The default changes nothing.

    With a unit of 0, it predicts the centre.
    """

    centre: float = 0.0
    unit: float = 1.0

    @classmethod
    def of(cls, rows: Rows) -> Self:
        """Rows of no weight do not count."""
        values = rows.labels()
        if rows.weight is not None and rows.weight.any():
            values = values[rows.weight > 0]
        return cls(float(values.mean()), float(values.std()) or 1.0)

    @classmethod
    def standardising(cls, train: Table) -> Self:
        """From the first chunk that varies, which is a fair sample. Classes stay as they are."""
        if train.schema.task == "regression":
            for _, rows in chunks(train):
                if rows.labels().min() < rows.labels().max():
                    return cls.of(rows)
        return cls()

    @property
    def is_extreme(self) -> bool:
        """XGBoost finds no split in a tiny target, and all libraries round labels to float32."""
        return not 1e-2 <= self.unit <= 1e12 or abs(self.centre) > 1e4 * self.unit

    @np.errstate(over="ignore")  # a validation row may lie past float32, and is scored as it is
    def apply(self, target: NDArray[np.float64]) -> NDArray[np.float32]:
        return ((target - self.centre) / (self.unit or 1)).astype(np.float32)

    def undo(self, predicted: NDArray[np.floating]) -> NDArray[np.float64]:
        return predicted.astype(np.float64) * self.unit + self.centre

    def save(self, folder: Path) -> None:
        save_file({"scale": np.array([self.centre, self.unit])}, folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*load_file(folder / _FILE)["scale"].tolist())


def without_outliers(train: Table) -> Table:
    """The table with huge targets clipped, for a model whose loss ignores their size.

    Fit scales and target means to it, but not the loss. The bounds are from the first chunk that
    varies, which is a fair sample.
    """
    for _, rows in chunks(train):
        low, high = _middle(np.sort(rows.labels()))
        if low == high:  # nearly all are one value, as claims are 0
            low, high = _middle(np.unique(rows.labels()))
        if low < high:
            bounds = low - _REACH * (high - low), high + _REACH * (high - low)
            break
    else:
        return train
    return ChangedTable(train, lambda rows: replace(rows, target=rows.labels().clip(*bounds)))


def _middle(ranked: Doubles) -> tuple[float, float]:
    n_outside = min(max(1, len(ranked) // 100), (len(ranked) - 1) // 2)
    return ranked[n_outside], ranked[-1 - n_outside]
