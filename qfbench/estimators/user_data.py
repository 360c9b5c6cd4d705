"""A caller's array or data frame as a `Table`. Only one chunk of it is ever copied at a time."""

import warnings
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray
from pandas.api.types import infer_dtype
from sklearn.utils import check_array

from qfbench.core.errors import InputError
from qfbench.features.categories import MOST_ONE_HOT
from qfbench.task.column_types import DAY, category_text, count_time, kind_of
from qfbench.task.keys import category_keys
from qfbench.task.table import Floats, Rows, Schema

_CHUNK_VALUES = 1 << 21
_MOSTLY = 0.9


def as_matrix(data: Any, estimator: Any) -> Any:
    """A data frame, a numeric array or a CSR matrix, without a copy if it is one already."""
    if hasattr(data, "to_pandas"):
        data = data.to_pandas()
    if isinstance(data, np.ndarray) and data.ndim == 2 and data.dtype.kind in "OU":
        has_text = any(isinstance(value, str) for value in data.flat)
        data = pd.DataFrame(data) if has_text else data
    if not isinstance(data, pd.DataFrame):
        return check_array(
            data, "csr", ensure_all_finite=False, estimator=estimator, input_name="X"
        )
    if 0 in data.shape:
        raise InputError(f"X has the shape {data.shape}. Give at least one row and one column.")
    return data


@dataclass(frozen=True)
class ColumnPlaces:
    """The places of the numeric and of the categorical columns."""

    numeric: list[int]
    categorical: list[int]

    @classmethod
    def of(cls, matrix: Any) -> Self:
        places = range(matrix.shape[1])
        if not isinstance(matrix, pd.DataFrame):
            return cls(list(places), [])
        numbers = [_holds_numbers(matrix.iloc[:, place]) for place in places]
        return cls([i for i in places if numbers[i]], [i for i in places if not numbers[i]])

    @property
    def chunk_rows(self) -> int:
        return max(1024, _CHUNK_VALUES // (len(self.numeric) + 8 * len(self.categorical)))

    def read(self, matrix: Any, rows: slice | NDArray[np.intp]) -> Rows:
        part = matrix.iloc[rows] if isinstance(matrix, pd.DataFrame) else matrix[rows]
        part = part.toarray() if scipy.sparse.issparse(part) else part
        keys = np.empty((len(part), len(self.categorical)), np.uint64)
        with np.errstate(over="ignore"):  # past float32, a value is infinite, which is fine
            if isinstance(part, np.ndarray) and not self.categorical:
                return Rows(np.ascontiguousarray(part, np.float32), keys)
            frame = pd.DataFrame(part)
            numeric = np.empty((len(frame), len(self.numeric)), np.float32)
            for i, place in enumerate(self.numeric):
                numeric[:, i] = _numbers(frame.iloc[:, place])
        for i, place in enumerate(self.categorical):
            codes, values = pd.factorize(frame.iloc[:, place])
            # A missing value has the code -1, which picks the None at the end.
            keys[:, i] = category_keys([*map(category_text, values), None])[codes]
        return Rows(numeric, keys)


@dataclass(frozen=True)
class UserTable:
    """The rows `order` of a matrix, in that order."""

    schema: Schema
    matrix: Any
    columns: ColumnPlaces
    order: NDArray[np.intp]
    target: NDArray[np.float64]
    weight: NDArray[np.float64] | None = None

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


def _holds_numbers(column: pd.Series) -> bool:
    if column.dtype.kind == "c":
        raise InputError(f"column {column.name!r} is complex. Give real numbers.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        return False
    if kind_of(infer_dtype(column)) != "text":
        return True
    values = pd.Series(column.head(1000).dropna().astype(str).unique())
    if len(values) > MOST_ONE_HOT and pd.to_numeric(values, "coerce").notna().mean() > _MOSTLY:
        warnings.warn(
            f"column {column.name!r} is text, so it is taken as categories, but it looks like "
            "numbers. Convert it with pandas.to_numeric, or make its dtype 'category'.",
            stacklevel=2,
        )
    return False


def _numbers(column: pd.Series) -> Floats:
    kind = kind_of(infer_dtype(column))
    if kind in ("dates", "durations"):
        times = pd.to_datetime(column, utc=True) if kind == "dates" else pd.to_timedelta(column)
        return np.asarray(count_time(pa.array(times), DAY), np.float32)
    try:
        numbers: Floats = column.to_numpy(np.float32, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"column {column.name!r} held numbers in fit, and now holds something else ({error}). "
            "Convert it to numbers."
        ) from error
    return numbers
