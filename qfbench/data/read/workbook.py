"""Excel workbooks (xlsx). A sheet is slow to read, so it is read once, onto the disk."""

import datetime
import itertools
import warnings
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from qfbench.core.errors import InputError, suggestion
from qfbench.data.read.input_file import (
    BATCH_CELLS,
    CellBatch,
    InputFile,
    RawTable,
    loose_name,
    quoted_list,
    refuse_too_wide,
    too_long_cell,
)
from qfbench.data.read.layout import FIRST_ROWS, TextRow, find_header
from qfbench.data.read.options import LONGEST_CELL
from qfbench.data.read.unpack import DOCUMENT
from qfbench.data.store.spool import Spool

_NumberedRow = tuple[int, list[Any]]


def recognizes(file: InputFile) -> bool:
    return bool(DOCUMENT.match(file.head))


def read(file: InputFile) -> RawTable:
    import openpyxl  # a slow import

    if file.head[30:38] == b"mimetype":
        raise InputError(f"{file.name} is an OpenDocument file. Save it as xlsx or CSV.")

    with file.seekable() as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which play no part
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            return _table(file, _filled_rows(_sheet(file, book)))
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl lets through whatever its parsers raise
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(
                f"{file.name} cannot be read as a workbook ({error}). Save it again as xlsx or CSV."
            ) from error


def _sheet(file: InputFile, book: Any) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if (name := file.options.sheet) is not None:
        if name not in sheets:
            raise InputError(f"{file.name} has no sheet {name!r}. {suggestion(name, sheets)}")
        return sheets[name]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    used = [sheet for sheet in visible if next(_filled_rows(sheet), None)]
    if len(used) < 2:
        return (used or book.worksheets)[0]
    fitting = [sheet for sheet in used if _has_names(sheet, file.wanted.loose)]
    if len(fitting) != 1:
        titles = quoted_list([sheet.title for sheet in used])
        raise InputError(f"{file.name} has {len(used)} sheets ({titles}). Choose one with --sheet.")
    [sheet] = fitting
    file.progress.note(f"{file.name}: read {sheet.title!r}, the only sheet with the wanted columns")
    return sheet


def _has_names(sheet: Any, wanted: set[str]) -> bool:
    rows = itertools.islice(_filled_rows(sheet), FIRST_ROWS)
    return any(wanted <= {loose_name(str(cell)) for cell in cells} for _, cells in rows)


def _filled_rows(sheet: Any) -> Iterator[_NumberedRow]:
    sheet.reset_dimensions()  # some programs state a size that is too small
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(values)
        if any(isinstance(cell, str) and len(cell) > LONGEST_CELL for cell in cells):
            raise too_long_cell(f"the sheet {sheet.title!r}, row {number}")
        while cells and (cells[-1] is None or not str(cells[-1]).strip()):
            cells.pop()
        if cells:
            yield number, cells


def _table(file: InputFile, rows: Iterator[_NumberedRow]) -> RawTable:
    first = list(itertools.islice(rows, (file.options.header_line or 0) + FIRST_ROWS))
    width = max((len(cells) for _, cells in first), default=0)
    refuse_too_wide(file.name, width)
    texts = [
        TextRow([_text(cell) or "" for cell in _padded(cells, width)], number, number)
        for number, cells in first
    ]
    header = find_header(file, texts)
    body = _rows_below(header.last_line, itertools.chain(first, rows))
    spool = Spool()
    while part := list(itertools.islice(body, max(1, BATCH_CELLS // width))):
        spool.add(_numbered_batch(file, part, width))

    def batches() -> Iterator[CellBatch]:
        return (CellBatch(batch.columns[1:], batch.column(0).to_numpy()) for batch in spool)

    return RawTable(file.name, header.cells, batches, line_word="row", has_layout=True)


def _rows_below(last: int, filled: Iterator[_NumberedRow]) -> Iterator[_NumberedRow]:
    """With the empty rows between the filled ones."""
    for number, cells in filled:
        if number > last:
            yield from ((empty, []) for empty in range(last + 1, number))
            yield (last := number), cells


def _numbered_batch(file: InputFile, rows: list[_NumberedRow], width: int) -> pa.RecordBatch:
    """The first column has the rows' numbers."""
    for number, cells in rows:
        if len(cells) > width:
            raise InputError(
                f"{file.name}, row {number} has a cell to the right of the table. Delete it, or "
                "give its column a name."
            )
    numbers = pa.array([number for number, _ in rows])
    columns = zip(*(_padded(cells, width) for _, cells in rows), strict=True)
    return pa.record_batch([numbers, *map(_column, columns)], names=[""] * (1 + width))


def _padded(cells: list[Any], width: int) -> list[Any]:
    return cells + [None] * (width - len(cells))


def _column(cells: tuple[Any, ...]) -> pa.Array:
    """Fractions stay numbers, so that 1.234 is never taken for a thousand."""
    kinds = set(map(type, cells))
    if float in kinds and kinds <= {float, int, type(None)}:
        return pa.array([None if cell is None else float(cell) for cell in cells], pa.float64())
    return pa.array(map(_text, cells), pa.string())


def _text(cell: Any) -> str | None:
    if isinstance(cell, bool):
        return str(cell).lower()
    if isinstance(cell, datetime.timedelta):
        return str(cell.total_seconds())
    return None if cell is None else str(cell)
