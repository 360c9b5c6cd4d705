"""Reading the rows of a publisher's file, in the layout that its card and source give.

The card says what each column holds, so nothing is guessed. CSV, TSV and LIBSVM are parsed as they
stream by, straight into those types. The other formats go through the readers of `import`.
"""

import codecs
import csv
import re
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qfbench.core.errors import InputError, suggestion
from qfbench.core.monitor import Progress
from qfbench.core.table import Doubles, Integers
from qfbench.data.fetch.cards import Card, Source
from qfbench.data.read.input_file import (
    BLOCK_BYTES,
    CellBatch,
    LineBlock,
    LineReader,
    Malformed,
    WantedNames,
    parse_block,
    quoted,
)
from qfbench.data.read.libsvm import parse_libsvm
from qfbench.data.read.options import ReadOptions
from qfbench.data.read.unpack import BadFile, Member
from qfbench.data.store.spool import Block, read_ahead
from qfbench.task.columns import to_floats

_MOST_BLOCK_VALUES = 1 << 20  # a short sparse line can stand for many zeros
# Arrow's CSV reader has a cost per call and column, so it gets larger blocks of text.
_FEWEST_DELIMITED_BYTES, _DELIMITED_BYTES_A_COLUMN = 2 << 20, 3 << 10
_USE_IMPORT = "For a table of your own, use `qfbench import`."


def read_blocks(
    member: Member,
    card: Card,
    source: Source,
    row_limit: int | None,
    folder: Path,
    progress: Progress,
) -> Generator[Block, None, None]:
    """The file's rows, or its first `row_limit`. No row after those can cause an error.

    The readers of `import` go back and forth in a file, so they get a copy of it, in `folder`.
    """
    if not source.names_its_columns:
        yield from _text_blocks(member, card, source, row_limit)
        return
    with (copy := folder / "table").open("wb") as file:
        file.writelines(member.stream.chunks())
    try:
        yield from _table_blocks(copy, card, source, row_limit or sys.maxsize, progress)
    except InputError as error:
        raise BadFile(str(error).replace(str(copy), member.place)) from error
    finally:
        copy.unlink()


class _CardColumns:
    """The types of a card's columns, and the way from columns of those types to a block."""

    def __init__(self, card: Card) -> None:
        self._card, self._schema = card, card.columns
        numbers = {name: number for number, name in enumerate(card.classes)}
        numbers |= {alias: numbers[name] for alias, name in card.class_aliases.items()}
        self._has_words = not all(map(_is_number, numbers))  # if not, 1.0 is the class 1
        self._numbers = {k if self._has_words else float(k): v for k, v in numbers.items()}
        self.types = dict.fromkeys(self._schema.numeric, pa.from_numpy_dtype(card.number_type))
        self.types |= dict.fromkeys(self._schema.categorical, pa.string())
        self.types[card.target] = pa.string() if self._has_words else pa.float64()
        if card.group:
            self.types[card.group] = pa.float64()

    def block(self, table: pa.Table) -> Block:
        schema, column, group = self._schema, table[self._card.target], self._card.group
        if self._has_words:
            target = np.array([self._number(text or "") for text in column.to_pylist()], float)
        else:
            target = self.targets(to_floats(column, np.float64))
        numeric = np.empty((len(schema.numeric), len(table)), self._card.number_type)
        for values, name in zip(numeric, schema.numeric, strict=True):
            values[:] = to_floats(table[name], numeric.dtype)
        groups = _group_ids(to_floats(table[group], np.float64), group) if group else None
        texts = [table[name] for name in schema.categorical]
        if texts and not self._card.as_published:  # spelt as `predict` will spell them
            from qfbench.data.read.cells import spell_texts, trimmed  # loads Arrow's functions

            texts = [spell_texts(trimmed(column.combine_chunks())) for column in texts]
        return Block.of(numeric.T, target, texts, dtype=numeric.dtype.type, group=groups)

    def could_be_target(self, cell: str) -> bool:
        return cell in self._numbers if self._has_words else _is_number(cell)

    def targets(self, values: Doubles) -> Doubles:
        """From the file's numbers to the store's: an amount, or the number of a class."""
        if not np.isfinite(values).all():
            raise Malformed("the target is missing or not finite")
        if not self._card.classes:
            return values
        if self._card.target_is_count:
            values = values.clip(max=1)
        distinct, positions = np.unique(values, return_inverse=True)
        return np.array([self._number(value) for value in distinct.tolist()], float)[positions]

    def _number(self, target: str | float) -> int:
        if target not in self._numbers:
            text = quoted(target) if isinstance(target, str) else f"{target:g}"
            raise Malformed(f"the target {text} is not one of {', '.join(self._card.classes)}")
        return self._numbers[target]


def _is_number(text: str) -> bool:
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False


def _group_ids(values: Doubles, column: str) -> Integers:
    if not ((np.abs(values) < 2**53) & (values == np.floor(values))).all():
        raise Malformed(f"{column} is missing, or not a whole number below 2^53")
    return values.astype(np.int64)


