"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.data.read import cells as basics
from qfbench.data.read.cells import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.read.input_file import CellBatch, InputFile, RawTable, clean_name, loose_name
from qfbench.data.read.lines import quoted

# MERGED header:
# (its docstring heads the file)

#: How many rows are looked at.
FIRST_ROWS = 200

_VALUE = re.compile(r"[-+−(]?[$€£]?\.?\d[\d.,:/ T-]*([eE][-+]?\d+)?[%)Z]?")


@dataclass(frozen=True)
class TextRow:
    """A row's cells as text, and the first and last line that it takes up."""

    cells: list[str]
    line: int
    last_line: int

    @property
    def filled(self) -> list[str]:
        return [cell for cell in self.cells if cell.strip()]


@dataclass(frozen=True)
class Header:
    names: list[str]
    last_line: int  # the data begin after it


def looks_like_value(cell: str) -> bool:
    """True for what is more likely a number or a date than a name."""
    return _VALUE.fullmatch(cell.strip()) is not None


def usual_width(rows: Sequence[TextRow]) -> int:
    counts = Counter(len(row.cells) for row in rows)
    return max(counts, key=lambda width: (counts[width], width))


def find_header(file: InputFile, rows: Sequence[TextRow]) -> Header:
    """`rows` are the file's first that are not empty."""
    if not rows:
        raise InputError(f"{file.name} is empty. Give a table with a header and rows.")
    line = file.options.header_line
    if line == 0:
        return Header([f"column_{number + 1}" for number in range(usual_width(rows))], 0)
    if line is None:
        header = _likeliest(rows, file.wanted.loose)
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
    if _has_row_numbers(header, below):
        if header.cells[0]:
            file.progress.note(
                f"{file.name}: each row begins with its number, which the header does not name"
            )
        return Header(["", *header.cells], header.last_line)
    return Header(_fitted_names(header, below), header.last_line)


def _likeliest(rows: Sequence[TextRow], wanted: set[str]) -> TextRow:
    """The row that has the most wanted names, or else the first that spans the table."""
    width = sorted(len(row.filled) for row in rows)[len(rows) * 3 // 4]
    candidates = [row for row in rows if 2 * len(row.filled) >= width]  # a title is narrower
    best = next((row for row in candidates if 2 * len(row.filled) > width), candidates[0])
    best_rank = (0, 0)
    for row in candidates:
        cells = row.filled
        is_data = 2 * sum(map(looks_like_value, cells)) > len(cells)
        if is_data and row is not candidates[0]:
            break
        n_wanted = len(wanted & set(map(loose_name, cells)))
        if n_wanted and (n_wanted, len(cells)) > best_rank:
            best, best_rank = row, (n_wanted, len(cells))
            # An index has no name, so a full header may begin with an empty cell.
            n_columns = len(cells) if row.cells[0].strip() else len(cells) + 1
            if n_columns >= width:
                break
    return best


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


# MERGED layout:
# Leaving out what people add to a table: empty rows, a rule below the header, and a footer.

_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?"
)
_REMARK = re.compile(r"(?i)(sources?|notes?|generated|exported)\b.*[: ].*", re.DOTALL)
_RULE = re.compile(r"[-–—=:+ ]+")
_LONGEST_FOOTER = 5
_FOOTER_CONTEXT = 1000


class DataRows:
    """One pass over the rows of a text file or a sheet that hold data."""

    def __init__(self, table: RawTable, progress: Progress) -> None:
        self._table, self._progress = table, progress
        #: Empty lines after the last filled row are not counted, because they shift no other.
        self.n_empty = 0

    def __iter__(self) -> Iterator[CellBatch]:
        batches = self._without_empty_rows()
        if (held := next(batches, None)) is None:
            return
        held = self._without_rule(held)
        for batch in batches:  # each is held back until it is known not to be the last
            yield held
            held = batch
        yield self._without_footer(held)

    def _without_empty_rows(self) -> Iterator[CellBatch]:
        n_trailing = 0  # empty rows since the last filled one
        for batch in self._table.batches():
            filled = _is_filled(batch)
            n_trailing += len(batch) - int(filled.sum())
            if filled.any():
                n_at_end = int(filled[::-1].argmax())
                self.n_empty += n_trailing - n_at_end
                n_trailing = n_at_end
                batch = batch.where(filled)
                yield batch

    def _without_rule(self, first: CellBatch) -> CellBatch:
        if not all(_RULE.fullmatch(text) for _, text in _filled_cells(first, 0)):
            return first
        place = self._table.place(first.lines[0])
        self._progress.warn(f"{place}: skipped the row of dashes below the header")
        return first.where(np.arange(len(first)) > 0)

    def _without_footer(self, last: CellBatch) -> CellBatch:
        end = len(last)
        for row in reversed(range(end)[-_LONGEST_FOOTER:]):
            if (label := _footer_label(last, row)) is None:
                break
            place = self._table.place(last.lines[row])
            self._progress.warn(f"{place}: skipped the row {quoted(label)} below the table")
            end = row
        return last.where(np.arange(len(last)) < end)


def _is_filled(batch: CellBatch) -> basics.Mask:
    filled = np.zeros(len(batch), bool)
    for cells in batch.columns:
        filled |= basics.present(basics.trimmed(cells) if basics.is_text(cells) else cells)
        if filled.all():
            break
    return filled


def _footer_label(batch: CellBatch, row: int) -> str | None:
    """The first cell of a row of totals, or of a remark with nothing beside it."""
    if not (cells := _filled_cells(batch, row)):
        return None
    (column, label), *others = cells
    if _TOTAL.fullmatch(label):
        is_category = label in column[max(0, row - _FOOTER_CONTEXT) : row].to_pylist()
        is_footer = not is_category and all(looks_like_value(text) for _, text in others)
    else:
        is_footer = not others and _REMARK.fullmatch(label) is not None
    return label if is_footer else None


def _filled_cells(batch: CellBatch, row: int) -> list[tuple[pa.Array, str]]:
    """The cells of a row that hold something, each after its column."""
    texts = [(cells, str(cells[row]).strip()) for cells in batch.columns if cells[row].is_valid]
    return [(cells, text) for cells, text in texts if text]
