"""gzip, bzip2, xz and Zstandard, told by their first bytes."""

import bz2
import lzma
import re
from collections.abc import Callable, Iterator
from functools import partial
from types import SimpleNamespace
from typing import Any

import pyarrow as pa
from isal import igzip_lib

from qfbench.data.files.streams import CHUNK_BYTES, BadFile, Stream, corrupt, cut_short, file_chunks

#: Decompresses a whole stream. The text names the file in a message.
Codec = Callable[[Stream, str], Iterator[bytes]]

_FAULTS: Any = (igzip_lib.IsalError, lzma.LZMAError, OSError)  # bz2 raises the last
_GzipDecompressor = partial(igzip_lib.IgzipDecompressor, igzip_lib.DECOMP_GZIP)  # outruns zlib


class TrailingJunk(BadFile):
    """Other bytes follow a whole bzip2 or xz stream. All that it held has been handed out."""


def _decompress(new_decompressor: Callable[[], Any], stream: Stream, place: str) -> Iterator[bytes]:
    """Parallel compressors write many sections, one after another. Tapes and xz pad with zeros."""
    magic = stream.peek(2)
    for chunk in stream:
        if rest := chunk.lstrip(b"\0"):
            stream.unread(rest)
            if new_decompressor is not _GzipDecompressor and not magic.startswith(stream.peek(2)):
                raise TrailingJunk(str(corrupt(place, "other bytes follow its end")))
            yield from _decompress_section(new_decompressor(), stream, place)


def _decompress_section(decompressor: Any, stream: Stream, place: str) -> Iterator[bytes]:
    """Decompress up to the end mark, and leave `stream` just after it.

    The standard library's file classes read 8 KB at a time, and lose what they had unpacked when
    they meet a cut. Here every byte before the cut arrives first.
    """
    while not decompressor.eof:
        packed = b""
        if decompressor.needs_input and not (packed := stream.next_chunk()):
            raise cut_short(place)
        try:
            chunk = decompressor.decompress(packed, CHUNK_BYTES)
        except _FAULTS as error:
            raise corrupt(place, error) from error
        yield chunk
    stream.unread(decompressor.unused_data)


def _zstandard(stream: Stream, place: str) -> Iterator[bytes]:
    file = pa.PythonFile(SimpleNamespace(read=stream.read, close=lambda: None, closed=False), "r")
    try:
        yield from file_chunks(pa.CompressedInputStream(file, "zstd"))
    except OSError as error:
        if error.errno:  # the disk's, not Arrow's
            raise
        raise cut_short(place) if "Truncated" in str(error) else corrupt(place, error) from error


_CODECS: dict[bytes, Codec] = {
    rb"\x1f\x8b": partial(_decompress, _GzipDecompressor),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": partial(_decompress, bz2.BZ2Decompressor),
    rb"\xfd7zXZ\x00": partial(_decompress, lzma.LZMADecompressor),
    rb"\x28\xb5\x2f\xfd": _zstandard,
}


def codec_of(head: bytes) -> Codec | None:
    """The codec of a file that begins with `head`, if it is compressed."""
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)
