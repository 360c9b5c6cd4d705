"""Text as single lines or as blocks of whole lines, and finding the line that a parser refused."""

import io
from collections.abc import Callable, Generator, Iterable
from dataclasses import dataclass
from typing import Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from qfbench.data.read.unpack import BadFile, Stream

T = TypeVar("T")

BLOCK_BYTES = 512 << 10  # small enough that a parser's scratch arrays stay in the cache
MOST_LINE_BYTES = 16 << 20


class Malformed(Exception):
    """A parser refuses some line of a text. For a text of one line, the message says why."""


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
    """Hands out the lines of UTF-8 text, singly or in blocks and in any mix, and counts them."""

    def __init__(self, chunks: Iterable[bytes], place: str) -> None:
        self._file, self._place = io.BufferedReader(Stream(chunks), BLOCK_BYTES), place
        self.count = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> str:
        if not (line := self._file.readline(MOST_LINE_BYTES + 1)):
            raise StopIteration
        self.count += 1
        if len(line) > MOST_LINE_BYTES:
            raise self._too_long(self.count)
        return line.decode()

    def blocks(self, size: int = BLOCK_BYTES, *, lazily: bool = False) -> Generator[LineBlock]:
        """About `size` bytes at a time. `lazily` takes what has arrived, and waits for no more."""
        while text := self._file.read1(size) if lazily else self._file.read(size):
            if not text.endswith(b"\n"):
                text += self._file.readline(MOST_LINE_BYTES).removesuffix(b"\n") + b"\n"
            block = LineBlock.of(text, self.count + 1)
            self.count += len(block)
            if (too_long := np.diff(block.ends, prepend=0) > MOST_LINE_BYTES).any():
                raise self._too_long(block.numbers()[too_long][0])
            yield block

    def _too_long(self, number: int) -> BadFile:
        return BadFile(
            f"{self._place}, line {number:,} is longer than the limit of {MOST_LINE_BYTES >> 20} "
            "MB. Check that the file is a table with a row a line, ending in LF or CRLF."
        )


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
