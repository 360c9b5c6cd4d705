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

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import DTypeLike, NDArray
from pyarrow import types

from qfbench.core.table import MISSING, Doubles

# MERGED arrays:
# NumPy views of Arrow arrays, and back. PyArrow's own conversions import pandas.


def to_numpy(array: pa.Array | pa.ChunkedArray, dtype: DTypeLike) -> NDArray[Any]:
    """The values of an array of `dtype` that has no nulls."""
    if len(array) == 0:
        return np.empty(0, dtype)
    array = one_array(array)
    width = np.dtype(dtype).itemsize
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * width)


def to_floats(array: pa.Array | pa.ChunkedArray, dtype: DTypeLike) -> NDArray[Any]:
    """The values of an array of `dtype`, with NaN for its nulls."""
    if not array.null_count:
        return to_numpy(array, dtype)
    return np.where(
        to_numpy(array.is_null().cast(pa.uint8()), np.uint8), np.nan, to_numpy(array, dtype)
    )


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """An array of numbers, from one dimension of NumPy's."""
    values = np.ascontiguousarray(values)
    kind = pa.from_numpy_dtype(values.dtype)
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])


def one_array(array: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


def decoded(array: pa.Array) -> pa.Array:
    """The values themselves, if they are codes into a dictionary."""
    return array.dictionary_decode() if pa.types.is_dictionary(array.type) else array


# MERGED keys:
# Categories as 64-bit keys: a hash of their text, so that reading them needs no vocabulary.
#
# Saved models hold these keys. That makes the hash part of the format, which is why it is written
# here and not borrowed from a library that is free to change it.

_FNV_OFFSET = np.uint64(0xCBF29CE484222325)
_FNV_PRIME = np.uint64(0x100000001B3)
_FEW_TEXTS = 16


def category_keys(texts: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> NDArray[np.uint64]:
    """FNV-1a of each text's UTF-8 bytes, and `MISSING` for a null."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    elif not isinstance(texts, pa.Array):
        texts = pa.array(list(texts), pa.large_string())
    array = texts.cast(pa.large_string())
    if len(array) == 0:
        return np.empty(0, np.uint64)
    validity, offset_buffer, byte_buffer = array.buffers()
    span = slice(array.offset, array.offset + len(array))
    offsets = np.frombuffer(offset_buffer, np.int64)
    keys = _fnv1a(np.frombuffer(byte_buffer or b"", np.uint8), offsets[span], offsets[1:][span])
    keys[keys == MISSING] = 1
    if array.null_count:
        present = np.unpackbits(np.frombuffer(validity, np.uint8), bitorder="little")[span]
        keys[present == 0] = MISSING
    return keys


def _fnv1a(
    data: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.uint64]:
    """Hash all texts at once, a byte position at a time. The longest are sorted to the front."""
    minus_lengths = starts - ends
    narrow = minus_lengths.astype(np.min_scalar_type(minus_lengths.min()))  # for a radix sort
    order = np.argsort(narrow, kind="stable")
    starts, minus_lengths = starts[order], minus_lengths[order]
    hashes = np.full(len(order), _FNV_OFFSET)
    n_together = -int(minus_lengths[_FEW_TEXTS]) if len(order) > _FEW_TEXTS else 0
    for position in range(n_together):
        unfinished = hashes[: np.searchsorted(minus_lengths, -position)]
        unfinished ^= data[starts[: len(unfinished)] + position]
        unfinished *= _FNV_PRIME
    for text in range(min(len(order), _FEW_TEXTS)):  # for the few longest, NumPy's calls cost more
        value, prime = int(hashes[text]), int(_FNV_PRIME)
        for byte in data[starts[text] + n_together : starts[text] - minus_lengths[text]].tobytes():
            value = (value ^ byte) * prime & 0xFFFF_FFFF_FFFF_FFFF
        hashes[text] = value
    keys = np.empty_like(hashes)
    keys[order] = hashes
    return keys


# MERGED offsets:
# Keeping distinct numbers distinct in float32, which has about seven digits.

_MOST_MERGED = 0.01  # of a column's distinct values; measured ones merge now and then by chance
_ROUNDING = 1e-14  # relative; 0.1 + 0.2 and 0.3 are one value
_SAMPLE_VALUES, _LEAST_ROWS, _MOST_ROWS = 1 << 20, 256, 8192


class Offset(NamedTuple):
    value: float  # to subtract from the column: 0 unless that keeps values apart
    still_merges: bool


def sample_rows(n_columns: int) -> int:
    """How many first rows to judge by, and at most as many again from all over the table."""
    return min(max(_SAMPLE_VALUES // max(1, n_columns), _LEAST_ROWS), _MOST_ROWS)


def offset_for(sample: Doubles) -> Offset:
    values = np.unique(sample[np.abs(sample) < np.finfo(np.float32).max / 2])
    gaps = np.diff(values, prepend=-np.inf)
    values = values[(gaps >= 1) | (gaps > _ROUNDING * np.abs(values))]
    if len(values) < 2 or (merged := _merged_share(values)) <= _MOST_MERGED:
        return Offset(0.0, False)
    middle = float(values[len(values) // 2])
    if (left := _merged_share(values - middle)) < merged / 2:
        return Offset(middle, left > _MOST_MERGED)
    return Offset(0.0, True)


def merging_warning(column: object) -> str:
    return (
        f"column {column!r} has distinct numbers that float32 merges, as it has about seven "
        "digits. If the last digits matter, give them a column of their own, or read it as "
        "categories."
    )


def _merged_share(values: Doubles) -> float:
    return float(np.mean(np.diff(values.astype(np.float32)) == 0))


# MERGED column_types:
# (its docstring heads the file)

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
