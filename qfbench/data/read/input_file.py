"""What the reader of each format is given, an `InputFile`, and what it gives, a `RawTable`.

Text comes as single lines or as blocks of whole lines, which `download` reads too.
"""

import codecs
import io
import re
import tempfile
import unicodedata
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import IO, Self, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.wording import listed
from qfbench.data.read.options import LONGEST_CELL, MOST_COLUMNS, ReadOptions
from qfbench.data.read.unpack import BadFile, Member, Stream, Unpacker

T = TypeVar("T")

BLOCK_BYTES = 512 << 10  # small enough that a parser's scratch arrays stay in the cache
MOST_LINE_BYTES = 16 << 20
#: Cells in a batch that is built from Python objects.
BATCH_CELLS = 500_000

_HEAD_BYTES, _ENCODING_BYTES, _CHUNK_CHARACTERS = 64 << 10, 8 << 20, 256 << 10
_COMPANIONS = ("readme", "license", "licence", ".")  # of a table in an archive
#: Those that need no flag. Left to choose among all, chardet misreads many Western tables, as a
#: table has too few words to tell one Latin code page from another.
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_ACCENTED_WORD = re.compile(rb"(?<!\w)\w*+[\x80-\xff][\w\x80-\xff]*")
#: Stands for bytes that do not decode, so that their line can be named. No valid text holds it.
_UNDECODED = "\ud800"
codecs.register_error("qfbench.mark", lambda error: (_UNDECODED, error.end))


@dataclass(frozen=True)
class WantedNames:
    """Names that the caller will look for. They help to find the header among other lines."""

    names: Sequence[str] = ()
    #: LIBSVM leaves zeros out, so a file alone does not tell how many columns its table has.
    sparse_names: Sequence[str] = ()

    @cached_property
    def loose(self) -> set[str]:
        return set(map(loose_name, self.names))


class InputFile:
    """A file, or the one table packed in it, as bytes or as lines. It can be read many times."""

    def __init__(
        self, path: Path, options: ReadOptions, wanted: WantedNames, progress: Progress
    ) -> None:
        self._path, self.name = path, str(path)
        self.options, self.wanted, self.progress = options, wanted, progress
        found = [(member.name, member.layers) for member in self._members()]
        if len(found) != 1:
            some = f" ({listed((name for name, _ in found), most=4)})" if found else ""
            raise InputError(f"{path} holds {len(found)} files{some}. Unpack it, and name one.")
        self._is_packed = found[0][1] > 0
        self.head = self._open().read(_HEAD_BYTES)

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """For the formats that jump about in their file. What is packed is copied to disk."""
        with tempfile.TemporaryFile() if self._is_packed else self._path.open("rb") as file:
            if self._is_packed:
                file.writelines(self._chunks())
                file.seek(0)
            yield file

    @cached_property
    def encoding(self) -> str:
        """A binary file is refused here."""
        if self.options.encoding is not None:
            return self.options.encoding
        import chardet  # with its models it takes 25 MB, which Parquet and `download` are spared

        start = self._open().read(_ENCODING_BYTES + 1)
        found = chardet.detect(
            start, max_bytes=_ENCODING_BYTES, include_encodings=_ENCODINGS, compat_names=False
        )["encoding"]
        if found is None:
            raise InputError(
                f"{self.name} is a binary file, or text with many control characters. Save the "
                "table as CSV, Parquet or xlsx, or name its encoding, as in --encoding utf-8."
            )
        if found == "cp1252" and (word := _ACCENTED_WORD.search(start)):
            self.progress.warn(
                f"{self.name} is not UTF-8, and was read as cp1252 (Western European). If "
                f"{quoted(word[0].decode(found, 'replace'))} is misspelt, name the right encoding "
                "with --encoding, such as cp1250, cp1251, cp932 or gbk."
            )
        return "utf-8" if found in ("ascii", "utf-8-sig") else found

    @cached_property
    def first_lines(self) -> list[str]:
        """Enough to tell a text's format. The last may be cut off."""
        return self.head.decode(self.encoding, "ignore").lstrip("\ufeff").splitlines()

    def lines(self) -> "LineReader":
        return LineReader(self._as_utf8(), self.name)

    def _as_utf8(self) -> Iterator[bytes]:
        """With line feeds as line ends, and without a byte order mark or closing blank lines."""
        file, n_lines = io.TextIOWrapper(self._open(), self.encoding, "qfbench.mark"), 0
        try:
            while text := file.read(_CHUNK_CHARACTERS):
                text = text.rstrip("\n") if len(text) < _CHUNK_CHARACTERS else text
                yield (text if n_lines else text.lstrip("\ufeff")).encode()
                n_lines += text.count("\n")
        except UnicodeError as error:
            if isinstance(error, UnicodeEncodeError):
                n_lines += text.count("\n", 0, text.find(_UNDECODED))
            raise InputError(
                f"{self.name}, line {n_lines + 1:,} is not {self.encoding.upper()} text, or is cut "
                "short. Save all of it as UTF-8, or name its encoding, as in --encoding cp1252."
            ) from error

    def _open(self) -> io.BufferedReader:
        return io.BufferedReader(Stream(self._chunks()))

    def _chunks(self) -> Iterator[bytes]:
        for member in self._members():
            yield from member.stream.chunks()

    def _members(self) -> Iterator[Member]:
        tables = Unpacker(lambda name: not PurePosixPath(name).name.lower().startswith(_COMPANIONS))
        return tables.members_of_file(self._path, self.name, self._path.name)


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


