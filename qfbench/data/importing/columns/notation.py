"""How one file writes each column's numbers and dates. What stays open is asked, never guessed.

Where a cell can be read in two ways, the user's flag counts first, then the column's other cells,
then the file's other columns, and last the file that the data set was made from.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from qfbench.core.errors import InputError
from qfbench.data.importing.cells.dates import ORDERS
from qfbench.data.importing.columns.survey import ColumnSurvey
from qfbench.data.importing.formats.raw import RawTable, Remarks, quoted
from qfbench.data.importing.options import DateOrder, Decimal, ReadOptions
from qfbench.data.importing.recipe import ColumnRecipe, FileNotation

_NEARLY_ALL = 0.8
_ORDER_WORDS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


@dataclass(frozen=True)
class ColumnNotation:
    decimal: Decimal = "point"
    date_order: DateOrder = "dmy"
    unit: str = ""


@dataclass(frozen=True)
class NotationFinder:
    """`earlier` are the habits of the file that was imported first."""

    table: RawTable
    surveys: Mapping[str, ColumnSurvey]
    options: ReadOptions
    earlier: FileNotation
    remarks: Remarks

    def settle(
        self, columns: Sequence[ColumnRecipe]
    ) -> tuple[dict[str, ColumnNotation], FileNotation]:
        habits = self._habits(columns)
        styles = {column.name: ColumnNotation() for column in columns}
        for column in columns:
            if column.holds == "numbers":
                decimal = self._decimal(column.name, habits)
                styles[column.name] = ColumnNotation(decimal=decimal, unit=self._unit(column))
            elif column.holds == "dates":
                styles[column.name] = ColumnNotation(
                    date_order=self._date_order(column.name, habits)
                )
        return styles, habits

    def _habits(self, columns: Sequence[ColumnRecipe]) -> FileNotation:
        surveys = [(column, self.surveys[column.name]) for column in columns]
        marks = {c.name: _own_decimal(survey) for c, survey in surveys if c.holds == "numbers"}
        decimals = set(marks.values()) - {None}
        fits = [_fitting_orders(survey) for c, survey in surveys if c.holds == "dates"]
        orders = {orders[0] for orders in fits if len(orders) == 1}
        if len(decimals) > 1:
            name = next(name for name, mark in marks.items() if mark == "comma")
            self.remarks.warn(
                f"{self.table.file}: {name!r} was read with a decimal comma, and other columns "
                "with a point. If its cells are lists or codes, import it with --categorical."
            )
        elif decimals == {"comma"}:
            self.remarks.note(f"{self.table.file}: numbers have a decimal comma")
        return FileNotation(
            separator=self.table.separator,
            decimal=self.options.decimal or (decimals.pop() if len(decimals) == 1 else None),
            date_order=self.options.date_order or (orders.pop() if len(orders) == 1 else None),
        )

    def _decimal(self, name: str, habits: FileNotation) -> Decimal:
        survey = self.surveys[name]
        example = survey.ambiguous_number
        asked = self.options.decimal if example else None
        if known := asked or _own_decimal(survey) or habits.decimal:
            return known
        # Where commas separate the cells, or none do, a point is a decimal point.
        if example is None or ("." in example.text and self.table.separator in (",", " ", None)):
            return "point"
        if self.earlier.decimal and self.earlier.separator == self.table.separator:
            self._note_precedent(example.text, f"--decimal {self.earlier.decimal}")
            return self.earlier.decimal
        raise InputError(
            f"{self.table.place(example.line)}: {quoted(example.text)} in column {name!r} may "
            "have a decimal mark or a thousands mark. Pass --decimal point or --decimal comma."
        )

    def _date_order(self, name: str, habits: FileNotation) -> DateOrder:
        survey = self.surveys[name]
        asked = self.options.date_order
        if asked and survey.orders[asked] >= _NEARLY_ALL * survey.dates:
            return asked  # the few that it cannot read are slips, and will be named
        fitting = _fitting_orders(survey)
        doubts = [at for pair, at in survey.ambiguous_dates.items() if set(pair) <= set(fitting)]
        if not doubts:
            return fitting[0]
        for order in (habits.date_order, self.earlier.date_order):
            if order in fitting:
                if order != habits.date_order:
                    self._note_precedent(doubts[0].text, f"--date-order {order}")
                return order
        choices = " or ".join(f"--date-order {o} ({_ORDER_WORDS[o]})" for o in fitting)
        raise InputError(
            f"{self.table.place(doubts[0].line)}: the date {quoted(doubts[0].text)} in column "
            f"{name!r} can be read in more than one way. Pass {choices}."
        )

    def _unit(self, column: ColumnRecipe) -> str:
        """The import's unit, unless this file leaves it out altogether."""
        return column.unit if self.surveys[column.name].units[column.unit] else ""

    def _note_precedent(self, text: str, flag: str) -> None:
        self.remarks.note(
            f"{self.table.file}: read {quoted(text)} and its like as in the imported file ({flag})"
        )


def _own_decimal(survey: ColumnSurvey) -> Decimal | None:
    point, comma = survey.decimals["point"], survey.decimals["comma"]
    return "comma" if comma > point else "point" if point else None


def _fitting_orders(survey: ColumnSurvey) -> list[DateOrder]:
    most = max(survey.orders.values(), default=0)
    return [order for order in ORDERS if survey.orders[order] == most]
