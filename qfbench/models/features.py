"""A table as one float32 matrix, whole or a chunk at a time, for models that take nothing else.

The matrix holds the numeric columns, then the integer codes of the categorical columns that the
model handles itself, then the outputs of the shared encoder for the rest and for any crosses.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import Literal, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from qfbench.core.migrations import migrate_encoder
from qfbench.core.monitor import Monitor
from qfbench.core.table import (
    Floats,
    MemoryTable,
    Rows,
    Schema,
    Table,
    all_labels,
    chunks,
    count_rows,
)
from qfbench.features.encoder import Encoder, for_new_rows, levels_of
from qfbench.features.plan import FeaturePlan
from qfbench.features.target import TargetScale, without_outliers
from qfbench.features.target_encoding import Keys, locate
from qfbench.models.base import Setup
from qfbench.task.metrics import MAE

#: What stands for infinity. XGBoost refuses that, and doubles the largest value for its last bin.
FOR_INFINITY = np.float32(1e37)
_FILE = "features.safetensors"


class Features:
    """`levels` maps the number of each column that becomes codes to its sorted keys."""

    def __init__(
        self, schema: Schema, levels: dict[int, Keys], encoder: Encoder, has_categories: bool
    ) -> None:
        self.levels, self.encoder, self.plan = levels, encoder, encoder.plan
        #: Whether the matrix has the table's own categorical columns, in either form.
        self.has_categories = has_categories
        self.native = range(len(schema.numeric), len(schema.numeric) + len(levels))
        self.width = self.native.stop + encoder.width

    @classmethod
    def fit(
        cls,
        train: Table,
        setup: Setup,
        valid: Table | None = None,
        monitor: Monitor | None = None,
        *,
        most_levels: int = 0,
        categories: bool = True,
        plan: FeaturePlan | None = None,
    ) -> Self:
        """Columns with at most `most_levels` values become codes, unless as published.

        `valid` judges the columns, and `monitor` bounds the time. Without `categories` the table's
        own categorical columns are left to the model. Several fits may share one `plan`.
        """
        monitor, levels = monitor or Monitor(), {}
        plan = plan or plan_features(train, setup, valid, monitor)
        if categories and most_levels and setup.encoding != "published":
            levels = levels_of(train, plan, most_levels, monitor)
        return cls._with_encoder(train, setup, monitor, plan, levels, categories)

    def refitted(self, table: Table, setup: Setup, monitor: Monitor) -> Self:
        """The same columns and crosses, with the levels and target means of more rows."""
        plan, levels = self.plan.moved_to(table), self.levels
        if levels:
            found = levels_of(table, plan, 4 * max(map(len, levels.values())), monitor)
            levels = {column: found.get(column, keys) for column, keys in levels.items()}
        return self._with_encoder(table, setup, monitor, plan, levels, self.has_categories)

    @classmethod
    def _with_encoder(
        cls,
        train: Table,
        setup: Setup,
        monitor: Monitor,
        plan: FeaturePlan,
        levels: dict[int, Keys],
        categories: bool,
    ) -> Self:
        encoder = Encoder.fit(
            for_statistics(train, setup),
            plan,
            encoding=setup.encoding,
            seed=setup.seed,
            monitor=monitor,
            skipped=list(levels) if categories else range(len(train.schema.categorical)),
        )
        return cls(train.schema, levels, encoder, categories)

    def of(self, rows: Rows, first_train_row: int | None = None) -> Floats:
        """(rows, width). A training row sees no label of its own unit, so say where those start."""
        matrix = np.empty((len(rows), self.width), np.float32)
        matrix[:, self.native.stop :] = self.encoder.transform(rows, first_train_row)
        rows = self.plan.coarsening.apply(rows)
        np.clip(rows.numeric, -FOR_INFINITY, FOR_INFINITY, out=matrix[:, : self.native.start])
        for column, (index, levels) in zip(self.native, self.levels.items(), strict=True):
            codes, found = locate(levels, rows.keys[:, index])
            matrix[:, column] = np.where(found, codes, np.nan)
        return matrix

    def sources(self, schema: Schema) -> list[str]:
        """The feature that each column is made from, and then any that are left to the model."""
        coded = [schema.categorical[index] for index in self.levels]
        left = () if self.has_categories else schema.categorical
        return [*schema.numeric, *coded, *self.encoder.sources, *left]

    def known_keys(self, column: int) -> Keys:
        """Of a categorical column that the matrix has, in either form."""
        if column in self.levels:
            return self.levels[column]
        return self.encoder.known_keys(column - sum(other < column for other in self.levels))

    def save(self, folder: Path) -> None:
        codes = {f"codes.{index}": keys for index, keys in self.levels.items()}
        save_file(for_new_rows(self.encoder.arrays()) | codes, folder / _FILE)

    @classmethod
    def load(cls, folder: Path, schema: Schema) -> Self:
        arrays = migrate_encoder(load_file(folder / _FILE), len(schema.categorical))
        encoder = Encoder.from_arrays(schema, arrays)
        levels = {at: arrays[f"codes.{at}"] for at in encoder.skipped if f"codes.{at}" in arrays}
        return cls(schema, levels, encoder, has_categories=len(levels) == len(encoder.skipped))


@dataclass(frozen=True)
class Encoded:
    """One split, seen through `features` and `scale`."""

    table: Table
    features: Features
    scale: TargetScale
    is_train: bool

    def __len__(self) -> int:
        return count_rows(self.table)

    def chunk(self, index: int) -> tuple[Floats, Floats]:
        """The matrix and the target of one chunk."""
        rows = self.table.chunk(index)
        first_row = sum(self.table.chunk_sizes[:index]) if self.is_train else None
        return self.features.of(rows, first_row), self.scale.apply(rows.labels())

    @cached_property
    def weights(self) -> Floats | None:
        if self.table.chunk(0).weight is None:
            return None
        return np.concatenate(
            [np.asarray(rows.weight, np.float32) for _, rows in chunks(self.table)]
        )

    @cached_property
    def labels(self) -> Rows:
        """As they are in the table, for scoring."""
        return all_labels(self.table)

    def whole(self, order: Literal["C", "F"] = "C") -> tuple[Floats, Floats]:
        """All of both, filled in place so that no second copy ever exists."""
        matrix = np.empty((len(self), self.features.width), np.float32, order)
        target = np.empty(len(self), np.float32)
        for index, span in enumerate(spans(self.table)):
            matrix[span], target[span] = self.chunk(index)
        return matrix, target


def plan_features(
    train: Table, setup: Setup, valid: Table | None, monitor: Monitor | None, most_crosses: int = 0
) -> FeaturePlan:
    train, valid = for_statistics(train, setup), valid and for_statistics(valid, setup)
    return FeaturePlan.make(train, valid, setup.encoding, most_crosses, monitor, setup.threads)


def for_statistics(train: Table, setup: Setup) -> Table:
    """Under MAE, one huge target must not decide a scale or a category's mean."""
    return without_outliers(train) if setup.metric is MAE else train


