"""A caller's array or data frame as a `Table`, read in `predict` as in `fit`, whatever its dtypes.

Only one chunk of it is ever copied at a time.
"""

import datetime
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Literal, NamedTuple, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray
from pandas.api.types import infer_dtype
from sklearn.utils import check_array

from qfbench.core.errors import InputError
from qfbench.core.table import Doubles, Integers, Rows, Schema, chunks
from qfbench.core.wording import listed
from qfbench.data.read import cells
from qfbench.data.read.cells import BOOLEANS, USUALLY_MISSING, date_readings, doubles, present
from qfbench.features.target_encoding import MOST_ONE_HOT
from qfbench.task.columns import (
    DAY,
    SECOND,
    Kind,
    category_key,
    category_keys,
    count_time,
    from_pandas,
    kind_of,
    merging_warning,
    offset_for,
    sample_rows,
    to_cells,
)
from qfbench.task.copies import find_copies
from qfbench.task.splits import GroupSplit

_CHUNK_VALUES = 1 << 21
_MOSTLY = 0.9
_FROM_ARRAY = "qfbench.from_array"  # marks a frame whose columns' names are only their places
_TIMES = {"dates", "durations"}
#: Objects that Arrow would misjudge: a float beside a huge integer, or a date beside a time.
_MIXES = {"floating": "f8", "mixed-integer-float": "f8", "date": "M8[us]", "datetime64": "M8[us]"}
_NOT_NUMBERS = (str, datetime.date, datetime.timedelta, np.datetime64, np.timedelta64, type(pd.NA))

Held = Kind | Literal["nothing"]


def as_matrix(data: Any, estimator: Any) -> Any:
    """A data frame, a numeric array or a CSR matrix, without a copy if it is one already."""
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if isinstance(data, list) and data and isinstance(data[0], list | tuple):
        rows = np.array(data, object)
        data = rows if _needs_a_frame(rows) else data
    if isinstance(data, np.ndarray) and _needs_a_frame(data):
        data = pd.DataFrame(data)
        data.attrs[_FROM_ARRAY] = True
    if not isinstance(data, pd.DataFrame):
        return check_array(
            data, "csr", ensure_all_finite=False, estimator=estimator, input_name="X"
        )
    if 0 in data.shape:
        raise InputError(f"X has the shape {data.shape}. Give at least one row and one column.")
    return data


def _needs_a_frame(array: NDArray[Any]) -> bool:
    if array.ndim != 2 or array.dtype.kind not in "OUMm":
        return False
    return array.dtype.kind != "O" or any(isinstance(value, _NOT_NUMBERS) for value in array.flat)


class Spelling(NamedTuple):
    """How a column's categories are spelt. The fields mean what they do in `import`'s recipe."""

    holds: Kind
    digits: int
    not_missing: Sequence[str]

    @classmethod
    def of(cls, column: pd.Series) -> Self:
        values = pd.Series(pd.factorize(column)[1])
        if (kind := kind_of(_as_arrow(values).type)) != "text":
            return cls(kind, 0, [])
        written = _written(values)
        texts = cells.without(written, USUALLY_MISSING).drop_null()
        whole = texts.filter(cells.matches(texts, r"\d+"))
        widths, is_zero_led = set(map(len, whole.to_pylist())), cells.matches(whole, r"0\d+").any()
        if len(texts) and not is_zero_led:
            if cells.matches(texts, cells.BOOLEAN).all():
                return cls("booleans", 0, [])
            if cells.matches(texts, cells.PLAIN_NUMBER.pattern).all():
                return cls("numbers", 0, [])
        digits = widths.pop() if is_zero_led and len(widths) == 1 else 0
        return cls("text", digits, sorted(cells.MAYBE_MISSING.intersection(written.to_pylist())))

    @property
    def missing(self) -> frozenset[str]:
        return USUALLY_MISSING.difference(self.not_missing)

    def texts(self, values: pd.Series) -> pa.Array:
        if self.holds == "dates":
            return cells.spell_moments((DAY * _numbers(values, "dates", SECOND)).round(3))
        if self.holds == "durations":
            values = pd.Series(_numbers(values, "durations", SECOND))
        spelt = cells.spell_categories(_written(values), self.holds, self.digits)
        return cells.without(spelt, self.missing)


