"""Numbers as people write them: 1,234.5 and 1.234,5; (12) and 12-; $5, 5% and 5 kg."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.data.importing.cells.basics import Mask, doubles, matches
from qfbench.data.importing.options import Decimal
from qfbench.task.table import Doubles

CURRENCIES = "$€£¥₹₩₽"
#: One mark before three digits: a thousand times more or less, depending on the writer.
AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"

_CURRENCY_CODES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|US\$|R\$"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_INFINITY = r"(?i:inf|infinity)"
_PATTERNS: dict[Decimal, str] = {
    "point": rf"[-+]?(?:(?:\d+\.?\d*|\.\d+){_EXPONENT}|{_INFINITY}"
    r"|(?:[1-9]\d{0,2}(?:(?:,\d{3})+|(?:[ ']\d{3})+)|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.\d+)?)",
    "comma": rf"[-+]?(?:(?:\d+|\d*,\d+){_EXPONENT}|{_INFINITY}"
    r"|[1-9]\d{0,2}(?:(?:\.\d{3})+|(?:[ ']\d{3})+)(?:,\d+)?)",
}
_BARE = rf"[-+]?(?:[\d.,' ]*\d\.?{_EXPONENT}|{_INFINITY})"
# A first sieve, in Arrow, for what is worth a look in Python.
_DECORATED_ROUGHLY = (
    rf"[-(]?(?:{_CURRENCY_CODES})?"
    r"[^\pL\p{Nd}]{0,4}\p{Nd}[^\pL]*(?:[eE][-+−]?\d+)?\D{0,10}|[-+−]?∞|−(?i:inf)"
)
_DECORATED = re.compile(
    rf"(?P<open>\()?(?P<sign>[-+])? ?"
    rf"(?P<before>[{CURRENCIES}]|{_CURRENCY_CODES})? ?(?P<inner_sign>-)?"
    rf"(?P<digits>[\d.,' ]*\d{_EXPONENT}|inf)(?P<last_sign>-)?"
    rf" ?(?P<after>[%{CURRENCIES}]|[A-Za-zµμ°℃][A-Za-z/²³]{{0,7}})?(?(open)\))",
    re.ASCII,
)
_LOOKALIKES = str.maketrans(
    dict(zip("０１２３４５６７８９．，－＋％", "0123456789.,-+%", strict=True))
    | {"−": "-", "–": "-", "’": "'", "∞": "inf", "\u00a0": " ", "\u202f": " ", "\u2009": " "}
)


def plain_numbers(texts: pa.Array) -> Doubles | None:
    """The values, if every text is a number as a program writes it."""
    try:
        texts[:16].cast(pa.float64())  # a cast that fails is slow, so let it fail early
        return doubles(texts)
    except pa.ArrowInvalid:
        return None


@dataclass(frozen=True)
class NumberTexts:
    """Texts taken apart. `bare` holds the sign, digits and marks, or null for no number."""

    bare: pa.Array
    units: NDArray[np.object_]

    @classmethod
    def of(cls, texts: pa.Array) -> "NumberTexts":
        is_bare = matches(texts, _BARE)
        bare = pc.if_else(is_bare, texts, pa.scalar(None, pa.string()))
        units = np.full(len(texts), "", object)
        if is_bare.all():
            return cls(bare, units)
        decorated = ~is_bare & matches(texts, _DECORATED_ROUGHLY)
        if decorated.any():
            pairs = map(_without_decoration, texts.filter(decorated).to_pylist())
            stripped, units[decorated] = zip(*pairs, strict=True)
            bare = pc.replace_with_mask(bare, pa.array(decorated), pa.array(stripped, pa.string()))
        return cls(bare, units)

    def readable(self, decimal: Decimal) -> Mask:
        return matches(self.bare, _PATTERNS[decimal])

    def plain(self, decimal: Decimal) -> pa.Array:
        """Each number as a program would write it, or null."""
        texts = pc.if_else(self.readable(decimal), self.bare, pa.scalar(None, pa.string()))
        for mark in (" ", "'", "," if decimal == "point" else "."):
            texts = pc.replace_substring(texts, mark, "")
        return pc.replace_substring(texts, ",", ".")

    def values(self, decimal: Decimal, unit: str) -> Doubles:
        """NaN for what is no number in `unit`. 5% is 0.05, as in a spreadsheet."""
        texts = self.plain(decimal)
        if unit == "%":  # moving the point gives the very value of "0.05"; a division may not
            texts = pc.replace_substring_regex(texts, r"^([^eEi]+)$", r"\1e-2")
        fits = (self.units == unit) | ((self.units == "") & (unit in CURRENCIES))
        return np.where(fits, doubles(texts), np.nan)


def _without_decoration(text: str) -> tuple[str | None, str]:
    """The signed digits and the unit of a text such as ($5), or None if it is no number."""
    parts = _DECORATED.fullmatch(text.translate(_LOOKALIKES))
    if parts is None or (parts["before"] and parts["after"]):
        return None, ""
    signs = [parts[name] for name in ("open", "sign", "inner_sign", "last_sign") if parts[name]]
    is_word = parts["last_sign"] and (parts["after"] or "").isalpha()  # 4-door, 10-K, 16-Jan
    if len(signs) > 1 or is_word:
        return None, ""
    sign = "-" if signs and signs != ["+"] else ""
    return sign + parts["digits"], parts["before"] or parts["after"] or ""
