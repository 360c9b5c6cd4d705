"""Cutting lines into cells, and finding the separator that does it best."""

import csv
import re
from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from qfbench.data.importing.formats.header import TextRow, looks_like_value, usual_width
from qfbench.data.importing.formats.raw import loose_name

if TYPE_CHECKING:
    from _csv import Reader

CODE_FENCE = "```"  # around a table that was copied from a Markdown page

# In order of preference: a comma may be a decimal mark, so it loses a tie to the first two.
_SEPARATORS = ("\t", ";", ",", "|")
_TAB = re.compile(r'("[^"]*")|\t')  # outside quotes
_RUN_OF_SPACES = re.compile(r"\S {2,}\S")
_DECIMAL_COMMA = re.compile(r"(-?[\d.]+(,\d+)?)?\s*")


class _SeparatorFit(NamedTuple):
    finds_wanted_name: bool
    even_share: float  # of the rows, those that it cuts into the usual number of cells


def csv_reader(lines: Iterable[str], separator: str, *, strict: bool = False) -> "Reader":
    if separator == " ":  # aligned columns: runs of spaces and tabs, also at a line's ends
        lines = (_TAB.sub(lambda found: found[1] or " ", line.strip()) + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def filled_rows(lines: list[str], separator: str) -> list[TextRow]:
    rows, n_read = [], 0
    reader = csv_reader(lines, separator)
    with suppress(csv.Error):  # it is reported with its line when the rows are read
        for cells in reader:
            row = TextRow(cells, n_read + 1, reader.line_num)
            n_read = row.last_line
            if row.filled and not cells[0].startswith(CODE_FENCE):
                rows.append(row)
    return rows


def find_separator(lines: list[str], wanted: set[str]) -> str:
    """The one that brings out a wanted name, and cuts the most rows into equally many cells."""
    fits = {mark: _fit(filled_rows(lines, mark), wanted) for mark in _SEPARATORS}
    best = max(fits, key=fits.__getitem__)
    if fits[best].even_share == 0:
        return " " if _is_spaced(lines, wanted) else ","
    if best == "\t" and _holds_aligned_numbers(lines) and _is_spaced(lines, wanted):
        return " "
    if best == "," and "," not in lines[0] and all(map(_DECIMAL_COMMA.fullmatch, lines[1:])):
        return ";"  # a single column of numbers with decimal commas
    return best


def _holds_aligned_numbers(lines: list[str]) -> bool:
    """Whether, before the first tab, lines have numbers with runs of spaces between them."""
    starts = [line.partition("\t")[0] for line in lines[1:] if line.strip()]
    return 2 * sum(
        bool(_RUN_OF_SPACES.search(start)) and all(map(looks_like_value, start.split()))
        for start in starts
    ) > len(starts)


def _is_spaced(lines: list[str], wanted: set[str]) -> bool:
    """Whether spaces separate columns, and not the words of a single column."""
    rows = filled_rows(lines, " ")
    has_numbers = any(looks_like_value(cell) for row in rows[1:] for cell in row.cells)
    has_one_name = any(loose_name(line) in wanted for line in lines)
    return has_numbers and not has_one_name and _fit(rows, wanted).even_share > 0.9


def _fit(rows: list[TextRow], wanted: set[str]) -> _SeparatorFit:
    cut = [row for row in rows if len(row.cells) > 1]
    finds_name = any(loose_name(cell) in wanted for row in cut for cell in row.cells)
    if not finds_name and 3 * len(cut) <= len(rows):
        return _SeparatorFit(False, 0.0)
    width = usual_width(cut)
    # One cell fewer is a header without a closing separator, or without a name for the index.
    n_even = sum(len(row.cells) in (width, width - 1) for row in cut)
    return _SeparatorFit(finds_name, n_even / len(rows))
