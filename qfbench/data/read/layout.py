"""Finding the table in a text file or a sheet, among what people put around it.

Above the header there may be titles, and below it a rule of dashes or a line of units. Among the
rows there may be empty ones, subtotals and the header again. Totals or a remark may come last.
"""

import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.table import Doubles
from qfbench.data.read.cells import USUALLY_MISSING, present, trimmed
from qfbench.data.read.input_file import (
    CellBatch,
    InputFile,
    RawTable,
    clean_name,
    loose_name,
    quoted,
)
from qfbench.data.read.totals import RunningTotals

#: How many rows the header is sought in.
FIRST_ROWS = 200

_VALUE = re.compile(r"[-+−(]?[$€£]?\.?\d[\d.,:/ T-]*([eE][-+]?\d+)?[%)Z]?")
_FRACTION = re.compile(r"-?\d*[.,]\d+")
_RULE = re.compile(r"[-–—=:+ ]+")
_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?"
)
_MEAN = re.compile(r"(?i)(mean|average|avg):?")
_REMARK = re.compile(r"(?i)(sources?|notes?|generated|exported)\b.*[: ].*", re.DOTALL)
_LONGEST_FOOTER = 5
_CONTEXT = 1000  # rows in which a word such as "Total" shows that it is a category
#: A last row is skipped if the chance that data would look so much like totals is below the first.
#: Below the second, the file is refused. Other rows are many, so they share that chance.
_SURE, _LIKELY = 1e-6, 1e-3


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
    if not _has_row_names(header, below):
        return replace(header, cells=_fitted_names(header, below))
    if header.cells[0]:
        file.progress.note(
            f"{file.name}: the header has one cell fewer, so each row begins with its name"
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
    missing = {"", *USUALLY_MISSING, *file.options.missing_values}
    tops = [
        top for top, *rest in columns if top not in missing and any(map(looks_like_value, rest))
    ]
    if tops and all(map(looks_like_value, tops)):
        raise InputError(
            f"{file.name} seems to have no header: line {header.line} holds values such as "
            f"{quoted(tops[0])}. Pass --header-line 0 to name the columns column_1, "
            f"column_2 and so on, or --header-line {header.line} if these are the names."
        )


def _has_row_names(header: TextRow, below: Sequence[TextRow]) -> bool:
    """R begins each row with a name of its own, a text or an integer, and has no header for it."""
    names = {row.cells[0].strip() for row in below} - {""}
    return (
        all(len(row.cells) == len(header.cells) + 1 for row in below)
        and any(row.cells[-1].strip() for row in below)
        and len(names) == len(below) > 2 * sum(map(bool, map(_FRACTION.fullmatch, names)))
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


def data_rows(
    batches: Iterator[CellBatch], table: RawTable, missing: Collection[str], progress: Progress
) -> Iterator[CellBatch]:
    """Of all the rows below the header, those that are data."""
    batches = filter(len, (_without_gaps(batch, table, progress) for batch in batches))
    if (held := next(batches, None)) is None:
        return
    held = _without_second_header(held, table, missing, progress)
    if (stop := table.footer_line) is not None:
        yield from (batch.where(batch.lines < stop) for batch in itertools.chain([held], batches))
        return
    totals, top = RunningTotals(held, table.names), held.where(np.arange(len(held)) == 0)
    for batch in batches:  # each is held back until it is known not to be the last
        _refuse_totals(held, totals.chances(held), table)
        yield held
        held = batch
    chances, end = totals.chances(held), len(held)
    while end > max(0, len(held) - _LONGEST_FOOTER) and (
        chances[end - 1] < _SURE or _is_footer(held, end - 1, totals)
    ):
        end -= 1
        title = quoted(_filled_cells(held, end)[0][1])
        progress.warn(
            f"{table.place(held.lines[end])}: skipped the totals or remark from {title} on"
        )
    table.footer_line = held.lines[end] if end < len(held) else np.inf
    held = held.where(np.arange(len(held)) < end)
    _refuse_totals(held, chances[:end], table, is_last=True)
    _refuse_totals(top, totals.chances(top, again=True), table)
    yield held


def _without_gaps(batch: CellBatch, table: RawTable, progress: Progress) -> CellBatch:
    """Leave out empty rows, and the header where joining two files has repeated it."""
    filled = np.zeros(len(batch), bool)
    n_words = sum(not _VALUE.match(name) for name in table.names if name)
    repeats = np.full(len(batch), n_words > 1)
    for name, column in zip(table.names, batch.columns, strict=True):
        texts = trimmed(column.cast(pa.string()))
        filled |= present(texts)
        if name:
            repeats &= pc.equal(texts, name).fill_null(False).to_numpy(zero_copy_only=False)
        if filled.all() and not repeats.any():
            break
    if repeats.any():
        progress.note(f"{table.file}: skipped the header where it is repeated")
    return batch.where(filled & ~repeats)


def _without_second_header(
    batch: CellBatch, table: RawTable, missing: Collection[str], progress: Progress
) -> CellBatch:
    """Skip a first row of dashes, and refuse one of units: words on top of numbers."""
    top, place = _filled_cells(batch, 0), table.place(batch.lines[0])
    if any(_VALUE.match(text) for _, text in top):
        return batch
    below = [(text, set(column[1:_CONTEXT].cast(pa.string()).to_pylist())) for column, text in top]
    new = [(text, others - {None, "", *missing}) for text, others in below if text not in others]
    if new and all(_RULE.fullmatch(text) for _, text in top):
        progress.warn(f"{place}: skipped the row of dashes below the header")
        return batch.where(np.arange(len(batch)) > 0)
    for text, others in new:
        if text not in missing and others and all(map(looks_like_value, others)):
            raise InputError(
                f"{place} seems to hold units, with {quoted(text)} on top of numbers. Delete it, "
                f"or pass --missing {quoted(text)} if that is a missing value."
            )
    return batch


def _refuse_totals(
    batch: CellBatch, chances: Doubles, table: RawTable, *, is_last: bool = False
) -> None:
    found = chances * 10 * (batch.places + 1) < _LIKELY
    found[-1:] |= is_last & (chances[-1:] < _LIKELY)
    if found.any():
        raise InputError(
            f"{table.place(batch.lines[found.argmax()])} holds the sums or means of other rows. "
            "Delete all such rows. If it is data, make it the table's second row."
        )


def _is_footer(batch: CellBatch, row: int, totals: RunningTotals) -> bool:
    """Whether a row is called a total, or is a remark with nothing beside it."""
    (column, title), *others = _filled_cells(batch, row)
    if not (is_total := _TOTAL.fullmatch(title)) and not _MEAN.fullmatch(title):
        return not others and _REMARK.fullmatch(title) is not None
    is_category = title in column[max(0, row - _CONTEXT) : row].to_pylist()
    is_a_name = is_total and len(others) + 1 == len(batch.columns) and totals.is_usual(batch, row)
    return not (is_category or is_a_name) and all(looks_like_value(text) for _, text in others)


def _filled_cells(batch: CellBatch, row: int) -> list[tuple[pa.Array, str]]:
    """The cells of a row that hold something, each after its column."""
    texts = [(cells, str(cells[row]).strip()) for cells in batch.columns if cells[row].is_valid]
    return [(cells, text) for cells, text in texts if text]
