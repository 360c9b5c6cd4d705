"""A caller's array or data frame as a `Table`. Only one chunk of it is ever copied at a time."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.estimators.columns import ColumnPlaces
from qfbench.task.splits import GroupDealer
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
    group: NDArray[np.int64] | None = None

    @property
    def chunk_sizes(self) -> list[int]:
        size, total = self.columns.chunk_rows, len(self.order)
        return [min(size, total - start) for start in range(0, total, size)]

    def chunk(self, index: int) -> Rows:
        size = self.columns.chunk_rows
        which = self.order[index * size : (index + 1) * size]
        weight = None if self.weight is None else self.weight[which]
        group = None if self.group is None else self.group[which]
        rows = self.columns.read(self.matrix, which)
        return replace(rows, target=self.target[which], weight=weight, group=group)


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


def hold_out_groups(
    order: NDArray[np.intp], group: NDArray[np.int64], seed: int
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Split shuffled rows by whole groups, of which about a tenth of the rows are held out."""
    groups, counts = np.unique(group[order], return_counts=True)
    if len(groups) < 2:
        raise InputError(
            "groups has only one value, so no group can be held out to stop on. Give an "
            "eval_set, or leave groups out."
        )
    held = GroupDealer(groups, counts, [9, 1], seed).deal(group[order]) == 1
    return order[~held], order[held]


def group_numbers(groups: Any, n_rows: int) -> NDArray[np.int64]:
    """Rows with a missing group are one group, as in `qfbench import`."""
    values = np.asarray(groups, object if isinstance(groups, list | tuple) else None)
    if values.shape not in ((n_rows,), (n_rows, 1)):
        raise InputError(
            f"groups has the shape {values.shape}, and X has {n_rows:,} rows. Give the id of each "
            "row's group, and not the groups' sizes."
        )
    return np.asarray(pd.factorize(values.ravel())[0], np.int64)
