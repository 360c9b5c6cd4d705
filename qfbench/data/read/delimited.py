"""CSV and its kin: finding the separator, and cutting lines into cells.

A block of plain lines goes to Arrow's fast parser. Any other goes to Python's `csv`, which knows
the line of each row and notices a quote that is never closed, where Arrow would swallow rows.
"""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.csv as arrow_csv

from qfbench.core.errors import InputError
from qfbench.core.wording import counted
from qfbench.data.read.input_file import (
    MOST_LINE_BYTES,
    CellBatch,
    InputFile,
    LineBlock,
    RawTable,
    loose_name,
    quoted,
)
from qfbench.data.read.layout import FIRST_ROWS, TextRow, find_header, looks_like_value, usual_width

BATCH_BYTES = 2**21

# In order of preference: a comma may be a decimal mark, so it loses a tie to the first two.
_SEPARATORS = ("\t", ";", ",", "|")
_TAB = re.compile(r'("[^"]*")|\t')  # outside quotes
_RUN_OF_SPACES = re.compile(r"\S {2,}\S")
_DECIMAL_COMMA = re.compile(r"(-?[\d.]+(,\d+)?)?\s*")
_OTHER_QUOTING = re.compile(r"""^'[^']*$|\\$|\\\"""")
_QUOTES = {"double": '"', "single": "'", "none": ""}


def recognizes(file: InputFile) -> bool:
    return True


def read(file: InputFile) -> RawTable:
    csv.field_size_limit(max(csv.field_size_limit(), MOST_LINE_BYTES))
    lines = _first_lines(file)
    quote = _QUOTES[file.options.quote or _quote(lines, file.wanted.loose)]
    separator = file.options.separator or _separator(lines, quote, file.wanted.loose)
    header = find_header(file, _filled_rows(lines, separator, quote))

    def batches() -> Iterator[CellBatch]:
        return _BodyReader(file, separator, quote, header.cells).batches(header.last_line)

    return RawTable(file.name, header.cells, batches, separator, file.encoding, has_layout=True)


def _first_lines(file: InputFile) -> list[str]:
    """The lines in which the header is sought. Fewer will do if they are very long."""
    header_line = file.options.header_line or 0
    lines, size = [], 0
    for line in itertools.islice(file.lines(), header_line + FIRST_ROWS):
        lines.append(line)
        size += len(line)
        if size > 2**20 and len(lines) > header_line + 10:
            break
    return lines


def _quote(lines: list[str], wanted: set[str]) -> str:
    """Single, if a line begins with such a quote and has a wanted name in them."""
    names = (name for line in lines if line[0] == "'" for name in line.split("'")[1::2])
    return "single" if wanted.intersection(map(loose_name, names)) else "double"


def _separator(lines: list[str], quote: str, wanted: set[str]) -> str:
    """The one that brings out a wanted name, and cuts the most rows into equally many cells."""
    fits = {mark: _fit(_filled_rows(lines, mark, quote), wanted) for mark in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    _, even_share = fits[best]
    if even_share == 0:
        return " " if _is_spaced(lines, quote, wanted) else ","
    if best == "\t" and _holds_aligned_numbers(lines) and _is_spaced(lines, quote, wanted):
        return " "
    if best == "," and "," not in lines[0] and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])):
        return ";"  # a single column of numbers with decimal commas
    return best


def _fit(rows: list[TextRow], wanted: set[str]) -> tuple[bool, float]:
    """Whether the rows show a wanted name, and the share of them that have the usual width."""
    cut = [row for row in rows if len(row.cells) > 1]
    finds_name = any(loose_name(cell) in wanted for row in cut for cell in row.cells)
    if not finds_name and 3 * len(cut) <= len(rows):
        return False, 0.0
    width = usual_width(cut)
    # One cell fewer is a header without a closing separator, or without a name for the index.
    return finds_name, sum(len(row.cells) in (width, width - 1) for row in cut) / len(rows)


