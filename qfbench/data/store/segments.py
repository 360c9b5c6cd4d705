"""A wide Parquet file whose row groups can be written and read without holding its footer.

A footer describes every column of every row group, and PyArrow holds all of it. At 2,000 columns,
going from 40,000 to 400,000 rows raises the peak of plain PyArrow from about 160 MB to 470 MB, both
in writing and in reading, even without statistics and dictionaries; this module stays under 135 MB.
A list column would hide the features from other tools, and a folder of files would break every
reader that opens a split as one file.

So each row group is written as a whole small Parquet file, a segment, and the segments are laid end
to end. qfbench opens one at a time. For every other reader, one ordinary footer at the end lists
them all; the format allows unused bytes between row groups. PyArrow cannot move a row group's
offsets, so the footers are joined here, on their Thrift bytes.
"""

import io
import shutil
from typing import IO, Any

import pyarrow as pa

_MAGIC = b"PAR1"
# The types of Thrift's compact protocol. A field's header has its type in the low four bits, and
# in the high four the step from the id of the field before.
_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _, _STRUCT = range(1, 13)
_NEXT_FIELD = 0x10
_LONG_LIST = 15  # in place of a list's length, which then follows as a number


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
    """Gathers the row groups of the segments' footers in `scratch`, and writes one footer of all.

    A footer's fields are the version, the schema, the number of rows, the row groups, and others.
    """

    def __init__(self, scratch: IO[bytes]) -> None:
        self._row_groups, self._n_groups = scratch, 0
        self._before_rows = self._after_groups = b""  # these are the same in every segment

    def add(self, file: IO[bytes], start: int) -> None:
        """Note the segment of one row group that runs from `start` to the file's end."""
        file.seek(-4 - len(_MAGIC), io.SEEK_END)
        size = int.from_bytes(file.read(4), "little")
        file.seek(-4 - size, io.SEEK_CUR)
        footer = file.read(size)
        file.seek(0, io.SEEK_END)

        # The ids are those of parquet.thrift.
        pages = {9: start, 11: start}  # data_page_offset, dictionary_page_offset
        ordinal = min(self._n_groups, 2**15 - 1)
        shifts = {1: {3: pages}, 5: start, 7: ordinal}  # columns.meta_data, file_offset, ordinal
        found: list[tuple[int, int]] = []
        version_end = _skip(footer, 1, _I32, None, found)
        rows_start = _skip(footer, version_end + 1, _LIST, None, found) + 1
        at = _skip(footer, rows_start, _I64, None, found) + 2  # past a field's and a list's header
        group_end = _skip(footer, at, _STRUCT, shifts, found)
        for position, shift in found:
            doubled, end = _read_varint(footer, position)  # Thrift doubles what is not negative
            self._row_groups.write(footer[at:position] + _varint(doubled + 2 * shift))
            at = end
        self._row_groups.write(footer[at:group_end])
        self._before_rows, self._after_groups = footer[:rows_start], footer[group_end:]
        self._n_groups += 1

    def write(self, file: IO[bytes], n_rows: int) -> None:
        start = file.tell()
        file.write(self._before_rows + _varint(2 * n_rows))
        file.write(bytes([_NEXT_FIELD | _LIST, min(self._n_groups, _LONG_LIST) << 4 | _STRUCT]))
        if self._n_groups >= _LONG_LIST:
            file.write(_varint(self._n_groups))
        self._row_groups.seek(0)
        shutil.copyfileobj(self._row_groups, file)
        file.write(self._after_groups)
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


def _skip(data: bytes, at: int, kind: int, shifts: Any, found: list[tuple[int, int]]) -> int:
    """Where the value at `at` ends. `found` gains the position and shift of each integer to move.

    `shifts` is what to add to an integer, or for a struct the `shifts` of its fields by their ids.
    """
    if _I16 <= kind <= _I64:
        if shifts:
            found.append((at, shifts))
        while data[at] & 0x80:
            at += 1
        return at + 1
    if kind == _STRUCT:
        field = 0
        while header := data[at]:
            at, field = at + 1, field + (header >> 4)
            if header < _NEXT_FIELD:  # the id follows, in place of a step
                doubled, at = _read_varint(data, at)
                field = doubled >> 1
            if header & 0xF not in (_TRUE, _FALSE):  # the header is all there is of those
                at = _skip(data, at, header & 0xF, shifts and shifts.get(field), found)
        return at + 1
    if kind in (_LIST, _SET):
        length, kind, at = data[at] >> 4, data[at] & 0xF, at + 1
        if length == _LONG_LIST:
            length, at = _read_varint(data, at)
        for _ in range(length):
            at = _skip(data, at, kind, shifts, found)
        return at
    if kind == _BINARY:
        length, at = _read_varint(data, at)
        return at + length
    return at + (8 if kind == _DOUBLE else 1)
