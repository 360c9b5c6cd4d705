"""Cutting text into pieces of whole lines, and finding the line that a parser refused."""

import codecs
from collections.abc import Callable, Generator, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import QfbenchError
from qfbench.data.files.streams import BadFile, Stream

T = TypeVar("T")

PIECE_BYTES = 512 << 10  # small enough that a parser's scratch arrays stay in the cache
MOST_LINE_BYTES = 16 << 20

_CURE = "Correct that line, or get the file again."
_FIRST_LINE_CURE = (
    "The file must be laid out as its card says. For a table of your own, use `qfbench import`."
)


class Malformed(Exception):
    """Some line of a text cannot be read. For a text of one line, the message says why."""


@dataclass(frozen=True)
class Lines:
    """Whole lines, each with its line feed."""

    text: bytes
    ends: NDArray[np.intp]  # the offset just after each line
    first_number: int

    @classmethod
    def of(cls, text: bytes, first_number: int = 1) -> "Lines":
        return cls(text, np.flatnonzero(_line_feeds(text)) + 1, first_number)

    def __len__(self) -> int:
        return len(self.ends)

    def holding(self, n_rows: int) -> int:
        """How many lines, from the first, hold up to `n_rows` that are not empty."""
        first_bytes = np.frombuffer(self.text, np.uint8)[np.append(0, self.ends[:-1])]
        filled = np.flatnonzero(~np.isin(first_bytes, list(b"\r\n")))
        return int(filled[n_rows]) if n_rows < len(filled) else len(self)

    def split(self, count: int) -> tuple["Lines", "Lines"]:
        """The first `count` lines (at least one, at most all), and the rest."""
        count = min(count, len(self))
        at = int(self.ends[count - 1])
        head = Lines(self.text[:at], self.ends[:count], self.first_number)
        return head, Lines(self.text[at:], self.ends[count:] - at, self.first_number + count)


def _line_feeds(text: bytes) -> NDArray[np.bool_]:
    return np.frombuffer(text, np.uint8) == ord("\n")


def text_pieces(
    stream: Stream, place: str, piece_bytes: int = PIECE_BYTES, enough_lines: int | None = None
) -> Iterator[bytes]:
    """Whole lines, about `piece_bytes` at a time. The lines before a fault come before its error.

    Once `enough_lines` have been seen, no more is read than is asked for.
    """
    _skip_mark(stream, place)
    waiting: list[bytes | memoryview] = []
    size = line_bytes = n_lines = 0
    try:
        for chunk in stream:
            end = chunk.rfind(b"\n") + 1
            line_bytes = len(chunk) - end + (0 if end else line_bytes)
            if line_bytes > MOST_LINE_BYTES:
                raise BadFile(
                    f"{place} has a line of more than {MOST_LINE_BYTES >> 20} MB. Is it the right "
                    "file? Its lines must end in LF or CRLF."
                )
            size += len(chunk)
            n_lines += chunk.count(b"\n") if enough_lines else 0
            if end and (size >= piece_bytes or (enough_lines and n_lines >= enough_lines)):
                piece = b"".join([*waiting, memoryview(chunk)[:end]])
                waiting, size = [chunk[end:]], len(chunk) - end
                yield piece
            else:
                waiting.append(chunk)
    except QfbenchError:
        text = b"".join(waiting)
        if end := text.rfind(b"\n") + 1:
            yield text[:end]
        raise
    if text := b"".join(waiting):
        yield text if text.endswith(b"\n") else text + b"\n"


def _skip_mark(stream: Stream, place: str) -> None:
    head = stream.peek(64)
    if head.startswith(codecs.BOM_UTF8):
        stream.read(len(codecs.BOM_UTF8))
    elif b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadFile(
            f"{place} is neither UTF-8 text nor a gz, bz2, xz, zip or tar. Give the publisher's "
            "file; for a table of your own, use `qfbench import`."
        )


def numbered(pieces: Iterator[bytes]) -> Generator[Lines, None, None]:
    number = 1
    for text in pieces:
        lines = Lines.of(text, number)
        number += len(lines)
        yield lines


def parse_lines(parse: Callable[[bytes], T], lines: Lines, place: str) -> T:
    """`parse(lines.text)`. If that fails, halving finds the first bad line, for the message."""
    try:
        return parse(lines.text)
    except Malformed as error:
        fault = error
    while len(lines) > 1:
        for half in lines.split(len(lines) // 2):
            try:
                parse(half.text)
            except Malformed as error:
                lines, fault = half, error
                break
        else:  # only the lines together are wrong, as with an open quote
            break
    cure = _CURE if lines.first_number > 1 else _FIRST_LINE_CURE
    raise BadFile(f"{place}, line {lines.first_number:,}: {fault}. {cure}") from fault


def shown(text: str | bytes) -> str:
    """A value from a file, short enough for a message."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= 40 else text[:37] + "...")
