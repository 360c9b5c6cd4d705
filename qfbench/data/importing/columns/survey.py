"""A first pass over a whole file, which counts what each column's cells could be.

Nothing is decided from a sample: the cell that tells 1,234 from 1.234 may be the last one.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.data.importing.cells import basics, dates
from qfbench.data.importing.cells.basics import DistinctTexts, Mask, matches
from qfbench.data.importing.cells.categories import BOOLEAN
from qfbench.data.importing.cells.numbers import AMBIGUOUS, CURRENCIES, NumberTexts, plain_numbers
from qfbench.task.metrics import Doubles

_MOST_UNITS = 64
_MOST_TEXTS = 16
#: After this many decimal points, a column of plain numbers is no longer looked at closely.
_ENOUGH_POINTS = 100
_LONG_INTEGER = 10**15


@dataclass(frozen=True)
class ExampleCell:
    text: str
    line: int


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
    has_clock: bool = False
    times: int = 0
    booleans: int = 0
    capital_codes: int = 0  # such as US and EMEA
    first_texts: set[str] = field(default_factory=set)  # a few of the distinct cells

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

    def add(self, cells: pa.Array, lines: NDArray[np.int64], missing: Collection[str]) -> None:
        """`cells` are text or numbers, and `missing` the spellings of a missing value."""
        if not basics.is_text(cells):
            self._add_typed(cells)
        elif (values := plain_numbers(cells)) is not None:
            self.empty += cells.null_count
            self._add_plain(cells, values, lines)
        else:
            cells = self._without_missing(cells, missing)
            if (values := plain_numbers(cells)) is not None:
                self._add_plain(cells, values, lines)
            else:
                self._add_texts(DistinctTexts(cells), lines)
        if len(self.first_texts) < _MOST_TEXTS:
            self.first_texts.update(map(str, cells.drop_null().unique()[:_MOST_TEXTS].to_pylist()))

    def merged(self, other: "ColumnSurvey") -> "ColumnSurvey":
        """The survey of both files: counts add up, collections unite, and an example is kept."""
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

    def _without_missing(self, cells: pa.Array, missing: Collection[str]) -> pa.Array:
        texts = basics.trimmed(cells)
        self.empty += texts.null_count
        spelt = texts.filter(pc.is_in(texts, pa.array(list(missing), pa.string())))
        self.missing_spellings.update(spelt.to_pylist())
        return basics.without(texts, missing)

    def _count_numbers(self, count: int) -> None:
        self.filled += count
        self.units += Counter({"": count})

    def _add_typed(self, numbers: pa.Array) -> None:
        values = basics.doubles(numbers)
        n_missing = int(np.isnan(values).sum())
        self.empty += n_missing
        self._count_numbers(len(values) - n_missing)
        if pa.types.is_integer(numbers.type):
            self.long_integers += int((np.abs(values) >= _LONG_INTEGER).sum())

    def _add_plain(self, texts: pa.Array, values: Doubles, lines: NDArray[np.int64]) -> None:
        count = len(values) - int(np.isnan(values).sum())
        self._count_numbers(count)
        if self.decimals["point"] >= _ENOUGH_POINTS:  # count on, to outvote a stray decimal comma
            self.decimals["point"] += count
        elif count:
            distinct = DistinctTexts(texts)
            pointed = matches(distinct.texts, r".*\..*")
            self._note_marks(distinct, distinct.texts, lines, pointed)
            self._note_integers(distinct)

    def _add_texts(self, distinct: DistinctTexts, lines: NDArray[np.int64]) -> None:
        texts, counts = distinct.texts, distinct.counts()
        self.filled += int(counts.sum())
        self.booleans += int(counts[matches(texts, BOOLEAN)].sum())
        self.capital_codes += int(counts[matches(texts, "[A-Z]{2,5}")].sum())
        self.times += int(counts[~np.isnan(dates.clock_hours(texts))].sum())
        self._note_numbers(distinct, lines)
        self._note_dates(distinct, lines)

    def _note_numbers(self, distinct: DistinctTexts, lines: NDArray[np.int64]) -> None:
        numbers, counts = NumberTexts.of(distinct.texts), distinct.counts()
        point, comma = numbers.readable("point"), numbers.readable("comma")
        is_number = point | comma
        if not is_number.any():
            return
        for unit in sorted(set(numbers.units[is_number]))[:_MOST_UNITS]:
            if unit in self.units or len(self.units) < _MOST_UNITS:
                self.units[unit] += int(counts[is_number & (numbers.units == unit)].sum())
        self._note_marks(distinct, numbers.bare, lines, point & ~comma)
        self.decimals["comma"] += int(counts[comma & ~point].sum())
        self._note_integers(distinct)

    def _note_marks(
        self, distinct: DistinctTexts, bare: pa.Array, lines: NDArray[np.int64], pointed: Mask
    ) -> None:
        ambiguous = matches(bare, AMBIGUOUS)
        self.decimals["point"] += int(distinct.counts()[pointed & ~ambiguous].sum())
        self.ambiguous_number = self.ambiguous_number or _example(distinct, ambiguous, lines)

    def _note_integers(self, distinct: DistinctTexts) -> None:
        texts, counts = distinct.texts, distinct.counts()
        self.zero_led += int(counts[matches(texts, r"0\d+")].sum())
        self.long_integers += int(counts[matches(texts, r"-?[1-9]\d{15,}")].sum())
        widths = pc.utf8_length(texts.filter(matches(texts, r"\d+")))
        self.integer_widths.update(widths.unique().to_pylist())

    def _note_dates(self, distinct: DistinctTexts, lines: NDArray[np.int64]) -> None:
        readings, counts = dates.date_readings(distinct.texts), distinct.counts()
        readable = ~np.isnan(readings)
        if not readable.any():
            return
        self.dates += int(counts[readable.any(axis=1)].sum())
        self.has_clock |= bool((readings[readable] % dates.DAY).any())
        for one, order in enumerate(dates.ORDERS):
            self.orders[order] += int(counts[readable[:, one]].sum())
            for two, other in enumerate(dates.ORDERS[:one]):
                differ = np.abs(readings[:, one] - readings[:, two]) > 0
                if example := _example(distinct, differ, lines):
                    self.ambiguous_dates.setdefault((other, order), example)


def _example(distinct: DistinctTexts, which: Mask, lines: NDArray[np.int64]) -> ExampleCell | None:
    if not which.any():
        return None
    position = int(which.argmax())
    return ExampleCell(distinct.texts[position].as_py(), int(lines[distinct.first_row(position)]))
