"""CSV and its kin.

A block of plain lines goes to Arrow's fast parser. Any other goes to Python's `csv`, which knows
the line of each row and notices a quote that is never closed, where Arrow would swallow rows.
"""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.csv as arrow_csv

from qfbench.core.errors import InputError
from qfbench.data.importing.formats.header import (
    FIRST_ROWS,
    Header,
    TextRow,
    find_header,
    looks_like_value,
    usual_width,
)
from qfbench.data.importing.formats.raw import (
    CellBatch,
    RawTable,
    Remarks,
    WantedNames,
    loose_name,
    quoted,
    text_batch,
)
from qfbench.data.importing.formats.text import TextFile
from qfbench.data.importing.options import LONGEST_LINE, ReadOptions

if TYPE_CHECKING:
    from _csv import Reader

BLOCK_CHARACTERS = 2**21

# In order of preference: a comma may be a decimal mark, so it loses a tie to these two.
_SEPARATORS = ("\t", ";", ",", "|")
_DECIMAL_COMMA = re.compile(r"(-?[\d.]+(,\d+)?)?\s*")
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\s*')


def read_delimited(
    source: TextFile, options: ReadOptions, expected: WantedNames, remarks: Remarks
) -> RawTable:
    csv.field_size_limit(max(csv.field_size_limit(), LONGEST_LINE))
    file = str(source.path)
    first_lines = _first_lines(source, options.header_line or 0)
    hint = _EXCEL_HINT.fullmatch(first_lines[0]) if first_lines else None
    if hint:
        first_lines[0] = "\n"
    separator = options.separator_character() or (
        hint[1] if hint else _separator(first_lines, expected)
    )
    rows = _first_rows(first_lines, separator)
    header = find_header(file, rows, options.header_line, expected, remarks)
    if hint and not header.last_line:
        header = Header(header.names, 1)
    body = _Body(source, separator, header, remarks)
    return RawTable(file, header.names, body.batches, separator, has_layout=True)


def _first_lines(source: TextFile, least: int) -> list[str]:
    first, size = [], 0
    with source.open() as lines:
        for line in lines:
            first.append(line)
            size += len(line)
            if len(first) >= least + FIRST_ROWS or (size > 2**20 and len(first) > least + 10):
                break
    return first


