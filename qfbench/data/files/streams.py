"""Bytes that pass once, in chunks: from a file or a host, through a decompressor."""

import bz2
import lzma
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from isal import isal_zlib

from qfbench.core.errors import InputError

CHUNK_BYTES = 1 << 20
GET_AGAIN = "Get the file again, or from another source."

_PACKED_CHUNK_BYTES = 256 << 10
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|meta|script|title|\?xml|!--)", re.IGNORECASE
)
_CODEC_FAULTS: Any = (isal_zlib.error, lzma.LZMAError, OSError)  # bz2 raises the last
_CODECS: dict[bytes, Callable[[], Any]] = {
    rb"\x1f\x8b": lambda: Inflater(isal_zlib.MAX_WBITS | 16),
    rb"BZh[1-9](1AY&SY|\x17rE8P\x90)": bz2.BZ2Decompressor,
    rb"\xfd7zXZ\x00": lzma.LZMADecompressor,
}


class BadFile(InputError):
    """A file is not what it should be. The message names it."""


def cut_short(place: str) -> BadFile:
    return BadFile(f"{place} is cut short: the archive ends too early. {GET_AGAIN}")


def corrupt(place: str, why: object) -> BadFile:
    return BadFile(f"{place} is damaged ({why}). {GET_AGAIN}")


def is_web_page(head: bytes) -> bool:
    return bool(_WEB_PAGE.match(head))


class Stream:
    """Chunks of bytes, which can also be read by count, looked ahead in, and put back."""

    def __init__(self, chunks: Iterable[bytes]) -> None:
        self._chunks = iter(chunks)
        self._ahead: list[bytes] = []  # the next chunk is last

    def __iter__(self) -> Iterator[bytes]:
        return iter(self.next_chunk, b"")

    def next_chunk(self, most: int | None = None) -> bytes:
        """Whatever is at hand, up to `most` bytes. Empty only at the end."""
        chunk = self._ahead.pop() if self._ahead else next(filter(None, self._chunks), b"")
        if most is None or len(chunk) <= most:
            return chunk
        self.unread(chunk[most:])
        return chunk[:most]

    def read(self, size: int) -> bytes:
        """`size` bytes, or fewer at the end."""
        pieces = []
        while size > 0 and (piece := self.next_chunk(size)):
            pieces.append(piece)
            size -= len(piece)
        return b"".join(pieces)

    def unread(self, chunk: bytes) -> None:
        if chunk:
            self._ahead.append(chunk)

    def peek(self, size: int) -> bytes:
        head = self.read(size)
        self.unread(head)
        return head

    def skip_rest(self) -> None:
        for _ in self:
            pass


def file_chunks(file: IO[bytes], size: int = _PACKED_CHUNK_BYTES) -> Iterator[bytes]:
    return iter(lambda: file.read(size), b"")


def limited(chunks: Iterable[bytes], most_bytes: int | None, place: str) -> Iterator[bytes]:
    total = 0
    for chunk in chunks:
        total += len(chunk)
        if most_bytes is not None and total > most_bytes:
            raise too_long(place, most_bytes)
        yield chunk


def too_long(place: str, most_bytes: int) -> BadFile:
    return BadFile(
        f"{place} runs past {most_bytes:,} bytes, far more than its card's rows need, and was "
        "stopped. Check that it is the right file; if it is, set `max_bytes` on the card."
    )


class Inflater:
    """Deflate's decompressor, with the interface of bz2's and lzma's. ISA-L's outruns zlib's."""

    def __init__(self, window_bits: int) -> None:
        self._zlib = isal_zlib.decompressobj(window_bits)
        self.needs_input = True

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = len(output) < max_length and not self._zlib.unconsumed_tail
        return output

    @property
    def eof(self) -> bool:
        return self._zlib.eof

    @property
    def unused_data(self) -> bytes:
        return self._zlib.unused_data


def codec_of(stream: Stream) -> Callable[[], Any] | None:
    """What makes a decompressor for a gz, bz2 or xz stream. Its first bytes decide."""
    head = stream.peek(10)
    return next((codec for magic, codec in _CODECS.items() if re.match(magic, head)), None)


def decompress_one(stream: Stream, decompressor: Any, place: str) -> Iterator[bytes]:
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
        except _CODEC_FAULTS as error:
            raise corrupt(place, error) from error
        yield chunk
    stream.unread(decompressor.unused_data)


def decompress(stream: Stream, codec: Callable[[], Any], place: str) -> Iterator[bytes]:
    """Decompress all of `stream`. Parallel compressors write many members, one after another."""
    yield from decompress_one(stream, codec(), place)
    for chunk in stream:
        if rest := chunk.lstrip(b"\0"):  # tapes and xz pad with zeros
            stream.unread(rest)
            yield from decompress_one(stream, codec(), place)
