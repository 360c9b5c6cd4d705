"""What the text of one cell can mean: a missing value, a category, a number, a date or a time.

Every function takes a column, or its distinct texts. Dates become seconds since 1970. A time with a
zone is converted to UTC, and one without is taken as it stands.
"""

import decimal
import re
import unicodedata
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.table import Doubles
from qfbench.data.read.options import LONGEST_CELL, DateOrder, Decimal
from qfbench.task.columns import DAY, SECOND, count_time, kind_of

Mask = NDArray[np.bool_]

_SPREADSHEET_ERRORS = ("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!", "#NV")
ALWAYS_MISSING = frozenset(
    ("N/A", "n/a", "N.A.", "n.a.", "NaN", "nan", "NAN", "-nan", "NaT", "<NA>", "#NA")
).union(("NULL", "null", "Null", "(null)", "\\N", "?"), _SPREADSHEET_ERRORS)
#: Missing among numbers and dates, but among words they may be meant: Namibia, "no garage", a sign.
MAYBE_MISSING = frozenset(
    ("NA", "na", "None", "none", "NONE", "nil", "missing", "Missing", "-", "--", "–", "—", ".")
)
USUALLY_MISSING = ALWAYS_MISSING | MAYBE_MISSING
BOOLEAN = r"(?i:true|false)"
BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?", re.ASCII)
PADDING = " \t\n\r\0\u00a0\u202f\u3000\u200b\ufeff"
#: By what a column holds, texts that are spelt as their category.
_SPELT = {
    "text": re.compile(rf"(?!{BOOLEAN}$|.*\.0+$).+|true|false"),
    "numbers": re.compile(r"0|-?[1-9][0-9]{0,39}"),
    "booleans": re.compile("true|false"),
}
_PLAIN_NAMES = "null bool string large_string f4 f8 i1 i2 i4 i8 u1 u2 u4 u8"
_PLAIN_TYPES = {pa.type_for_alias(name).id for name in _PLAIN_NAMES.split()}
_MOST_DIGITS = 40

# Numbers as people write them: 1,234.5 and 1.234,5; (12) and 12-; $5, 5% and 5 kg.
CURRENCIES = "$€£¥₹₩₽"
#: One mark before three digits: a thousand times more or less, depending on the writer.
AMBIGUOUS = r"[-+]?[1-9]\d{0,2}[.,]\d{3}"
_CURRENCY_CODES = r"USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|US\$|R\$"
_EXPONENT = r"(?:[eE][-+]?\d+)?"
_INFINITY = r"(?i:inf|infinity)"
#: A number under each decimal mark, with its thousands marked or not. India writes 12,34,567.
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

