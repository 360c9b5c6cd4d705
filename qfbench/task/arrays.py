"""NumPy views of Arrow arrays, and back. PyArrow's own conversions import pandas."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray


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
