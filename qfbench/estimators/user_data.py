"""A caller's array or data frame as a `Table`. Only one chunk of it is ever copied at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from qfbench.estimators.columns import ColumnPlaces
from qfbench.task.table import Rows, Schema


@dataclass(frozen=True)
class UserTable:
    """The rows `order` of a matrix, in that order."""

    schema: Schema
    matrix: Any
    columns: ColumnPlaces
    order: NDArray[np.intp]
    target: NDArray[np.float64]
    weight: NDArray[np.float64] | None = None
    class_weights: NDArray[np.float64] | None = None  # which `weight` includes

    @property
    def chunk_sizes(self) -> list[int]:
        size, total = self.columns.chunk_rows, len(self.order)
        return [min(size, total - start) for start in range(0, total, size)]

    def chunk(self, index: int) -> Rows:
        size = self.columns.chunk_rows
        which = self.order[index * size : (index + 1) * size]
        weight = None if self.weight is None else self.weight[which]
        rows = self.columns.read(self.matrix, which)
        return replace(rows, target=self.target[which], weight=weight)


def hold_out_tenth(
    order: NDArray[np.intp], classes: NDArray[np.float64] | None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Split shuffled rows, keeping the classes' shares and each class's first row in training."""
    labels = np.zeros(len(order)) if classes is None else classes[order]
    by_class = np.argsort(labels, kind="stable")
    spare = by_class[1:][np.diff(labels[by_class]) == 0]
    held = np.zeros(len(order), bool)
    held[spare[::10]] = True
    return order[~held], order[held]
