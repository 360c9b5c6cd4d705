"""LIBSVM text, `label [qid:N] index:value ... [# comment]`, parsed by Arrow's CSV reader.

Each blank becomes a line feed, so each pair becomes a row of two columns with ':' between them.
The label and the query get an index of their own, below any feature's.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv
from numpy.typing import NDArray

from qfbench.core.table import Floats
from qfbench.data.reading.lines import Malformed, shown
from qfbench.data.store.arrays import to_numpy

_LABEL, _QUERY = -1, -2
_NUMBER = rb"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf(inity)?)"


@dataclass(frozen=True)
class SparseRows:
    """Row r holds `values[k]` at `indices[k]` for k in `starts[r]` .. `starts[r + 1]` - 1."""

    labels: NDArray[np.float64]
    queries: NDArray[np.float64]  # NaN for a line without qid
    starts: NDArray[np.intp]
    indices: NDArray[np.int32]
    values: Floats

    def dense(self, n_features: int, first_index: int = 1) -> Floats:
        """(rows, n_features), with 0 for what a line leaves out."""
        n_rows, last_index = len(self.labels), first_index + n_features - 1
        for index in (self.indices.min(), self.indices.max()) if len(self.indices) else ():
            if not first_index <= index <= last_index:
                raise Malformed(f"feature {index} is outside {first_index}..{last_index}")
        if len(self.values) == n_rows * n_features:  # indices rise, so each line has them all
            return self.values.reshape(n_rows, n_features)
        cells = np.zeros(n_rows * n_features, np.float32)
        row_offsets = np.arange(n_rows) * n_features - first_index
        cells[np.repeat(row_offsets, np.diff(self.starts)) + self.indices] = self.values
        return cells.reshape(n_rows, n_features)


def parse_libsvm(text: bytes) -> SparseRows:
    """Parse whole lines. Blank lines and comments give no row. Raises `Malformed`."""
    lines = text.split(b"\n")
    if b"#" in text:
        lines = [line.partition(b"#")[0] for line in lines]
    lines = [line for line in map(bytes.strip, lines) if line]
    if b"q" in text:
        lines = [line.replace(b"qid:", b"%d:" % _QUERY, 1) for line in lines]
    try:
        indices, values = _pairs((b"\n%d:" % _LABEL).join([b"", *lines]))
    except pa.ArrowInvalid as error:
        raise Malformed(_explain(text)) from error
    marks = np.flatnonzero(indices < 0)
    labels, queries = marks[indices[marks] == _LABEL], marks[indices[marks] == _QUERY]
    query_rows = np.searchsorted(labels, queries) - 1
    if len(labels) != len(lines) or len(marks) != len(lines) + len(queries):
        raise Malformed("a feature's index is negative")
    if (labels[query_rows] + 1 != queries).any():
        raise Malformed("qid must come right after the label")
    is_feature = indices >= 0
    if (is_feature[1:] & (indices[1:] <= indices[:-1])).any():
        raise Malformed("the features' indices must rise along the line")
    query_ids = np.full(len(lines), np.nan)
    query_ids[query_rows] = values[queries]
    starts = np.append(labels - np.searchsorted(marks, labels), len(indices) - len(marks))
    with np.errstate(over="ignore"):
        narrow = values.astype(np.float32)
    return SparseRows(values[labels], query_ids, starts, indices[is_feature], narrow[is_feature])


def _pairs(text: bytes) -> tuple[NDArray[np.int32], NDArray[np.float64]]:
    if not text:
        return np.empty(0, np.int32), np.empty(0)
    # In NumPy this is six times as fast as bytes.replace, and lets the other thread run.
    codes = np.frombuffer(text.replace(b"\t", b" "), np.uint8)
    shift = (codes == ord(" ")).view(np.uint8)
    shift *= ord(" ") - ord("\n")
    table = pyarrow.csv.read_csv(
        pa.BufferReader(pa.py_buffer(np.subtract(codes, shift, out=shift))),
        pyarrow.csv.ReadOptions(
            use_threads=False, column_names=["index", "value"], block_size=len(text) + 1
        ),
        pyarrow.csv.ParseOptions(delimiter=":", quote_char=False),
        pyarrow.csv.ConvertOptions(
            column_types={"index": pa.int32(), "value": pa.float64()}, null_values=[]
        ),
    )
    return to_numpy(table["index"], np.int32), to_numpy(table["value"], np.float64)


def _explain(text: bytes) -> str:
    """What is wrong with the first line of `text`."""
    words = text.partition(b"\n")[0].partition(b"#")[0].split()
    if words and not re.fullmatch(_NUMBER, words[0], re.IGNORECASE):
        return f"the label {shown(words[0])} is not a number"
    for word in words[1:]:
        if not re.fullmatch(rb"(\d{1,9}|qid):" + _NUMBER, word, re.IGNORECASE):
            return f"{shown(word)} is not index:value"
    return "it is not `label index:value ...`"
