"""A user's file, opened: its columns by name, and the rows that are data.

This is the one reader behind `import` and `predict`.
"""

import difflib
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.data.importing.cells import basics
from qfbench.data.importing.cells.basics import Mask
from qfbench.data.importing.columns.survey import ColumnSurvey
from qfbench.data.importing.formats.detect import read_table
from qfbench.data.importing.formats.header import looks_like_value
from qfbench.data.importing.formats.raw import (
    CellBatch,
    RawTable,
    Remarks,
    WantedNames,
    listed,
    loose_name,
    quoted,
)
from qfbench.data.importing.options import ReadOptions

_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?")
_TOTAL = re.compile(
    r"(?i)((grand |sub-?)?totals?|totale|totaal|sum|summe|gesamt|合计|合計|итого):?"
)
_REMARK = re.compile(r"(?i)(sources?|notes?|generated|exported)\b.*[: ].*", re.DOTALL)
_RULE = re.compile(r"[-–—=:+ ]+")
_LONGEST_FOOTER = 5
_FOOTER_CONTEXT = 1000


@dataclass
class TableSource:
    table: RawTable
    remarks: Remarks
    #: Every spelling of a gap that is in force.
    missing_values: frozenset[str]
    #: When importing. Rows that plainly lack it are left out, and counted in `n_unlabelled`.
    target: str | None = None
    n_unlabelled: int = 0
    missing_targets: set[str] = field(default_factory=set)  # how those rows spell it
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

    def require(self, names: Sequence[str], *, loosely: bool = False) -> None:
        """With `loosely`, `Dep Time` answers to `dep_time`, if it is the only one that could."""
        missing = [name for name in names if name not in self.positions]
        if loosely and missing:
            spare, sought = (
                _by_loose_name(set(self.positions) - set(names)),
                _by_loose_name(missing),
            )
            for key in spare.keys() & sought.keys():
                self.positions[sought[key]] = self.positions.pop(spare[key])
            missing = [name for name in missing if name not in self.positions]
        if missing:
            raise InputError(self._missing(missing, set(self.positions).difference(names)))

    def cells(self, batch: CellBatch, name: str) -> pa.Array:
        """A column as text or as numbers."""
        raw = batch.columns[self.positions[name]]
        cells = basics.simplified(raw)
        if cells is None:
            raise InputError(
                f"column {name!r} of {self.table.file} holds {raw.type}, not numbers, dates or "
                f"text. Make plain columns of it, or import with --drop {name!r}."
            )
        return cells

    def batches(self) -> Iterator[CellBatch]:
        self.n_unlabelled = self.n_empty = 0
        for batch in self._without_footer(self._without_rule(self._without_empty_rows())):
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
                survey.add(self.cells(batch, name), batch.lines, self.missing_values)
        return surveys

    def _has_target(self, batch: CellBatch, target: str) -> Mask:
        cells = self.cells(batch, target)
        if not basics.is_text(cells):
            return ~np.isnan(basics.doubles(cells))
        texts = basics.trimmed(cells)
        labelled = basics.present(
            basics.without(texts, self.missing_values & basics.ALWAYS_MISSING)
        )
        self.missing_targets.update(texts.filter(~labelled).drop_null().unique().to_pylist())
        return labelled

    def _without_empty_rows(self) -> Iterator[CellBatch]:
        """Those after the last filled row are not counted: they shift no other."""
        since_filled = 0
        for batch in self.table.batches():
            if self.table.has_layout:
                filled = np.zeros(len(batch), bool)
                for cells in batch.columns:
                    filled |= basics.present(
                        basics.trimmed(cells) if basics.is_text(cells) else cells
                    )
                    if filled.all():
                        break
                since_filled += len(batch) - int(filled.sum())
                if filled.any():
                    trailing = int(filled[::-1].argmax())
                    self.n_empty += since_filled - trailing
                    since_filled = trailing
                batch = batch.where(filled)
            if len(batch):
                yield batch

    def _without_rule(self, batches: Iterator[CellBatch]) -> Iterator[CellBatch]:
        """Leave out a row of dashes right below the header."""
        for first in itertools.islice(batches, 1):
            texts = [text for _, text in _filled(first, 0)]
            if self.table.has_layout and all(map(_RULE.fullmatch, texts)):
                place = self.table.place(first.lines[0])
                self.remarks.warn(f"{place}: skipped the row of dashes below the header")
                first = first.where(np.arange(len(first)) > 0)
            yield first
        yield from batches

    def _without_footer(self, batches: Iterator[CellBatch]) -> Iterator[CellBatch]:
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

    def _is_footer(self, batch: CellBatch, row: int) -> bool:
        """A row of totals, or a remark with nothing beside it."""
        (column, label), *others = _filled(batch, row) or [(batch.columns[0], "")]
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
        file, name, has = self.table.file, missing[0], listed(list(self.positions))
        if len(self.positions) == 1 and self.table.separator:
            return (
                f"column {name!r} is not in {file}, which reads as the one column "
                f"{quoted(self.table.names[0])}. If it has more, pass --separator, or remove the "
                "quotes around whole lines."
            )
        if len(missing) > 1:
            return (
                f"{len(missing)} columns are not in {file}: {listed(missing)}. It has {has}. "
                "Add or rename them, or pass --header-line if its names are on another line."
            )
        by_folded = {other.casefold(): other for other in spare}
        if near := difflib.get_close_matches(name.casefold(), by_folded, n=1):
            return f"column {name!r} is not in {file}. Did you mean {by_folded[near[0]]!r}?"
        return f"column {name!r} is not in {file}. It has {has}."


def _by_loose_name(names: Collection[str]) -> dict[str, str]:
    """Only the names that no other one resembles."""
    counts = Counter(map(loose_name, names))
    return {key: name for name in names if counts[key := loose_name(name)] == 1}


def _filled(batch: CellBatch, row: int) -> list[tuple[pa.Array, str]]:
    """The cells of a row that hold something, each after its column."""
    texts = [(cells, str(cells[row]).strip()) for cells in batch.columns if cells[row].is_valid]
    return [(cells, text) for cells, text in texts if text]


def open_source(
    path: Path,
    options: ReadOptions,
    expected: WantedNames,
    remarks: Remarks,
    not_gaps: Collection[str] = (),
) -> TableSource:
    usual = (basics.ALWAYS_MISSING | basics.MAYBE_MISSING).difference(not_gaps)
    gaps = usual.union(gap.strip() for gap in options.missing_values)
    return TableSource(read_table(path, options, expected, remarks), remarks, gaps)
