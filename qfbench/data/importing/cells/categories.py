"""One spelling for each category, whichever program saved the file.

A saved model knows a category by a hash of this spelling, so the rules here are part of its format.
"""

import decimal
import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qfbench.data.importing.cells.basics import matches
from qfbench.task.table import Doubles

BOOLEAN = r"(?i:true|false)"

_MOST_DIGITS = 40


def tidy_texts(texts: pa.Array) -> pa.Array:
    """Accents composed, no-break spaces made plain, and one kind of line end."""
    if pc.string_is_ascii(texts).false_count:
        # Not Arrow's `utf8_normalize`, whose older versions take accents apart for NFC.
        composed = (text and unicodedata.normalize("NFC", text) for text in texts.to_pylist())
        texts = pc.replace_substring(pa.array(composed, texts.type), "\u00a0", " ")
    return pc.replace_substring_regex(texts, "\r\n?", "\n")


def spell_texts(texts: pa.Array, digits: int = 0) -> pa.Array:
    """Undo what a trip through a spreadsheet or a data frame does: TRUE, 12.0, 1234 for 01234."""
    texts = pc.replace_substring_regex(tidy_texts(texts), r"^(-?\d+)\.0+$", r"\1")
    texts = pc.if_else(matches(texts, BOOLEAN), pc.ascii_lower(texts), texts)
    if digits:
        texts = pc.if_else(matches(texts, r"\d+"), pc.ascii_lpad(texts, digits, "0"), texts)
    return texts


def spell_numbers(texts: pa.Array) -> pa.Array:
    """The shortest spelling of each plain number, with every digit kept: 1.50 is 1.5, 1e3 1000."""
    unusual = ~matches(texts, r"0|-?[1-9]\d*") & texts.is_valid().to_numpy(zero_copy_only=False)
    if not unusual.any():
        return texts
    spelt = pa.array(map(_spell_number, texts.filter(unusual).to_pylist()), pa.string())
    return pc.replace_with_mask(texts, pa.array(unusual), spelt)


def spell_moments(seconds: Doubles) -> pa.Array:
    """ISO 8601, without the time where it is midnight."""
    moments = pa.array(np.floor(seconds), from_pandas=True).cast(pa.int64()).cast(pa.timestamp("s"))
    return pc.replace_substring(moments.cast(pa.string()), " 00:00:00", "")


def _spell_number(text: str) -> str | None:
    try:
        number = decimal.Decimal(text)
    except decimal.InvalidOperation:  # an exponent beyond all reason
        return text
    if not number.is_finite():
        return None if number.is_nan() else str(float(number))
    if abs(number.adjusted()) > _MOST_DIGITS:
        return text
    spelt = f"{number:f}" if number else "0"
    return spelt.rstrip("0").rstrip(".") if "." in spelt else spelt