def _reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> "Reader":
    if separator == " ":  # aligned columns: runs of spaces, also at a line's ends
        lines = (line.strip() + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _first_rows(lines: list[str], separator: str) -> list[TextRow]:
    rows, done = [], 0
    reader = _reader(lines, separator)
    try:
        for cells in reader:
            row = TextRow(cells, done + 1, reader.line_num)
            done = row.last_line
            if row.filled and not cells[0].startswith("```"):
                rows.append(row)
    except csv.Error:  # the reading proper will say where
        pass
    return rows


def _separator(lines: list[str], expected: WantedNames) -> str:
    """The one that brings out a wanted name, and cuts the most rows into equally many cells."""
    wanted = set(map(loose_name, expected.names))
    fits = {mark: _fit(_first_rows(lines, mark), wanted) for mark in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    if fits[best][1] > 0:
        one_name = "," not in lines[0] and best == ","
        if one_name and all(_DECIMAL_COMMA.fullmatch(line) for line in lines[1:]):
            return ";"  # a single column
        return best
    spaced = _first_rows(lines, " ")
    has_numbers = any(looks_like_value(cell) for row in spaced[1:] for cell in row.cells)
    is_one_name = any(loose_name(line) in wanted for line in lines)
    return " " if has_numbers and not is_one_name and _fit(spaced, wanted)[1] > 0.9 else ","


def _fit(rows: list[TextRow], wanted: set[str]) -> tuple[bool, float]:
    cut = [row for row in rows if len(row.cells) > 1]
    names_found = any(loose_name(cell) in wanted for row in cut for cell in row.cells)
    if not names_found and 3 * len(cut) <= len(rows):
        return False, 0.0
    width = usual_width(cut)
    # One cell fewer is a header without a closing separator, or without a name for the index.
    return names_found, sum(len(row.cells) in (width, width - 1) for row in cut) / len(rows)


@dataclass(frozen=True)
class _Body:
    """The rows below the header."""

    source: TextFile
    separator: str
    header: Header
    remarks: Remarks

    @property
    def width(self) -> int:
        return len(self.header.names)

    def batches(self) -> Iterator[CellBatch]:
        size = BLOCK_CHARACTERS * min(16, 1 + self.width // 100)
        footer: list[TextRow] = []
        with self.source.open() as lines:
            for _ in itertools.islice(lines, self.header.last_line):
                pass
            while block := lines.block(size):
                before = lines.count - block.count("\n")
                batch = None if footer else self._plain_batch(block, before, lines.count)
                if batch is None:
                    rows = self._rows(block, before, lines)
                    batch = self._careful_batch(rows, footer)
                if batch:
                    yield batch
        if footer:
            self.remarks.warn(
                f"{self.source.path}: skipped the text below the table, from line "
                f"{footer[0].line} on: {quoted(footer[0].cells[0])}"
            )

    def _plain_batch(self, block: str, before: int, after: int) -> CellBatch | None:
        if '"' in block or self.separator == " ":
            return None
        data = block.encode()
        names = [str(number) for number in range(self.width)]
        try:
            table = arrow_csv.read_csv(
                pa.BufferReader(data),
                arrow_csv.ReadOptions(
                    use_threads=False, block_size=len(data) + 1, column_names=names
                ),
                arrow_csv.ParseOptions(
                    delimiter=self.separator, quote_char=False, ignore_empty_lines=False
                ),
                arrow_csv.ConvertOptions(
                    check_utf8=False,
                    column_types=dict.fromkeys(names, pa.string()),
                    null_values=[""],
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowInvalid:
            return None
        columns = [column.combine_chunks() for column in table.columns]
        return CellBatch(columns, np.arange(before + 1, after + 1))

    def _rows(self, block: str, before: int, more: Iterator[str]) -> Iterator[TextRow]:
        """The rows that begin in `block`. A quoted line break may take the last one beyond it."""
        lines = io.StringIO(block).readlines()
        reader = _reader(itertools.chain(lines, more), self.separator, strict=True)
        done = 0
        while done < len(lines):
            try:
                cells = next(reader)
            except csv.Error as error:
                # Text after a closing quote is harmless as long as the row ends on its line.
                line = lines[done]
                if reader.line_num != done + 1 or line.count('"') % 2:
                    raise InputError(
                        f"{self.source.path}, line {before + done + 1}: a quote opens and is not "
                        'closed properly. Close it, and write a quote inside a cell as "".'
                    ) from error
                cells = next(_reader([line], self.separator))
            first, done = done + 1, reader.line_num
            yield TextRow(cells, before + first, before + done)

    def _careful_batch(self, rows: Iterator[TextRow], footer: list[TextRow]) -> CellBatch | None:
        """`footer` collects lines of prose, which are an error only if more rows follow."""
        kept, lines, width = [], [], self.width
        for row in rows:
            cells = row.cells
            if len(cells) != width or footer or width == 1:
                if not row.filled or cells[0].startswith("```"):
                    cells = [""] * width
                elif len(cells) == 1 < width and not looks_like_value(cells[0]):
                    footer.append(row)
                    continue
                else:
                    cells = self._fitted(footer[0] if footer else row)
            if row.last_line > row.line:
                self._warn_if_swallowing(row)
            kept.append(cells)
            lines.append(row.line)
        return text_batch(kept, lines) if kept else None

    def _warn_if_swallowing(self, row: TextRow) -> None:
        """Two stray quotes make one valid cell of all the rows between them."""
        most = max(cell.count(self.separator) for cell in row.cells)
        if self.width > 2 and most == (self.width - 1) * (row.last_line - row.line):
            self.remarks.warn_once(
                "swallowed rows",
                f"{self.source.path}, lines {row.line} to {row.last_line} are one row, as a quoted "
                "cell spans them. If they are rows of their own, remove the stray quotes.",
            )

    def _fitted(self, row: TextRow) -> list[str]:
        """Forgive empty cells beyond the last name, and nothing else."""
        count, width = len(row.cells), self.width
        if any(text.strip() for text in (*row.cells[width:], *self.header.names[count:])):
            raise InputError(
                f"{self.source.path}, line {row.line} has {count} cell{'s' * (count != 1)}, and "
                f"the header has {width}: {quoted(self.separator.join(row.cells))}. Repair the "
                f"line, or pass --separator if it is not {self.separator!r}."
            )
        return (row.cells + [""] * width)[:width]
