"""What each column holds: a first pass counts what its cells could be, and then rules decide.

Nothing is decided from a sample: the cell that tells 1,234 from 1.234 may be the last one.
"""

from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.core.monitor import Progress
from qfbench.core.table import Doubles, Task
from qfbench.data.read import cells
from qfbench.data.read.cells import BOOLEAN, CURRENCIES, ORDERS, Mask, matches, plain_numbers
from qfbench.data.read.input_file import quoted
from qfbench.data.read.recipe import ColumnRecipe, Holds
from qfbench.task.columns import DAY, kind_of

#: With this share of numbers (or dates), a column's other cells are errors.
_MOSTLY = 0.8
#: With this share, the column is text, but the user gets a warning.
_PARTLY = 0.2
_MOST_UNITS = 64
_MOST_TEXTS = 16
#: After this many decimal points, a column of plain numbers is no longer looked at closely.
_ENOUGH_POINTS = 100
_LONG_INTEGER = 10**15


class ExampleCell(NamedTuple):
    text: str
    line: int


class _TextCounts(cells.DistinctTexts):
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

    def add(self, column: pa.Array, lines: NDArray[np.int64], missing: Collection[str]) -> None:
        """`column` is text, numbers or dates, and `missing` the spellings of a missing value."""
        if not cells.is_text(column):
            self._add_typed(column)
        elif (values := plain_numbers(column)) is not None:
            self.empty += column.null_count
            self._add_plain(column, values, lines)
        else:
            column = self._without_missing(column, missing)
            if (values := plain_numbers(column)) is not None:
                self._add_plain(column, values, lines)
            else:
                self._add_texts(column, lines)
        if len(self.first_texts) < _MOST_TEXTS:
            some = column.drop_null().unique()[:_MOST_TEXTS]
            self.first_texts.update(some.cast(pa.string()).to_pylist())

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

    def _without_missing(self, column: pa.Array, missing: Collection[str]) -> pa.Array:
        texts = cells.trimmed(column)
        self.empty += texts.null_count
        spelt = texts.filter(pc.is_in(texts, pa.array(list(missing), pa.string())))
        self.missing_spellings.update(spelt.to_pylist())
        return cells.without(texts, missing)

    def _add_typed(self, column: pa.Array) -> None:
        values = cells.doubles(column)
        values = values[~np.isnan(values)]
        self.empty += len(column) - len(values)
        self.filled += len(values)
        if kind_of(column.type) == "dates":
            self.dates += len(values)
            self.orders.update(dict.fromkeys(ORDERS, len(values)))
            self.has_clock |= bool((values % DAY).any())
            return
        self.units += Counter({"": len(values)})
        if pa.types.is_integer(column.type):
            self.long_integers += int((np.abs(values) >= _LONG_INTEGER).sum())

    def _add_plain(self, texts: pa.Array, values: Doubles, lines: NDArray[np.int64]) -> None:
        count = len(values) - int(np.isnan(values).sum())
        self.filled += count
        self.units += Counter({"": count})
        if self.decimals["point"] >= _ENOUGH_POINTS:  # count on, to outvote a stray decimal comma
            self.decimals["point"] += count
        elif count:
            column = _TextCounts(texts, lines)
            self._note_digits(column, column.texts, matches(column.texts, r".*\..*"))

    def _add_texts(self, texts: pa.Array, lines: NDArray[np.int64]) -> None:
        column = _TextCounts(texts, lines)
        self.filled += len(texts) - texts.null_count
        self.booleans += column.count_matches(BOOLEAN)
        self.capital_codes += column.count_matches("[A-Z]{2,5}")
        self.times += column.count(~np.isnan(cells.clock_hours(column.texts)))
        self._note_numbers(column)
        self._note_dates(column)

    def _note_numbers(self, column: _TextCounts) -> None:
        numbers = cells.NumberTexts.of(column.texts)
        point, comma = numbers.readable("point"), numbers.readable("comma")
        is_number = point | comma
        if not is_number.any():
            return
        for unit in sorted(set(numbers.units[is_number]))[:_MOST_UNITS]:
            if unit in self.units or len(self.units) < _MOST_UNITS:
                self.units[unit] += column.count(is_number & (numbers.units == unit))
        self._note_digits(column, numbers.bare, point & ~comma)
        self.decimals["comma"] += column.count(comma & ~point)

    def _note_digits(self, column: _TextCounts, bare: pa.Array, pointed: Mask) -> None:
        """Count decimal points, and the signs that integers are codes."""
        ambiguous = matches(bare, cells.AMBIGUOUS)
        self.decimals["point"] += column.count(pointed & ~ambiguous)
        self.ambiguous_number = self.ambiguous_number or column.example(ambiguous)
        self.zero_led += column.count_matches(r"0\d+")
        self.long_integers += column.count_matches(r"-?[1-9]\d{15,}")
        widths = pc.utf8_length(column.texts.filter(matches(column.texts, r"\d+")))
        self.integer_widths.update(widths.unique().to_pylist())

    def _note_dates(self, column: _TextCounts) -> None:
        readings = cells.date_readings(column.texts)
        readable = ~np.isnan(readings)
        if not readable.any():
            return
        self.dates += column.count(np.asarray(readable.any(axis=1)))
        self.has_clock |= bool((readings[readable] % DAY).any())
        for one, order in enumerate(ORDERS):
            self.orders[order] += column.count(readable[:, one])
            for two, other in enumerate(ORDERS[:one]):
                if example := column.example(np.abs(readings[:, one] - readings[:, two]) > 0):
                    self.ambiguous_dates.setdefault((other, order), example)


