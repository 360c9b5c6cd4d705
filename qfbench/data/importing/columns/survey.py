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
from qfbench.task.column_types import DAY
from qfbench.task.table import Doubles

_MOST_UNITS = 64
_MOST_TEXTS = 16
#: After this many decimal points, a column of plain numbers is no longer looked at closely.
_ENOUGH_POINTS = 100
_LONG_INTEGER = 10**15


@dataclass(frozen=True)
class ExampleCell:
    text: str
    line: int


class _Cells(DistinctTexts):
    """A batch of a column, to be asked about the rows whose distinct text is in a mask."""

    def __init__(self, texts: pa.Array, lines: NDArray[np.int64]) -> None:
        super().__init__(texts)
        self._lines = lines
        self._counts = np.bincount(self.positions, minlength=len(self.texts) + 1)[:-1]

    def count(self, which: Mask) -> int:
        return int(self._counts[which].sum())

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
                self._add_texts(cells, lines)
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
            cells = _Cells(texts, lines)
            self._note_digits(cells, cells.texts, matches(cells.texts, r".*\..*"))

    def _add_texts(self, texts: pa.Array, lines: NDArray[np.int64]) -> None:
        cells = _Cells(texts, lines)
        self.filled += len(texts) - texts.null_count
        self.booleans += cells.count_matches(BOOLEAN)
        self.capital_codes += cells.count_matches("[A-Z]{2,5}")
        self.times += cells.count(~np.isnan(dates.clock_hours(cells.texts)))
        self._note_numbers(cells)
        self._note_dates(cells)

    def _note_numbers(self, cells: _Cells) -> None:
        numbers = NumberTexts.of(cells.texts)
        point, comma = numbers.readable("point"), numbers.readable("comma")
        is_number = point | comma
        if not is_number.any():
            return
        for unit in sorted(set(numbers.units[is_number]))[:_MOST_UNITS]:
            if unit in self.units or len(self.units) < _MOST_UNITS:
                self.units[unit] += cells.count(is_number & (numbers.units == unit))
        self._note_digits(cells, numbers.bare, point & ~comma)
        self.decimals["comma"] += cells.count(comma & ~point)

    def _note_digits(self, cells: _Cells, bare: pa.Array, pointed: Mask) -> None:
        """Count decimal points, and the signs that integers are codes."""
        ambiguous = matches(bare, AMBIGUOUS)
        self.decimals["point"] += cells.count(pointed & ~ambiguous)
        self.ambiguous_number = self.ambiguous_number or cells.example(ambiguous)
        self.zero_led += cells.count_matches(r"0\d+")
        self.long_integers += cells.count_matches(r"-?[1-9]\d{15,}")
        widths = pc.utf8_length(cells.texts.filter(matches(cells.texts, r"\d+")))
        self.integer_widths.update(widths.unique().to_pylist())

    def _note_dates(self, cells: _Cells) -> None:
        readings = dates.date_readings(cells.texts)
        readable = ~np.isnan(readings)
        if not readable.any():
            return
        self.dates += cells.count(np.asarray(readable.any(axis=1)))
        self.has_clock |= bool((readings[readable] % DAY).any())
        for one, order in enumerate(dates.ORDERS):
            self.orders[order] += cells.count(readable[:, one])
            for two, other in enumerate(dates.ORDERS[:one]):
                if example := cells.example(np.abs(readings[:, one] - readings[:, two]) > 0):
                    self.ambiguous_dates.setdefault((other, order), example)
