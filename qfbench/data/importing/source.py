"""A user's file, opened: its columns by name, and the rows that are data.

This is the one reader behind `import` and `predict`.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError, suggestion
from qfbench.data.importing.cells import basics
from qfbench.data.importing.cells.basics import Mask
from qfbench.data.importing.formats.detect import read_table
from qfbench.data.importing.formats.header import looks_like_value
from qfbench.data.importing.formats.raw import Batch, Expected, RawTable, Remarks, quoted
from qfbench.data.importing.options import ReadOptions
from qfbench.data.importing.survey import ColumnSurvey

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?")
_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?"
)
_REMARK = re.compile(r"(?i)(sources?|notes?|generated|exported)\b.*[: ].*", re.DOTALL)
_LONGEST_FOOTER = 5
_FOOTER_CONTEXT = 1000


@dataclass
class Source:
    table: RawTable
    remarks: Remarks
    #: Every spelling of a gap that is in force.
    gaps: frozenset[str]
    #: When importing. Rows that plainly lack it are left out, and counted in `n_unlabelled`.
    target: str | None = None
    n_unlabelled: int = 0
    n_empty: int = 0
    positions: dict[str, int] = field(default_factory=dict)
    index: list[str] = field(default_factory=list)
    unnamed: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        taken = set(self.table.names)
        for position, name in enumerate(self.table.names):
            if name in self.table.index or _INDEX_NAME.fullmatch(name):
                self.index.append(name)
            elif not name:
                name = f"column_{position + 1}"
                while name in taken:
                    name += "_"
                (self.unnamed if position else self.index).append(name)
            self.positions[name] = position

    def require(self, names: Sequence[str], *, any_case: bool = False) -> None:
        """With `any_case`, a column whose name differs only in case answers to the name."""
        missing = [name for name in names if name not in self.positions]
        if any_case and missing:
            spare = set(self.positions).difference(names)
            folded = [other.casefold() for other in spare]
            only = {n.casefold(): n for n in spare if folded.count(n.casefold()) == 1}
            for name in missing:
                if other := only.pop(name.casefold(), None):
                    self.positions[name] = self.positions.pop(other)
            missing = [name for name in missing if name not in self.positions]
        if missing:
            raise InputError(self._missing(missing, set(self.positions).difference(names)))

    def cells(self, batch: Batch, name: str) -> pa.Array:
        """A column as text or as numbers."""
        raw = batch.columns[self.positions[name]]
        cells = basics.simplified(raw)
        if cells is None:
            raise InputError(
                f"column {name!r} of {self.table.file} holds {raw.type}, not numbers, dates or "
                f"text. Make plain columns of it, or import with --drop {name!r}."
            )
        return cells

    def batches(self) -> Iterator[Batch]:
        self.n_unlabelled = self.n_empty = 0
        for batch in self._without_footer(self._without_empty_rows()):
            if self.target is not None:
                labelled = self._has_target(batch, self.target)
                self.n_unlabelled += len(batch) - int(labelled.sum())
                batch = batch.where(labelled)
            if len(batch):
                yield batch

    def survey(self, names: Sequence[str]) -> dict[str, ColumnSurvey]:
        surveys = {name: ColumnSurvey() for name in names}
        for batch in self.batches():
            for name, survey in surveys.items():
                survey.add(self.cells(batch, name), batch.lines, self.gaps)
        return surveys

    def _has_target(self, batch: Batch, target: str) -> Mask:
        cells = self.cells(batch, target)
        if not basics.is_text(cells):
            return ~np.isnan(basics.doubles(cells))
        return basics.present(basics.without(basics.trimmed(cells), self.gaps & basics.SURE_GAPS))

    def _without_empty_rows(self) -> Iterator[Batch]:
        for batch in self.table.batches():
            if self.table.has_layout:
                filled = np.zeros(len(batch), bool)
                for cells in batch.columns:
                    filled |= basics.present(
                        basics.trimmed(cells) if basics.is_text(cells) else cells
                    )
                    if filled.all():
                        break
                self.n_empty += len(batch) - int(filled.sum())
                batch = batch.where(filled)
            if len(batch):
                yield batch

    def _without_footer(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        last = next(batches, None)
        for batch in batches:
            assert last is not None
            yield last
            last = batch
        if last is not None:
            end = len(last)
            while self.table.has_layout and end > max(0, len(last) - _LONGEST_FOOTER):
                if not self._is_footer(last, end - 1):
                    break
                end -= 1
            yield last.where(np.arange(len(last)) < end)

    def _is_footer(self, batch: Batch, row: int) -> bool:
        """A row of totals, or a remark with nothing beside it."""
        values = [
            (cells, str(cells[row]).strip()) for cells in batch.columns if cells[row].is_valid
        ]
        (column, label), *others = [(cells, text) for cells, text in values if text]
        if _TOTAL.fullmatch(label):
            above = column[max(0, row - _FOOTER_CONTEXT) : row].to_pylist()
            if label in above or not all(looks_like_value(text) for _, text in others):
                return False
        elif others or not _REMARK.fullmatch(label):
            return False
        place = self.table.place(batch.lines[row])
        self.remarks.warn(f"{place}: skipped the row {quoted(label)} below the table")
        return True

    def _missing(self, missing: list[str], spare: set[str]) -> str:
        file, name = self.table.file, missing[0]
        if len(self.positions) == 1 and self.table.separator:
            return (
                f"column {name!r} is not in {file}, which reads as the one column "
                f"{quoted(self.table.names[0])}. If it has more, pass --separator."
            )
        if len(missing) > 1:
            listed = ", ".join(map(repr, missing[:6])) + ", ..." * (len(missing) > 6)
            has = ", ".join(map(quoted, list(self.positions)[:6])) + ", ..." * (len(spare) > 6)
            return (
                f"{len(missing)} columns are not in {file}: {listed}. It has {has}. "
                "Add or rename them, or pass --header-line if its names are on another line."
            )
        return f"column {name!r} is not in {file}. " + (
            suggestion(name, spare) if spare else "Add it."
        )


def open_source(
    path: Path,
    options: ReadOptions,
    expected: Expected,
    remarks: Remarks,
    not_gaps: Collection[str] = (),
) -> Source:
    usual = (basics.SURE_GAPS | basics.DOUBTFUL_GAPS).difference(not_gaps)
    gaps = usual.union(gap.strip() for gap in options.gaps)
    return Source(read_table(path, options, expected, remarks), remarks, gaps)
