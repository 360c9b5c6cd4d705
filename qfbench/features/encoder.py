"""The one encoder of categories, which every model's features go through.

A column with few values becomes one-hot. Any other, and each cross of the plan, is target encoded:
it becomes the smoothed mean of the target over the category's rows, and the logarithm of their
count. A training row never sees the labels of its own unit in them. Missing is a category, and
one that a single row has counts as unseen.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import islice
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core import migrations
from qfbench.core.monitor import Monitor, TimeShare
from qfbench.core.table import (
    MISSING,
    ChangedTable,
    Doubles,
    Encoding,
    Floats,
    Rows,
    Schema,
    Table,
    chunks,
)
from qfbench.features.plan import FeaturePlan
from qfbench.features.target_encoding import (
    MOST_ONE_HOT,
    SMOOTHING,
    Keys,
    Means,
    Smoother,
    TargetSums,
    count_keys,
)
from qfbench.features.units import N_FOLDS, Folds, Units

#: A mean changes from period to period, so in time it no longer tells a model which value it has.
_MOST_ONE_HOT_IN_TIME = 64
MOST_MEANS = 8  # outputs a column, however many classes there are
#: Ids times outputs, over all columns and for five folds. Past it, the rarest ids count as unseen.
MOST_CELLS = 1 << 22
_MOST_IDS = 1 << 20  # in one column
_SHARE_TO_COUNT = 0.1  # of the time that is left, for a first pass over the rows


def most_one_hot(units: Units) -> int:
    return _MOST_ONE_HOT_IN_TIME if units.by_time else MOST_ONE_HOT


def levels_of(train: Table, plan: FeaturePlan, most: int, monitor: Monitor) -> dict[int, Keys]:
    """The repeated keys of each categorical column that has at most `most`, by its number."""
    coarse = ChangedTable(train, plan.coarsening.apply)
    summaries, _ = count_keys(coarse, most, is_late=TimeShare(monitor, _SHARE_TO_COUNT))
    return {at: seen.repeated for at, seen in enumerate(summaries) if seen.has_at_most(most)}


def texts_of(keys: Keys, column: str, schema: Schema) -> list[str]:
    """As far as the schema lists the column's values."""
    from qfbench.task.columns import category_keys  # imports Arrow, which encoding does not need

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
        return np.equal(self.keys[:, None], keys).T

    def names(self, column: str, schema: Schema, units: Units) -> list[str]:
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
        return self.new.unseen.shape[1]

    def encode(self, keys: Keys, folds: Folds | None) -> NDArray[Any]:
        if folds is None or self.train is None:
            return self.new.look_up(keys, np.zeros(len(keys), np.intp))
        return self.train.look_up(keys, folds)

    def names(self, column: str, schema: Schema, units: Units) -> list[str]:
        if schema.task != "multiclass":
            outputs = ["target mean"]
        elif schema.n_classes <= MOST_MEANS:
            outputs = [f"share of {name}" for name in schema.classes]
        else:
            outputs = [f"share of class group {number + 1}" for number in range(MOST_MEANS)]
        if self.train is not None:
            outputs.append("count")
        if units.by_time:
            outputs += [f"recent {output}" for output in outputs]
        return [f"{column} ({output})" for output in outputs]

    def arrays(self) -> dict[str, NDArray[Any]]:
        tables = {role: vars(means) for role, means in vars(self).items() if means is not None}
        return {f"{role}.{name}": x for role, table in tables.items() for name, x in table.items()}


