"""Reading the rows of one file, in the layout that its card and source give."""

import csv
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from qfbench.core.errors import suggestion
from qfbench.data.download.cards import Card, Source
from qfbench.data.files.archives import Member
from qfbench.data.files.libsvm import parse_libsvm
from qfbench.data.files.lines import (
    PIECE_BYTES,
    Lines,
    Malformed,
    numbered,
    parse_lines,
    shown,
    text_pieces,
)
from qfbench.data.files.streams import BadFile
from qfbench.data.read_ahead import read_ahead
from qfbench.data.store.arrays import to_floats
from qfbench.data.store.block import Block

Parser = Callable[[bytes], Block]

_MOST_BLOCK_VALUES = 1 << 20  # a short sparse line can stand for many zeros
# Arrow's CSV reader has a cost per call and column, so it gets larger pieces.
_FEWEST_DELIMITED_BYTES, _PIECE_BYTES_A_COLUMN = 2 << 20, 3 << 10


def read_blocks(
    member: Member, card: Card, source: Source, row_limit: int | None
) -> Generator[Block, None, None]:
    """The file's rows, or its first `row_limit`. No line after those can cause an error."""
    with closing(_parsed(member, card, source, row_limit)) as blocks:
        # Parsing gets a thread too, so that the caller can split and store in the meantime.
        yield from blocks if row_limit else read_ahead(blocks, depth=1)


def _parsed(
    member: Member, card: Card, source: Source, row_limit: int | None
) -> Generator[Block, None, None]:
    width = len(card.feature_names)
    delimited_bytes = max(_FEWEST_DELIMITED_BYTES, width * _PIECE_BYTES_A_COLUMN)
    piece_bytes = PIECE_BYTES if source.format == "libsvm" else delimited_bytes
    pieces = text_pieces(member.stream, member.place, piece_bytes, row_limit)
    if source.escaped_tabs:
        pieces = (piece.replace(b"\\t", b"\t") for piece in pieces)
    # A sample reads no further than it must; a whole file is unpacked while it is parsed.
    with closing(numbered(pieces) if row_limit else read_ahead(numbered(pieces))) as texts:
        parse, all_lines = _parser(texts, card, source, member.place)
        n_rows, most_rows = 0, max(1, _MOST_BLOCK_VALUES // width)
        for rest in all_lines:
            while len(rest):
                wanted = min(most_rows, row_limit - n_rows) if row_limit else most_rows
                lines, rest = rest.split(rest.holding(wanted))
                block = parse_lines(parse, lines, member.place)
                block = block.slice(0, row_limit - n_rows) if row_limit else block  # lone CRs
                n_rows += len(block)
                if len(block):
                    yield block
                if row_limit and n_rows >= row_limit:
                    return


def _parser(
    lines: Iterator[Lines], card: Card, source: Source, place: str
) -> tuple[Parser, Iterator[Lines]]:
    """The parser for a file, and the lines that follow its header."""
    labels = _Labels(card)
    if source.format == "libsvm":
        return _Libsvm(card, labels, source.dense), lines
    delimiter = "\t" if source.format == "tsv" else ","
    names = [card.target, *filter(None, [card.group]), *card.feature_names]
    if source.header != "none" and (first := next(lines, None)):
        header, rest = first.split(1)
        cells = _cells(header.text, delimiter, place)
        if source.header == "names":
            _require_columns(names, cells, place)
            names = cells
        is_row = source.header == "optional" and labels.could_be(cells[0])
        lines = chain([first if is_row else rest], lines)
    return _Delimited(card, names, delimiter, labels), lines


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


class _Labels:
    """Turns a file's targets into the store's. Classes that are numbers compare as numbers."""

    def __init__(self, card: Card) -> None:
        self._classes = card.classes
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
        distinct, positions = np.unique(values, return_inverse=True)
        return np.array([self._number(label) for label in distinct.tolist()], float)[positions]

    def from_texts(self, texts: pa.ChunkedArray) -> NDArray[np.float64]:
        return np.array([self._number(text or "") for text in texts.to_pylist()], float)

    def _number(self, label: str | float) -> int:
        if label not in self._numbers:
            text = shown(label) if isinstance(label, str) else f"{label:g}"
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


class _Libsvm:
    """A line that lost its end is valid LIBSVM. Only in a file of full lines does it stand out."""

    def __init__(self, card: Card, labels: _Labels, may_be_dense: bool) -> None:
        self._width, self._grouped, self._labels = len(card.feature_names), card.group, labels
        self._is_dense = None if may_be_dense else False  # None until the first row is seen

    def __call__(self, text: bytes) -> Block:
        rows = parse_libsvm(text)
        numeric, counts = rows.dense(self._width), np.diff(rows.starts)
        if self._is_dense is None and len(counts):
            self._is_dense = bool(counts[0] == self._width)
        if self._is_dense and (counts < self._width).any():
            raise Malformed(f"it should have {self._width} features, and has {counts.min()}")
        groups = _group_ids(rows.queries, "qid") if self._grouped else None
        return Block.of(numeric, self._labels.from_numbers(rows.labels), group=groups)


class _Delimited:
    """Parses CSV or TSV whose columns are `names`. Those that the card lacks are passed over."""

    def __init__(self, card: Card, names: list[str], delimiter: str, labels: _Labels) -> None:
        self._card, self._schema, self._labels = card, card.columns, labels
        self._names = names
        kinds = dict.fromkeys(self._schema.numeric, pa.float32())
        kinds |= dict.fromkeys(self._schema.categorical, pa.string())
        kinds[card.target] = pa.string() if labels.are_text else pa.float64()
        kinds |= {card.group: pa.float64()} if card.group else {}
        self._parse_options = pyarrow.csv.ParseOptions(delimiter=delimiter)
        self._convert_options = pyarrow.csv.ConvertOptions(
            column_types=kinds,
            include_columns=list(kinds),
            null_values=[""],
            strings_can_be_null=True,
        )

    def __call__(self, text: bytes) -> Block:
        table = self._read(text)
        column = table[self._card.target]
        if self._labels.are_text:
            target = self._labels.from_texts(column)
        else:
            target = self._labels.from_numbers(to_floats(column, np.float64))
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
            raise Malformed(self._explain(str(error))) from error

    def _explain(self, message: str) -> str:
        if found := re.search(r"Expected (\d+) columns, got (\d+)", message):
            return f"it should have {found[1]} columns, and has {found[2]}"
        if found := re.search(r"column #(\d+).*?invalid value '(.*)'", message, re.DOTALL):
            return f"{shown(found[2])} in column {int(found[1]) + 1} is not a number"
        return "it is not UTF-8 text" if "UTF8" in message else message[:200]
