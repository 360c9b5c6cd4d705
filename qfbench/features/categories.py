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
    Folds,
    Means,
    TargetSums,
    folds_of,
    priors,
)
from qfbench.task.table import MISSING, Doubles, Floats, Schema, Table, chunks

FORMAT = 1
MOST_ONE_HOT = 16
MOST_MEANS = 8  # outputs a column, however many classes there are
#: Ids times outputs, over all columns. Past it, a column keeps its commonest ids only.
MOST_CELLS = 1 << 22

Mode = Literal["leak-free", "crossed", "published"]


def texts_of(keys: Keys, column: str, schema: Schema) -> list[str]:
    """As far as the schema lists the column's values."""
    from qfbench.task.keys import category_keys  # imports Arrow, which encoding does not need

    levels = schema.levels.get(column, ())
    texts = dict(zip(category_keys(levels).tolist(), levels, strict=True))
    texts[int(MISSING)] = "(missing)"
    return [texts.get(key, f"#{key:016x}") for key in keys.tolist()]


@dataclass(frozen=True)
class _OneHot:
    keys: Keys

    @property
    def width(self) -> int:
        return len(self.keys)

    def encode(self, keys: Keys, folds: Folds | None) -> NDArray[Any]:
        return np.equal(keys[:, None], self.keys)

    def names(self, column: str, schema: Schema) -> list[str]:
        return [f"{column}={text}" for text in texts_of(self.keys, column, schema)]

    def arrays(self) -> dict[str, NDArray[Any]]:
        return {"levels": self.keys}


@dataclass(frozen=True)
class _TargetMean:
    """Without `train`, it is the published encoding: one table for all rows, and no count."""

    new: Means
    train: Means | None

    @property
    def keys(self) -> Keys:
        return self.new.keys

    @property
    def width(self) -> int:
        n_means = self.new.prior.shape[1]
        return n_means if self.train is None else n_means + 1

    def encode(self, keys: Keys, folds: Folds | None) -> NDArray[Any]:
        if folds is None or self.train is None:
            means, counts = self.new.look_up(keys, np.zeros(len(keys), np.intp))
        else:
            means, counts = self.train.look_up(keys, folds)
        return means if self.train is None else np.column_stack([means, np.log1p(counts)])

    def names(self, column: str, schema: Schema) -> list[str]:
        if schema.task != "multiclass":
            outputs = ["target mean"]
        elif schema.n_classes <= MOST_MEANS:
            outputs = [f"share of {label}" for label in schema.classes]
        else:
            outputs = [f"share of class group {number + 1}" for number in range(MOST_MEANS)]
        if self.train is not None:
            outputs.append("count")
        return [f"{column} ({output})" for output in outputs]

    def arrays(self) -> dict[str, NDArray[Any]]:
        tables = {role: vars(means) for role, means in vars(self).items() if means is not None}
        return {f"{role}.{name}": x for role, table in tables.items() for name, x in table.items()}


class CategoryEncoder:
    """Turns the keys of all categorical columns into float32 (rows, `width`).

    `names` has a readable name for each output, and `indicator` says which are one-hot.
    """

    def __init__(self, schema: Schema, columns: list[_OneHot | _TargetMean], salt: int) -> None:
        self._schema = schema
        self._columns = columns
        self._salt = np.uint64(salt)
        one_hot = [isinstance(column, _OneHot) for column in columns for _ in range(column.width)]
        self.indicator = np.array(one_hot, bool)
        self.width = len(one_hot)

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
        n_columns = len(table.schema.categorical)
        cells = MOST_CELLS // (max(n_columns, 1) * n_outputs)
        summaries = count_keys(table, capacity=min(max(cells, 1024), 1 << 20))
        sums = {
            index: TargetSums(summary, n_outputs)
            for index, summary in enumerate(summaries)
            if mode == "published" or not summary.has_at_most(MOST_ONE_HOT)
        }
        one_hot = {at: _OneHot(seen.keys) for at, seen in enumerate(summaries) if at not in sums}
        del summaries  # their counts are as long as the ids
        totals, n_rows = _fill(sums, table, codes, np.uint64(salt))
        for_new, for_train = priors(totals)
        pull = SMOOTHING * totals[:, 0].sum() / max(n_rows, 1)  # the prior's weight

        def means(of: TargetSums) -> _TargetMean:
            if mode == "published":
                return _TargetMean(of.for_new_rows(for_new, 0.0, least_count=2), None)
            new = of.for_new_rows(for_new, pull, least_count=1)
            return _TargetMean(new, of.for_training_rows(for_train, pull))

        # Each column's sums are popped, so that they are freed as soon as its means are known.
        columns = [one_hot.get(at) or means(sums.pop(at)) for at in range(n_columns)]
        return cls(table.schema, columns, salt)

    @property
    def names(self) -> list[str]:
        columns = zip(self._schema.categorical, self._columns, strict=True)
        return [output for name, column in columns for output in column.names(name, self._schema)]

    def known_keys(self, column: int) -> Keys:
        return self._columns[column].keys

    def encode_column(self, column: int, keys: Keys) -> Floats:
        """One column's outputs for new rows."""
        return self._columns[column].encode(keys, None).astype(np.float32)

    def transform(self, keys: Keys, first_train_row: int | None = None) -> Floats:
        """Encode new rows, or consecutive rows of the fitted table from `first_train_row` on."""
        folds = None
        if first_train_row is not None:
            folds = folds_of(first_train_row, len(keys), self._salt)
        encoded = np.empty((len(keys), self.width), np.float32)
        start = 0
        for index, column in enumerate(self._columns):
            encoded[:, start : start + column.width] = column.encode(keys[:, index], folds)
            start += column.width
        return encoded

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The whole state, for safetensors."""
        arrays: dict[str, NDArray[Any]] = {
            "format": np.array([FORMAT], np.int64),
            "salt": np.array([self._salt], np.int64),
        }
        for index, column in enumerate(self._columns):
            arrays |= {f"{index}.{name}": array for name, array in column.arrays().items()}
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
    sums: dict[int, TargetSums], table: Table, codes: Doubles | None, salt: np.uint64
) -> tuple[Doubles, int]:
    """Add every row to each column's sums. Returns the totals (folds, 1 + outputs) and the rows."""
    totals, n_rows = np.zeros((N_FOLDS, 2 if codes is None else 1 + codes.shape[1])), 0
    for first_row, rows in chunks(table) if sums else ():
        labels = rows.labels()
        targets = labels if codes is None else codes[labels.astype(np.intp)]
        terms = np.column_stack([np.ones(len(rows)), targets])
        keys, folds = rows.keys, folds_of(first_row, len(rows), salt)
        if rows.weight is not None:
            live = rows.weight > 0
            keys, folds, terms = keys[live], folds[live], (terms * rows.weight[:, None])[live]
        np.add.at(totals, folds, terms)
        n_rows += len(terms)
        for index, column in sums.items():
            column.add(keys[:, index], folds, terms)
    return totals, n_rows
