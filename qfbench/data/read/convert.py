"""Cells to values, by the recipe. A cell that does not fit its column stops the reading.

Where a cell can be read in two ways, the user's flag counts first, then the column's other cells,
then the file's other columns, and last the file that the data set was made from. What stays open
after that is asked, never guessed.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qfbench.core.errors import InputError
from qfbench.core.table import Doubles, Floats, Task
from qfbench.data.read import cells
from qfbench.data.read.cells import FIRST_YEAR, ORDERS, USUALLY_MISSING, DistinctTexts, NumberTexts
from qfbench.data.read.input_file import CellBatch, quoted, quoted_list
from qfbench.data.read.options import MOST_CLASSES, DateOrder, Decimal, ReadOptions
from qfbench.data.read.recipe import ColumnRecipe, FileNotation
from qfbench.data.read.survey import ColumnSurvey
from qfbench.data.read.table_reader import TableReader
from qfbench.task.columns import kind_of

_NEARLY_ALL = 0.8
_MOST_EXPLAINED = 5  # bad columns in one error; the others are only named
_MOST_SPELLINGS = 10_000  # that are noted of one column
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}
_ONE_CELL = {
    "numbers": "a number",
    "booleans": "true or false",
    "dates": "a date",
    "times": "a time of day",
}


@dataclass(frozen=True)
class ColumnNotation:
    column: ColumnRecipe
    decimal: Decimal = "point"
    date_order: DateOrder = "dmy"
    unit: str = ""


@dataclass(frozen=True)
class NotationFinder:
    """How a file writes numbers and dates. `precedent` is of the file that was imported first."""

    reader: TableReader
    surveys: Mapping[str, ColumnSurvey]
    columns: Sequence[ColumnRecipe]
    options: ReadOptions
    precedent: FileNotation

    def of_columns(self, known: Mapping[str, str] | None = None) -> dict[str, ColumnNotation]:
        """`known` are problems that the caller has found, to be named with any others."""
        notations, problems = {}, dict(known or {})
        for column in self.columns:
            try:
                notations[column.name] = self._of_column(column, self.of_file)
            except InputError as error:
                problems[column.name] = str(error)
        if problems:
            importing = self.reader.target is not None
            raise CellConverter(self.reader, notations, importing).refusal(problems)
        return notations

    def _of_column(self, column: ColumnRecipe, file: FileNotation) -> ColumnNotation:
        name, survey = column.name, self.surveys[column.name]
        where = f"{self.reader.table.file}: column {name!r}"
        if column.holds == "numbers":
            unit = column.unit if survey.units[column.unit] else ""
            # A further file may leave out any unit but %: a bare 0.5 may be 0.5% or 50%.
            may_be_bare = survey.units[""] and (column.unit != "%" or self.reader.table.fingerprint)
            if unit != column.unit and survey.numbers and not may_be_bare:
                raise InputError(
                    f"{where} is not in {column.unit}, as the training rows are. Write its numbers "
                    f"as text with that unit, as in 5{column.unit}."
                )
            return ColumnNotation(column, decimal=self._decimal(name, file), unit=unit)
        n_zoned = survey.dates + survey.times if column.zoned else 0
        if column.zoned is not None and survey.zoned != n_zoned:
            raise InputError(
                f"{where} has times {'without' if column.zoned else 'with'} a zone, unlike other "
                "rows of the data set. Write a zone, such as +09:00, after all its times or none."
            )
        if column.holds != "dates":
            return ColumnNotation(column)
        order = self._date_order(name, file)
        column.first_year = column.first_year or self._first_year(name, order)
        return ColumnNotation(column, date_order=order)

    def _first_year(self, name: str, order: DateOrder) -> int:
        """Two digits put years on a circle. It is cut amid the longest stretch without a date."""
        survey = self.surveys[name]
        years = {year % 100: year for of, year in sorted(survey.years) if of == order}
        if not (ends := sorted(years)):
            return FIRST_YEAR
        gaps = np.diff(ends, append=ends[0] + 100)
        if (cell := survey.short_year) and (2 * gaps > gaps.max()).sum() > 1:
            raise InputError(
                f"{self.reader.table.place(cell.line)}: the century of {quoted(cell.text)} in "
                f"{name!r} cannot be told from its other dates. Write the years with four digits."
            )
        return years[ends[gaps.argmax()]] + int(gaps.max()) // 2 - 99

    @cached_property
    def of_file(self) -> FileNotation:
        """What the flags say, or else what all columns that show their notation agree on."""
        marks: dict[str, Decimal] = {}
        orders: set[DateOrder] = set()
        for column in self.columns:
            survey = self.surveys[column.name]
            if column.holds == "numbers" and (mark := _own_decimal(survey)):
                marks[column.name] = mark
            elif column.holds == "dates" and len(fitting := _fitting_orders(survey)) == 1:
                orders.update(fitting)
        decimals = set(marks.values())
        if len(decimals) > 1:
            name = next(name for name, mark in marks.items() if mark == "comma")
            self.reader.progress.warn(
                f"{self.reader.table.file}: {name!r} was read with a decimal comma, and other "
                "columns with a point. If its cells are lists or codes, import with --categorical."
            )
        elif decimals == {"comma"}:
            self.reader.progress.note(f"{self.reader.table.file}: numbers have a decimal comma")
        return FileNotation(
            separator=self.reader.table.separator,
            quote=self.options.quote,
            decimal=self.options.decimal or (decimals.pop() if len(decimals) == 1 else None),
            date_order=self.options.date_order or (orders.pop() if len(orders) == 1 else None),
        )

    def _decimal(self, name: str, file: FileNotation) -> Decimal:
        survey = self.surveys[name]
        example, table = survey.ambiguous_number, self.reader.table
        asked = self.options.decimal if example else None  # the flag is for cells in doubt
        if known := asked or _own_decimal(survey) or file.decimal:
            return known
        if example is None:
            return "point"
        if self.precedent.decimal and table.separator in (self.precedent.separator, None):
            self._note_precedent(example.text, f"--decimal {self.precedent.decimal}")
            return self.precedent.decimal
        # Where commas separate the cells, or none do, a point is a decimal point.
        if "." in example.text and table.separator in (",", " ", None):
            return "point"
        raise InputError(
            f"{table.place(example.line)}: {quoted(example.text)} in column {name!r} may "
            "have a decimal mark or a thousands mark. Pass --decimal point or --decimal comma."
        )

    def _date_order(self, name: str, file: FileNotation) -> DateOrder:
        survey = self.surveys[name]
        asked = self.options.date_order
        if asked and survey.orders[asked] >= _NEARLY_ALL * survey.dates:
            return asked  # the few that it cannot read are typos, and an error will name them
        fitting = _fitting_orders(survey)
        doubts = [
            cell for pair, cell in survey.ambiguous_dates.items() if set(pair) <= set(fitting)
        ]
        if not doubts:
            return fitting[0]
        if file.date_order in fitting:
            return file.date_order
        if (order := self.precedent.date_order) in fitting:
            self._note_precedent(doubts[0].text, f"--date-order {order}")
            return order
        choices = " or ".join(f"--date-order {o} ({_ORDER_WORDS[o]})" for o in fitting)
        raise InputError(
            f"{self.reader.table.place(doubts[0].line)}: the date {quoted(doubts[0].text)} in "
            f"column {name!r} can be read in more than one way. Pass {choices}."
        )

    def _note_precedent(self, text: str, flag: str) -> None:
        reading = f"read {quoted(text)} and its like as in the imported file ({flag})"
        self.reader.progress.note(f"{self.reader.table.file}: {reading}")


def _own_decimal(survey: ColumnSurvey) -> Decimal | None:
    """The mark that most of the column's cells show, if any does."""
    if survey.decimals["comma"] > survey.decimals["point"]:
        return "comma"
    return "point" if survey.decimals["point"] else None


