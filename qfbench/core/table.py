"""A table as models see it: a schema, and rows that arrive a chunk at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

Task = Literal["regression", "binary", "multiclass"]
Encoding = Literal["leak-free", "crossed", "published"]
Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]
Reals = NDArray[np.floating]
Integers = NDArray[np.int64]

#: The key of a missing value in a categorical column. No text has it.
MISSING = np.uint64(0)


@dataclass(frozen=True)
class Schema:
    """The features and the target of a table.

    `classes` holds the classes' names, in the order of their numbers; it is empty for regression.
    `levels` lists the training values of each categorical column that has at most 64, so that a
    model can be explained in the user's own words.
    """

    task: Task
    numeric: tuple[str, ...]
    categorical: tuple[str, ...] = ()
    classes: tuple[str, ...] = ()
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def n_classes(self) -> int:
        return len(self.classes)

    def prediction_shape(self, n_rows: int) -> tuple[int, ...]:
        """A value for each row, or a probability for each row and class."""
        return (n_rows, self.n_classes) if self.classes else (n_rows,)

    @classmethod
    def from_json(cls, value: dict[str, Any]) -> "Schema":
        """Undo `dataclasses.asdict` and a trip through JSON."""
        return TypeAdapter(cls).validate_python(value)


@dataclass(frozen=True)
class Rows:
    """Some rows of a table. Treat the arrays as read-only.

    numeric: float32 (rows, numeric columns), C order. NaN is missing; infinities may occur.
    keys:    uint64 (rows, categorical columns), from `category_keys`, or `MISSING`.
    target:  float64 (rows,): the value, or the class's number. None in rows given to predict.
    weight:  float64 (rows,), or None when all rows count alike.
    group:   int64 (rows,): an id that rows share, such as a query's. None without groups.
    time:    float64 (rows,): a number, or seconds since 1970. None without a time column.
    copy:    int64 (rows,): a number that copies of a row share, or 0. None if the table has none.
    """

    numeric: Floats
    keys: NDArray[np.uint64]
    target: Doubles | None = None
    weight: Doubles | None = None
    group: Integers | None = None
    time: Doubles | None = None
    copy: Integers | None = None

    def __len__(self) -> int:
        return len(self.numeric)

    def take(self, which: slice | NDArray[Any]) -> "Rows":
        return self._each(lambda _, array: array[which])

    def without_features(self) -> "Rows":
        return replace(self, numeric=self.numeric[:, :0].copy(), keys=self.keys[:, :0].copy())

    @staticmethod
    def join(parts: Sequence["Rows"]) -> "Rows":
        return parts[0]._each(lambda name, _: np.concatenate([vars(p)[name] for p in parts]))

    def _each(self, change: Callable[[str, NDArray[Any]], NDArray[Any]]) -> "Rows":
        arrays = vars(self).items()
        return Rows(**{name: change(name, array) for name, array in arrays if array is not None})

    def weights(self) -> Doubles:
        """The weight, or 1 for each row."""
        return np.ones(len(self)) if self.weight is None else self.weight

    def labels(self) -> Doubles:
        """The target, for code that only ever sees labelled rows."""
        if self.target is None:
            raise ValueError("these rows have no target")
        return self.target


class Table(Protocol):
    """Rows that can be read a chunk at a time, in any order and any number of times.

    A chunk is some megabytes. A training table is shuffled, so each chunk is a fair sample of it.
    """

    @property
    def schema(self) -> Schema: ...

    @property
    def chunk_sizes(self) -> Sequence[int]: ...

    def chunk(self, index: int) -> Rows: ...


@dataclass(frozen=True)
class MemoryTable:
    """A `Table` over rows that are in memory already."""

    schema: Schema
    rows: Rows
    chunk_rows: int = 65_536

    @property
    def chunk_sizes(self) -> list[int]:
        total = len(self.rows)
        return [min(self.chunk_rows, total - at) for at in range(0, total, self.chunk_rows)]

    def chunk(self, index: int) -> Rows:
        return self.rows.take(slice(index * self.chunk_rows, (index + 1) * self.chunk_rows))


@dataclass(frozen=True)
class ChangedTable:
    """A table whose chunks pass through `change`, which keeps their rows.

    If it changes their columns, `new_schema` describes the result.
    """

    table: Table
    change: Callable[[Rows], Rows]
    new_schema: Schema | None = None

    @property
    def schema(self) -> Schema:
        return self.new_schema or self.table.schema

    @property
    def chunk_sizes(self) -> Sequence[int]:
        return self.table.chunk_sizes

    def chunk(self, index: int) -> Rows:
        return self.change(self.table.chunk(index))


def count_rows(table: Table) -> int:
    return sum(table.chunk_sizes)


def chunks(table: Table) -> Iterator[tuple[int, Rows]]:
    """Each chunk in order, after the number of its first row."""
    first_row = 0
    for index, size in enumerate(table.chunk_sizes):
        yield first_row, table.chunk(index)
        first_row += size


def nothing_to_learn(table: Table) -> str | None:
    """Why, if the target or every feature is constant. Any other table costs one chunk."""
    first, features_vary, target_varies = None, False, False
    for _, rows in chunks(table):
        first = first or rows.take(np.array([0]))
        is_same = (rows.numeric == first.numeric) | (
            np.isnan(rows.numeric) & np.isnan(first.numeric)
        )
        features_vary |= not (is_same.all() and (rows.keys == first.keys).all())
        target_varies |= bool((rows.labels() != first.labels()).any())
        if features_vary and target_varies:
            return None
    return "no feature varies" if target_varies else "the target never varies"


def all_labels(table: Table) -> Rows:
    """All rows without their features: the target, and any weight, group and time."""
    return Rows.join([rows.without_features() for _, rows in chunks(table)])
