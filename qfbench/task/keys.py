"""Categories as 64-bit keys: a hash of their text, so that reading them needs no vocabulary.

Saved models hold these keys. That makes the hash part of the format, which is why it is written
here and not borrowed from a library that is free to change it.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.task.table import MISSING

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