def _fitting_orders(survey: ColumnSurvey) -> list[DateOrder]:
    """The orders under which the most cells are dates."""
    most = max(survey.orders.values(), default=0)
    return [order for order in ORDERS if survey.orders[order] == most]


def as_stored(numeric: Doubles) -> Floats:
    """(features, rows) -> (rows, features)."""
    with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite
        matrix = numeric.T.astype(np.float32, order="C")
    matrix += 0  # turns -0.0 into 0.0, as saving it from a spreadsheet does
    return matrix


@lru_cache
def _missing_by_value(missing_values: frozenset[str]) -> dict[str, Doubles]:
    """--missing=-999 also stands for -999.0 and for that number in a typed file; dates too."""
    spellings = pa.array(list(missing_values), pa.string())
    numbers = NumberTexts.of(spellings).values("point", unit="")
    dates = cells.date_readings(spellings)
    is_plain_date = dates.min(axis=1) == dates.max(axis=1)  # the same in every order
    return {"numbers": numbers[~np.isnan(numbers)], "dates": dates[is_plain_date, 0]}


@dataclass
class CellConverter:
    """Converts the batches of one file. With `importing`, errors name the flags of `import`."""

    reader: TableReader
    notations: dict[str, ColumnNotation]
    importing: bool
    #: When importing, each categorical column's cells that were spelt otherwise, and how.
    spellings: dict[str, dict[str, str | None]] = field(default_factory=dict)
    #: The cells of each --numeric column that were no number, and became missing values.
    _n_unreadable: Counter[str] = field(default_factory=Counter)

    def features(
        self, batch: CellBatch, columns: Sequence[ColumnRecipe], offsets: Mapping[str, float]
    ) -> tuple[Doubles, list[pa.Array]]:
        """The numeric features as (features, rows), and the text of each categorical one."""
        numeric: list[Doubles] = []
        texts: list[pa.Array] = []
        for column in columns:
            if column.categorical:
                texts.append(self.texts(batch, column))
                if self.importing:
                    self._note_spellings(batch, column.name, texts[-1])
            elif column.holds == "dates":
                seconds = self.values(batch, column)
                numeric += [cells.date_feature(seconds, part) for part in column.date_features]
            else:
                numeric.append(self.values(batch, column) - offsets.get(column.name, 0.0))
        return np.array(numeric, np.float64).reshape(len(numeric), len(batch)), texts

    def values(self, batch: CellBatch, column: ColumnRecipe) -> Doubles:
        """Numbers, 0 and 1, seconds since 1970, or hours. NaN is a missing value."""
        values, misfits = self._values_and_misfits(batch, column)
        if misfits and column.lenient:
            self._n_unreadable[column.name] += len(misfits)
        elif misfits:
            raise self.refusal({column.name: self._misfit(batch, column, misfits[0])})
        if len(missing := _missing_by_value(self.reader.missing_values).get(column.holds, ())):
            values = np.where(np.isin(values, missing), np.nan, values)
        return values

    def refusal(self, problems: dict[str, str]) -> InputError:
        """One error for these columns and all other bad ones, which takes a pass of its own."""
        columns = [one.column for one in self.notations.values()]
        for batch in self.reader.batches():
            for column in columns:
                if not (column.categorical or column.lenient or column.name in problems):
                    for row in self._values_and_misfits(batch, column)[1][:1]:
                        problems[column.name] = self._misfit(batch, column, row)
        lines = list(problems.values())[:_MOST_EXPLAINED]
        if others := list(problems)[_MOST_EXPLAINED:]:
            lines.append(f"These columns have such cells too: {', '.join(map(repr, others))}.")
        return InputError("\n  ".join(lines))

    def _values_and_misfits(
        self, batch: CellBatch, column: ColumnRecipe
    ) -> tuple[Doubles, list[int]]:
        given = self.reader.raw(batch, column.name)
        if column.holds != "booleans" or kind_of(given.type) != "booleans":
            given = self.reader.column(batch, column.name)
        # From the cheapest way to the dearest: as they are, tidied, and parsed text by text.
        if (values := self._by_a_cast(given, column)) is None:
            given = self._without_missing(given.cast(pa.string()), column)
            values = self._by_a_cast(given, column)
        if values is not None:
            return values, []
        distinct = DistinctTexts(given)
        values = distinct.spread(self._parse(distinct.texts, column))
        # --not-missing makes a category of None, but no number.
        is_filled = cells.present(cells.without(given, USUALLY_MISSING))
        return values, np.flatnonzero(np.isnan(values) & is_filled).tolist()

    def texts(self, batch: CellBatch, column: ColumnRecipe, *, verbatim: bool = False) -> pa.Array:
        """Each category's one spelling, or null. With `verbatim`, text stays as it is written."""
        given = self.reader.column(batch, column.name)
        if kind_of(given.type) == "numbers":
            distinct = DistinctTexts(given.cast(pa.string()))
            texts = cells.spell_numbers(distinct.texts)
            spelt = cells.spell_categories(texts, column.holds, column.digits)
        else:
            distinct = DistinctTexts(self._without_missing(given.cast(pa.string()), column))
            texts = distinct.texts
            spelt = cells.tidy_texts(texts) if verbatim else self._spell(texts, column)
        for alias, text in column.aliases.items():
            spelt = pc.if_else(pc.equal(spelt, alias), text, spelt)
        return distinct.spread_texts(self._without_missing(spelt, column))

    def report_unreadable(self) -> None:
        for name, count in self._n_unreadable.items():
            self.reader.progress.note(
                f"{self.reader.table.file}: read {count:,} cells of {name!r} as missing "
                "values (--numeric)"
            )

    def _note_spellings(self, batch: CellBatch, name: str, spelt: pa.Array) -> None:
        given = pc.utf8_trim(self.reader.column(batch, name).cast(pa.string()), " ")
        differs = pc.coalesce(pc.not_equal(given, spelt), given.is_valid())
        if (
            differs.true_count
            and len(noted := self.spellings.setdefault(name, {})) < _MOST_SPELLINGS
        ):
            distinct = given.filter(differs).unique()[:_MOST_SPELLINGS]
            meant = spelt.take(pc.index_in(distinct, given))
            noted.update(zip(distinct.to_pylist(), meant.to_pylist(), strict=True))

    def missing_in(self, column: ColumnRecipe) -> frozenset[str]:
        return self.reader.missing_values.difference(column.not_missing)

    def _without_missing(self, texts: pa.Array, column: ColumnRecipe) -> pa.Array:
        return cells.without(cells.trimmed(texts), self.missing_in(column))

    def _by_a_cast(self, given: pa.Array, column: ColumnRecipe) -> Doubles | None:
        """The values, if a cast is all that they need."""
        if not cells.is_text(given):
            return cells.doubles(given) if kind_of(given.type) == column.holds else None
        notation = self.notations[column.name]
        is_plain = column.holds == "numbers" and notation.decimal == "point" and not notation.unit
        return cells.plain_numbers(given) if is_plain else None

    def _parse(self, texts: pa.Array, column: ColumnRecipe) -> Doubles:
        """NaN for each text that does not fit the column."""
        notation = self.notations[column.name]
        if column.holds == "numbers":
            return NumberTexts.of(texts).values(notation.decimal, notation.unit)
        if column.holds == "dates":
            readings = cells.date_readings(texts, column.first_year or FIRST_YEAR)
            return readings[:, ORDERS.index(notation.date_order)]
        if column.holds == "times":
            return cells.clock_hours(texts)
        return np.array([cells.BOOLEANS.get(text.lower(), np.nan) for text in texts.to_pylist()])

    def _spell(self, texts: pa.Array, column: ColumnRecipe) -> pa.Array:
        """Numbers and dates are spelt by their value. Other text is one more category."""
        decimal = self.notations[column.name].decimal if column.holds == "numbers" else "point"
        as_text = cells.spell_categories(texts, column.holds, column.digits, decimal)
        if column.holds == "dates":
            return pc.coalesce(cells.spell_moments(self._parse(texts, column)), as_text)
        return as_text

    def _misfit(self, batch: CellBatch, column: ColumnRecipe, row: int) -> str:
        text, line = str(self.reader.column(batch, column.name)[row]).strip(), batch.lines[row]
        notation, expected = self.notations[column.name], _ONE_CELL[column.holds]
        if notation.unit:
            expected += f" in {notation.unit}"
        if notation.decimal == "comma":
            expected += " with a decimal comma"
        like = "the column's other cells are" if self.importing else "in training"
        return (
            f"{self.reader.table.place(line)}: {quoted(text)} in column {column.name!r} is not "
            f"{expected}, as {like}. {self._cure(column, text)}"
        )

    def _cure(self, column: ColumnRecipe, text: str) -> str:
        if column.holds == "dates" and text.replace(".", "", 1).isdigit():
            return "If it is a spreadsheet's day number, format the cells as dates and save again."
        cure = f"Correct or delete it, or pass --missing {quoted(text)} if it is a missing value."
        if not self.importing:
            return cure
        if column.name == self.reader.target:
            return f"{cure} If the target's values are classes, pass --task multiclass."
        if column.holds == "numbers":
            cure += f" --numeric {column.name!r} takes all such text as missing, and"
        return f"{cure} --categorical {column.name!r} reads the column as categories."


