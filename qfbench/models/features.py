"""A table as one float32 matrix, whole or a chunk at a time, for models that take nothing else.

The matrix holds the numeric columns, then the integer codes of the categorical columns that the
model handles itself, then the outputs of the shared encoder for the rest and for any crosses.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise, starmap
from pathlib import Path
from typing import Literal, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from qfbench.features.categories import CategoryEncoder, texts_of
from qfbench.features.category_counts import Keys, count_keys, locate
from qfbench.features.crosses import MOST_CROSSES, Crosses
from qfbench.features.outliers import without_outliers
from qfbench.features.target_scale import TargetScale
from qfbench.models.base import Setup
from qfbench.task.metrics import MAE
from qfbench.task.table import Floats, Rows, Schema, Table, all_labels, chunks, count_rows

#: What stands for infinity. XGBoost refuses that, and doubles the largest value for its last bin.
LARGEST = np.float32(1e37)
_FILE = "features.safetensors"


class Features:
    """`levels` maps the number of each natively handled column to its sorted keys."""

    def __init__(
        self,
        schema: Schema,
        levels: dict[int, Keys],
        encoder: CategoryEncoder,
        crosses: Crosses | None = None,
        categories: bool = True,
    ) -> None:
        self._levels, self._encoder, self._crosses = levels, encoder, crosses or Crosses()
        self._encoded = _encoded_columns(schema, levels, self._crosses, categories)
        self.native = range(len(schema.numeric), len(schema.numeric) + len(levels))
        self.width = self.native.stop + encoder.width

    @classmethod
    def fit(
        cls, train: Table, setup: Setup, *, most_levels: int = 0, categories: bool = True
    ) -> Self:
        """Columns with at most `most_levels` values become codes, unless as published.

        Without `categories` the table's own categorical columns are left to the model.
        """
        levels = {}
        if categories and most_levels and setup.encoding != "published":
            summaries = enumerate(count_keys(train, capacity=most_levels))
            levels = {at: seen.keys for at, seen in summaries if seen.has_at_most(most_levels)}
        table, crosses = for_statistics(train, setup), Crosses()
        if setup.encoding == "crossed":
            from qfbench.features.cross_search import find_crosses  # imports Numba

            crosses = find_crosses(table, MOST_CROSSES)
        encoded = _encoded_columns(train.schema, levels, crosses, categories)
        rest = SomeCategories(crosses.table(table), encoded)
        encoder = CategoryEncoder.fit(rest, mode=setup.encoding, seed=setup.seed)
        return cls(train.schema, levels, encoder, crosses, categories)

    def of(self, rows: Rows, first_train_row: int | None = None) -> Floats:
        """(rows, width). Training rows are encoded out of fold, so say where they start."""
        matrix = np.empty((len(rows), self.width), np.float32)
        np.clip(rows.numeric, -LARGEST, LARGEST, out=matrix[:, : self.native.start])
        for column, (index, levels) in zip(self.native, self._levels.items(), strict=True):
            codes, found = locate(levels, rows.keys[:, index])
            matrix[:, column] = np.where(found, codes, np.nan)
        keys = self._crosses.keys(rows)[:, self._encoded]
        matrix[:, self.native.stop :] = self._encoder.transform(keys, first_train_row)
        return matrix

    def descriptions(self, schema: Schema) -> list[str]:
        """What each column of the matrix holds, for someone who uses a library's own file."""
        coded = []
        for index, keys in self._levels.items():
            name = schema.categorical[index]
            codes = (f"{code} for {text}" for code, text in enumerate(texts_of(keys, name, schema)))
            coded.append(f"{name}: {', '.join(codes)}; NaN for any other")
        encoded = (f"{name}, from {_FILE}" for name in self._encoder.names)
        return [*schema.numeric, *coded, *encoded]

    def save(self, folder: Path) -> None:
        levels = {f"codes.{index}": keys for index, keys in self._levels.items()}
        save_file(self._encoder.arrays() | self._crosses.arrays() | levels, folder / _FILE)

    @classmethod
    def load(cls, folder: Path, schema: Schema, *, categories: bool = True) -> Self:
        arrays = load_file(folder / _FILE)
        columns = range(len(schema.categorical))
        levels = {at: arrays[f"codes.{at}"] for at in columns if f"codes.{at}" in arrays}
        crosses = Crosses.from_arrays(arrays)
        encoded = _encoded_columns(schema, levels, crosses, categories)
        rest = _with_categories(crosses.schema(schema), encoded)
        return cls(schema, levels, CategoryEncoder.from_arrays(rest, arrays), crosses, categories)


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


def for_statistics(train: Table, setup: Setup) -> Table:
    """Under MAE, one huge target must not decide a scale or a category's mean."""
    return without_outliers(train) if setup.metric is MAE else train


def spans(table: Table) -> Iterator[slice]:
    """The rows of each chunk."""
    return starmap(slice, pairwise(accumulate(table.chunk_sizes, initial=0)))


@dataclass(frozen=True)
class SomeCategories:
    """A table without some of its categorical columns."""

    table: Table
    columns: list[int]

    @property
    def schema(self) -> Schema:
        return _with_categories(self.table.schema, self.columns)

    @property
    def chunk_sizes(self) -> Sequence[int]:
        return self.table.chunk_sizes

    def chunk(self, index: int) -> Rows:
        rows = self.table.chunk(index)
        return replace(rows, keys=rows.keys[:, self.columns])


def _encoded_columns(
    schema: Schema, levels: dict[int, Keys], crosses: Crosses, categories: bool
) -> list[int]:
    """Those of the crossed table that go through the encoder."""
    n_own = len(schema.categorical)
    columns = range(0 if categories else n_own, n_own + len(crosses.each))
    return [index for index in columns if index not in levels]


def _with_categories(schema: Schema, columns: list[int]) -> Schema:
    return replace(schema, categorical=tuple(schema.categorical[index] for index in columns))
