"""A user's file, opened: its columns by name, and the rows that are data.

This is the one reader behind `import` and `predict`. The content tells the format. A new format is
a module with `recognizes` and `read`, and a line in `_FORMATS`.
"""

import difflib
import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.wording import unused_name
from qfbench.data.read import arff, cells, columnar, delimited, libsvm, workbook
from qfbench.data.read.cells import ALWAYS_MISSING, USUALLY_MISSING, Mask
from qfbench.data.read.input_file import (
    CellBatch,
    InputFile,
    RawTable,
    WantedNames,
    loose_name,
    numbered,
    quoted,
    quoted_list,
    too_long_cell,
)
from qfbench.data.read.layout import data_rows
from qfbench.data.read.options import LONGEST_CELL, ReadOptions
from qfbench.data.read.survey import ColumnSurvey
from qfbench.data.store.manifest import PART_FILES
from qfbench.task.columns import to_cells

#: What pandas calls an index without a name, in CSV and in Parquet.
_INDEX_NAME = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_.*")
_FORMAT_OPTIONS = ("separator", "quote", "encoding", "header_line", "sheet")
#: Each format, with those of the options above that it uses. They are tried in this order: binary
#: formats before text, and last the one that takes any text.
_FORMATS = {
    columnar: (),
    workbook: ("header_line", "sheet"),
    arff: ("encoding",),
    libsvm: ("encoding",),
    delimited: ("separator", "quote", "encoding", "header_line"),
}
#: Formats that are refused by name, each with the ways in which it may begin.
_REFUSED_FORMATS = {
    "an old Excel file (xls), or a workbook with a password": (b"\xd0\xcf\x11\xe0",),
    "a PDF file": (b"%PDF",),
    "an SQLite database": (b"SQLite format 3",),
    "a NumPy array": (b"\x93NUMPY",),
    "an HDF5 file": (b"\x89HDF",),
    "a Feather file of version 1": (b"FEA1",),
    "a 7z archive": (b"7z\xbc\xaf",),
    "a Git LFS pointer, not the file that it points to": (b"version https://git-lfs",),
    "JSON": (b'{"', b"{\n", b"{\r\n", b"[{", b"[\n", b"[\r\n"),
    "a web page": (b"<!doctype", b"<!DOCTYPE", b"<html"),
    "XML": (b"<?xml",),
}


def read_table(
    path: Path, options: ReadOptions, wanted: WantedNames, progress: Progress
) -> RawTable:
    if not path.exists():
        raise InputError(f"there is no file {path}. Check the path.")
    if parts := sorted(path.glob(PART_FILES)):
        return _joined(path, lambda part: read_table(part, options, wanted, Progress()), parts)
    if not path.is_file():
        kind = "a folder" if path.is_dir() else "a pipe or a device, and must be read twice"
        raise InputError(f"{path} is {kind}. Name a file that holds the table.")
    file = InputFile(path, options, wanted, progress)
    for kind, marks in _REFUSED_FORMATS.items():
        if file.head.startswith(marks):
            raise InputError(f"{path} is {kind}. Save the table as CSV, Parquet or xlsx.")
    reader = next(reader for reader in _FORMATS if reader.recognizes(file))
    for name in _FORMAT_OPTIONS:
        if getattr(options, name) is not None and name not in _FORMATS[reader]:
            # No error: the flag may be meant for another of the command's files.
            flag = "--" + name.replace("_", "-")
            progress.warn(f"{flag} does not apply to the format of {path}, and was not used there")
    return reader.read(file)


def _joined(folder: Path, read: Callable[[Path], RawTable], parts: list[Path]) -> RawTable:
    """The part files of a wide split of a prepared data set, as one table."""
    first = read(parts[0])

    def columns() -> Iterator[list[pa.Array]]:
        for table in map(read, parts):
            if (table.names, table.fingerprint) != (first.names, first.fingerprint):
                raise InputError(f"{table.file} is no part of the same table. Move it away.")
            yield from (batch.columns for batch in table.batches())

    return replace(first, file=str(folder), batches=lambda: numbered(columns()))