@dataclass(frozen=True)
class CellBatch:
    """One array per column, and each row's line in the file.

    Text formats give strings. Others give their own types, which may differ between batches.
    """

    columns: list[pa.Array]
    lines: NDArray[np.int64]
    #: How many rows of the table, data or not, are above each. A `TableReader` counts them.
    places: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, np.int64))

    @classmethod
    def of_rows(cls, rows: Sequence[Sequence[str | None]], lines: Sequence[int]) -> "CellBatch":
        columns = [pa.array(cells, pa.string()) for cells in zip(*rows, strict=True)]
        return cls(columns, np.array(lines, np.int64))

    def __len__(self) -> int:
        return len(self.lines)

    def where(self, keep: NDArray[np.bool_]) -> "CellBatch":
        if keep.all():
            return self
        mask = pa.array(keep)
        columns = [column.filter(mask) for column in self.columns]
        return CellBatch(columns, self.lines[keep], self.places[keep])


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
    footer_line: float | None = None  # where the data of such a table end, once a pass has shown it
    fingerprint: str | None = None  # if it is a file of a prepared data set
    group: str | None = None  # LIBSVM's qid
    #: Columns that the file itself declares as categories, or as text.
    nominal: set[str] = field(default_factory=set)
    strings: set[str] = field(default_factory=set)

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


def numbered(batches: Iterable[list[pa.Array]]) -> Iterator[CellBatch]:
    """For a table that has rows and no lines: each batch of columns, with rows counted from 1."""
    done = 0
    for columns in filter(None, batches):
        yield CellBatch(columns, np.arange(done, done := done + len(columns[0])) + 1)


def typed_batch_rows(n_columns: int) -> int:
    """Rows in a batch of a table that types its columns itself."""
    return max(256, 2 * BATCH_CELLS // max(1, n_columns))


def clean_name(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def loose_name(name: str) -> str:
    """The same for `dep_time` and `Dep Time`."""
    return re.sub(r"[-_. ]+", " ", clean_name(name).casefold())


def quoted(text: str | bytes) -> str:
    """A cell or a line, short enough for a message."""
    text = text.decode(errors="replace") if isinstance(text, bytes) else text
    return repr(text if len(text) <= 60 else text[:60] + "...")


def quoted_list(texts: Sequence[str]) -> str:
    return listed(map(quoted, texts), most=12)


def refuse_too_wide(file: str, n_columns: int) -> None:
    if n_columns > MOST_COLUMNS:
        raise InputError(
            f"{file} has {n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Keep the columns that matter."
        )


def too_long_cell(place: str) -> InputError:
    return InputError(
        f"{place} has a cell past the limit of {LONGEST_CELL:,} characters. Shorten or delete it."
    )