def few_rows(train: Table) -> Table:
    """What stands in for the validation rows in a refit, as the libraries' loops need some."""
    return MemoryTable(train.schema, replace(train.chunk(0).take(slice(64)), weight=None))


def spans(table: Table) -> Iterator[slice]:
    """The rows of each chunk."""
    return starmap(slice, pairwise(accumulate(table.chunk_sizes, initial=0)))


def find_stand_ins(matrix: Floats, *, keep_nan: bool = False) -> Floats:
    """For models that need finite numbers. (3, width): each column's least, median and greatest."""
    stand_ins = np.zeros((3, matrix.shape[1]), np.float32)
    for index, column in enumerate(matrix.T):
        finite = column[np.abs(column) < FOR_INFINITY]
        if len(finite):
            stand_ins[:, index] = finite.min(), np.median(finite), finite.max()
    if keep_nan:
        stand_ins[1] = np.nan
    return stand_ins


def made_finite(matrix: Floats, stand_ins: Floats) -> Floats:
    """In place, replace minus infinity, a missing value and infinity by their stand-ins."""
    for column, (lowest, missing, highest) in zip(matrix.T, stand_ins.T, strict=True):
        column[column == -FOR_INFINITY], column[column == FOR_INFINITY] = lowest, highest
        column[np.isnan(column)] = missing
    return matrix
