"""Categories as numbers, without letting a training row see its own label.

A column with few values becomes one-hot. Any other becomes the smoothed mean of the target over
the category's rows, and the logarithm of their count. For a training row, the mean and its prior
come from the other folds, and the count leaves the row itself out. Missing is a category.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import require_format
from qfbench.features.category_counts import Keys, count_keys
from qfbench.features.category_means import (
    N_FOLDS,
    SMOOTHING,
    Doubles,
    Folds,
    Means,
    Tally,
    folds_of,
    priors,
)
from qfbench.task.table import MISSING, Floats, Schema, Table, chunks

FORMAT = 1
MOST_ONE_HOT = 16
MOST_MEANS = 8  # outputs a column, however many classes there are
#: Ids times outputs, over all columns. Past it, a column keeps its commonest ids only.
MOST_CELLS = 1 << 22

Mode = Literal["leak-free", "published"]


@dataclass(frozen=True)
class _OneHot:
    keys: Keys


@dataclass(frozen=True)
class _TargetMean:
    """Without `train`, it is the published encoding: one table for all rows, and no count."""

    new: Means
    train: Means | None


class CategoryEncoder:
    """Turns the keys of all categorical columns into float32 (rows, `width`).

    `names` has a readable name for each output, and `indicator` says which are one-hot.
    """

    def __init__(self, schema: Schema, columns: list[_OneHot | _TargetMean], salt: int) -> None:
        self._schema = schema
        self._columns = columns
        self._salt = np.uint64(salt)
        self._widths = [_width(column) for column in columns]
        self.width = sum(self._widths)
        is_one_hot = np.array([isinstance(column, _OneHot) for column in columns], bool)
        self.indicator: NDArray[np.bool_] = np.repeat(is_one_hot, np.array(self._widths, int))

    @classmethod
    def fit(cls, table: Table, *, mode: Mode = "leak-free", seed: int = 0) -> Self:
        """Read `table` at most twice.

        `published` is the leaky encoding behind the published Click scores: for every column the
        plain mean per id, a row's own label included, and the overall mean for an id seen once.
        """
        random = np.random.default_rng(seed)
        salt = int(random.integers(1 << 63))
        codes = _class_codes(table.schema, random)
        n_outputs = 1 if codes is None else codes.shape[1]
        cells = MOST_CELLS // (max(len(table.schema.categorical), 1) * n_outputs)
        parts = [
            _OneHot(summary.keys)
            if mode == "leak-free" and summary.has_at_most(MOST_ONE_HOT)
            else Tally(summary, n_outputs)
            for summary in count_keys(table, capacity=min(max(cells, 1024), 1 << 20))
        ]
        tallies = {index: part for index, part in enumerate(parts) if isinstance(part, Tally)}
        sums, n_rows = _fill(tallies, table, codes, np.uint64(salt))
        for_new, for_train = priors(sums, n_rows, SMOOTHING if mode == "leak-free" else 0.0)
        del tallies  # so that each is freed as soon as its means are known
        columns: list[_OneHot | _TargetMean] = []
        while parts:
            part = parts.pop(0)
            if isinstance(part, _OneHot):
                columns.append(part)
            elif mode == "published":
                columns.append(_TargetMean(part.for_new_rows(for_new, least_count=2), None))
            else:
                new = part.for_new_rows(for_new, least_count=1)
                columns.append(_TargetMean(new, part.for_training_rows(for_train)))
        return cls(table.schema, columns, salt)

    @property
    def names(self) -> list[str]:
        names = []
        for name, column in zip(self._schema.categorical, self._columns, strict=True):
            if isinstance(column, _OneHot):
                names += _level_names(name, column.keys, self._schema.levels.get(name, ()))
            else:
                names += [f"{name} ({mean})" for mean in _mean_names(self._schema)]
                names += [] if column.train is None else [f"{name} (count)"]
        return names

    def transform(self, keys: Keys) -> Floats:
        """Encode rows that the encoder was not fitted on."""
        return self._encode(keys, None)

    def transform_train(self, keys: Keys, first_row: int) -> Floats:
        """Encode consecutive rows of the fitted table, from row number `first_row` on."""
        return self._encode(keys, folds_of(first_row, len(keys), self._salt))

    def _encode(self, keys: Keys, folds: Folds | None) -> Floats:
        encoded = np.empty((len(keys), self.width), np.float32)
        start = 0
        for index, (column, width) in enumerate(zip(self._columns, self._widths, strict=True)):
            encoded[:, start : start + width] = _encode_column(column, keys[:, index], folds)
            start += width
        return encoded

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The whole state, for safetensors."""
        arrays: dict[str, NDArray[Any]] = {
            "format": np.array([FORMAT], np.int64),
            "salt": np.array([self._salt], np.int64),
        }
        for index, column in enumerate(self._columns):
            if isinstance(column, _OneHot):
                arrays[f"{index}.levels"] = column.keys
                continue
            for role, means in (("new", column.new), ("train", column.train)):
                if means is not None:
                    arrays |= {f"{index}.{role}.{name}": x for name, x in vars(means).items()}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Mapping[str, NDArray[Any]]) -> Self:
        require_format("the category encoder", int(arrays["format"][0]), FORMAT)

        def means(prefix: str) -> Means:
            return Means(*(arrays[f"{prefix}.{field.name}"] for field in fields(Means)))

        def column(index: int) -> _OneHot | _TargetMean:
            if f"{index}.levels" in arrays:
                return _OneHot(arrays[f"{index}.levels"])
            train = means(f"{index}.train") if f"{index}.train.keys" in arrays else None
            return _TargetMean(means(f"{index}.new"), train)

        columns = [column(index) for index in range(len(schema.categorical))]
        return cls(schema, columns, int(arrays["salt"][0]))