class TargetReader:
    """The target's values as the rows go by, and the task and classes that they come to.

    Classes get their numbers only when all are known, so each first gets a code.
    """

    def __init__(self, column: ColumnRecipe) -> None:
        self._column = column
        self._codes: dict[str, int] = {}
        #: Set by `settle`: each class's name, in order, with the value that `read` gave its rows.
        self.classes: dict[str, float] = {}

    def read(self, converter: CellConverter, batch: CellBatch) -> Doubles:
        """Each row's number or the code of its class, and NaN where it has neither."""
        column = self._column
        if not column.categorical:
            values = converter.values(batch, column) + 0.0  # turns -0.0 into 0.0
            return np.where(np.isfinite(values), values, np.nan)
        distinct = DistinctTexts(converter.texts(batch, column, verbatim=column.holds == "text"))
        names = distinct.texts.to_pylist()
        codes = [self._codes.setdefault(text, len(self._codes)) for text in names]
        if len(self._codes) > MOST_CLASSES:
            raise InputError(
                f"the target {column.name!r} has more than {MOST_CLASSES:,} classes, the "
                f"limit, such as {quoted(names[-1])}. Choose another --target, or if its values "
                "are amounts, pass --task regression."
            )
        return distinct.spread(np.array(codes, np.float64))

    def settle(self, seen: Collection[float], asked: Task | None) -> Task:
        """`seen` are the distinct values of `read` in the rows that stay; `asked` is --task."""
        name, values = self._column.name, self._values_by_name(seen)
        if len(values) < 2:
            raise InputError(
                f"the target {name!r} has only one value, {quoted(next(iter(values)))}, so "
                "there is nothing to learn. Choose another --target, or add rows of another class."
            )
        if not self._column.categorical and (asked == "regression" or len(values) > 2):
            return "regression"
        task: Task = "binary" if len(values) == 2 else "multiclass"
        if asked != task and (pair := cells.lookalikes(values)):
            raise InputError(
                f"the target {name!r} has both {quoted(pair[0])} and {quoted(pair[1])}. Spell them "
                f"alike, or pass --task {task} if they are different classes."
            )
        if asked not in (None, task):
            raise InputError(
                f"--task {asked} does not fit the target {name!r}, which has {len(values)} "
                f"classes ({quoted_list(list(values))}). Pass --task {task}."
            )
        classes = sorted(values, key=float) if self._column.holds == "numbers" else sorted(values)
        self.classes = {text: values[text] for text in classes}
        return task

    def classes_among(self, seen: Collection[float]) -> list[str]:
        """The classes among some values of `read`, or none if the target may be an amount."""
        return sorted(self._values_by_name(seen)) if self._column.categorical else []

    def encode(self, values: Doubles) -> Doubles:
        """From what `read` gave to what is stored: an amount, or the number of a class."""
        if not self.classes:
            return values
        of_classes = list(self.classes.values())
        order = np.argsort(of_classes)
        return order[np.searchsorted(of_classes, values, sorter=order)].astype(np.float64)

    def _values_by_name(self, seen: Collection[float]) -> dict[str, float]:
        if self._column.categorical:
            return {text: code for text, code in self._codes.items() if code in seen}
        values = sorted(seen)
        names = cells.spell_numbers(pa.array(values).cast(pa.string()))
        return dict(zip(names.to_pylist(), values, strict=True))
