"""What each format's reader is given: a file, as bytes or as lines of text."""

import codecs
import io
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import IO

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.core.wording import listed
from qfbench.data.read.lines import (
    LineBlock,
    LineReader,
    UnreadableLine,
    limit_lines,
    line_blocks,
    quoted,
)
from qfbench.data.read.options import LONGEST_LINE, MOST_COLUMNS, ReadOptions
from qfbench.data.read.unpack import Member, Stream, Unpacker

_HEAD_BYTES = 2**16
_COMPANIONS = ("readme", "license", "licence", ".")


class Content:
    """The bytes of a file, or of the one table packed in it, to be read any number of times."""

    def __init__(self, path: Path) -> None:
        self.path = path
        found = [(member.name, member.layers) for member in self._members()]
        if len(found) != 1:
            some = f" ({', '.join(name for name, _ in found[:4])})" if found else ""
            raise InputError(
                f"{path} holds {len(found)} files{some}. Unpack it, and name one table."
            )
        self._is_packed = found[0][1] > 0
        self.head = self.open().read(_HEAD_BYTES)

    def chunks(self) -> Iterator[bytes]:
        for member in self._members():
            yield from member.stream.chunks()

    def open(self) -> io.BufferedReader:
        return io.BufferedReader(Stream(self.chunks()))

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For the formats that jump about in their file. What is packed is copied to disk."""
        with tempfile.TemporaryFile() if self._is_packed else self.path.open("rb") as file:
            if self._is_packed:
                file.writelines(self.chunks())
                file.seek(0)
            yield file

    def _members(self) -> Iterator[Member]:
        tables = Unpacker(lambda name: not PurePosixPath(name).name.lower().startswith(_COMPANIONS))
        return tables.members_of_file(self.path, str(self.path), self.path.name)


# MERGED raw:
# What every format's reader gives: names, and batches of cells that know their place.

#: Cells in a batch that is built from Python objects.
BATCH_CELLS = 500_000


def typed_batch_rows(n_columns: int) -> int:
    """Rows in a batch of a table that types its columns itself."""
    return max(256, 2 * BATCH_CELLS // max(1, n_columns))


@dataclass(frozen=True)
class CellBatch:
    """One array per column, and each row's line in the file.

    Text formats give strings. Others give their own types, which may differ between batches.
    """

    columns: list[pa.Array]
    lines: NDArray[np.int64]

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, keep: NDArray[np.bool_]) -> "CellBatch":
        if keep.all():
            return self
        mask = pa.array(keep)
        return CellBatch([column.filter(mask) for column in self.columns], self.lines[keep])


@dataclass(frozen=True)
class WantedNames:
    """Names that the caller will look for. They help to find the header among other lines."""

    names: Sequence[str] = ()
    #: LIBSVM leaves zeros out, so a file alone does not tell how many columns its table has.
    sparse_names: Sequence[str] = ()

    @cached_property
    def loose(self) -> set[str]:
        return set(map(loose_name, self.names))


@dataclass
class RawTable:
    """A table that can be read any number of times. An unnamed column has the name ""."""

    file: str
    names: list[str]
    batches: Callable[[], Iterator[CellBatch]]
    separator: str | None = None  # of a delimited text file
    encoding: str | None = None  # of a text file
    line_word: str = "line"
    #: People lay out text files and sheets, with empty rows and totals. Programs write the rest.
    has_layout: bool = False
    #: Empty rows that the reader has seen, and that no batch shows between two filled ones.
    n_hidden_empty_rows: int = 0
    fingerprint: str | None = None  # if it is a file of a prepared data set
    group: str | None = None  # LIBSVM's qid
    #: Columns that the file itself declares as categories, as text, or as a data frame's index.
    strings: set[str] = field(default_factory=set)
    nominal: set[str] = field(default_factory=set)
    index: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        refuse_too_wide(self.file, len(self.names))
        self.names = [clean_name(name) for name in self.names]
        for name, count in Counter(filter(None, self.names)).items():
            if count > 1:
                raise InputError(
                    f"{self.file} has {count} columns named {name!r}. Give each its own name."
                )

    def place(self, line: int) -> str:
        return f"{self.file}, {self.line_word} {line}"


def clean_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def loose_name(name: str) -> str:
    """The same for `dep_time` and `Dep Time`."""
    return re.sub(r"[-_. ]+", " ", clean_name(name).casefold())


def refuse_too_wide(file: str, n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(
            f"{file} has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Keep the columns that matter."
        )


def too_long_cell(place: str) -> InputError:
    return InputError(
        f"{place} has a cell past the limit of {LONGEST_LINE:,} characters. Shorten or delete it."
    )


def quoted_list(texts: Sequence[str]) -> str:
    return listed(map(quoted, texts), most=12)


def text_batch(rows: Sequence[Sequence[str | None]], lines: Sequence[int]) -> CellBatch:
    """Rows of equal length as a batch."""
    columns = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
    return CellBatch(columns, np.array(lines, np.int64))


# MERGED encoding:
# Which encoding a text file has. charset-normalizer judges whatever is not plainly UTF-8.

_UNMARKED = ("utf_16_le", "utf_16_be")
# Of those that fit, the first is taken. The library's own ranking is made for prose, not tables.
_ENCODINGS = ("utf_8", "utf_16", "utf_32", *_UNMARKED, "cp1252")
# The library's "chaos" grows with the share of odd characters. Only control characters reach the
# first limit. Cyrillic or Greek words, read as cp1252, often reach the second.
_BINARY_CHAOS, _FOREIGN_CHAOS = 2.5, 0.4


def checked_encoding(name: str) -> str:
    try:
        "a".encode(name)
    except (LookupError, ValueError) as error:
        raise InputError(
            f"unknown --encoding {name!r}. Usual ones: utf-8, cp1252, cp1250, cp1251, gbk."
        ) from error
    return name


def find_encoding(content: Content, progress: Progress) -> str:
    sample = _sample(content)
    is_utf8 = sample.decode(errors="ignore").encode() == sample
    if is_utf8 and b"\0" not in sample:  # zeros may be UTF-16, or a binary file
        return "utf-8"
    matches = from_bytes(
        sample,
        cp_isolation=list(_ENCODINGS),
        threshold=_BINARY_CHAOS,
        preemptive_behaviour=False,
        enable_fallback=False,
    )
    # Nearly any bytes are valid UTF-16, but a wrong reading loses the sample's line break.
    fitting = [m for m in matches if m.encoding not in _UNMARKED or "\n" in str(m)]
    match = min(fitting, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None or (match.encoding == "cp1252" and (is_utf8 or match.chaos > _FOREIGN_CHAOS)):
        raise InputError(
            f"{content.path} is a binary file, or text that does not look like UTF-8, UTF-16 or "
            "Western European. Save the table as CSV, Parquet or xlsx, or name its encoding, as in "
            "--encoding cp1252 (Western), cp1250 (Central European), cp1251 (Cyrillic), cp932 "
            "(Japanese), gbk or utf-16."
        )
    if match.encoding == "cp1252":
        progress.warn(
            f"{content.path} is not UTF-8, and was read as cp1252 (Western European). If "
            f"{quoted(_word_to_check(str(match)))} is misspelt, name the right encoding with "
            "--encoding."
        )
    return match.encoding.replace("_", "-")


def _sample(content: Content) -> bytes:
    """The first line, and the first that is not ASCII, which may be the file's last."""
    start = content.open().read(2**20).replace(b"\r", b"\n")
    # In UTF-16 and UTF-32, a byte 0x0A is a line break only beside a zero. One line tells those.
    if (wide_break := max(start.find(b"\n\0"), start.find(b"\0\n"))) >= 0:
        end = wide_break // 4 * 4 + 8
        while not start[end - 2 : end].isascii():  # or the cut may fall inside a character
            end += 4
        return start[:end]
    chunks = (chunk.replace(b"\r", b"\n") for chunk in content.chunks())
    blocks = (block for block in line_blocks(chunks, str(content.path)) if not block.text.isascii())
    lines = (line for block in blocks for line in block.lines() if not line.isascii())
    first = start.partition(b"\n")[0] + b"\n"
    return (first if first.isascii() else b"") + next(lines, b"")


def _word_to_check(text: str) -> str:
    runs = groupby(text, lambda character: character.isalnum() or not character.isascii())
    return next(word for _, run in runs if not (word := "".join(run)).isascii())


# MERGED input_file:
# (its docstring heads the file)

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
        stream = self.content.open()
        try:
            chunk = stream.read(size)
            yield decoder.decode(chunk).lstrip("\ufeff")
            while chunk := stream.read1(size):
                yield decoder.decode(chunk)
            yield decoder.decode(b"", final=True)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):  # the text before the fault gives its line
                yield decoder.decode(chunk[: error.start - len(error.object)]).lstrip("\ufeff")
            raise UnreadableLine(
                f"is not {self.encoding.upper()} text, or is cut short. Save the whole file as "
                "UTF-8, or name its encoding with --encoding."
            ) from error
