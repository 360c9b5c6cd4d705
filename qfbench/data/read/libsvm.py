"""LIBSVM text: `label qid:7 3:0.5 9:1 # comment`. Index N is the column fN; the rest are zero.

`download` and `import` share the parser, which has no loop over values. The label and the query
are given an index of their own, above any feature's, so that all is pairs. Each blank and colon is
then overwritten with a zero: " 12:-0.5" becomes the words "0120" and "-0.5". Words that touch are
an Arrow string array as they lie, and Arrow casts them to numbers.
"""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.table import Doubles
from qfbench.data.read.input_file import (
    BATCH_CELLS,
    CellBatch,
    InputFile,
    LineBlock,
    Malformed,
    RawTable,
    parse_block,
    quoted,
    refuse_too_wide,
)
from qfbench.task.columns import to_numpy

_LABEL, _QUERY = 200_000_000, 200_000_001  # tenfold, these still fit 32 bits
_NUMBER = rb"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)"
_TARGET, _GROUP = "target", "qid"
_FIRST_FIELD = r"[-+]?\d[\d.,]*(?:[eE][-+]?\d+)?(?:\s+qid:\S+)?"
_BEGINNING = re.compile(rf"{_FIRST_FIELD}\s+\d+:[^\s:,;]+(?:\s|$)")
_BATCH_BYTES = 2**22
_DENSE_CELLS = 16 * BATCH_CELLS


def recognizes(file: InputFile) -> bool:
    """True if at least half of the first lines begin with a label and a pair."""
    lines = [text for line in file.first_lines if (text := line.partition("#")[0].strip())]
    # A row of zeros is its label alone, and tells nothing.
    telling = [line for line in lines if not re.fullmatch(_FIRST_FIELD, line)][:5]
    n_fitting = sum(_BEGINNING.match(line) is not None for line in telling)
    return 2 * n_fitting >= len(telling) > 0 and not file.options.implies_delimited


