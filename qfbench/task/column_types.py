"""The one rule for columns that come with a type: those of Parquet, Feather and data frames.

`import` and the estimators both follow it. A column of numbers, booleans, dates or durations is
numeric. Any other holds text, and so does a data frame's column of categories.

The two differ in what saved models and stored data sets depend on, so this cannot be unified:

- `import` counts a duration in seconds, and the estimators count it in days.
- `import` must give one data set however a table is saved. So it takes booleans, dates and text
  through `to_cells`, and reads them as the cells of a text file: " 1.5" is a number, "N/A" is
  missing, and a date makes several features. To the estimators a date is one number, and each
  text is a category as it stands, spelt by `category_text`.
"""

from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

Kind = Literal["numbers", "booleans", "dates", "durations", "text"]

#: For each kind but text: the tests of an Arrow type, and the names that pandas' `infer_dtype` has.
_KINDS: dict[Kind, tuple[list[Any], list[str]]] = {
    "numbers": (
        [types.is_integer, types.is_floating, types.is_decimal],
        ["integer", "floating", "mixed-integer-float", "decimal", "empty"],
    ),
    "booleans": ([types.is_boolean], ["boolean"]),
    "dates": ([types.is_date, types.is_timestamp], ["date", "datetime", "datetime64"]),
    "durations": ([types.is_duration], ["timedelta", "timedelta64"]),
}
_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
SECOND, DAY = 1, 86_400


def kind_of(column_type: pa.DataType | str) -> Kind:
    """The kind of an Arrow type, or of a data frame's column, given its `infer_dtype`."""
    for kind, (tests, names) in _KINDS.items():
        if isinstance(column_type, str):
            if column_type in names:
                return kind
        elif any(test(column_type) for test in tests):
            return kind
    return "text"


def to_cells(values: pa.Array) -> pa.Array | None:
    """A column as numbers or as a text file holds it; None for lists, structures and bytes."""
    dtype = values.type
    if types.is_string(dtype):
        return values
    kind = kind_of(dtype)
    if kind == "durations":
        return count_time(values, SECOND)
    if types.is_decimal(dtype):  # by way of its digits, as in a CSV; whole ones may be ids
        digits = values.cast(pa.string())
        return digits.cast(pa.float64()) if dtype.scale > 0 else digits
    if kind == "numbers":
        return values.cast(pa.float32()) if types.is_float16(dtype) else values
    if types.is_timestamp(dtype):  # dropping the zone leaves UTC
        values = values.cast(pa.timestamp(dtype.unit)).cast(pa.timestamp("us"), safe=False)
    if isinstance(dtype, pa.BaseExtensionType) and dtype.extension_name == "arrow.uuid":
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        return None


def count_time(values: pa.Array, unit: int) -> pa.Array:
    """Durations, or the time from 1970 to each timestamp, in a unit such as `DAY`.

    A timestamp without a zone is taken to be in UTC.
    """
    ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
    return pc.divide(ticks, _TICKS_PER_SECOND[values.type.unit] * unit)


def category_text(value: Any) -> str:
    """1 and 1.0 are one category, as one missing value turns a column of integers into floats."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return str(int(value)) if is_whole else str(value)
