"""Reading the rows of a publisher's file, in the layout that its card and source give."""

import codecs
import csv
import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from qfbench.core.errors import suggestion
from qfbench.data.fetch.cards import Card, Source
from qfbench.data.read.libsvm import parse_libsvm
from qfbench.data.read.lines import (
    BLOCK_BYTES,
    LineBlock,
    Malformed,
    line_blocks,
    parse_block,
    quoted,
)
from qfbench.data.read.unpack import BadFile, Member
from qfbench.data.store.block import Block
from qfbench.data.store.spool import read_ahead
from qfbench.task.columns import to_floats

# MERGED parsers:
# Parsers that turn lines of a publisher's file into rows, with the columns that its card gives.


class LibsvmParser:
    """A line that lost its end is valid LIBSVM. Only in a file of full lines does it stand out."""

    def __init__(self, card: Card, may_be_dense: bool) -> None:
        self._card, self._targets = card, TargetEncoder(card)
        self._width = len(card.feature_names)
        self._is_dense = None if may_be_dense else False  # None until the first row is seen

    def __call__(self, text: bytes) -> Block:
        rows = parse_libsvm(text)
        numeric, counts = rows.dense(self._width), np.diff(rows.starts)
        if self._is_dense is None and len(counts):
            self._is_dense = bool(counts[0] == self._width)
        if self._is_dense and (counts < self._width).any():
            raise Malformed(f"it should have {self._width} features, and has {counts.min()}")
        groups = _group_ids(rows.queries, "qid") if self._card.group else None
        return Block.of(numeric, self._targets.from_numbers(rows.labels), group=groups)


class DelimitedParser:
    """Parses CSV or TSV whose columns are `names`. Those that the card lacks are passed over."""

    def __init__(self, card: Card, names: list[str], delimiter: str) -> None:
        self._card, self._schema, self._targets = card, card.columns, TargetEncoder(card)
        self._names = names
        types = dict.fromkeys(self._schema.numeric, pa.float32())
        types |= dict.fromkeys(self._schema.categorical, pa.string())
        types[card.target] = pa.string() if self._targets.are_text else pa.float64()
        if card.group:
            types[card.group] = pa.float64()
        self._parse_options = pyarrow.csv.ParseOptions(delimiter=delimiter)
        self._convert_options = pyarrow.csv.ConvertOptions(
            column_types=types,
            include_columns=list(types),
            null_values=[""],
            strings_can_be_null=True,
        )

    def __call__(self, text: bytes) -> Block:
        table = self._read(text)
        column = table[self._card.target]
        if self._targets.are_text:
            target = self._targets.from_texts(column)
        else:
            target = self._targets.from_numbers(to_floats(column, np.float64))
        name = self._card.group
        group = _group_ids(to_floats(table[name], np.float64), name) if name else None
        return Block.from_arrow(table, self._schema, target, group)

    def _read(self, text: bytes) -> pa.Table:
        options = pyarrow.csv.ReadOptions(
            use_threads=False, column_names=self._names, block_size=len(text) + 1
        )
        try:
            return pyarrow.csv.read_csv(
                pa.BufferReader(text), options, self._parse_options, self._convert_options
            )
        except pa.ArrowInvalid as error:
            raise Malformed(_in_plain_words(str(error))) from error


def _in_plain_words(arrow_message: str) -> str:
    if found := re.search(r"Expected (\d+) columns, got (\d+)", arrow_message):
        return f"it should have {found[1]} columns, and has {found[2]}"
    if found := re.search(r"column #(\d+).*?invalid value '(.*)'", arrow_message, re.DOTALL):
        return f"{quoted(found[2])} in column {int(found[1]) + 1} is not a number"
    return "it is not UTF-8 text" if "UTF8" in arrow_message else arrow_message[:200]


class TargetEncoder:
    """Turns a file's targets into the store's. Classes that are numbers compare as numbers."""

    def __init__(self, card: Card) -> None:
        self._classes, self._is_count = card.classes, card.target_is_count
        numbers = {label: number for number, label in enumerate(card.classes)}
        numbers |= {alias: numbers[label] for alias, label in card.class_aliases.items()}
        self.are_text = not all(map(_is_number, numbers))
        self._numbers = {k if self.are_text else float(k): v for k, v in numbers.items()}

    def could_be(self, cell: str) -> bool:
        return cell in self._numbers if self.are_text else _is_number(cell)

    def from_numbers(self, values: NDArray[np.float64]) -> NDArray[np.float64]:
        if not np.isfinite(values).all():
            raise Malformed("the target is missing or not finite")
        if not self._classes:
            return values
        if self._is_count:
            values = values.clip(max=1)
        distinct, positions = np.unique(values, return_inverse=True)
        return np.array([self._number(label) for label in distinct.tolist()], float)[positions]

    def from_texts(self, texts: pa.ChunkedArray) -> NDArray[np.float64]:
        return np.array([self._number(text or "") for text in texts.to_pylist()], float)

    def _number(self, label: str | float) -> int:
        if label not in self._numbers:
            text = quoted(label) if isinstance(label, str) else f"{label:g}"
            raise Malformed(f"the label {text} is not one of {', '.join(self._classes)}")
        return self._numbers[label]


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def _group_ids(values: NDArray[np.float64], column: str) -> NDArray[np.int64]:
    if not ((np.abs(values) < 2**53) & (values == np.floor(values))).all():
        raise Malformed(f"{column} is missing, or not a whole number below 2^53")
    return values.astype(np.int64)


