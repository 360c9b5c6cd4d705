"""How one file writes each column's numbers and dates. What stays open is asked, never guessed.

Where a cell can be read in two ways, the user's flag counts first, then the column's other cells,
then the file's other columns, and last the file that the data set was made from.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from qfbench.core.errors import InputError
from qfbench.data.files.lines import quoted
from qfbench.data.importing.cells.dates import ORDERS
from qfbench.data.importing.columns.survey import ColumnSurvey
from qfbench.data.importing.formats.raw import RawTable
from qfbench.data.importing.options import DateOrder, Decimal, ReadOptions
from qfbench.data.importing.recipe import ColumnRecipe, FileNotation
from qfbench.data.importing.source import TableSource

_NEARLY_ALL = 0.8
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class ColumnNotation:
    decimal: Decimal = "point"
    date_order: DateOrder = "dmy"
    unit: str = ""


@dataclass(frozen=True)
class NotationFinder:
    """`precedent` is the notation of the file that was imported first."""

    source: TableSource
    surveys: Mapping[str, ColumnSurvey]
    columns: Sequence[ColumnRecipe]
    options: ReadOptions
    precedent: FileNotation

    @property
    def _table(self) -> RawTable:
        return self.source.table

    def of_columns(self) -> dict[str, ColumnNotation]:
        file, notations = self.of_file, {}
        for column in self.columns:
            name, notation = column.name, ColumnNotation()
            if column.holds == "numbers":
                # A further file may leave the unit out altogether.
                unit = column.unit if self.surveys[name].units[column.unit] else ""
                notation = ColumnNotation(decimal=self._decimal(name, file), unit=unit)
            elif column.holds == "dates":
                notation = ColumnNotation(date_order=self._date_order(name, file))
            notations[name] = notation
        return notations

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
            self.source.progress.warn(
                f"{self._table.file}: {name!r} was read with a decimal comma, and other columns "
                "with a point. If its cells are lists or codes, import it with --categorical."
            )
        elif decimals == {"comma"}:
            self.source.progress.note(f"{self._table.file}: numbers have a decimal comma")
        return FileNotation(
            separator=self._table.separator,
            decimal=self.options.decimal or (decimals.pop() if len(decimals) == 1 else None),
            date_order=self.options.date_order or (orders.pop() if len(orders) == 1 else None),
        )

    def _decimal(self, name: str, file: FileNotation) -> Decimal:
        survey = self.surveys[name]
        example = survey.ambiguous_number
        asked = self.options.decimal if example else None  # the flag is for cells in doubt
        if known := asked or _own_decimal(survey) or file.decimal:
            return known
        # Where commas separate the cells, or none do, a point is a decimal point.
        if example is None or ("." in example.text and self._table.separator in (",", " ", None)):
            return "point"
        if self.precedent.decimal and self.precedent.separator == self._table.separator:
            self._note_precedent(example.text, f"--decimal {self.precedent.decimal}")
            return self.precedent.decimal
        raise InputError(
            f"{self._table.place(example.line)}: {quoted(example.text)} in column {name!r} may "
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
            f"{self._table.place(doubts[0].line)}: the date {quoted(doubts[0].text)} in column "
            f"{name!r} can be read in more than one way. Pass {choices}."
        )

    def _note_precedent(self, text: str, flag: str) -> None:
        self.source.progress.note(
            f"{self._table.file}: read {quoted(text)} and its like as in the imported file ({flag})"
        )


def _own_decimal(survey: ColumnSurvey) -> Decimal | None:
    """The mark that most of the column's cells show, if any does."""
    if survey.decimals["comma"] > survey.decimals["point"]:
        return "comma"
    return "point" if survey.decimals["point"] else None


def _fitting_orders(survey: ColumnSurvey) -> list[DateOrder]:
    """The orders under which the most cells are dates."""
    most = max(survey.orders.values(), default=0)
    return [order for order in ORDERS if survey.orders[order] == most]