def _holds_aligned_numbers(lines: list[str]) -> bool:
    """Whether, before the first tab, most lines have numbers with runs of spaces between them."""
    starts = [line.partition("\t")[0] for line in lines[1:] if line.strip()]
    spaced = [start.split() for start in starts if _RUN_OF_SPACES.search(start)]
    return 2 * sum(all(map(looks_like_value, words)) for words in spaced) > len(starts)


def _is_spaced(lines: list[str], quote: str, wanted: set[str]) -> bool:
    """Whether spaces separate columns, and not the words of a single column."""
    rows = _filled_rows(lines, " ", quote)
    has_numbers = any(looks_like_value(cell) for row in rows[1:] for cell in row.cells)
    has_one_name = any(loose_name(line) in wanted for line in lines)
    return has_numbers and not has_one_name and _fit(rows, wanted)[1] > 0.9


def _filled_rows(lines: list[str], separator: str, quote: str) -> list[TextRow]:
    rows, n_read = [], 0
    reader = _csv_reader(lines, separator, quote)
    with suppress(csv.Error):  # it is reported with its line when the rows are read
        for cells in reader:
            rows.append(TextRow(cells, n_read + 1, reader.line_num))
            n_read = reader.line_num
    return [row for row in rows if row.filled]


def _csv_reader(lines: Iterable[str], separator: str, quote: str, *, strict: bool = False) -> Any:
    if separator == " ":  # aligned columns: runs of spaces and tabs, also at a line's ends
        lines = (_TAB.sub(lambda found: found[1] or " ", line.strip()) + "\n" for line in lines)
    return csv.reader(
        lines, delimiter=separator, quotechar=quote or None, skipinitialspace=True, strict=strict
    )


