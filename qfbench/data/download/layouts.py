"""Reading the rows of a publisher's file, in the layout that its card and source give."""

import codecs
import csv
import sys
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from itertools import chain

import numpy as np

from qfbench.core.errors import suggestion
from qfbench.data.download.cards import Card, Source
from qfbench.data.download.members import Member
from qfbench.data.download.parsers import DelimitedParser, LibsvmParser, TargetEncoder
from qfbench.data.files.lines import BLOCK_BYTES, LineBlock, line_blocks, parse_block
from qfbench.data.files.streams import BadFile
from qfbench.data.read_ahead import read_ahead
from qfbench.data.store.block import Block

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
    texts = line_blocks(member.stream, member.place, size, row_limit)
    if source.escaped_tabs:
        texts = (LineBlock.of(t.text.replace(b"\\t", b"\t"), t.first_number) for t in texts)
    if row_limit:  # a sample reads no further than it must
        yield from _parsed(texts, card, source, member.place, row_limit)
    else:  # unpacking, parsing and the caller's storing each get a thread
        with closing(read_ahead(texts)) as unpacked:
            yield from read_ahead(_parsed(unpacked, card, source, member.place, None), depth=1)


def _require_utf8(member: Member) -> None:
    """Also skip the byte order mark."""
    head = member.stream.peek(64)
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
