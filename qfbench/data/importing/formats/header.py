"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from qfbench.core.errors import InputError
from qfbench.data.importing.formats.raw import Remarks, WantedNames, clean_name, loose_name, quoted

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


def find_header(
    file: str, rows: Sequence[TextRow], line: int | None, expected: WantedNames, remarks: Remarks
) -> Header:
    """`rows` are the first that are not empty. `line` is the user's --header-line."""
    if not rows:
        raise InputError(f"{file} is empty. Give a table with a header and rows.")
    if line == 0:
        return Header([f"column_{number + 1}" for number in range(usual_width(rows))], 0)
    if line is None:
        at = _likeliest(rows, set(map(loose_name, expected.names)))
        _refuse_data_as_header(file, rows[at], rows[at + 1 :], expected)
        if at:
            remarks.note(
                f"{file}: the header is on line {rows[at].line}; skipped what is above it, "
                f"from {quoted(rows[0].filled[0])} on"
            )
    else:
        at = next((at for at, row in enumerate(rows) if row.line == line), -1)
        if at < 0:
            raise InputError(f"{file} has no header on line {line}. Correct --header-line.")
    names = _names(rows[at], rows[at + 1 :])
    if names[0] != rows[at].cells[0]:
        remarks.note(f"{file}: each row begins with its number, which the header does not name")
    return Header(names, rows[at].last_line)


def _likeliest(rows: Sequence[TextRow], wanted: set[str]) -> int:
    """The row that has the wanted names, or else the first that spans the table."""
    span = sorted(len(row.filled) for row in rows)[len(rows) * 3 // 4]
    wide = [at for at, row in enumerate(rows) if 2 * len(row.filled) >= span]
    best, best_rank = None, (0, 0)
    for at in wide:
        cells = rows[at].filled
        if at != wide[0] and 2 * sum(map(looks_like_value, cells)) > len(cells):
            break  # the data have begun
        hits = len(wanted & set(map(loose_name, cells)))
        if hits and (hits, len(cells)) > best_rank:
            best, best_rank = at, (hits, len(cells))
            if len(cells) + (not rows[at].cells[0].strip()) >= span:  # an index has no name
                break
    if best is not None:
        return best
    return next((at for at in wide if 2 * len(rows[at].filled) > span), wide[0])


def _refuse_data_as_header(
    file: str, row: TextRow, below: Sequence[TextRow], expected: WantedNames
) -> None:
    cells = [clean_name(cell) for cell in row.cells]
    found = set(expected.names).intersection(cells)
    recurring = {cell.strip() for other in below for cell in other.cells}
    if len(found) > 1 or any(not looks_like_value(name) for name in found - recurring):
        return
    filled = [cell for cell in cells if cell]
    if filled == [str(number) for number in range(len(filled))]:  # a data frame's default names
        return
    columns = zip(cells, *(other.cells for other in below[:20]), strict=False)
    over_values = [top for top, *rest in columns if top and any(map(looks_like_value, rest))]
    if over_values and all(map(looks_like_value, over_values)):
        raise InputError(
            f"{file} seems to have no header: line {row.line} holds values such as "
            f"{quoted(over_values[0])}. Pass --header-line 0 to name the columns column_1, "
            f"column_2 and so on, or --header-line {row.line} if these are the names."
        )


def _names(header: TextRow, below: Sequence[TextRow]) -> list[str]:
    names = list(header.cells)
    if not below:
        return names
    width = usual_width(below)
    if width == len(names) + 1 and all(len(row.cells) == width for row in below):
        firsts = [row.cells[0] for row in below]
        if any(row.cells[-1].strip() for row in below) and _are_row_numbers(firsts):
            return ["", *names]  # R writes no name over its row names
    if not any(cell.strip() for row in below for cell in row.cells[len(names) :]):
        names += [""] * (width - len(names))
    while len(names) > width and not names[-1].strip():
        names.pop()
    return names


def _are_row_numbers(cells: list[str]) -> bool:
    return cells == [str(number + 1) for number in range(len(cells))]
