"""Bringing a regression target to a size at which float32 models work."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

from qfbench.task.table import Rows, Table, chunks

_FILE = "target.safetensors"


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

    def apply(self, target: NDArray[np.float64]) -> NDArray[np.float32]:
        return ((target - self.centre) / (self.unit or 1)).astype(np.float32)

    def undo(self, predicted: NDArray[np.floating]) -> NDArray[np.float64]:
        return predicted.astype(np.float64) * self.unit + self.centre

    def save(self, folder: Path) -> None:
        save_file({"scale": np.array([self.centre, self.unit])}, folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> Self:
        return cls(*load_file(folder / _FILE)["scale"].tolist())
