"""LIBSVM text: `target qid:7 3:0.5 9:1 # comment`. Index N is the column fN; the rest are zero."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from qfbench.core.errors import InputError
from qfbench.data.files.libsvm import SparseRows, parse_libsvm
from qfbench.data.files.lines import BLOCK_BYTES, LineBlock, parse_block
from qfbench.data.importing.formats.input_file import InputFile
from qfbench.data.importing.formats.raw import BATCH_CELLS, CellBatch, RawTable, refuse_too_wide

_TARGET, _GROUP = "target", "qid"
_LABEL = r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?(?:\s+qid:\S+)?"
_BEGINNING = re.compile(rf"{_LABEL}\s+\d+:[^\s:,;]+(?:\s|$)")
_BATCH_BYTES = 2**22
_DENSE_CELLS = 16 * BATCH_CELLS


def recognizes(file: InputFile) -> bool:
    """True if at least half of the first lines begin with a label and a pair."""
    lines = [text for line in file.first_lines if (text := line.partition("#")[0].strip())]
    # A row of zeros is its label alone, and tells nothing.
    telling = [line for line in lines if not re.fullmatch(_LABEL, line)][:5]
    n_fitting = sum(_BEGINNING.match(line) is not None for line in telling)
    return 2 * n_fitting >= len(telling) > 0 and not file.options.implies_delimited


def read(file: InputFile) -> RawTable:
    lowest, highest, grouped = 1, 1, False
    for block in file.blocks(BLOCK_BYTES):
        rows = _parse(file, block)
        lowest = int(rows.indices.min(initial=lowest))
        highest = int(rows.indices.max(initial=highest))
        grouped |= not np.isnan(rows.queries).all()
        refuse_too_wide(file.name, highest)
    indices = _indices(file, range(lowest, highest + 1))
    if lowest == 0:
        file.progress.note(f"{file.name} counts its features from 0")
    group = _GROUP if grouped else None
    names = [*(f"f{index}" for index in indices), _TARGET, *filter(None, [group])]

    def batches() -> Iterator[CellBatch]:
        for rest in file.blocks(_BATCH_BYTES):
            while len(rest):
                block, rest = rest.split(_DENSE_CELLS // len(indices))
                rows = _parse(file, block)
                features = np.ascontiguousarray(rows.dense(len(indices), indices.start).T)
                columns = [*features, rows.labels, rows.queries][: len(names)]
                is_row = [bool(line.partition(b"#")[0].strip()) for line in block.lines()]
                yield CellBatch([*map(pa.array, columns)], block.numbers()[is_row])

    return RawTable(file.name, names, batches, encoding=file.encoding, group=group)


def _parse(file: InputFile, block: LineBlock) -> SparseRows:
    return parse_block(parse_libsvm, block, file.name, lambda _: "Repair the line.")


def _indices(file: InputFile, found: range) -> range:
    """The file's own, and those of the data set that it happens to leave at zero."""
    known = [int(name[1:]) for name in file.wanted.sparse_names if re.fullmatch(r"f\d{1,5}", name)]
    if not known:
        return found
    first = min(*known, 1)
    if found.start < first or (found.start > first and found[-1] == max(known) + 1):
        raise InputError(
            f"{file.name} counts its features from {found.start}, and the data set from {first}. "
            "Save it with the same numbering."
        )
    return range(first, max(found[-1], *known) + 1)