class _BodyReader:
    """One pass over the rows below the header."""

    def __init__(self, file: InputFile, separator: str, quote: str, names: list[str]) -> None:
        self._file, self._separator, self._names, self._width = file, separator, names, len(names)
        self._lines, self._quote = file.lines(), quote
        self._prose: TextRow | None = None  # the first line of text below the table

    def batches(self, n_lines_above: int) -> Iterator[CellBatch]:
        for _ in itertools.islice(self._lines, n_lines_above):
            pass
        # Arrow has a cost per call and column, so a wide table gets larger blocks.
        for block in self._lines.blocks(BATCH_BYTES * min(16, 1 + self._width // 100)):
            yield self._plain_batch(block) or self._careful_batch(block)
        if self._prose:
            self._file.progress.warn(
                f"{self._file.name}: skipped the text below the table, from line "
                f"{self._prose.line} on: {quoted(self._prose.cells[0])}"
            )

    def _plain_batch(self, block: LineBlock) -> CellBatch | None:
        """None unless each line is a row of the right width, without quotes."""
        has_quotes = self._quote and self._quote.encode() in block.text
        if self._prose or self._separator == " " or has_quotes:
            return None
        types = {str(number): pa.string() for number in range(self._width)}
        reading = arrow_csv.ReadOptions(
            use_threads=False, block_size=len(block.text) + 1, column_names=list(types)
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self._separator, quote_char=False, ignore_empty_lines=False
        )
        converting = arrow_csv.ConvertOptions(
            check_utf8=False, column_types=types, null_values=[""], strings_can_be_null=True
        )
        try:
            table = arrow_csv.read_csv(pa.BufferReader(block.text), reading, parsing, converting)
        except pa.ArrowInvalid:
            return None
        return CellBatch([column.combine_chunks() for column in table.columns], block.numbers())

    def _careful_batch(self, block: LineBlock) -> CellBatch:
        rows, numbers = [], []
        for row in self._rows(block):
            if row.last_line > row.line and self._file.options.quote is None:
                self._refuse_stray_quotes(row)
            is_regular = len(row.cells) == self._width > 1 and not self._prose
            rows.append(row.cells if is_regular else self._irregular_cells(row))
            numbers.append(row.line)
        return CellBatch.of_rows(rows, numbers)

    def _rows(self, block: LineBlock) -> Iterator[TextRow]:
        """The rows that begin in `block`. A quoted line break may take the last one beyond it."""
        lines, start = [line.decode() for line in block.lines()], 0

        def rest() -> Iterator[str]:
            yield from (lines[at] for at in range(start, len(lines)))
            for line in self._lines:
                lines.append(line)
                yield line

        while start < len(lines):
            first = block.first_number + start - 1  # the line before those of this reader
            reader = _csv_reader(rest(), self._separator, self._quote, strict=True)
            try:
                while start < len(lines):
                    row = TextRow(next(reader), block.first_number + start, first + reader.line_num)
                    start += row.last_line - row.line + 1
                    yield row
            except csv.Error:
                number = block.first_number + start
                is_alone = first + reader.line_num == number
                yield TextRow(self._badly_quoted(lines[start], number, is_alone), number, number)
                start += 1

    def _badly_quoted(self, line: str, number: int, is_alone: bool) -> list[str]:
        """The cells of a line that is no valid CSV. `is_alone`: the fault is on that very line."""
        quote, cells = self._quote, line.rstrip("\n").split("\t")
        if self._separator == "\t" and len(cells) == self._width and "\\" + quote not in line:
            # Many programs write TSV without quoting, so only quotes around a whole cell count.
            whole = re.compile(f"{quote}((?:[^{quote}]|{quote * 2})*){quote}")
            return [
                found[1].replace(quote * 2, quote) if (found := whole.fullmatch(cell)) else cell
                for cell in cells
            ]
        # R and Spark write \" for a quote. Text after a closing quote is harmless.
        line = line.replace("\\" + quote, quote * 2)
        if not is_alone or line.count(quote) % 2:
            raise InputError(
                f"{self._file.name}, line {number}: a quote opens and is not closed properly. "
                f"Close it, and write a quote inside a cell as {quote * 2}. If quotes are plain "
                "text in this file, pass --quote none."
            )
        return next(_csv_reader([line], self._separator, quote))

    def _irregular_cells(self, row: TextRow) -> list[str]:
        """A line of prose counts as an empty row, and is an error only if more rows follow."""
        if row.filled and (
            len(row.cells) > 1 or self._width == 1 or looks_like_value(row.cells[0])
        ):
            return self._fitted(self._prose or row)
        if row.filled:
            self._prose = self._prose or row
        return [""] * self._width

    def _fitted(self, row: TextRow) -> list[str]:
        """Forgive empty cells beyond the last name, and nothing else."""
        count, width = len(row.cells), self._width
        if any(text.strip() for text in (*row.cells[width:], *self._names[count:])):
            cells = counted(count, "cell")
            cure = f"Repair the line, or pass --separator if it is not {self._separator!r}."
            if count > width and any(map(_OTHER_QUOTING.search, row.cells)):
                cure = (
                    "It seems to use backslashes or single quotes. Pass --quote single, or save it "
                    'with double quotes around a cell that has the separator, and "" for a quote.'
                )
            raise InputError(
                f"{self._file.name}, line {row.line} has {cells}, and the header has {width}: "
                f"{quoted(self._separator.join(row.cells))}. {cure}"
            )
        return (row.cells + [""] * width)[:width]

    def _refuse_stray_quotes(self, row: TextRow) -> None:
        """Two stray quotes, such as ditto marks, make one valid cell of the rows between them."""
        cell, separator = next(cell for cell in row.cells if "\n" in cell), self._separator
        lines = separator.join(row.cells).split("\n")
        fits = [line.count(separator) + 1 == self._width for line in lines if line] or [False]
        are_rows = fits[0] and fits[-1] and sum(fits) >= 0.8 * len(fits)
        # An address has a few lines, and a space after each comma. A ditto mark stands alone.
        is_prose = len(lines) < 6 and cell.count(separator + " ") == cell.count(separator)
        if are_rows and (cell[0] in separator + "\n" or not is_prose):
            raise InputError(
                f"{self._file.name}, lines {row.line} to {row.last_line} may be rows with stray "
                "quotes, or one row with line breaks in a quoted cell. Pass --quote none if quotes "
                "are plain text, or else --quote double (or single)."
            )