def read(file: InputFile) -> RawTable:
    lowest, highest, grouped = 1, 1, False
    for block in file.lines().blocks():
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
        for rest in file.lines().blocks(_BATCH_BYTES):
            while len(rest):
                block, rest = rest.split(_DENSE_CELLS // len(indices))
                rows = _parse(file, block)
                features = np.ascontiguousarray(rows.dense(len(indices), indices.start).T)
                columns = [*features, rows.labels, rows.queries][: len(names)]
                is_row = [bool(line.partition(b"#")[0].strip()) for line in block.lines()]
                yield CellBatch([*map(pa.array, columns)], block.numbers()[is_row])

    return RawTable(file.name, names, batches, encoding=file.encoding, group=group)


def _parse(file: InputFile, block: LineBlock) -> "SparseRows":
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


@dataclass(frozen=True)
class SparseRows:
    """Row r holds `values[k]` at `indices[k]` for k in `starts[r]` .. `starts[r + 1]` - 1."""

    labels: NDArray[np.float64]
    queries: NDArray[np.float64]  # NaN for a line without qid
    starts: NDArray[np.intp]
    indices: NDArray[np.int32]
    values: Doubles

    def dense(self, n_features: int, first_index: int = 1) -> Doubles:
        """(rows, n_features), with 0 for what a line leaves out."""
        n_rows, last_index = len(self.labels), first_index + n_features - 1
        for index in (self.indices.min(), self.indices.max()) if len(self.indices) else ():
            if not first_index <= index <= last_index:
                raise Malformed(f"feature {index} is outside {first_index}..{last_index}")
        if len(self.values) == n_rows * n_features:  # indices rise, so each line has them all
            return self.values.reshape(n_rows, n_features)
        cells = np.zeros(n_rows * n_features)
        row_offsets = np.arange(n_rows) * n_features - first_index
        cells[np.repeat(row_offsets, np.diff(self.starts)) + self.indices] = self.values
        return cells.reshape(n_rows, n_features)


def parse_libsvm(text: bytes) -> SparseRows:
    """Parse whole lines. Blank lines and comments give no row. Raises `Malformed`."""
    lines = _lines(text)
    pairs = _pairs(lines) or _pairs([b" ".join(line.split()) for line in lines])
    if pairs is None:
        raise Malformed(_explain(text))
    indices, values = pairs
    is_feature = indices < _LABEL
    marks = np.flatnonzero(~is_feature)
    labels, queries = marks[indices[marks] == _LABEL], marks[indices[marks] == _QUERY]
    query_rows = np.searchsorted(labels, queries) - 1
    if len(labels) != len(lines) or len(marks) != len(lines) + len(queries):
        raise Malformed("a feature's index is too large")
    if (labels[query_rows] + 1 != queries).any():
        raise Malformed("qid must come right after the label")
    if (is_feature[:-1] & (indices[1:] <= indices[:-1])).any():
        raise Malformed("the features' indices must rise along the line")
    query_ids = np.full(len(lines), np.nan)
    query_ids[query_rows] = values[queries]
    starts = np.append(labels - np.searchsorted(marks, labels), len(indices) - len(marks))
    return SparseRows(values[labels], query_ids, starts, indices[is_feature], values[is_feature])


def _lines(text: bytes) -> list[bytes]:
    lines = io.BytesIO(text).readlines()  # several times as fast as split() on long lines
    if b"#" in text:
        lines = [line.partition(b"#")[0] for line in lines]
    if b"q" in text:
        lines = [line.replace(b"qid:", b"%d:" % _QUERY, 1) for line in lines]
    return [line for line in map(bytes.strip, lines) if line]


def _pairs(lines: list[bytes]) -> tuple[NDArray[np.int32], NDArray[np.float64]] | None:
    """Each index and value, or None unless the lines are pairs with one blank between them."""
    if not lines:
        return np.empty(0, np.int32), np.empty(0)
    text = bytearray(b" %d:" % _LABEL).join([b"", *lines[:-1], lines[-1] + b" "])
    codes = np.frombuffer(text, np.uint8)
    is_separator = codes == ord(" ")
    is_separator |= codes == ord(":")
    offsets = np.flatnonzero(is_separator).astype(np.int64, copy=False)
    if codes.take(offsets).tobytes() != b" :" * (len(offsets) // 2) + b" ":
        return None
    codes[offsets] = ord("0")
    offsets[1::2] += 1
    if b"x" in text or b"X" in text:  # Arrow would read 0x10 as a number
        return None
    try:
        tenfold = to_numpy(_every_other(text, offsets, 0).cast(pa.uint32()), np.int32)[::2]
        values = to_numpy(_every_other(text, offsets, 1).cast(pa.float64()), np.float64)[1::2]
    except pa.ArrowInvalid:
        return None
    indices = np.ascontiguousarray(tenfold) // 10
    doubtful = 2 * np.flatnonzero(indices <= 0)  # past 31 bits, or no index at all
    if indices.min() < 0 or (offsets[doubtful + 1] - offsets[doubtful] == len(" :")).any():
        return None
    return indices, values


def _every_other(text: bytearray, offsets: NDArray[np.int64], first: int) -> pa.Array:
    """The words between `offsets`, with nulls for the others, which a cast passes over."""
    n_words = len(offsets) - 1
    validity = bytes([0b01010101 << first]) * (n_words // 8 + 1)
    buffers = [pa.py_buffer(part) for part in (validity, offsets, text)]
    return pa.Array.from_buffers(pa.large_string(), n_words, buffers, n_words // 2)


def _explain(text: bytes) -> str:
    """What is wrong with the first line of `text`."""
    words = text.partition(b"\n")[0].partition(b"#")[0].split()
    if words and not re.fullmatch(_NUMBER, words[0], re.IGNORECASE):
        return f"the label {quoted(words[0])} is not a number"
    for word in words[1:]:
        if not re.fullmatch(rb"(\d{1,8}|qid):" + _NUMBER, word, re.IGNORECASE):
            return f"{quoted(word)} is not index:value"
    return "it is not `label index:value ...`"
