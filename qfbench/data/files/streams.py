"""Bytes that pass once, in chunks, and the errors of a file that is not what it should be."""

import re
from collections.abc import Iterable, Iterator
from typing import IO

from qfbench.core.errors import InputError

CHUNK_BYTES = 1 << 20
GET_AGAIN = "Get the file again, or from another source."

_FILE_CHUNK_BYTES = 256 << 10
_WEB_PAGE = re.compile(
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|meta|script|title|\?xml|!--)", re.IGNORECASE
)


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


def file_chunks(file: IO[bytes], size: int = _FILE_CHUNK_BYTES) -> Iterator[bytes]:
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
