"""LIBSVM text: `target qid:7 3:0.5 9:1 # comment`. Index N is the column fN; the rest are zero."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.data.importing.formats.raw import (
    BATCH_CELLS,
    Batch,
    Expected,
    RawTable,
    Remarks,
    quoted,
    refuse_too_wide,
)
from qfbench.data.importing.formats.text import TextFile

TARGET, GROUP = "target", "qid"

_NUMBER = r"[-+]?(?:(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?|(?i:nan|inf|infinity))"
_LINE = rf"^(?:[^\s:,;]+)?(?:(?:^|\s+)qid:\S+)?(?:(?:^|\s+)\d{{1,9}}:{_NUMBER})*$"
_BEGINNING = re.compile(r"(?:[^\s:,;]+\s+)?(?:qid:\S+\s+)?\d+:[^\s:,;]+(?:\s|$)")
_BLOCK_CHARACTERS = 2**21


@dataclass(frozen=True)
class _Sparse:
    """Some lines. Entry i gives row `rows[i]` the value `values[i]` at `indices[i]`."""

    lines: NDArray[np.int64]
    targets: pa.Array
    groups: pa.Array
    rows: NDArray[np.int64]
    indices: NDArray[np.int64]
    values: NDArray[np.float64]


def is_libsvm(first_lines: Sequence[str]) -> bool:
    lines = [text for line in first_lines if (text := line.partition("#")[0].strip())]
    # A row of zeros is its target alone, and tells nothing.
    telling = (line for line in lines if not re.fullmatch(rf"{_NUMBER}(\s+qid:\S+)?", line))
    return _BEGINNING.match(next(telling, "")) is not None


def read_libsvm(source: TextFile, expected: Expected, remarks: Remarks) -> RawTable:
    file = str(source.path)
    lowest, highest, grouped = 1, 1, False
    for block in _blocks(source):
        lowest = int(block.indices.min(initial=lowest))
        highest = int(block.indices.max(initial=highest))
        grouped |= block.groups.null_count < len(block.groups)
        refuse_too_wide(file, highest)
    known = [int(name[1:]) for name in expected.sparse_names if re.fullmatch(r"f\d{1,5}", name)]
    if known and lowest < min(known):
        raise InputError(
            f"{file} counts its features from 0, and the data set's begin at f{min(known)}. "
            "Save it with the same numbering."
        )
    indices = range(min([lowest, *known]), max([highest, *known]) + 1)
    if lowest == 0:
        remarks.note(f"{file} counts its features from 0")

    def batches() -> Iterator[Batch]:
        for block in _blocks(source):
            yield from _dense(block, indices, grouped=grouped)

    names = [*(f"f{index}" for index in indices), TARGET, *[GROUP] * grouped]
    return RawTable(file, names, batches, group=GROUP if grouped else None)


def _blocks(source: TextFile) -> Iterator[_Sparse]:
    with source.open() as lines:
        while text := lines.block(_BLOCK_CHARACTERS):
            texts = pa.array([line.partition("#")[0].strip() for line in text.split("\n")[:-1]])
            numbers = np.arange(lines.count - len(texts), lines.count) + 1
            filled = pc.not_equal(texts, "").to_numpy(zero_copy_only=False)
            texts, numbers = texts.filter(filled), numbers[filled]
            if (wrong := pc.index(pc.match_substring_regex(texts, _LINE), False).as_py()) >= 0:
                raise InputError(
                    f"{source.path}, line {numbers[wrong]} is not one target and index:value "
                    f"pairs: {quoted(texts[wrong].as_py())}. Repair the line."
                )
            if len(texts):
                yield _parse(texts, numbers)


def _parse(texts: pa.Array, lines: NDArray[np.int64]) -> _Sparse:
    head = pc.extract_regex(texts, r"^(?P<target>[^\s:]+(?:\s+|$))?(?:qid:(?P<qid>\S+))?")
    words = pc.ascii_split_whitespace(texts)
    flat = words.flatten()
    is_pair = pc.and_not(pc.match_substring(flat, ":"), pc.starts_with(flat, "qid:"))
    halves = pc.split_pattern(flat.filter(is_pair), ":").flatten()
    even = np.arange(0, len(halves), 2)
    groups = head.field("qid")
    return _Sparse(
        lines,
        targets=pc.ascii_trim_whitespace(head.field("target")),
        groups=pc.if_else(pc.equal(groups, ""), pa.scalar(None, pa.string()), groups),
        rows=pc.list_parent_indices(words).filter(is_pair).to_numpy(),
        indices=halves.take(even).cast(pa.int64()).to_numpy(),
        values=halves.take(even + 1).cast(pa.float64()).to_numpy(),
    )


def _dense(block: _Sparse, indices: range, *, grouped: bool) -> Iterator[Batch]:
    step = max(256, 4 * BATCH_CELLS // len(indices))
    for start in range(0, len(block.lines), step):
        rows = slice(start, start + step)
        entries = slice(*np.searchsorted(block.rows, [start, start + step]))
        matrix = np.zeros((len(indices), len(block.lines[rows])))
        places = block.indices[entries] - indices.start, block.rows[entries] - start
        matrix[places] = block.values[entries]
        columns = [*map(pa.array, matrix), block.targets[rows], *[block.groups[rows]] * grouped]
        yield Batch(columns, block.lines[rows])
