"""A wide Parquet file whose row groups can be written and read without holding its footer.

A footer describes every column of every row group: for Epsilon, over 100 MB once it is parsed. So
each row group is written as a whole small Parquet file, a segment, and the segments are laid end to
end. qfbench opens one at a time. For every other reader, one ordinary footer at the end describes
them all, and makes the lot one Parquet file; the format allows unused bytes between row groups.

PyArrow cannot join footers without loading them, so that is done here, on their Thrift bytes.
"""

import io
import shutil
from collections import defaultdict
from typing import IO, Any

import pyarrow as pa

_MAGIC = b"PAR1"
# Types of Thrift's compact protocol.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _, _STRUCT = range(1, 13)
# The fields that differ in a joined footer, by their ids in parquet.thrift; 0 names a whole field.
_PAGE_OFFSETS = {9: {0: "offset"}, 11: {0: "offset"}}  # ColumnMetaData: data, dictionary
_ROW_GROUP = {1: {3: _PAGE_OFFSETS}, 5: {0: "offset"}, 7: {0: "ordinal"}}
_FOOTER = {3: {0: "rows"}, 4: {0: "groups", **_ROW_GROUP}}

Spans = dict[str, list[tuple[int, int]]]


class Segment(io.RawIOBase):
    """Bytes `start` to `end` of a file, as a file."""

    def __init__(self, file: pa.NativeFile, start: int, end: int) -> None:
        self._file, self._start, self._size, self._at = file, start, end - start, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._at = (0, self._at, self._size)[whence] + offset
        return self._at

    def read(self, size: int = -1) -> bytes:
        left = self._size - self._at
        data = self._file.read_at(left if size < 0 else min(size, left), self._start + self._at)
        self._at += len(data)
        return data


class JoinedFooter:
    """Gathers the footers of segments, in `scratch`, and writes the one that stands for all."""

    def __init__(self, scratch: IO[bytes]) -> None:
        self._groups, self._n_groups = scratch, 0
        self._frame = (b"", b"", b"")  # before the row count, between it and the groups, after

    def add(self, file: IO[bytes], start: int) -> None:
        """Note the segment of one row group that runs from `start` to the file's position."""
        file.seek(-4 - len(_MAGIC), io.SEEK_CUR)
        size = int.from_bytes(file.read(4), "little")
        file.seek(-4 - size, io.SEEK_CUR)
        footer = file.read(size)
        file.seek(0, io.SEEK_END)
        spans: Spans = defaultdict(list)
        _skip_struct(footer, 0, _FOOTER, spans)
        (rows,), (groups,) = spans["rows"], spans["groups"]
        self._frame = footer[: rows[0]], footer[rows[1] : groups[0]], footer[groups[1] :]
        shifts = [(span, start) for span in spans["offset"]]
        shifts += [(span, min(self._n_groups, 2**15 - 1)) for span in spans["ordinal"]]
        at = groups[0] + 1  # past the header of a list of one
        for (first, end), shift in sorted(shifts):
            shifted = _read_varint(footer, first)[0] + 2 * shift  # zigzag doubles what is positive
            self._groups.write(footer[at:first] + _varint(shifted))
            at = end
        self._groups.write(footer[at : groups[1]])
        self._n_groups += 1

    def write(self, file: IO[bytes], n_rows: int) -> None:
        start, (before, between, after) = file.tell(), self._frame
        long_list = bytes([0xF0 | _STRUCT]) + _varint(self._n_groups)
        header = bytes([self._n_groups << 4 | _STRUCT]) if self._n_groups < 15 else long_list
        file.write(before + _varint(2 * n_rows) + between + header)
        self._groups.seek(0)
        shutil.copyfileobj(self._groups, file)
        file.write(after)
        file.write((file.tell() - start).to_bytes(4, "little") + _MAGIC)


def _varint(number: int) -> bytes:
    digits = bytearray()
    while number >= 0x80:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*digits, number])


def _read_varint(data: bytes, at: int) -> tuple[int, int]:
    """The number, and where it ends."""
    number = shift = 0
    while data[at] & 0x80:
        number |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


def _skip_struct(data: bytes, at: int, wanted: dict[int, Any], spans: Spans) -> int:
    """Where the struct at `at` ends. The spans of its `wanted` fields are added to `spans`."""
    field = 0
    while header := data[at]:
        at, field = at + 1, field + (header >> 4)
        if header < 0x10:  # the id is given whole, not as a step
            doubled, at = _read_varint(data, at)
            field = doubled >> 1
        if header & 0xF not in (_TRUE, _FALSE):  # those are all in their header
            inner = wanted.get(field, {})
            start, at = at, _skip(data, at, header & 0xF, inner, spans)
            if 0 in inner:
                spans[inner[0]].append((start, at))
    return at + 1


def _skip(data: bytes, at: int, kind: int, wanted: dict[int, Any], spans: Spans) -> int:
    if _I16 <= kind <= _I64:
        while data[at] & 0x80:
            at += 1
        return at + 1
    if kind == _STRUCT:
        return _skip_struct(data, at, wanted, spans)
    if kind == _BINARY:
        return sum(_read_varint(data, at))
    if kind in (_LIST, _SET):
        size, kind, at = data[at] >> 4, data[at] & 0xF, at + 1
        if size == 15:
            size, at = _read_varint(data, at)
        for _ in range(size):
            at = _skip(data, at, kind, wanted, spans)
        return at
    return at + {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8}[kind]