ORDERS: tuple[DateOrder, ...] = ("dmy", "mdy", "ymd")
DATE_FEATURES = ("days", "year", "month", "day", "weekday")
_MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
_MONTHS = {
    spelling: number
    for number, name in enumerate(_MONTH_NAMES.split(), 1)
    for spelling in (name, name[:3], name[:4])
}
_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d(?:[.,]\d+)?))?\s?(?P<half>[ap]m)?"
    r" ?(?:z|utc|gmt)?(?P<zone>[-+]\d\d(?::?\d\d)?)?"
)
#: Of the texts that are dates or times, those with a zone, and those with a year in four digits.
ZONED, LONG_YEAR = r"(?i).*:\d\d.*(?:z|utc|gmt|[-+][\d:]+)", r"[^:]*\d{4}.*"
#: Where the hundred years begin that two digits can mean, as POSIX has it.
FIRST_YEAR = 1969
_CLOCK_ALONE = re.compile(_CLOCK)
#: Such as "wed, 31st jan 2024 11:15 pm". The three fields' meaning is settled later.
_MOMENT = re.compile(
    r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?P<first>\d{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?(?P<mark>[-/. ]) ?"
    r"(?P<middle>\d\d?|[a-z]{3,9})(?:st|nd|rd|th)?"
    rf"(?:(?:(?P=mark)|,) ?(?P<last>\d{{1,4}})(?:(?:t|,? +){_CLOCK})?)?"
)
_ROUGHLY = r"(?i)(?:[a-z]{3,9},? )?(?:\d{1,4}|[a-z]{3,9})[a-z]{0,2}[-/. ].{0,12}\d.{0,36}"
_NUMBER_TYPES, _ISO_TYPES = [pa.float64()], [pa.timestamp("us"), pa.timestamp("us", "UTC")]
_EPOCH = date(1970, 1, 1).toordinal()


def is_text(cells: pa.Array) -> bool:
    return bool(pa.types.is_string(cells.type))


def trimmed(cells: pa.Array) -> pa.Array:
    """Without the spaces around each text, and null where nothing is left."""
    texts = pc.utf8_trim(cells, PADDING)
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
    """NaN for a null. Typed dates are seconds since 1970."""
    if kind_of(numbers.type) == "dates":
        numbers = count_time(numbers, SECOND)
    if not (pa.types.is_integer(numbers.type) or pa.types.is_floating(numbers.type)):
        numbers = numbers.cast(pa.float64(), safe=False)  # on few rows, NumPy's cast is quicker
    return np.asarray(numbers.to_numpy(zero_copy_only=False), np.float64)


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


def tidy_texts(texts: pa.Array) -> pa.Array:
    """Accents composed, no-break spaces made plain, and one kind of line end."""
    if pc.string_is_ascii(texts).false_count:
        # Not Arrow's `utf8_normalize`, whose older versions take accents apart for NFC.
        composed = (text and unicodedata.normalize("NFC", text) for text in texts.to_pylist())
        texts = pc.replace_substring(pa.array(composed, texts.type), "\u00a0", " ")
    return pc.replace_substring_regex(texts, "\r\n?", "\n")


def spell_texts(texts: pa.Array, digits: int = 0) -> pa.Array:
    """Undo what a trip through a spreadsheet or a data frame does: TRUE, 12.0, 1234 for 01234.

    A saved model knows a category by a hash of its spelling, so these rules are part of its format.
    """
    texts = pc.replace_substring_regex(tidy_texts(texts), r"^(-?\d+)\.0+$", r"\1")
    texts = pc.if_else(matches(texts, BOOLEAN), pc.ascii_lower(texts), texts)
    if digits:
        texts = pc.if_else(matches(texts, r"\d+"), pc.ascii_lpad(texts, digits, "0"), texts)
    return texts


def lookalikes(texts: Iterable[str]) -> tuple[str, str] | None:
    """Two texts that differ only in case, in the form of a letter, or by a last full stop."""
    seen: dict[str, str] = {}
    for text in texts:
        key = unicodedata.normalize("NFKC", text).casefold().removesuffix(".")
        if (other := seen.setdefault(key, text)) != text:
            return other, text
    return None


def spell_categories(
    texts: pa.Array, holds: str, digits: int = 0, decimal: Decimal = "point"
) -> pa.Array:
    """For a column that `holds` numbers or booleans, a value has one spelling, and true is 1."""
    spelt = spell_texts(texts, digits)
    if holds == "numbers":
        numbers = NumberTexts.of(texts)
        plain = numbers.plain(decimal)
        spelt = pc.if_else(present(plain) & (numbers.units == ""), spell_numbers(plain), spelt)
    if holds in ("numbers", "booleans"):
        for pair in ("true", "1"), ("false", "0"):
            other, own = pair if holds == "numbers" else reversed(pair)
            spelt = pc.if_else(pc.equal(spelt, other), own, spelt)
    return spelt


def spell_alone(cells: pa.Array, holds: str, digits: int, missing: Collection[str]) -> str | None:
    """A short cut for one row: the category of an ordinary cell, or "" if it is missing.

    It gives None for several cells, and wherever `spell_categories` may have work to do.
    """
    if len(cells) != 1 or cells.type.id not in _PLAIN_TYPES:
        return None
    [cell] = cells.to_pylist()
    if isinstance(cell, float) and not (cell.is_integer() and abs(cell := int(cell)) < 2**24):
        return None
    text = str(cell).lower() if isinstance(cell, bool) else str(cell).strip(PADDING)
    is_code = text.isdigit() and (len(text) < digits or holds == "booleans")
    if is_code or len(str(cell)) > LONGEST_CELL:
        return None
    if cell is None or not text or text in missing:
        return ""
    is_tidy = text.isprintable() and unicodedata.is_normalized("NFC", text)
    return text if is_tidy and holds in _SPELT and _SPELT[holds].fullmatch(text) else None


def spell_numbers(texts: pa.Array) -> pa.Array:
    """The shortest spelling of each plain number, with every digit kept: 1.50 is 1.5, 1e3 1000."""
    unusual = ~matches(texts, r"0|-?[1-9]\d*") & present(texts)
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


def plain_numbers(texts: pa.Array, kinds: Iterable[pa.DataType] = _NUMBER_TYPES) -> Doubles | None:
    """The values, if every text is of one of `kinds` as a program writes it. This is quick."""
    for kind in kinds:
        with suppress(pa.ArrowInvalid):
            texts[:16].cast(kind)  # a cast that fails is slow, so let it fail early
            return doubles(texts.cast(kind))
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
        decorated = ~is_bare & ~matches(texts, "[ -/:-~]*")  # ASCII without a digit is no number
        if decorated.any() and (decorated := decorated & matches(texts, _DECORATED_ROUGHLY)).any():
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


def date_readings(texts: pa.Array, first_year: int = FIRST_YEAR) -> Doubles:
    """(texts, `ORDERS`): each text's moment under each order, or NaN."""
    readings = np.full((len(texts), len(ORDERS)), np.nan)
    likely = matches(texts, _ROUGHLY)
    if likely.any():
        texts = texts.filter(likely)
        iso = plain_numbers(texts, _ISO_TYPES)
        if iso is None:
            readings[likely] = [_readings(text, first_year) for text in texts.to_pylist()]
        else:
            readings[likely] = iso[:, None]
    return readings


def clock_hours(texts: pa.Array) -> Doubles:
    """Times of day such as 7:30 as hours, or NaN."""
    hours = np.full(len(texts), np.nan)
    likely = matches(texts, r"\d\d?:\d\d.{0,20}")
    parts = [_CLOCK_ALONE.fullmatch(text.lower()) for text in texts.filter(likely).to_pylist()]
    hours[likely] = [_seconds_into_day(part) / 3600 if part else np.nan for part in parts]
    return hours


def date_feature(seconds: Doubles, feature: str) -> Doubles:
    """One of `DATE_FEATURES`, or "hour". Monday is weekday 0."""
    known = ~np.isnan(seconds)
    whole_days = np.where(known, seconds // DAY, 0).astype(np.int64)
    months = whole_days.astype("datetime64[D]").astype("datetime64[M]")
    values = {
        "days": lambda: seconds / DAY,
        "year": lambda: months.astype(np.int64) // 12 + 1970,
        "month": lambda: months.astype(np.int64) % 12 + 1,
        "day": lambda: whole_days - months.astype("datetime64[D]").astype(np.int64) + 1,
        "weekday": lambda: (whole_days + 3) % 7,  # day 0 was a Thursday
        "hour": lambda: seconds % DAY / 3600,
    }[feature]()
    return np.where(known, values, np.nan)


def _readings(text: str, first_year: int) -> list[float]:
    parts = _MOMENT.fullmatch(text.lower())
    if parts is None:
        return [np.nan] * len(ORDERS)
    clock = _seconds_into_day(parts) if parts["hour"] else 0.0
    return [_midnight(*fields, first_year) + clock for fields in _year_month_day(parts)]


def _year_month_day(parts: re.Match[str]) -> list[tuple[str, str, str]]:
    """The three fields under each order. Most layouts allow only one reading."""
    first, middle, last, mark = parts.group("first", "middle", "last", "mark")
    nothing = [("", "", "")] * len(ORDERS)
    if last is None:  # 2024-01
        is_month = len(first) == 4 and len(middle) == 2 and mark in "-/"
        return [(first, middle, "1")] * len(ORDERS) if is_month else nothing
    if first.isalpha():
        return [(last, first, middle)] * len(ORDERS)
    if middle.isalpha() and len(first) < 4:
        return [(last, middle, first)] * len(ORDERS)
    if mark == " " and middle.isdigit():
        return nothing
    if len(first) == 4:
        return [(first, middle, last)] * len(ORDERS)
    if mark == "." and len(last) < 4 and len(first + middle) < 4:  # a version, such as 1.2.10
        return nothing
    return [(last, middle, first), (last, first, middle), (first, middle, last)]


def _midnight(year: str, month: str, day: str, first_year: int) -> float:
    if len(year) not in (2, 4) or len(day) > 2:
        return np.nan
    try:
        number = int(year)
        if len(year) == 2:
            number = first_year + (number - first_year) % 100
        return (date(number, _MONTHS.get(month) or int(month), int(day)).toordinal() - _EPOCH) * DAY
    except ValueError:
        return np.nan


def _seconds_into_day(parts: re.Match[str]) -> float:
    hour, minute = int(parts["hour"]), int(parts["minute"])
    second = float((parts["second"] or "0").replace(",", "."))
    if hour > (12 if parts["half"] else 24) or minute > 59 or second >= 61:
        return np.nan
    if parts["half"]:
        hour = hour % 12 + (12 if parts["half"] == "pm" else 0)
    if zone := (parts["zone"] or "").replace(":", ""):
        offset = 60 * int(zone[1:3]) + int(zone[3:] or 0)
        minute += offset if zone[0] == "-" else -offset
    return 3600 * hour + 60 * minute + second