def _class_codes(schema: Schema, random: np.random.Generator) -> Doubles | None:
    """(classes, outputs): what a row of each class adds to the means. None: the target itself.

    Many classes get random binary codes, so that each output is the share of about half of them.
    """
    if schema.task != "multiclass":
        return None
    if schema.n_classes <= MOST_MEANS:
        return np.eye(schema.n_classes)
    numbers = random.permutation(max(schema.n_classes, 1 << MOST_MEANS))[: schema.n_classes]
    return ((numbers[:, None] >> np.arange(MOST_MEANS)) & 1).astype(np.float64)


def _fill(
    tallies: dict[int, Tally], table: Table, codes: Doubles | None, salt: np.uint64
) -> tuple[Doubles, int]:
    """Add every row to the tallies. Returns the sums (folds, 1 + outputs) and the row count."""
    sums, n_rows = np.zeros((N_FOLDS, 2 if codes is None else 1 + codes.shape[1])), 0
    for first_row, rows in chunks(table) if tallies else ():
        labels = rows.labels()
        targets = labels if codes is None else codes[labels.astype(np.intp)]
        terms = np.column_stack([np.ones(len(rows)), targets])
        keys, folds = rows.keys, folds_of(first_row, len(rows), salt)
        if rows.weight is not None:
            live = rows.weight > 0
            keys, folds, terms = keys[live], folds[live], (terms * rows.weight[:, None])[live]
        np.add.at(sums, folds, terms)
        n_rows += len(terms)
        for index, tally in tallies.items():
            tally.add(keys[:, index], folds, terms)
    return sums, n_rows


def _width(column: _OneHot | _TargetMean) -> int:
    if isinstance(column, _OneHot):
        return len(column.keys)
    return column.new.prior.shape[1] + (column.train is not None)


def _encode_column(column: _OneHot | _TargetMean, keys: Keys, folds: Folds | None) -> NDArray[Any]:
    if isinstance(column, _OneHot):
        return keys[:, None] == column.keys
    if folds is None or column.train is None:
        means, counts = column.new.look_up(keys, np.zeros(len(keys), np.intp))
    else:
        means, counts = column.train.look_up(keys, folds)
    return means if column.train is None else np.column_stack([means, np.log1p(counts)])


def _mean_names(schema: Schema) -> list[str]:
    if schema.task != "multiclass":
        return ["target mean"]
    if schema.n_classes <= MOST_MEANS:
        return [f"share of {label}" for label in schema.classes]
    return [f"share of class group {number + 1}" for number in range(MOST_MEANS)]


def _level_names(column: str, keys: Keys, levels: tuple[str, ...]) -> list[str]:
    from qfbench.task.keys import category_keys  # imports Arrow, which encoding does not need

    texts = dict(zip(category_keys(list(levels)).tolist(), levels, strict=True))
    texts[int(MISSING)] = "(missing)"
    return [f"{column}={texts.get(key, f'#{key:016x}')}" for key in keys.tolist()]
