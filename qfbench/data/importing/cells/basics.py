"""Missing values, and the two forms that every column is brought to: Arrow text or numbers."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.task.table import Doubles

Mask = NDArray[np.bool_]

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV")
ALWAYS_MISSING = frozenset(
    ("N/A", "n/a", "N.A.", "n.a.", "NaN", "nan", "NAN", "-nan", "NaT", "<NA>", "#NA")
).union(("NULL", "null", "Null", "(null)", "\\N", "?"), _SPREADSHEET_ERRORS)
#: Missing among numbers and dates, but among words they may be meant: Namibia, "no garage", a sign.
MAYBE_MISSING = frozenset(
    ("NA", "na", "None", "none", "NONE", "nil", "missing", "Missing", "-", "--", "–", "—", ".")
)


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def trimmed(cells: pa.Array) -> pa.Array:
    """Without the spaces around each text, and null where nothing is left."""
    texts = pc.utf8_trim(cells, " \t\n\r\0\u00a0\u202f\u3000\u200b\ufeff")
    return without(texts, [""])


def without(texts: pa.Array, spellings: Collection[str]) -> pa.Array:
    """Null in place of each of `spellings`."""
    found = pc.is_in(texts, pa.array(list(spellings), pa.string()))
    return pc.if_else(found, pa.scalar(None, pa.string()), texts) if found.true_count else texts


def present(cells: pa.Array) -> Mask:
    return cells.is_valid().to_numpy(zero_copy_only=False)


def matches(texts: pa.Array, pattern: str) -> Mask:
    """Where the whole text matches."""
    found = pc.match_substring_regex(texts, f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def doubles(numbers: pa.Array) -> Doubles:
    """NaN for a null."""
    return numbers.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)


class DistinctTexts:
    """A column's distinct texts, so that each is interpreted once."""

    def __init__(self, texts: pa.Array) -> None:
        encoded = texts.dictionary_encode()
        self.texts: pa.Array = encoded.dictionary
        self._indices = encoded.indices
        #: Where each row's text is in `texts`, with a null after the last.
        self.positions = encoded.indices.fill_null(len(self.texts)).to_numpy()

    def spread(self, values: NDArray[Any]) -> Doubles:
        """From a number per distinct text to one per row, with NaN for a null."""
        return np.append(values, np.nan)[self.positions]

    def spread_texts(self, texts: pa.Array) -> pa.Array:
        return texts.take(self._indices)
