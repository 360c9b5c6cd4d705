"""A text file in any encoding and with any line ends, as lines of UTF-8 that end in LF."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass

from qfbench.data.files.lines import LineBlock, UnreadableLine, limit_lines, line_blocks
from qfbench.data.importing.formats.unpacking import Content
from qfbench.data.importing.options import LONGEST_LINE

_CHUNK_BYTES = 2**18
_TOO_LONG = (
    f"is longer than the limit of {LONGEST_LINE:,} characters. "
    "Check that the file is a table with a row a line."
)


@dataclass(frozen=True)
class TextFile:
    content: Content
    encoding: str

    def blocks(self, size: int) -> Iterator[LineBlock]:
        """Whole lines, about `size` bytes at a time."""
        texts = limit_lines(self._decoded(min(size, _CHUNK_BYTES)), "\n", LONGEST_LINE, _TOO_LONG)
        chunks = (text.encode(errors="replace") for text in texts)
        return line_blocks(chunks, str(self.content.path), size)

    def lines(self, block_size: int = 2**16) -> "LineReader":
        return LineReader(self.blocks(block_size))

    def _decoded(self, size: int) -> Iterator[str]:
        codec = codecs.getincrementaldecoder(self.encoding)()
        decoder = io.IncrementalNewlineDecoder(codec, translate=True)
        stream = self.content.stream()
        try:
            chunk = stream.read(size)
            yield decoder.decode(chunk).lstrip("\ufeff")
            while chunk := stream.next_chunk(size):
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # the text before the fault gives its line
                yield decoder.decode(chunk[: error.start - len(error.object)]).lstrip("\ufeff")
            raise UnreadableLine(
                f"is not {self.encoding.upper()} text, or is cut short. Save the whole file as "
                "UTF-8, or name its encoding with --encoding."
            ) from error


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
