"""Reading a zip from its start, without the directory at its end, which `zipfile` needs.

It lets a sample stop its transfer early, also from a host that ignores Range.
"""

import struct
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

from qfbench.data.files.streams import (
    BadFile,
    Inflater,
    Stream,
    corrupt,
    cut_short,
    decompress_one,
)

MAGIC = b"PK\x03\x04"

_HEADER = struct.Struct("<4sHHHHHIIIHH")
_DESCRIPTOR_MAGIC, _DIRECTORY_MAGIC, _END_MAGIC = b"PK\x07\x08", b"PK\x01\x02", b"PK\x05\x06"
_END_BYTES, _MOST_COMMENT_BYTES = 22, 0xFFFF
_ENCRYPTED, _SIZES_FOLLOW = 0x1, 0x8
_ZIP64_FIELD, _SEE_ZIP64 = 0x1, 0xFFFFFFFF


class NeedsWholeFile(BadFile):
    """This zip can only be read by way of its directory."""


@dataclass(frozen=True)
class _Entry:
    name: str
    deflated: bool
    crc: int | None  # None when it follows the data
    packed_bytes: int
    zip64: bool


def zip_entries(stream: Stream, place: str) -> Iterator[tuple[str, Stream]]:
    """The name and content of each entry. What the caller leaves unread is skipped."""
    while stream.peek(4) == MAGIC:
        entry = _read_header(stream, place)
        content = Stream(_content(stream, entry, place))
        yield entry.name, content
        content.skip_rest()
    if stream.peek(4) != _DIRECTORY_MAGIC and len(stream.peek(4)) == 4:
        raise corrupt(place, "an entry is followed by neither another nor the directory")
    tail = b""
    for chunk in stream:
        tail = (tail + chunk)[-_END_BYTES - _MOST_COMMENT_BYTES :]
    if not 0 <= tail.rfind(_END_MAGIC) <= len(tail) - _END_BYTES:
        raise cut_short(place)


def _exactly(stream: Stream, size: int, place: str) -> bytes:
    if len(data := stream.read(size)) < size:
        raise cut_short(place)
    return data


def _read_header(stream: Stream, place: str) -> _Entry:
    fields = _HEADER.unpack(_exactly(stream, _HEADER.size, place))
    _, _, flags, method, _, _, crc, packed_bytes, _, name_bytes, extra_bytes = fields
    name = _exactly(stream, name_bytes, place).decode(errors="replace")
    zip64 = _extra_field(_exactly(stream, extra_bytes, place), _ZIP64_FIELD)
    if packed_bytes == _SEE_ZIP64 and zip64:
        packed_bytes = int.from_bytes(zip64[8:16], "little")
    deflated, sizes_follow = method == zipfile.ZIP_DEFLATED, bool(flags & _SIZES_FOLLOW)
    has_known_end = deflated or (method == zipfile.ZIP_STORED and not sizes_follow)
    if flags & _ENCRYPTED or not has_known_end:
        raise NeedsWholeFile(
            f"{place} is a zip that cannot be read as a stream. Unpack it, and pass what it holds "
            "with --from."
        )
    return _Entry(name, deflated, None if sizes_follow else crc, packed_bytes, zip64 is not None)


def _extra_field(extra: bytes, wanted: int) -> bytes | None:
    while len(extra) >= 4:
        kind, size = struct.unpack_from("<HH", extra)
        if kind == wanted:
            return extra[4 : 4 + size]
        extra = extra[4 + size :]
    return None


def _content(stream: Stream, entry: _Entry, place: str) -> Iterator[bytes]:
    if entry.deflated:
        chunks = decompress_one(stream, Inflater(-zlib.MAX_WBITS), place)
    else:
        chunks = _stored(stream, entry.packed_bytes, place)
    crc = size = 0
    for chunk in chunks:
        crc, size = zlib.crc32(chunk, crc), size + len(chunk)
        yield chunk
    expected = entry.crc
    if expected is None:
        if stream.peek(4) == _DESCRIPTOR_MAGIC:  # writers may leave it out
            stream.read(4)
        wide = entry.zip64 or size >= _SEE_ZIP64
        expected = int.from_bytes(_exactly(stream, 20 if wide else 12, place)[:4], "little")
    if crc != expected:
        raise corrupt(place, f"wrong CRC for {entry.name}")


def _stored(stream: Stream, size: int, place: str) -> Iterator[bytes]:
    while size:
        if not (chunk := stream.next_chunk(size)):
            raise cut_short(place)
        size -= len(chunk)
        yield chunk
