"""Excel workbooks (xlsx). A sheet is slow to read, so it is read once, onto the disk."""

import datetime
import itertools
import tempfile
import warnings
import weakref
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import openpyxl
import pyarrow as pa

from qfbench.core.errors import InputError, suggestion
from qfbench.data.importing.formats.header import FIRST_ROWS, TextRow, find_header
from qfbench.data.importing.formats.raw import (
    BATCH_CELLS,
    CellBatch,
    RawTable,
    Remarks,
    WantedNames,
    listed,
    loose_name,
    refuse_too_wide,
)
from qfbench.data.importing.formats.unpacking import unpacked_file
from qfbench.data.importing.options import ReadOptions

_NumberedRow = tuple[int, list[Any]]


def read_workbook(
    path: Path, options: ReadOptions, expected: WantedNames, remarks: Remarks
) -> RawTable:
    with unpacked_file(path) as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which play no part
        try:
            book = openpyxl.load_workbook(stream, read_only=True, data_only=True, keep_links=False)
            rows = _filled_rows(_sheet(book, path, options.sheet, expected, remarks))
            return _table(str(path), rows, options.header_line, expected, remarks)
        except (InputError, MemoryError):
            raise
        except Exception as error:  # openpyxl lets through whatever its parsers raise
            if isinstance(error, OSError) and error.errno:
                raise
            raise InputError(
                f"{path} cannot be read as a workbook ({error}). Save it again as xlsx or CSV."
            ) from error


def _sheet(book: Any, path: Path, name: str | None, expected: WantedNames, remarks: Remarks) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    if name is not None:
        if name not in sheets:
            raise InputError(f"{path} has no sheet {name!r}. {suggestion(name, sheets)}")
        return sheets[name]
    visible = [sheet for sheet in sheets.values() if sheet.sheet_state == "visible"]
    used = [sheet for sheet in visible if next(_filled_rows(sheet), None)]
    if len(used) < 2:
        return (used or book.worksheets)[0]
    fitting = [sheet for sheet in used if _has_names(sheet, expected)]
    if len(fitting) != 1:
        titles = listed([sheet.title for sheet in used])
        raise InputError(f"{path} has {len(used)} sheets ({titles}). Choose one with --sheet.")
    remarks.note(f"{path}: read {fitting[0].title!r}, the only sheet with the wanted columns")
    return fitting[0]


def _has_names(sheet: Any, expected: WantedNames) -> bool:
    wanted = set(map(loose_name, expected.names))
    rows = itertools.islice(_filled_rows(sheet), FIRST_ROWS)
    return any(wanted <= {loose_name(str(cell)) for cell in cells} for _, cells in rows)


def _filled_rows(sheet: Any) -> Iterator[_NumberedRow]:
    sheet.reset_dimensions()  # some programs state a size that is too small
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        cells = list(values)
        while cells and (cells[-1] is None or not str(cells[-1]).strip()):
            cells.pop()
        if cells:
            yield number, cells


def _table(
    file: str,
    rows: Iterator[_NumberedRow],
    line: int | None,
    expected: WantedNames,
    remarks: Remarks,
) -> RawTable:
    first = list(itertools.islice(rows, (line or 0) + FIRST_ROWS))
    width = max((len(cells) for _, cells in first), default=0)
    refuse_too_wide(file, width)
    texts = [
        TextRow([_text(cell) or "" for cell in _padded(cells, width)], n, n) for n, cells in first
    ]
    header = find_header(file, texts, line, expected, remarks)
    body = (row for row in itertools.chain(first, rows) if row[0] > header.last_line)
    stored = _StoredBatches(_batches(file, body, width))
    return RawTable(file, header.names, stored.read, line_word="row", has_layout=True)


def _batches(file: str, rows: Iterator[_NumberedRow], width: int) -> Iterator[CellBatch]:
    while part := list(itertools.islice(rows, max(1, BATCH_CELLS // width))):
        for number, cells in part:
            if len(cells) > width:
                raise InputError(
                    f"{file}, row {number} has a cell to the right of the table. Delete it, or "
                    "give its column a name."
                )
        columns = zip(*(_padded(cells, width) for _, cells in part), strict=True)
        yield CellBatch([*map(_column, columns)], np.array([number for number, _ in part]))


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


class _StoredBatches:
    """Batches in a file without a name. Each has its own column types."""

    def __init__(self, batches: Iterable[CellBatch]) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._places: list[tuple[int, int, pa.Schema]] = []
        for batch in batches:
            columns = [pa.array(batch.lines), *batch.columns]
            stored = pa.record_batch(columns, names=[""] * len(columns))
            start = self._file.tell()
            self._places.append((start, self._file.write(stored.serialize()), stored.schema))

    def read(self) -> Iterator[CellBatch]:
        for start, size, schema in self._places:
            self._file.seek(start)
            stored = pa.ipc.read_record_batch(pa.py_buffer(self._file.read(size)), schema)
            yield CellBatch(stored.columns[1:], stored.column(0).to_numpy())
