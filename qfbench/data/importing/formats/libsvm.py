"""LIBSVM text: `target qid:7 3:0.5 9:1 # comment`. Index N is the column fN; the rest are zero."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.data.files.libsvm import SparseRows, parse_libsvm
from qfbench.data.files.lines import Malformed
from qfbench.data.importing.formats.raw import (
    BATCH_CELLS,
    CellBatch,
    RawTable,
    Remarks,
    WantedNames,
    refuse_too_wide,
)
from qfbench.data.importing.formats.text import TextFile

TARGET, GROUP = "target", "qid"

_LABEL = r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?(?:\s+qid:\S+)?"
_BEGINNING = re.compile(rf"{_LABEL}\s+\d+:[^\s:,;]+(?:\s|$)")
_BLOCK_CHARACTERS = 2**22
_DENSE_CELLS = 16 * BATCH_CELLS


@dataclass(frozen=True)
class _Line:
    number: int
    text: str


def is_libsvm(first_lines: Sequence[str]) -> bool:
    lines = [text for line in first_lines if (text := line.partition("#")[0].strip())]
    # A row of zeros is its label alone, and tells nothing.
    telling = [line for line in lines if not re.fullmatch(_LABEL, line)][:5]
    return 2 * sum(_BEGINNING.match(line) is not None for line in telling) >= len(telling) > 0


def read_libsvm(source: TextFile, expected: WantedNames, remarks: Remarks) -> RawTable:
    file = str(source.path)
    lowest, highest, grouped = 1, 1, False
    for lines in _blocks(source):
        rows = _parse(file, lines)
        lowest = int(rows.indices.min(initial=lowest))
        highest = int(rows.indices.max(initial=highest))
        grouped |= not np.isnan(rows.queries).all()
        refuse_too_wide(file, highest)
    indices = _indices(file, range(lowest, highest + 1), expected)
    if lowest == 0:
        remarks.note(f"{file} counts its features from 0")

    def batches() -> Iterator[CellBatch]:
        step = _DENSE_CELLS // len(indices)
        for lines in _blocks(source):
            for part in (lines[start : start + step] for start in range(0, len(lines), step)):
                rows = _parse(file, part)
                features = np.ascontiguousarray(rows.dense(len(indices), indices.start).T)
                columns = [*features, rows.labels, *[rows.queries] * grouped]
                yield CellBatch([*map(pa.array, columns)], np.array([line.number for line in part]))

    names = [*(f"f{index}" for index in indices), TARGET, *[GROUP] * grouped]
    return RawTable(file, names, batches, group=GROUP if grouped else None)


def _indices(file: str, found: range, expected: WantedNames) -> range:
    """The file's own, and those of the data set that it happens to leave at zero."""
    known = [int(name[1:]) for name in expected.sparse_names if re.fullmatch(r"f\d{1,5}", name)]
    if not known:
        return found
    first = min(*known, 1)
    if found.start < first or (found.start > first and found[-1] == max(known) + 1):
        raise InputError(
            f"{file} counts its features from {found.start}, and the data set from {first}. "
            "Save it with the same numbering."
        )
    return range(first, max(found[-1], *known) + 1)


def _blocks(source: TextFile) -> Iterator[list[_Line]]:
    """The lines that hold a row."""
    with source.open() as lines:
        while block := lines.block(_BLOCK_CHARACTERS):
            texts = [line.partition("#")[0].strip() for line in block.split("\n")[:-1]]
            numbered = enumerate(texts, lines.count - len(texts) + 1)
            yield [_Line(number, text) for number, text in numbered if text]


def _parse(file: str, lines: list[_Line]) -> SparseRows:
    try:
        return parse_libsvm("".join(f"{line.text}\n" for line in lines).encode())
    except Malformed as error:
        if len(lines) > 1:  # one of the halves holds the fault, and names its line
            _parse(file, lines[: len(lines) // 2])
            _parse(file, lines[len(lines) // 2 :])
        raise InputError(f"{file}, line {lines[0].number}: {error}. Repair the line.") from error