@dataclass(frozen=True)
class ColumnPlaces:
    """The places of the numeric and of the categorical columns, and how each was read in `fit`."""

    numeric: list[int]
    categorical: list[int]
    kinds: Sequence[Held | None]  # of the numeric columns; None where any will do
    offsets: Sequence[float]  # subtracted from them, to keep their values apart in float32
    names: Sequence[str]  # of a data frame's columns, whatever their type
    duration_unit: int = SECOND
    #: Of the categorical columns. The estimators of earlier releases have none.
    spellings: Sequence[Spelling] = ()
    zones: Sequence[tuple[int, bool]] = ()  # each place with dates, and whether they had a zone

    @classmethod
    def of(cls, matrix: Any) -> Self:
        (n_rows, n_columns), names = matrix.shape, _names(matrix)
        kinds: list[Kind] = ["numbers"] * n_columns
        if isinstance(matrix, pd.DataFrame):
            kinds = [_kind(column) for _, column in matrix.items()]
        numeric = [place for place, kind in enumerate(kinds) if kind != "text"]
        categorical = [place for place, kind in enumerate(kinds) if kind == "text"]
        plain = cls(numeric, categorical, [kinds[place] for place in numeric], [], names)

        size = sample_rows(n_columns)
        rows = np.union1d(np.arange(min(n_rows, size)), np.arange(0, n_rows, 1 + n_rows // size))
        held: list[Held] = []
        offsets = []
        for place, values in zip(numeric, plain._doubles(_part(matrix, rows)), strict=True):
            is_empty = np.isnan(values).all() and _column(matrix, place).isna().all()
            held.append("nothing" if is_empty else kinds[place])
            offsets.append((offset := offset_for(values)).value)
            if offset.still_merges and kinds[place] == "numbers":
                warnings.warn(merging_warning(names[place] if names else place), stacklevel=2)
        spellings = [Spelling.of(_column(matrix, place)) for place in categorical]
        holds = zip(numeric + categorical, held + [one.holds for one in spellings], strict=True)
        zones = [(at, any(_zones(_column(matrix, at)))) for at, kind in holds if kind == "dates"]
        return replace(plain, kinds=held, offsets=offsets, spellings=spellings, zones=zones)

    def in_order(self, matrix: Any) -> Any:
        """scikit-learn checks the names of columns only if they are text. This matches the rest."""
        names = _names(matrix)
        if not (names and self.names) or names == list(self.names):
            return matrix
        if sorted(names) == sorted(set(self.names)):
            return matrix.iloc[:, [names.index(name) for name in self.names]]
        if list(matrix.columns) == list(range(len(names))):  # it has no names
            return matrix
        raise InputError(
            f"X has the columns {listed(names)}, and in fit they were {listed(self.names)}. "
            "Give the same columns."
        )

    @property
    def chunk_rows(self) -> int:
        return max(1024, _CHUNK_VALUES // (len(self.numeric) + 8 * len(self.categorical)))

    def read(self, matrix: Any, rows: slice | NDArray[np.intp]) -> Rows:
        part = _part(matrix, rows)
        keys = np.empty((len(part), len(self.categorical)), np.uint64)
        with np.errstate(over="ignore"):  # past float32, a value is infinite, which is fine
            if self._is_plain(part) and not any(self.offsets):
                return Rows(np.ascontiguousarray(part, np.float32), keys)
            numeric = np.empty((len(part), len(self.numeric)), np.float32)
            for i, values in enumerate(self._doubles(part)):
                numeric[:, i] = values - self.offsets[i]
        for i, (codes, texts) in enumerate(self.categories(part)):
            # A missing value has the code -1, which picks the None at the end.
            own = [*texts, None]
            keys[:, i] = category_keys(own)[codes] if len(part) > 1 else category_key(own[codes[0]])
        for place, had_zone in self.zones:
            if _zones(column := _column(part, place)) - {had_zone}:
                raise InputError(
                    f"column {column.name!r} had {'a' if had_zone else 'no'} time zone in fit, and "
                    "now differs in that. Set or remove its zone with Series.dt.tz_localize."
                )
        return Rows(numeric, keys)

    def categories(self, matrix: Any) -> Iterator[tuple[NDArray[np.intp], list[str]]]:
        """For each categorical column, each row's code and the text of each code."""
        for i, place in enumerate(self.categorical):
            column, rule = _column(matrix, place), self.spellings[i] if self.spellings else None
            if rule and len(column) == 1:
                text = cells.spell_alone(_as_arrow(column), rule.holds, rule.digits, rule.missing)
                if text is not None:
                    yield np.array([0 if text else -1]), [text]
                    continue
            codes, values = pd.factorize(column)
            if not rule:
                yield codes, list(map(_released_text, values))
                continue
            spelt = rule.texts(pd.Series(values, name=column.name)).dictionary_encode()
            merged = np.append(spelt.indices.fill_null(-1), -1)
            yield merged[codes], spelt.dictionary.to_pylist()

    def _is_plain(self, part: Any) -> bool:
        return isinstance(part, np.ndarray) and not (self.categorical or _TIMES & {*self.kinds})

    def _doubles(self, part: Any) -> Iterator[Doubles]:
        if self._is_plain(part):
            return (column.astype(np.float64) for column in part.T)
        frame = pd.DataFrame(part)
        return (
            _numbers(frame.iloc[:, at], kind, self.duration_unit)
            for at, kind in zip(self.numeric, self.kinds, strict=True)
        )


def _written(values: pd.Series) -> pa.Array:
    """Each value as it would stand in a file."""
    typed = _as_arrow(values)
    if (kind := kind_of(typed.type)) == "numbers" and (numbers := to_cells(typed)) is not None:
        return cells.spell_numbers(numbers.cast(pa.string()))
    midnight = " 00:00:00" if kind == "dates" else ""
    texts = [str(value).removesuffix(midnight) for value in values]
    return cells.trimmed(pa.array(texts, pa.string()))


def _zones(column: pd.Series) -> set[bool]:
    """Whether some of its dates have a time zone, and whether some have none."""
    values = _as_arrow(column).drop_null()
    if kind_of(values.type) == "text":
        return set(cells.matches(_filled(values).drop_null(), cells.ZONED).tolist())
    return {bool(getattr(values.type, "tz", None))} if len(values) else set()


def _filled(texts: pa.Array) -> pa.Array:
    return cells.without(cells.trimmed(texts.cast(pa.string())), USUALLY_MISSING)


def _released_text(value: Any) -> str:
    """1 and 1.0 are one category, as one missing value turns a column of integers into floats."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole else str(value)


def _names(matrix: Any) -> list[str]:
    has_names = isinstance(matrix, pd.DataFrame) and _FROM_ARRAY not in matrix.attrs
    return list(map(str, matrix.columns)) if has_names else []


def _part(matrix: Any, rows: slice | NDArray[np.intp]) -> Any:
    part = matrix.iloc[rows] if isinstance(matrix, pd.DataFrame) else matrix[rows]
    return part.toarray() if scipy.sparse.issparse(part) else part


def _column(matrix: Any, place: int) -> pd.Series:
    if isinstance(matrix, pd.DataFrame):
        return matrix.iloc[:, place]
    return pd.Series(_part(matrix[:, [place]], slice(None))[:, 0], name=place)


def _as_arrow(column: pd.Series) -> pa.Array:
    is_loose = column.dtype in (object, np.longdouble)
    if is_loose and (dtype := _MIXES.get(infer_dtype(column.dropna()))):
        with suppress(TypeError, ValueError):
            column = column.where(column.notna(), None).astype(dtype)
    return from_pandas(column)


def _kind(column: pd.Series) -> Kind:
    if column.dtype.kind == "c":
        raise InputError(f"column {column.name!r} is complex. Give real numbers.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "text"
    dtype = _as_arrow(column).type
    if (kind := "numbers" if pa.types.is_null(dtype) else kind_of(dtype)) != "text":
        return kind
    values = pd.Series(column.head(1000).dropna().astype(str).unique())
    if len(values) > MOST_ONE_HOT and pd.to_numeric(values, "coerce").notna().mean() > _MOSTLY:
        warnings.warn(
            f"column {column.name!r} is text, so it is taken as categories, but it looks like "
            "numbers. Convert it with pandas.to_numeric, or make its dtype 'category'.",
            stacklevel=2,
        )
    return "text"


def _numbers(column: pd.Series, in_fit: Held | None, duration_unit: int) -> Doubles:
    """A date is its days since 1970. Text is read as what the column held in `fit`."""
    if in_fit == "nothing":  # the model has learned nothing from it
        return np.full(len(column), np.nan)
    values = _as_arrow(column)
    found = kind_of(values.type)
    kind = in_fit or found
    try:
        if found == "text":
            values = _parsed(_filled(values), kind)
        elif found != kind and {found, kind} & _TIMES and values.null_count < len(values):
            raise ValueError(found)
        if kind_of(values.type) in _TIMES:
            values = count_time(values, DAY if kind == "dates" else duration_unit)
        return doubles(values.cast(pa.string()) if pa.types.is_decimal(values.type) else values)
    except (pa.ArrowException, ValueError) as error:
        held = kind if kind in _TIMES else "numbers"
        raise InputError(
            f"column {column.name!r} held {held} in fit, and now holds something else ({error}). "
            f"Convert it to {held}."
        ) from error


def _parsed(texts: pa.Array, kind: Kind) -> pa.Array:
    if kind == "durations":
        return pa.array(pd.to_timedelta(texts.to_pandas()))
    if kind == "dates":
        seconds = date_readings(texts)
        if (unclear := present(texts) & (seconds.min(axis=1) != seconds.max(axis=1))).any():
            raise ValueError(f"{texts.filter(unclear)[0].as_py()!r} is no date like 2024-01-31")
        return pa.array(seconds[:, 0] / DAY)
    if kind == "booleans":
        truths = [BOOLEANS.get(str(text).lower(), text) for text in texts.to_pylist()]
        return pa.array(truths, pa.float64())
    return texts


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
    copy: NDArray[np.int64] | None = None

    @property
    def chunk_sizes(self) -> list[int]:
        size, total = self.columns.chunk_rows, len(self.order)
        return [min(size, total - start) for start in range(0, total, size)]

    def labels(self) -> Rows:
        nothing: Any = np.empty((len(self.target), 0))
        return Rows(nothing, nothing, self.target, self.weight).take(self.order)

    def chunk(self, index: int) -> Rows:
        size = self.columns.chunk_rows
        which = self.order[index * size : (index + 1) * size]
        weight = None if self.weight is None else self.weight[which]
        group = None if self.group is None else self.group[which]
        rows = self.columns.read(self.matrix, which)
        copy = None if self.copy is None else self.copy[which]
        return replace(rows, target=self.target[which], weight=weight, group=group, copy=copy)

    def with_copies(self) -> Self:
        found = find_copies(lambda: (rows for _, rows in chunks(self)), len(self.order))
        if found is None:
            return self
        copy = np.zeros(len(self.target), np.int64)
        copy[self.order] = found
        return replace(self, copy=copy)

    def hold_out(self, seed: int) -> tuple[Self, Self]:
        """The rows to train on, and a tenth to stop on. With too few rows, both are the same."""
        order, classes = self.order, self.target if self.schema.classes else None
        if self.group is None:
            kept, held = hold_out_tenth(order, classes, self.copy)
            return replace(self, order=kept), replace(self, order=held if len(held) else kept)
        groups, counts = np.unique(group := self.group[order], return_counts=True)
        if len(groups) < 2:
            raise InputError(
                "groups has only one value, so no group can be held out to stop on. Give an "
                "eval_set, or leave groups out."
            )
        split = GroupSplit(groups, counts, [9, 1], seed)
        if classes is not None:
            split.stratify(self.schema.n_classes, [(group, classes[order])])
        is_held = split.assign(group) == 1
        return replace(self, order=order[~is_held]), replace(self, order=order[is_held])


def hold_out_tenth(
    order: NDArray[np.intp], classes: NDArray[np.float64] | None, copy: Integers | None = None
) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Split shuffled rows, keeping the classes' shares and each class's first row in training."""
    labels = np.zeros(len(order)) if classes is None else classes[order]
    by_class = np.argsort(labels, kind="stable")
    spare = by_class[1:][np.diff(labels[by_class]) == 0]
    held = np.zeros(len(order), bool)
    held[spare[::10]] = True
    if copy is not None:  # a set of copies goes whole
        held = np.where(copy[order] > 0, copy[order] % 10 == 5, held)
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