@dataclass(frozen=True)
class ColumnTyper:
    """The rules: from what the surveys counted, and the user's flags, to each column's type."""

    surveys: Mapping[str, ColumnSurvey]
    nominal: Collection[str]  # the columns that the file itself declares as categories
    declared_missing: Collection[str]  # --missing
    progress: Progress

    def feature(self, name: str, *, categorical: bool, numeric: bool) -> ColumnRecipe:
        survey = self.surveys[name]
        if numeric:
            if not survey.numbers:
                raise InputError(f"column {name!r} holds no number. Leave out --numeric {name!r}.")
            return self._numbers(name, lenient=True)
        if categorical or (name in self.nominal and survey.booleans < survey.filled):
            return self.categories(name)
        return self._by_its_cells(name)

    def categories(self, name: str, share: float = 1.0) -> ColumnRecipe:
        """A column of nothing but numbers or dates has a category for each value, however spelt."""
        holds = _holds(survey := self.surveys[name], share)
        if holds == "text" or survey.unit or (holds == "numbers" and survey.has_padded_codes):
            return self._text(name)
        return ColumnRecipe(name=name, holds=holds, categorical=True, has_clock=survey.has_clock)

    def time(self, name: str, *, lenient: bool) -> ColumnRecipe:
        survey = self.surveys[name]
        if survey.numbers > survey.filled / 2:
            return ColumnRecipe(name=name, holds="numbers", unit=survey.unit, lenient=lenient)
        if survey.dates > survey.filled / 2:
            return ColumnRecipe(name=name, holds="dates")
        raise InputError(
            f"--time needs a column of dates or numbers, and {name!r} is not one. "
            "Write its dates as 2024-01-31, or choose another column."
        )

    def weight(self, name: str) -> ColumnRecipe:
        if not (survey := self.surveys[name]).numbers:
            raise InputError(
                f"--weight needs a column of numbers, and {name!r} holds none. Choose another."
            )
        return ColumnRecipe(name=name, holds="numbers", unit=survey.unit)

    def target(self, name: str, task: Task | None) -> ColumnRecipe:
        """Categorical for classes. Numbers may yet turn out to be two classes."""
        survey = self.surveys[name]
        if task == "regression":
            if survey.booleans == survey.filled:
                return ColumnRecipe(name=name, holds="booleans")
            if not survey.numbers:
                raise InputError(
                    f"--task regression needs numbers, and the target {name!r} holds text such "
                    f"as {quoted(min(survey.first_texts))}. Leave out --task, or choose another "
                    "--target."
                )
            return self._numbers(name)
        # Two values are classes even where they pass for amounts: "0" and "1+", "5 kg" and "9 kg".
        n_texts = len(survey.first_texts)
        two_classes = (n_texts == 2 and survey.numbers < survey.filled) or (
            n_texts <= 2 and survey.unit
        )
        holds = _holds(survey, _MOSTLY)
        if task or name in self.nominal or two_classes or holds == "booleans":
            return self.categories(name)
        if holds in ("dates", "times"):
            raise InputError(
                f"the target {name!r} holds {holds}. Make numbers of them, such as days, "
                "or pass --task multiclass."
            )
        return self._by_its_cells(name)

    def _by_its_cells(self, name: str) -> ColumnRecipe:
        holds = _holds(survey := self.surveys[name], _MOSTLY)
        if holds == "text":
            self._warn_if_mixed(name)
            return self._text(name)
        if holds != "numbers":
            return ColumnRecipe(name=name, holds=holds, has_clock=survey.has_clock)
        if survey.has_padded_codes:
            self._note_codes(name, "leading zeros")
            return self._text(name)
        if survey.long_integers > survey.filled / 2:
            self._note_codes(name, "integers of 16 digits or more")
            return self.categories(name, share=_MOSTLY)
        return self._numbers(name)

    def _numbers(self, name: str, *, lenient: bool = False) -> ColumnRecipe:
        unit = self.surveys[name].unit
        if unit:
            reading = "5% as 0.05" if unit == "%" else f"numbers in {unit}"
            self.progress.note(f"column {name!r}: read {reading}")
        return ColumnRecipe(name=name, holds="numbers", unit=unit, lenient=lenient)

    def _text(self, name: str) -> ColumnRecipe:
        survey = self.surveys[name]
        widths = survey.integer_widths
        digits = min(widths) if survey.zero_led and len(widths) == 1 else 0
        doubtful = cells.MAYBE_MISSING.intersection(survey.missing_spellings)
        values = []
        for word in sorted(doubtful.difference(self.declared_missing)):
            reading, flag = "a missing value", "--not-missing"
            if self._is_value(word, survey):
                reading, flag = "a value", "--missing"
                values.append(word)
            self.progress.note(
                f"column {name!r}: read {word!r} as {reading}; {flag}={word} changes that"
            )
        return ColumnRecipe(
            name=name, holds="text", categorical=True, digits=digits, not_missing=values
        )

    def _is_value(self, word: str, survey: ColumnSurvey) -> bool:
        """Whether a word like NA or None is a value in a column of text."""
        if word in self._missing_among_numbers or survey.numbers == survey.filled:
            return False
        return word != "NA" or survey.empty > 0 or survey.capital_codes == survey.filled

    @cached_property
    def _missing_among_numbers(self) -> set[str]:
        """How the file spells a missing value in its columns that are not text."""
        typed = [s for s in self.surveys.values() if _holds(s, _MOSTLY) != "text"]
        return {spelling for survey in typed for spelling in survey.missing_spellings}

    def _note_codes(self, name: str, sign: str) -> None:
        self.progress.note(
            f"column {name!r} has {sign}, so it was read as codes; --numeric {name!r} changes that"
        )

    def _warn_if_mixed(self, name: str) -> None:
        survey = self.surveys[name]
        numbers = sum(survey.units.values())
        if numbers >= _PARTLY * survey.filled > 0:
            what = "numbers with different units" if len(survey.units) > 1 else "numbers and text"
            self.progress.warn(
                f"column {name!r} holds {what}, and was read as categories. "
                f"--numeric {name!r} reads its numbers, and the rest as missing values."
            )
        elif survey.dates >= _PARTLY * survey.filled > 0:
            self.progress.warn(
                f"column {name!r} holds dates and text, and was read as categories. "
                "Write its dates as 2024-01-31, and name missing values with --missing."
            )


def _holds(survey: ColumnSurvey, share: float) -> Holds:
    """What a column holds, if `share` of its cells is enough to call it numbers or dates."""
    enough = max(1.0, share * survey.filled)
    if survey.numbers >= enough:
        return "numbers"
    if survey.dates >= enough:
        return "dates"
    if survey.times == survey.filled > 0:
        return "times"
    return "booleans" if survey.booleans == survey.filled > 0 else "text"
