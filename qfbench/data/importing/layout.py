"""Leaving out what people add to a table: empty rows, a rule below the header, and a footer."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from qfbench.core.progress import Progress
from qfbench.data.files.lines import quoted
from qfbench.data.importing.cells import basics
from qfbench.data.importing.formats.header import looks_like_value
from qfbench.data.importing.formats.raw import CellBatch, RawTable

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
