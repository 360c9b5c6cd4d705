"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from qfbench.core.errors import InputError
from qfbench.data.files.lines import quoted
from qfbench.data.importing.cells.basics import ALWAYS_MISSING, MAYBE_MISSING
from qfbench.data.importing.formats.input_file import InputFile
from qfbench.data.importing.formats.raw import clean_name, loose_name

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
