"""Arrow columns as models take them, by one set of rules for `import` and for the estimators.

- A column that comes with a type, from Parquet, Feather or a data frame, has one of five kinds.
- A category becomes a 64-bit hash of its text, so that reading it needs no vocabulary.
- Numbers that float32 would merge, with its seven digits, are kept apart by an offset.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray
from pyarrow import types

from qfbench.core.table import MISSING, Doubles

Kind = Literal["numbers", "booleans", "dates", "durations", "text"]
SECOND, DAY = 1, 86_400

_TICKS_PER_SECOND = {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}
_FNV_OFFSET, _FNV_PRIME = 0xCBF29CE484222325, 0x100000001B3
_FEW_TEXTS = 16
_MOST_MERGED = 0.01  # of a column's distinct values; measured ones merge now and then by chance
_ROUNDING = 1e-14  # relative; 0.1 + 0.2 and 0.3 are one value
_SAMPLE_VALUES, _LEAST_ROWS, _MOST_ROWS = 1 << 20, 256, 8192


def kind_of(dtype: pa.DataType) -> Kind:
    if types.is_date(dtype) or types.is_timestamp(dtype):
        return "dates"
    if types.is_integer(dtype) or types.is_floating(dtype) or types.is_decimal(dtype):
        return "numbers"
    if types.is_duration(dtype):
        return "durations"
    return "booleans" if types.is_boolean(dtype) else "text"


def to_cells(values: pa.Array) -> pa.Array | None:
    """A column as numbers, as dates or as text; None for lists, structures and bytes."""
    dtype, kind = values.type, kind_of(values.type)
    if kind == "durations":
        return count_time(values, SECOND)
    if types.is_decimal(dtype):  # by way of its digits, as in a CSV; whole ones may be ids
        digits = values.cast(pa.string())
        return digits.cast(pa.float64()) if dtype.scale > 0 else digits
    if types.is_timestamp(dtype):
        return values.cast(pa.timestamp("us", "UTC" if dtype.tz else None), safe=False)
    if kind in ("numbers", "dates"):
        return values.cast(pa.float32()) if types.is_float16(dtype) else values
    if isinstance(dtype, pa.BaseExtensionType) and dtype.extension_name == "arrow.uuid":
        return pa.array([value and str(value) for value in values.to_pylist()], pa.string())
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        return None


def count_time(values: pa.Array, unit: int) -> pa.Array:
    """Durations, or the time since 1970 in UTC, in a unit such as `DAY`."""
    if types.is_date(values.type):
        values = values.cast(pa.timestamp("ms"))
    ticks = values.cast(pa.int64()).cast(pa.float64(), safe=False)
    from pyarrow import compute  # a run on numeric columns does without its 7 MB

    return compute.divide(ticks, _TICKS_PER_SECOND[values.type.unit] * unit)


def from_pandas(column: Any) -> pa.Array:
    """A data frame's column with the type that Parquet would give it. A mixed one becomes text."""
    for as_objects in (False, True):  # Arrow takes a sparse column only as objects
        with suppress(pa.ArrowException, TypeError, OverflowError):
            values = pa.array(column.astype(object) if as_objects else column, from_pandas=True)
            return decoded(one_array(values))
    import pandas as pd  # the caller has it, but a run does without

    texts = pd.Series(column, dtype=object).map(str, na_action="ignore")
    return one_array(pa.array(texts, pa.string(), from_pandas=True))


def category_keys(texts: pa.Array | pa.ChunkedArray | Sequence[str | None]) -> NDArray[np.uint64]:
    """FNV-1a of each text's UTF-8 bytes, and `MISSING` for a null.

    Saved models hold these keys, so the hash is not left to a library that is free to change it.
    """
    if not isinstance(texts, pa.Array | pa.ChunkedArray):
        texts = pa.array(list(texts), pa.large_string())
    array = one_array(texts)
    if array.null_count == len(array):
        return np.full(len(array), MISSING)
    if types.is_dictionary(array.type):  # each text is hashed once
        codes = to_numpy(array.indices.cast(pa.int32()), np.int32)
        keys = category_keys(array.dictionary).take(codes, mode="clip")
    else:
        array = array.cast(pa.large_string())
        span = slice(array.offset, array.offset + len(array))
        _, offset_buffer, byte_buffer = array.buffers()
        offsets = np.frombuffer(offset_buffer, np.int64)
        keys = _fnv1a(np.frombuffer(byte_buffer or b"", np.uint8), offsets[span], offsets[1:][span])
        keys[keys == MISSING] = 1
    if array.null_count:
        present = np.unpackbits(np.frombuffer(array.buffers()[0], np.uint8), bitorder="little")
        keys *= present[array.offset :][: len(array)]  # `MISSING` is 0
    return keys


def category_key(text: str | None) -> int:
    """As `category_keys`, for one text."""
    return int(MISSING) if text is None else _hashed(text.encode(), _FNV_OFFSET) or 1


def _hashed(data: bytes, value: int) -> int:
    for byte in data:
        value = (value ^ byte) * _FNV_PRIME & 0xFFFF_FFFF_FFFF_FFFF
    return value


def _fnv1a(
    data: NDArray[np.uint8], starts: NDArray[np.int64], ends: NDArray[np.int64]
) -> NDArray[np.uint64]:
    """Hash all texts at once, a byte position at a time. The longest are sorted to the front."""
    minus_lengths = starts - ends
    narrow = minus_lengths.astype(np.min_scalar_type(minus_lengths.min()))  # for a radix sort
    order = np.argsort(narrow, kind="stable")
    starts, minus_lengths = starts[order], minus_lengths[order]
    hashes = np.full(len(order), _FNV_OFFSET, np.uint64)
    n_together = -int(minus_lengths[_FEW_TEXTS]) if len(order) > _FEW_TEXTS else 0
    for position in range(n_together):
        unfinished = hashes[: np.searchsorted(minus_lengths, -position)]
        unfinished ^= data[starts[: len(unfinished)] + position]
        unfinished *= np.uint64(_FNV_PRIME)
    for text in range(min(len(order), _FEW_TEXTS)):  # for the few longest, NumPy's calls cost more
        rest = data[starts[text] + n_together : starts[text] - minus_lengths[text]]
        hashes[text] = _hashed(rest.tobytes(), int(hashes[text]))
    keys = np.empty_like(hashes)
    keys[order] = hashes
    return keys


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


def to_numpy(array: pa.Array | pa.ChunkedArray, dtype: DTypeLike) -> NDArray[Any]:
    """A view of an array of `dtype` without nulls. PyArrow's own conversions import pandas."""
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