class Encoder:
    """Turns a table's categorical columns, and then its plan's crosses, into (rows, `width`).

    `skipped` numbers the columns that the model handles itself. `names` has a readable name for
    each output, and `indicator` says which are one-hot.
    """

    def __init__(
        self,
        schema: Schema,
        plan: FeaturePlan,
        skipped: Sequence[int],
        columns: list[_OneHot | _TargetMean],
        salt: int,
    ) -> None:
        self.plan, self.skipped = plan, skipped
        self._places, self._schema = _encoded_columns(schema, plan, skipped)
        self._columns, self._salt = columns, np.uint64(salt)
        one_hot = [isinstance(column, _OneHot) for column in columns for _ in range(column.width)]
        self.indicator = np.array(one_hot, bool)
        self.width = len(one_hot)

    @classmethod
    def fit(
        cls,
        train: Table,
        plan: FeaturePlan,
        *,
        encoding: Encoding = "leak-free",
        seed: int = 0,
        monitor: Monitor | None = None,
        skipped: Sequence[int] = (),
    ) -> Self:
        """Read `train` at most twice. If the first pass grows late, the rest of it goes unused.

        `published` is the leaky encoding behind the published Click scores: for every column the
        plain mean per id, a row's own label included, and the overall mean for an id seen once.
        """
        places, schema = _encoded_columns(train.schema, plan, skipped)

        def planned(rows: Rows) -> Rows:
            rows = plan.apply(rows)
            return replace(rows, keys=rows.keys[:, places]) if skipped else rows

        table, units = ChangedTable(train, planned, schema), plan.units
        is_late = TimeShare(monitor or Monitor(), _SHARE_TO_COUNT)
        random = np.random.default_rng(seed)
        salt = int(random.integers(1 << 63))
        codes = _class_codes(schema, random)
        n_outputs, n_folds = 1 if codes is None else codes.shape[1], units.others().shape[1]
        n_ids = MOST_CELLS * N_FOLDS // (n_outputs * max(n_folds, N_FOLDS))
        summaries, n_chunks = count_keys(table, _MOST_IDS, n_ids, is_late)
        sums = {
            index: TargetSums(summary, 2 + n_outputs, n_folds)
            for index, summary in enumerate(summaries)
            if encoding == "published" or not summary.has_at_most(most_one_hot(units))
        }
        one_hot = {at: _OneHot(x.repeated) for at, x in enumerate(summaries) if at not in sums}
        del summaries  # their counts are as long as the ids
        totals = np.zeros((2 + n_outputs, n_folds))
        for first_row, rows in islice(chunks(table), n_chunks if sums else 0):
            _add(rows, units.folds(rows, first_row, np.uint64(salt)), codes, totals, sums)
        smoothing = 0.0 if encoding == "published" else SMOOTHING
        for_new, for_train = (Smoother(totals, units, smoothing, for_new=x) for x in (True, False))

        def means(of: TargetSums) -> _TargetMean:
            new = of.means(for_new)
            if encoding != "published":
                if not units.by_row and of.lie_in_one_fold():
                    # The model never meets a known id, and would misread one in a new row.
                    new = Means(new.keys[:0], new.values[:0], new.unseen)
                return _TargetMean(new, of.means(for_train))
            without_counts = Means(new.keys, new.values[..., :-1].copy(), new.unseen[:, :-1])
            return _TargetMean(without_counts, None)

        # Each column's sums are popped, so that they are freed as soon as its means are known.
        columns = [one_hot.get(at) or means(sums.pop(at)) for at in range(len(places))]
        return cls(train.schema, plan, skipped, columns, salt)

    @property
    def names(self) -> list[str]:
        columns = zip(self._schema.categorical, self._columns, strict=True)
        units = self.plan.units
        return [out for name, column in columns for out in column.names(name, self._schema, units)]

    @property
    def sources(self) -> list[str]:
        """The column or cross that each output is made from."""
        columns = zip(self._schema.categorical, self._columns, strict=True)
        return [name for name, column in columns for _ in range(column.width)]

    def known_keys(self, column: int) -> Keys:
        return self._columns[column].keys

    def encode_column(self, column: int, keys: Keys) -> Floats:
        """One column's outputs for new rows."""
        return self._columns[column].encode(keys, None).astype(np.float32)

    def transform(self, rows: Rows, first_train_row: int | None = None) -> Floats:
        """Encode new rows, or consecutive rows of the fitted table from `first_train_row` on."""
        encoded, folds, start = np.empty((len(rows), self.width), np.float32, "F"), None, 0
        if not self.width:
            return encoded
        rows = self.plan.apply(rows)
        if first_train_row is not None:
            folds = self.plan.units.readers(rows, first_train_row, self._salt)
        for place, column in zip(self._places, self._columns, strict=True):
            encoded[:, start : start + column.width] = column.encode(rows.keys[:, place], folds)
            start += column.width
        return encoded

    def arrays(self) -> dict[str, NDArray[Any]]:
        """The whole state, plan included, for safetensors."""
        arrays = self.plan.arrays() | {
            "format": np.array([migrations.ENCODER.newest], np.int64),
            "salt": np.array([self._salt], np.int64),
            "skipped": np.array(self.skipped, np.int64),
        }
        for index, column in enumerate(self._columns):
            arrays |= {f"{index}.{name}": array for name, array in column.arrays().items()}
        return {name: np.ascontiguousarray(array) for name, array in arrays.items()}

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Mapping[str, NDArray[Any]]) -> Self:
        """`arrays` are of the newest format: see `migrations.migrate_encoder`."""

        def means(prefix: str) -> Means:
            return Means(*(arrays[f"{prefix}.{field.name}"] for field in fields(Means)))

        def column(index: int) -> _OneHot | _TargetMean:
            if f"{index}.levels" in arrays:
                return _OneHot(arrays[f"{index}.levels"])
            train = means(f"{index}.train") if f"{index}.train.keys" in arrays else None
            return _TargetMean(means(f"{index}.new"), train)

        plan, skipped = FeaturePlan.from_arrays(arrays), arrays["skipped"].tolist()
        places, _ = _encoded_columns(schema, plan, skipped)
        columns = [column(index) for index in range(len(places))]
        return cls(schema, plan, skipped, columns, int(arrays["salt"][0]))


def for_new_rows(arrays: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """What a finished model keeps of `Encoder.arrays`. The means by fold would give labels away."""
    return {name: array[:0] if ".train." in name else array for name, array in arrays.items()}


def _encoded_columns(
    schema: Schema, plan: FeaturePlan, skipped: Sequence[int]
) -> tuple[list[int], Schema]:
    """Their places among the keys that `plan.apply` gives, and the schema with just those."""
    names = plan.crosses.schema(schema).categorical
    places = [place for place in range(len(names)) if place not in skipped]
    return places, replace(schema, categorical=tuple(names[place] for place in places))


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


def _add(
    rows: Rows, folds: Folds, codes: Doubles | None, totals: Doubles, sums: dict[int, TargetSums]
) -> None:
    """Add a chunk to each column's sums, and to the totals (terms, folds)."""
    labels, weights, keys = rows.labels(), rows.weights(), rows.keys
    targets = labels if codes is None else codes[labels.astype(np.intp)].T
    terms = np.vstack([np.ones(len(rows)), weights, weights * targets])
    if not (live := weights > 0).all():
        keys, folds, terms = keys[live], folds[live], terms[:, live]
    totals += [np.bincount(folds, term, totals.shape[1]) for term in terms]
    for index, column in sums.items():
        column.add(keys[:, index], folds, terms)