class TableReader:
    """`missing_values` has every spelling of a missing value that is in force."""

    def __init__(
        self,
        origin: Path | RawTable,
        options: ReadOptions,
        wanted: WantedNames,
        progress: Progress,
        not_missing: Collection[str],
    ) -> None:
        if isinstance(origin, Path):
            origin = read_table(origin, options, wanted, progress)
        self.table, self.progress = origin, progress
        usual = USUALLY_MISSING.difference(not_missing)
        self.missing_values = usual.union(map(str.strip, options.missing_values))
        #: Set when importing. Rows that plainly lack a target are left out.
        self.target: str | None = None
        self.missing_targets: set[str] = set()  # how those rows spell it
        self.n_rows = self.n_unlabelled = 0  # of the last pass: all rows, and those left out so

        self.positions: dict[str, int] = {}
        self.index: list[str] = []  # columns that only number the rows
        self.unnamed: list[str] = []  # any others without a name
        taken = set(origin.names)
        for position, given_name in enumerate(origin.names):
            name = given_name or unused_name(f"column_{position + 1}", taken)
            self.positions[name] = position
            if _INDEX_NAME.fullmatch(name):
                self.index.append(name)
            elif not given_name:
                (self.index if position == 0 else self.unnamed).append(name)

    def require(self, names: Sequence[str], *, loosely: bool = False) -> None:
        """With `loosely`, `Dep Time` answers to `dep_time`, if it is the only one that could."""
        if loosely:
            spare = _by_loose_name(self.positions.keys() - set(names))
            sought = _by_loose_name([name for name in names if name not in self.positions])
            for key in spare.keys() & sought.keys():
                self.positions[sought[key]] = self.positions.pop(spare[key])
        if absent := [name for name in names if name not in self.positions]:
            raise InputError(self._not_found(absent, self.positions.keys() - set(names)))

    def raw(self, batch: CellBatch, name: str) -> pa.Array:
        return batch.columns[self.positions[name]]

    def column(self, batch: CellBatch, name: str) -> pa.Array:
        """A column as text, numbers or dates."""
        column = to_cells(raw := self.raw(batch, name))
        if column is None:
            bad = [one for one, at in self.positions.items() if to_cells(batch.columns[at]) is None]
            flags = " ".join(f"--drop {one!r}" for one in bad)
            raise InputError(
                f"column {name!r} of {self.table.file} holds {raw.type}, not numbers, dates or "
                f"text. Make plain columns of it, or import with {flags}."
            )
        if cells.is_text(column) and column.nbytes > LONGEST_CELL:
            lengths = pc.utf8_length(column).fill_null(0).to_numpy()
            if lengths.max() > LONGEST_CELL:
                raise too_long_cell(self.table.place(batch.lines[lengths.argmax()]))
        return column

    def batches(self) -> Iterator[CellBatch]:
        self.n_rows = self.n_unlabelled = 0
        batches: Iterator[CellBatch] = map(self._counted, self.table.batches())
        if self.table.has_layout:
            batches = data_rows(batches, self.table, self.missing_values, self.progress)
        for batch in batches:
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
                survey.add(self.column(batch, name), batch.lines, self.missing_values)
        return surveys

    def _counted(self, batch: CellBatch) -> CellBatch:
        self.n_rows += len(batch)
        return replace(batch, places=np.arange(self.n_rows - len(batch), self.n_rows))

    def _has_target(self, batch: CellBatch, target: str) -> Mask:
        column = self.column(batch, target)
        if not cells.is_text(column):
            return ~np.isnan(cells.doubles(column))
        texts = cells.trimmed(column)
        spellings = self.missing_values & ALWAYS_MISSING
        labelled = cells.present(cells.without(texts, spellings))
        self.missing_targets.update(texts.filter(~labelled).drop_null().unique().to_pylist())
        return labelled

    def _not_found(self, absent: list[str], spare: set[str]) -> str:
        file, name, has = self.table.file, absent[0], quoted_list(list(self.positions))
        if len(self.positions) == 1 and self.table.separator:
            return (
                f"column {name!r} is not in {file}, which reads as the one column "
                f"{quoted(self.table.names[0])}. If it has more, pass --separator, or remove the "
                "quotes around whole lines."
            )
        if len(absent) > 1:
            cure = "Add or rename them"
            if self.table.has_layout:
                cure += ", or pass --header-line if its names are on another line"
            return (
                f"{len(absent)} columns are not in {file}: {quoted_list(absent)}. It has {has}. "
                f"{cure}."
            )
        by_folded = {other.casefold(): other for other in spare}
        if near := difflib.get_close_matches(name.casefold(), by_folded, n=1):
            return f"column {name!r} is not in {file}. Did you mean {by_folded[near[0]]!r}?"
        return f"column {name!r} is not in {file}. It has {has}."


def _by_loose_name(names: Collection[str]) -> dict[str, str]:
    """Only the names that no other one resembles."""
    counts = Counter(map(loose_name, names))
    return {key: name for name in names if counts[key := loose_name(name)] == 1}
