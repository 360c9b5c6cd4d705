"""Finding the table in a text file or a sheet, among what people put around it.

Above the header there may be titles, and below it a rule of dashes. A row of totals or a remark
may close the table.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.data.read.cells import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.read.input_file import (
    CellBatch,
    InputFile,
    RawTable,
    clean_name,
    loose_name,
    quoted,
)

#: How many rows the header is sought in.
FIRST_ROWS = 200

_VALUE = re.compile(r"[-+−(]?[$€£]?\.?\d[\d.,:/ T-]*([eE][-+]?\d+)?[%)Z]?")
_RULE = re.compile(r"[-–—=:+ ]+")
_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?"
)
_REMARK = re.compile(r"(?i)(sources?|notes?|generated|exported)\b.*[: ].*", re.DOTALL)
_LONGEST_FOOTER = 5
_FOOTER_CONTEXT = 1000  # rows in which a "Total" shows that the word is a category


@dataclass(frozen=True)
class TextRow:
    """A row's cells as text, and the first and last line that it takes up."""

    cells: list[str]
    line: int
    last_line: int

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


def looks_like_value(cell: str) -> bool:
    """True for what is more likely a number or a date than a name."""
    return _VALUE.fullmatch(cell.strip()) is not None


def usual_width(rows: Sequence[TextRow]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def find_header(file: InputFile, rows: Sequence[TextRow]) -> TextRow:
    """The header, with a name for each column. `rows` are the file's first that are not empty."""
    if not rows:
        raise InputError(f"{file.name} is empty. Give a table with a header and rows.")
    line = file.options.header_line
    if line == 0:
        return TextRow([f"column_{number + 1}" for number in range(usual_width(rows))], 0, 0)
    if line is None:
        header = _likeliest_header(rows, file.wanted.loose)
    elif found := [row for row in rows if row.line == line]:
        header = found[0]
    else:
        raise InputError(f"{file.name} has no header on line {line}. Correct --header-line.")
    below = [row for row in rows if row.line > header.line]
    if line is None:
        _refuse_data_as_header(file, header, below)
        if header is not rows[0]:
            file.progress.note(
                f"{file.name}: the header is on line {header.line}; skipped what is above it, "
                f"from {quoted(rows[0].filled[0])} on"
            )
    if not _has_row_numbers(header, below):
        return replace(header, cells=_fitted_names(header, below))
    if header.cells[0]:
        file.progress.note(
            f"{file.name}: each row begins with its number, which the header does not name"
        )
    return replace(header, cells=["", *header.cells])


def _likeliest_header(rows: Sequence[TextRow], wanted: set[str]) -> TextRow:
    """The row above the data with the most wanted names, or else the first that is no title."""

    def n_wanted(row: TextRow) -> int:
        return len(wanted & set(map(loose_name, row.filled)))

    def is_mostly_words(row: TextRow) -> bool:
        return 2 * sum(map(looks_like_value, row.filled)) <= len(row.filled)

    # Titles and missing values leave cells empty, so the fuller rows show the table's width.
    width = sorted(len(row.filled) for row in rows)[len(rows) * 3 // 4]
    wide = [row for row in rows if 2 * len(row.filled) >= width]
    above_data = [wide[0], *itertools.takewhile(is_mostly_words, wide[1:])]
    naming = []
    for row in filter(n_wanted, above_data):
        naming.append(row)
        has_unnamed_index = not row.cells[0].strip()
        if len(row.filled) + has_unnamed_index >= width:
            break  # it names every column, so a wanted name further down is a cell of text
    if naming:
        return max(naming, key=lambda row: (n_wanted(row), len(row.filled)))
    return next((row for row in wide if 2 * len(row.filled) > width), wide[0])


def _refuse_data_as_header(file: InputFile, header: TextRow, below: Sequence[TextRow]) -> None:
    """Refuse a header that has a number or a date on top of every column of such values."""
    cells = [clean_name(cell) for cell in header.cells]
    found = set(file.wanted.names).intersection(cells)
    # One wanted name proves a header only if it could not be a cell of a row.
    recurring = {cell.strip() for row in below for cell in row.cells}
    if len(found) > 1 or any(not looks_like_value(name) for name in found - recurring):
        return
    filled = [cell for cell in cells if cell]
    if filled == [str(number) for number in range(len(filled))]:  # a data frame's default names
        return
    columns = zip(cells, *(row.cells for row in below[:20]), strict=False)
    missing = {"", *ALWAYS_MISSING, *MAYBE_MISSING, *file.options.missing_values}
    tops = [
        top for top, *rest in columns if top not in missing and any(map(looks_like_value, rest))
    ]
    if tops and all(map(looks_like_value, tops)):
        raise InputError(
            f"{file.name} seems to have no header: line {header.line} holds values such as "
            f"{quoted(tops[0])}. Pass --header-line 0 to name the columns column_1, "
            f"column_2 and so on, or --header-line {header.line} if these are the names."
        )


def _has_row_numbers(header: TextRow, below: Sequence[TextRow]) -> bool:
    """R begins each row with its number, and writes no name over those."""
    return any(row.cells[-1].strip() for row in below) and all(
        len(row.cells) == len(header.cells) + 1 and row.cells[0] == str(number)
        for number, row in enumerate(below, 1)
    )


def _fitted_names(header: TextRow, below: Sequence[TextRow]) -> list[str]:
    """The header and the rows may differ in the number of separators that close a line."""
    names = list(header.cells)
    width = usual_width(below or [header])
    if not any(cell.strip() for row in below for cell in row.cells[len(names) :]):
        names += [""] * (width - len(names))
    while len(names) > width and not names[-1].strip():
        names.pop()
    return names


def without_rule_and_footer(
    batches: Iterator[CellBatch], table: RawTable, progress: Progress
) -> Iterator[CellBatch]:
    """`batches` are the rows below the header that are not empty."""
    if (held := next(batches, None)) is None:
        return
    if all(_RULE.fullmatch(text) for _, text in _filled_cells(held, 0)):
        progress.warn(f"{table.place(held.lines[0])}: skipped the row of dashes below the header")
        held = held.where(np.arange(len(held)) > 0)
    for batch in batches:  # each is held back until it is known not to be the last
        yield held
        held = batch
    end = len(held)
    for row in reversed(range(end)[-_LONGEST_FOOTER:]):
        if (title := _footer_title(held, row)) is None:
            break
        place, end = table.place(held.lines[row]), row
        progress.warn(f"{place}: skipped the row {quoted(title)} below the table")
    yield held.where(np.arange(len(held)) < end)


def _footer_title(batch: CellBatch, row: int) -> str | None:
    """The first cell of a row of totals, or of a remark with nothing beside it."""
    if not (cells := _filled_cells(batch, row)):
        return None
    (column, title), *others = cells
    if _TOTAL.fullmatch(title):
        is_category = title in column[max(0, row - _FOOTER_CONTEXT) : row].to_pylist()
        is_footer = not is_category and all(looks_like_value(text) for _, text in others)
    else:
        is_footer = not others and _REMARK.fullmatch(title) is not None
    return title if is_footer else None


def _filled_cells(batch: CellBatch, row: int) -> list[tuple[pa.Array, str]]:
    """The cells of a row that hold something, each after its column."""
    texts = [(cells, str(cells[row]).strip()) for cells in batch.columns if cells[row].is_valid]
    return [(cells, text) for cells, text in texts if text]
