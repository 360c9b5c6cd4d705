"""The first pass over a column counts what its cells could be, in bounded memory.

Every cell is seen: the one that tells 1,234 from 1.234 may be the last.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.table import Doubles
from qfbench.data.read import cells
from qfbench.data.read.cells import BOOLEAN, CURRENCIES, ORDERS, Mask, matches, plain_numbers
from qfbench.task.columns import DAY, category_keys, kind_of
from qfbench.task.splits import hash_numbers

MOST_TEXTS = 64
#: After this many decimal points, a column of plain numbers is no longer looked at closely.
_ENOUGH_POINTS = 100
_LONG_INTEGER = 10**15
_MOST_HASHES = 1024


class Repeats:
    """How often a column's values recur, judged by the cells with the smallest hashes.

    Those are a random sample that takes all cells of a value or none, wherever they lie.
    """

    def __init__(self) -> None:
        self._hashes = np.empty(0, np.uint64)

    def add(self, keys: NDArray[np.integer]) -> None:
        hashes = hash_numbers(keys, seed=0)
        if len(self._hashes) == _MOST_HASHES:
            hashes = hashes[hashes < self._hashes[-1]]
        self._hashes = np.sort(np.append(self._hashes, hashes))[:_MOST_HASHES].copy()

    def count(self) -> tuple[int, int, float]:
        """The sample's cells, how many of them repeat another, and the column's distinct values."""
        n_cells, n_distinct = len(self._hashes), len(np.unique(self._hashes))
        sampled = float(self._hashes[-1]) / 2**64 if n_cells == _MOST_HASHES else 1.0
        return n_cells, n_cells - n_distinct, n_distinct / sampled


class ExampleCell(NamedTuple):
    text: str
    line: int


class _TextCounts(cells.DistinctTexts):
    """A batch of a column, to be asked about the rows whose distinct text is in a mask."""

    def __init__(self, texts: pa.Array, lines: NDArray[np.int64]) -> None:
        super().__init__(texts)
        self._lines = lines
        self.counts = np.bincount(self.positions, minlength=len(self.texts) + 1)[:-1]

    def count(self, which: Mask) -> int:
        return int(self.counts[which].sum())

    def count_matches(self, pattern: str) -> int:
        return self.count(matches(self.texts, pattern))

    def example(self, which: Mask) -> ExampleCell | None:
        if not which.any():
            return None
        position = int(which.argmax())
        line = self._lines[np.argmax(self.positions == position)]
        return ExampleCell(self.texts[position].as_py(), int(line))


@dataclass
class ColumnSurvey:
    """Counts of cells. `filled` are those that are neither empty nor spell a missing value."""

    filled: int = 0
    empty: int = 0
    missing_spellings: Counter[str] = field(default_factory=Counter)
    #: Numbers by the unit beside them, "" for none.
    units: Counter[str] = field(default_factory=Counter)
    #: Numbers that only this decimal mark explains; and the first that both do, differently.
    decimals: Counter[str] = field(default_factory=Counter)
    ambiguous_number: ExampleCell | None = None
    long_integers: int = 0
    zero_led: int = 0
    integer_widths: set[int] = field(default_factory=set)
    dates: int = 0
    #: Dates that each order can read; and for each pair of orders, one that they read differently.
    orders: Counter[str] = field(default_factory=Counter)
    ambiguous_dates: dict[tuple[str, str], ExampleCell] = field(default_factory=dict)
    years: set[tuple[str, int]] = field(default_factory=set)  # under each order
    short_year: ExampleCell | None = None
    has_clock: bool = False
    zoned: int = 0
    times: int = 0
    booleans: int = 0
    capital_codes: int = 0  # such as US and EMEA
    first_texts: set[str] = field(default_factory=set)  # a few of the distinct cells
    #: A few of the cells that are no number, date or time, with 0 for their digits: <0, unknown.
    words: set[str] = field(default_factory=set)
    #: Whole numbers without marks or units; their extremes; and whether one fails to top the last.
    integers: int = 0
    lowest: float = np.inf
    highest: float = -np.inf
    falls: bool = False
    step: int = 0  # that divides all their differences, as 5 does for doses of 5, 10 and 25
    repeats: Repeats = field(default_factory=Repeats)  # of whole numbers and of text

    @property
    def unit(self) -> str:
        """The commonest. A currency sign counts for the bare numbers among it, too."""
        signs = [unit for unit in self.units if unit and unit in CURRENCIES]
        if len(signs) == 1:
            return signs[0]
        return max(self.units, key=self.units.__getitem__, default="")

    @property
    def numbers(self) -> int:
        unit = self.unit
        return self.units[unit] + (self.units[""] if unit and unit in CURRENCIES else 0)

    @property
    def has_padded_codes(self) -> bool:
        """Whole numbers with leading zeros, such as postcodes."""
        return self.zero_led > 0 and not self.decimals.total()

    def add(self, column: pa.Array, lines: NDArray[np.int64], missing: Collection[str]) -> None:
        """`column` is text, numbers or dates, and `missing` the spellings of a missing value."""
        if not cells.is_text(column):
            self._add_typed(column)
        else:
            self.empty += column.null_count
            if (values := plain_numbers(column)) is None:
                values = plain_numbers(column := self._without_missing(column, missing))
            if values is None:
                self._add_texts(column, lines)
            else:
                self._add_plain(column, values, lines)
        if len(self.first_texts) < MOST_TEXTS:
            some = column.drop_null().unique()[:MOST_TEXTS]
            self.first_texts.update(some.cast(pa.string()).to_pylist())

    def merged(self, other: "ColumnSurvey") -> "ColumnSurvey":
        """The survey of both files: counts add up, collections unite, the rest is the first's."""
        both = ColumnSurvey()
        for name, mine in vars(self).items():
            theirs = getattr(other, name)
            if type(mine) in (int, Counter):
                setattr(both, name, mine + theirs)
            elif type(mine) in (set, dict):
                setattr(both, name, mine | theirs)
            else:
                setattr(both, name, mine or theirs)
        return both

    def _without_missing(self, column: pa.Array, missing: Collection[str]) -> pa.Array:
        texts = cells.trimmed(column)
        self.empty += texts.null_count - column.null_count
        spelt = texts.filter(pc.is_in(texts, pa.array(list(missing), pa.string())))
        self.missing_spellings.update(spelt.to_pylist())
        return cells.without(texts, missing)

    def _add_typed(self, column: pa.Array) -> None:
        values = cells.doubles(column)
        values = values[~np.isnan(values)]
        self.empty += len(column) - len(values)
        if kind_of(column.type) == "dates":
            self.filled += len(values)
            self.dates += len(values)
            self.orders.update(dict.fromkeys(ORDERS, len(values)))
            self.has_clock |= bool((values % DAY).any())
            self.zoned += len(values) if getattr(column.type, "tz", None) else 0
            return
        self._add_values(column, values)
        if pa.types.is_integer(column.type):
            self.long_integers += int((np.abs(values) >= _LONG_INTEGER).sum())

    def _add_plain(self, texts: pa.Array, values: Doubles, lines: NDArray[np.int64]) -> None:
        self._add_values(texts, values := values[~np.isnan(values)])
        if self.decimals["point"] >= _ENOUGH_POINTS:  # count on, to outvote a stray decimal comma
            self.decimals["point"] += len(values)
        elif len(values):
            column = _TextCounts(texts, lines)
            self._note_digits(column, column.texts, matches(column.texts, r".*\..*"))

    def _add_texts(self, texts: pa.Array, lines: NDArray[np.int64]) -> None:
        column = _TextCounts(texts, lines)
        self.filled += len(texts) - texts.null_count
        self.booleans += column.count_matches(BOOLEAN)
        self.capital_codes += column.count_matches("[A-Z]{2,5}")
        self.repeats.add(np.repeat(category_keys(column.texts), column.counts))
        is_moment = ~np.isnan(cells.clock_hours(column.texts))
        self.times += column.count(is_moment)
        is_moment |= self._note_dates(column)
        self.zoned += column.count(is_moment & matches(column.texts, cells.ZONED))
        words = column.texts.filter(~(self._note_numbers(column) | is_moment))
        if len(self.words) < MOST_TEXTS:
            shapes = pc.replace_substring_regex(words, r"\d[\d.,]*", "0")
            self.words.update(shapes.unique()[:MOST_TEXTS].to_pylist())

    def _add_values(self, column: pa.Array, values: Doubles) -> None:
        """`values` are the bare numbers of `column` that are not missing."""
        self.filled += len(values)
        self.units += Counter({"": len(values)})
        if not len(values) or not (np.isfinite(values) & (values == np.floor(values))).all():
            return
        self.integers += len(values)
        self.falls |= bool((np.diff(values, prepend=self.highest) <= 0).any())
        self.lowest, self.highest = min(self.lowest, values.min()), max(self.highest, values.max())
        if max(-self.lowest, self.highest) < _LONG_INTEGER:
            self.repeats.add(whole := values.astype(np.int64))
            self.step = int(np.gcd.reduce(np.diff(whole[:_MOST_HASHES]), initial=self.step))
        else:  # float64 has lost their last digits
            self.repeats.add(category_keys(column.drop_null().cast(pa.string())))

    def _note_numbers(self, column: _TextCounts) -> Mask:
        numbers = cells.NumberTexts.of(column.texts)
        point, comma = numbers.readable("point"), numbers.readable("comma")
        is_number = point | comma
        if not is_number.any():
            return is_number
        for unit in sorted(set(numbers.units[is_number]))[:MOST_TEXTS]:
            if unit in self.units or len(self.units) < MOST_TEXTS:
                self.units[unit] += column.count(is_number & (numbers.units == unit))
        self._note_digits(column, numbers.bare, point & ~comma)
        self.decimals["comma"] += column.count(comma & ~point)
        return is_number

    def _note_digits(self, column: _TextCounts, bare: pa.Array, pointed: Mask) -> None:
        """Count decimal points, and the signs that integers are codes."""
        ambiguous = matches(bare, cells.AMBIGUOUS)
        self.decimals["point"] += column.count(pointed & ~ambiguous)
        self.ambiguous_number = self.ambiguous_number or column.example(ambiguous)
        self.zero_led += column.count_matches(r"0\d+")
        self.long_integers += column.count_matches(r"-?[1-9]\d{15,}")
        widths = pc.binary_length(column.texts).filter(pc.ascii_is_decimal(column.texts))
        self.integer_widths.update(widths.unique().to_pylist())

    def _note_dates(self, column: _TextCounts) -> Mask:
        readings = cells.date_readings(column.texts)
        readable = ~np.isnan(readings)
        is_date = np.asarray(readable.any(axis=1))
        if not is_date.any():
            return is_date
        self.dates += column.count(is_date)
        is_short = is_date & ~matches(column.texts, cells.LONG_YEAR)
        self.short_year = self.short_year or column.example(is_short)
        self.has_clock |= bool((readings[readable] % DAY).any())
        for one, order in enumerate(ORDERS):
            self.orders[order] += column.count(readable[:, one])
            years = np.unique(cells.date_feature(readings[readable[:, one], one], "year"))
            self.years.update((order, int(year)) for year in years)
            for two, other in enumerate(ORDERS[:one]):
                if example := column.example(np.abs(readings[:, one] - readings[:, two]) > 0):
                    self.ambiguous_dates.setdefault((other, order), example)
        return is_date