# MERGED layouts:
# (its docstring heads the file)

_MOST_BLOCK_VALUES = 1 << 20  # a short sparse line can stand for many zeros
# Arrow's CSV reader has a cost per call and column, so it gets larger blocks of text.
_FEWEST_DELIMITED_BYTES, _DELIMITED_BYTES_A_COLUMN = 2 << 20, 3 << 10
_USE_IMPORT = "For a table of your own, use `qfbench import`."


def read_blocks(
    member: Member, card: Card, source: Source, row_limit: int | None
) -> Generator[Block, None, None]:
    """The file's rows, or its first `row_limit`. No line after those can cause an error."""
    _require_utf8(member)
    if source.format == "libsvm":
        size = BLOCK_BYTES
    else:
        size = max(_FEWEST_DELIMITED_BYTES, len(card.feature_names) * _DELIMITED_BYTES_A_COLUMN)
    texts = line_blocks(member.stream.chunks(), member.place, size, row_limit)
    if source.escaped_tabs:
        texts = (LineBlock.of(t.text.replace(b"\\t", b"\t"), t.first_number) for t in texts)
    if row_limit:  # a sample reads no further than it must
        yield from _parsed(texts, card, source, member.place, row_limit)
    else:  # unpacking, parsing and the caller's storing each get a thread
        with closing(read_ahead(texts)) as unpacked:
            yield from read_ahead(_parsed(unpacked, card, source, member.place, None), depth=1)


def _require_utf8(member: Member) -> None:
    """Also skip the byte order mark."""
    head = member.stream.head[:64]
    if head.startswith(codecs.BOM_UTF8):
        member.stream.read(len(codecs.BOM_UTF8))
    elif b"\0" in head or head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise BadFile(
            f"{member.place} is neither UTF-8 text nor a gz, bz2, xz, zst, zip or tar. Give the "
            f"publisher's file. {_USE_IMPORT}"
        )


def _parsed(
    texts: Iterator[LineBlock], card: Card, source: Source, place: str, row_limit: int | None
) -> Iterator[Block]:
    parse: Callable[[bytes], Block]
    if source.format == "libsvm":
        parse = LibsvmParser(card, source.dense)
    else:
        parse, texts = _past_header(texts, card, source, place)
    block_rows = max(1, _MOST_BLOCK_VALUES // len(card.feature_names))
    rows_left = row_limit or sys.maxsize
    for rest in texts:
        while len(rest):
            lines, rest = rest.split(_lines_holding(min(block_rows, rows_left), rest))
            block = parse_block(parse, lines, place, _cure)
            if len(block) >= rows_left:  # it is more where a lone CR ends a row inside a line
                yield block.slice(0, rows_left)
                return
            if len(block):
                rows_left -= len(block)
                yield block


def _lines_holding(n_rows: int, lines: LineBlock) -> int:
    """How many lines, from the first, hold up to `n_rows` that are not empty."""
    first_bytes = np.frombuffer(lines.text, np.uint8)[np.append(0, lines.ends[:-1])]
    filled = np.flatnonzero(~np.isin(first_bytes, list(b"\r\n")))
    return int(filled[n_rows]) if n_rows < len(filled) else len(lines)


def _cure(line: int) -> str:
    if line == 1:
        return f"The file must be laid out as its card says. {_USE_IMPORT}"
    return "Correct that line, or get the file again."


def _past_header(
    texts: Iterator[LineBlock], card: Card, source: Source, place: str
) -> tuple[DelimitedParser, Iterator[LineBlock]]:
    """The parser for a delimited file, and the lines that follow its header, if it has one."""
    delimiter = "\t" if source.format == "tsv" else ","
    names = [card.target, *filter(None, [card.group]), *card.feature_names]
    if source.header != "none" and (first := next(texts, None)):
        header, rest = first.split(1)
        cells = _cells(header.text, delimiter, place)
        if source.header == "names":
            _require_columns(names, cells, place)
            names = cells
        is_row = source.header == "optional" and TargetEncoder(card).could_be(cells[0])
        texts = chain([first if is_row else rest], texts)
    return DelimitedParser(card, names, delimiter), texts


def _cells(line: bytes, delimiter: str, place: str) -> list[str]:
    try:
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=delimiter))
    except csv.Error as error:
        raise BadFile(f"{place}, line 1 is no header. Lines must end in LF or CRLF.") from error
    return [cell.strip() for cell in cells] or [""]


def _require_columns(wanted: list[str], header: list[str], place: str) -> None:
    if len(header) == 1 and header[0] not in wanted:
        raise BadFile(
            f"{place}, line 1 is no header with the card's separator. The file must have the "
            f"card's columns, such as {wanted[0]!r}, in its layout."
        )
    for name in wanted:
        if name not in header:
            near = suggestion(name, [cell[:40] for cell in header if cell not in wanted])
            raise BadFile(
                f"{place}, line 1: there is no column {name!r}. {near} The file must have the "
                "card's columns."
            )
        if header.count(name) > 1:
            raise BadFile(f"{place}, line 1: two columns are called {name!r}. Rename one.")
