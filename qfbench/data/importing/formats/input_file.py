"""What each format's reader is given: a file, as bytes or as lines of text."""

import codecs
import io
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from qfbench.core.progress import Progress
from qfbench.data.files.lines import LineBlock, LineReader, UnreadableLine, limit_lines, line_blocks
from qfbench.data.importing.formats.encoding import checked_encoding, find_encoding
from qfbench.data.importing.formats.raw import WantedNames
from qfbench.data.importing.formats.unpacking import Content
from qfbench.data.importing.options import LONGEST_LINE, ReadOptions

_CHUNK_BYTES = 2**18
_TOO_LONG = (
    f"is longer than the limit of {LONGEST_LINE:,} characters. "
    "Check that the file is a table with a row a line."
)


@dataclass(frozen=True)
class InputFile:
    """A file's unpacked content, with what the user and the caller have said about it."""

    name: str
    content: Content
    options: ReadOptions
    wanted: WantedNames
    progress: Progress

    @cached_property
    def encoding(self) -> str:
        """A binary file is refused here."""
        if self.options.encoding is not None:
            return checked_encoding(self.options.encoding)
        return find_encoding(self.content, self.progress)

    @cached_property
    def first_lines(self) -> list[str]:
        """Enough to tell a text's format. The last may be cut off."""
        return self.content.head.decode(self.encoding, "ignore").lstrip("\ufeff").splitlines()

    def blocks(self, size: int) -> Iterator[LineBlock]:
        """Whole lines in UTF-8, each ending in LF, about `size` bytes at a time."""
        texts = limit_lines(self._decoded(min(size, _CHUNK_BYTES)), "\n", LONGEST_LINE, _TOO_LONG)
        chunks = (text.encode(errors="replace") for text in texts)
        return line_blocks(chunks, self.name, size)

    def lines(self, block_size: int = 2**16) -> LineReader:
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
