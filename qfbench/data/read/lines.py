"""Cutting text into blocks of whole lines, and finding the line that a parser refused."""

import io
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import AnyStr, TypeVar

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import QfbenchError
from qfbench.data.read.unpack import BadFile

T = TypeVar("T")

BLOCK_BYTES = 512 << 10  # small enough that a parser's scratch arrays stay in the cache
MOST_LINE_BYTES = 16 << 20


class Malformed(Exception):
    """A parser refuses some line of a text. For a text of one line, the message says why."""


class UnreadableLine(Exception):
    """A text breaks off at a fault. The message goes on from "FILE, line N"."""


@dataclass(frozen=True)
class LineBlock:
    """Whole lines, each with its line feed."""

    text: bytes
    ends: NDArray[np.intp]  # the offset just after each line
    first_number: int

    @classmethod
    def of(cls, text: bytes, first_number: int) -> "LineBlock":
        is_line_feed = np.frombuffer(text, np.uint8) == ord("\n")
        return cls(text, np.flatnonzero(is_line_feed) + 1, first_number)

    def __len__(self) -> int:
        return len(self.ends)

    def numbers(self) -> NDArray[np.int64]:
        return np.arange(self.first_number, self.first_number + len(self))

    def lines(self) -> list[bytes]:
        return io.BytesIO(self.text).readlines()

    def split(self, count: int) -> tuple["LineBlock", "LineBlock"]:
        """The first `count` lines (at least one, at most all), and the rest."""
        count = min(count, len(self))
        at = int(self.ends[count - 1])
        head = LineBlock(self.text[:at], self.ends[:count], self.first_number)
        return head, LineBlock(self.text[at:], self.ends[count:] - at, self.first_number + count)


class LineReader:
    """Hands out single lines or whole blocks, in any mix, and counts the lines."""

    def __init__(self, blocks: Iterator[LineBlock]) -> None:
        self._blocks = blocks
        self._begun = io.BytesIO()  # the block from which single lines are taken
        self.count = 0

    def __iter__(self) -> "LineReader":
        return self

    def __next__(self) -> str:
        while not (line := self._begun.readline()):
            self._begun = io.BytesIO(next(self._blocks).text)
        self.count += 1
        return line.decode()

    def next_block(self) -> LineBlock | None:
        rest, self._begun = self._begun.read(), io.BytesIO()
        block = LineBlock.of(rest, self.count + 1) if rest else next(self._blocks, None)
        self.count += len(block or ())
        return block


def line_blocks(
    chunks: Iterable[bytes], place: str, size: int = BLOCK_BYTES, enough_lines: int | None = None
) -> Generator[LineBlock, None, None]:
    """Whole lines, about `size` bytes at a time. The lines before a fault come before its error.

    Once `enough_lines` have been seen, no more is read than is asked for.
    """
    too_long = (
        f"is longer than the limit of {MOST_LINE_BYTES >> 20} MB. Check that it is the right "
        "file, and that its lines end in LF or CRLF."
    )
    chunks = limit_lines(chunks, b"\n", MOST_LINE_BYTES, too_long)
    number = 1
    try:
        for text in _whole_lines(chunks, size, enough_lines):
            block = LineBlock.of(text, number)
            number += len(block)
            yield block
    except UnreadableLine as error:
        raise BadFile(f"{place}, line {number:,} {error}") from error


def _whole_lines(chunks: Iterable[bytes], size: int, enough_lines: int | None) -> Iterator[bytes]:
    waiting: list[bytes | memoryview] = []
    n_waiting = n_lines = 0
    try:
        for chunk in chunks:
            if enough_lines:
                n_lines += chunk.count(b"\n")
            if enough_lines and n_lines >= enough_lines:
                end = chunk.rfind(b"\n") + 1
            else:
                end = chunk.find(b"\n", max(0, size - n_waiting)) + 1
            if end:
                text = b"".join([*waiting, memoryview(chunk)[:end]])
                waiting, n_waiting = [memoryview(chunk)[end:]], len(chunk) - end
                yield text
            else:
                waiting.append(chunk)
                n_waiting += len(chunk)
    except (QfbenchError, UnreadableLine):
        text = b"".join(waiting)
        if end := text.rfind(b"\n") + 1:
            yield text[:end]
        raise
    if text := b"".join(waiting):
        yield text if text.endswith(b"\n") else text + b"\n"


def limit_lines(
    chunks: Iterable[AnyStr], line_feed: AnyStr, longest: int, complaint: str
) -> Iterator[AnyStr]:
    """Pass on `chunks`, which are shorter than `longest`, until a line grows longer than that."""
    length = 0  # of the line that is still open
    for chunk in chunks:
        first_end = chunk.find(line_feed)
        length += len(chunk) if first_end < 0 else first_end
        if length > longest:
            raise UnreadableLine(complaint)
        if first_end >= 0:
            length = len(chunk) - chunk.rfind(line_feed) - 1
        yield chunk


def parse_block(
    parse: Callable[[bytes], T], block: LineBlock, place: str, cure: Callable[[int], str]
) -> T:
    """`parse(block.text)`. If that fails, halving finds the first bad line, for the message.

    `cure` says what to do about the line with that number.
    """
    try:
        return parse(block.text)
    except Malformed as error:
        fault = error
    while len(block) > 1:
        for half in block.split(len(block) // 2):
            try:
                parse(half.text)
            except Malformed as error:
                block, fault = half, error
                break
        else:  # only the lines together are wrong, as with an open quote
            break
    number = block.first_number
    raise BadFile(f"{place}, line {number:,}: {fault}. {cure(number)}") from fault


def quoted(text: str | bytes) -> str:
    """A cell or a line, short enough for a message."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= 60 else text[:60] + "...")