def _table_blocks(
    path: Path, card: Card, source: Source, rows_left: int, progress: Progress
) -> Iterator[Block]:
    from qfbench.data.read.table_reader import TableReader

    columns = _CardColumns(card)
    names = list(columns.types)
    reader = TableReader(path, ReadOptions(), WantedNames(names), progress, ())
    _require_columns(names, list(reader.positions), str(path))
    missing = pa.array(["", "?"] if source.format == "arff" else [""])

    def typed(name: str, cells: pa.Array) -> pa.Array:
        if cells.type in (pa.string(), pa.large_string()):
            cells = pc.utf8_trim_whitespace(cells)
            cells = pc.if_else(pc.is_in(cells, missing), None, cells)
        try:
            return cells.cast(columns.types[name], safe=False)
        except pa.ArrowException as error:
            wanted = "text" if columns.types[name] == pa.string() else "a number"
            found = quoted(str(cells[0]))
            raise Malformed(f"{found} in column {name!r} is not {wanted}") from error

    def parse(batch: CellBatch) -> Block:
        try:
            table = {name: typed(name, batch.columns[reader.positions[name]]) for name in names}
            return columns.block(pa.table(table))
        except Malformed as fault:
            is_early = np.arange(len(batch)) < len(batch) // 2
            for half in (is_early, ~is_early) if len(batch) > 1 else ():
                parse(batch.where(half))  # raises for the first bad row, if that half has it
            place = reader.table.place(batch.lines[0])
            raise BadFile(f"{place}: {fault}. Correct the file or the card.") from fault

    for batch in reader.batches():
        yield parse(batch.where(np.arange(len(batch)) < rows_left))
        if (rows_left := rows_left - len(batch)) <= 0:
            return


def _text_blocks(
    member: Member, card: Card, source: Source, row_limit: int | None
) -> Iterator[Block]:
    _require_utf8(member)
    if source.format == "libsvm":
        size = BLOCK_BYTES
    else:
        size = max(_FEWEST_DELIMITED_BYTES, len(card.feature_names) * _DELIMITED_BYTES_A_COLUMN)
    texts = LineReader(member.stream.chunks(), member.place).blocks(size, lazily=bool(row_limit))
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
        parse = _LibsvmParser(card, source.dense)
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


class _LibsvmParser:
    """A line that lost its end is valid LIBSVM. Only in a file of full lines does it stand out."""

    def __init__(self, card: Card, may_be_dense: bool) -> None:
        self._card, self._columns = card, _CardColumns(card)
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
        target = self._columns.targets(rows.labels)
        return Block.of(numeric, target, dtype=self._card.number_type, group=groups)


def _past_header(
    texts: Iterator[LineBlock], card: Card, source: Source, place: str
) -> tuple[Callable[[bytes], Block], Iterator[LineBlock]]:
    """The parser for a delimited file, and the lines that follow its header, if it has one."""
    columns, delimiter = _CardColumns(card), "\t" if source.format == "tsv" else ","
    names = [card.target, *filter(None, [card.group]), *card.feature_names]
    if source.header != "none" and (first := next(texts, None)):
        header, rest = first.split(1)
        cells = _cells(header.text, delimiter, place)
        if source.header == "names":
            _require_columns(names, cells, f"{place}, line 1")
            names = cells
        is_row = source.header == "optional" and columns.could_be_target(cells[0])
        texts = chain([first if is_row else rest], texts)
    parsing = pyarrow.csv.ParseOptions(delimiter=delimiter)
    converting = pyarrow.csv.ConvertOptions(
        column_types=columns.types,
        include_columns=list(columns.types),  # any others are passed over
        null_values=[""],
        strings_can_be_null=True,
    )

    def parse(text: bytes) -> Block:
        size = len(text) + 1
        reading = pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=size)
        try:
            table = pyarrow.csv.read_csv(pa.BufferReader(text), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            raise Malformed(_in_plain_words(str(error))) from error
        return columns.block(table)

    return parse, texts


def _in_plain_words(arrow_message: str) -> str:
    if found := re.search(r"Expected (\d+) columns, got (\d+)", arrow_message):
        return f"it should have {found[1]} columns, and has {found[2]}"
    if found := re.search(r"column #(\d+).*?invalid value '(.*)'", arrow_message, re.DOTALL):
        return f"{quoted(found[2])} in column {int(found[1]) + 1} is not a number"
    return "it is not UTF-8 text" if "UTF8" in arrow_message else arrow_message[:200]


def _cells(line: bytes, delimiter: str, place: str) -> list[str]:
    try:
        cells = next(csv.reader([line.decode(errors="replace")], delimiter=delimiter))
    except csv.Error as error:
        raise BadFile(f"{place}, line 1 is no header. Lines must end in LF or CRLF.") from error
    return [cell.strip() for cell in cells] or [""]


def _require_columns(wanted: list[str], header: list[str], place: str) -> None:
    if len(header) == 1 and header[0] not in wanted:
        raise BadFile(
            f"{place} is no header with the card's separator. The file must have the "
            f"card's columns, such as {wanted[0]!r}, in its layout."
        )
    for name in wanted:
        if name not in header:
            near = suggestion(name, [cell[:40] for cell in header if cell not in wanted])
            raise BadFile(
                f"{place}: there is no column {name!r}. {near} The file must have the "
                "card's columns."
            )
        if header.count(name) > 1:
            raise BadFile(f"{place}: two columns are called {name!r}. Rename one.")
