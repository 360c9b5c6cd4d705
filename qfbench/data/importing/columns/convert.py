"""Cells to values, by the recipe. A cell that does not fit its column stops the reading."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qfbench.core.errors import InputError
from qfbench.data.files.lines import quoted
from qfbench.data.importing.cells import basics, categories, dates
from qfbench.data.importing.cells.basics import DistinctTexts
from qfbench.data.importing.cells.numbers import NumberTexts, plain_numbers
from qfbench.data.importing.columns.notation import ColumnNotation
from qfbench.data.importing.formats.raw import CellBatch
from qfbench.data.importing.recipe import ColumnRecipe
from qfbench.data.importing.source import TableSource
from qfbench.task.table import Doubles, Floats

_ONE_CELL = {
    "numbers": "a number",
    "booleans": "true or false",
    "dates": "a date",
    "times": "a time of day",
}
_ROUNDED_ID = r"-?\d[.,]\d+[eE]\+?1[6-9]"
_BOOLEANS = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


def as_stored(numeric: Doubles) -> Floats:
    """(features, rows) -> (rows, features)."""
    with np.errstate(over="ignore"):  # what float32 cannot hold becomes infinite
        matrix = numeric.T.astype(np.float32, order="C")
    matrix += 0  # turns -0.0 into 0.0, as saving it from a spreadsheet does
    return matrix


@dataclass
class CellConverter:
    """Converts the batches of one file. With `importing`, errors name the flags of `import`."""

    source: TableSource
    notations: dict[str, ColumnNotation]
    importing: bool
    #: The cells of each --numeric column that were no number, and became missing values.
    _n_unreadable: Counter[str] = field(default_factory=Counter)
    _warned_of_ids: set[str] = field(default_factory=set)

    def features(
        self, batch: CellBatch, columns: Sequence[ColumnRecipe], offsets: Mapping[str, float]
    ) -> tuple[Doubles, list[pa.Array]]:
        """The numeric features as (features, rows), and the text of each categorical one."""
        numeric: list[Doubles] = []
        texts: list[pa.Array] = []
        for column in columns:
            if column.categorical:
                texts.append(self.texts(batch, column))
            elif column.holds == "dates":
                seconds = self.values(batch, column)
                numeric += [dates.date_feature(seconds, part) for part in column.date_features]
            else:
                numeric.append(self.values(batch, column) - offsets.get(column.name, 0.0))
        return np.array(numeric, np.float64).reshape(len(numeric), len(batch)), texts

    def values(self, batch: CellBatch, column: ColumnRecipe) -> Doubles:
        """Numbers, 0 and 1, seconds since 1970, or hours. NaN is a missing value."""
        cells = self.source.cells(batch, column.name)
        # From the cheapest way to the dearest: as they are, tidied, and parsed text by text.
        values = self._plain_numbers(cells, column)
        if values is None:
            cells = self._without_missing(cells.cast(pa.string()), column)
            values = self._plain_numbers(cells, column)
        if values is None:
            distinct = DistinctTexts(cells)
            values = distinct.spread(self._parse(distinct.texts, column))
            unreadable = np.flatnonzero(np.isnan(values) & basics.present(cells))
            if column.lenient:
                self._n_unreadable[column.name] += len(unreadable)
            elif len(unreadable):
                row = unreadable[0]
                raise self._misfit_error(column, cells[row].as_py(), batch.lines[row])
        if column.holds == "numbers" and len(self._missing_numbers):
            values = np.where(np.isin(values, self._missing_numbers), np.nan, values)
        return values

    def texts(self, batch: CellBatch, column: ColumnRecipe, *, verbatim: bool = False) -> pa.Array:
        """Each category's one spelling, or null. With `verbatim`, text stays as it is written."""
        cells = self.source.cells(batch, column.name)
        is_text = basics.is_text(cells)
        if is_text:
            distinct = DistinctTexts(self._without_missing(cells, column))
            texts = distinct.texts
            spelt = categories.tidy_texts(texts) if verbatim else self._spell(texts, column)
        else:
            distinct = DistinctTexts(cells.cast(pa.string()))
            spelt = categories.spell_texts(categories.spell_numbers(distinct.texts), column.digits)
        # In a column that is imported as text, 1.5e17 may be meant as it is written.
        if not (self.importing and is_text and column.holds != "numbers"):
            self._warn_of_rounded_ids(column.name, distinct.texts)
        if column.holds == "booleans":
            spelt = pc.replace_substring_regex(spelt, "^1$", "true")
            spelt = pc.replace_substring_regex(spelt, "^0$", "false")
        return distinct.spread_texts(self._without_missing(spelt, column))

    def report_unreadable(self) -> None:
        for name, count in self._n_unreadable.items():
            if count:
                self.source.progress.note(
                    f"{self.source.table.file}: read {count:,} cells of {name!r} as missing "
                    "values (--numeric)"
                )
        self._n_unreadable.clear()

    @cached_property
    def _missing_numbers(self) -> Doubles:
        """--missing=-999 also stands for -999.0, and for that number in a typed file."""
        spellings = pa.array(list(self.source.missing_values), pa.string())
        values = NumberTexts.of(spellings).values("point", unit="")
        return values[~np.isnan(values)]

    def _without_missing(self, texts: pa.Array, column: ColumnRecipe) -> pa.Array:
        spellings = self.source.missing_values.difference(column.not_gaps)
        return basics.without(basics.trimmed(texts), spellings)

    def _plain_numbers(self, cells: pa.Array, column: ColumnRecipe) -> Doubles | None:
        """The values, if a cast is all that they need."""
        if column.holds != "numbers":
            return None
        if not basics.is_text(cells):
            return basics.doubles(cells)
        notation = self.notations[column.name]
        return plain_numbers(cells) if notation.decimal == "point" and not notation.unit else None

    def _parse(self, texts: pa.Array, column: ColumnRecipe) -> Doubles:
        """NaN for each text that does not fit the column."""
        notation = self.notations[column.name]
        if column.holds == "numbers":
            return NumberTexts.of(texts).values(notation.decimal, notation.unit)
        if column.holds == "dates":
            return dates.date_readings(texts)[:, dates.ORDERS.index(notation.date_order)]
        if column.holds == "times":
            return dates.clock_hours(texts)
        return np.array([_BOOLEANS.get(text.lower(), np.nan) for text in texts.to_pylist()])

    def _spell(self, texts: pa.Array, column: ColumnRecipe) -> pa.Array:
        """Numbers and dates are spelt by their value. Other text is one more category."""
        as_text = categories.spell_texts(texts, column.digits)
        if column.holds == "numbers":
            numbers = NumberTexts.of(texts)
            plain = numbers.plain(self.notations[column.name].decimal)
            is_number = basics.present(plain) & (numbers.units == "")
            return pc.if_else(is_number, categories.spell_numbers(plain), as_text)
        if column.holds == "dates":
            return pc.coalesce(categories.spell_moments(self._parse(texts, column)), as_text)
        return as_text

    def _warn_of_rounded_ids(self, name: str, texts: pa.Array) -> None:
        rounded = texts.filter(basics.matches(texts, _ROUNDED_ID))
        if len(rounded) and name not in self._warned_of_ids:
            self._warned_of_ids.add(name)
            self.source.progress.warn(
                f"{self.source.table.file}: ids in column {name!r} were saved as floating-point "
                f"numbers, such as {rounded[0]}, and may have lost digits. "
                "Save them as integers or as text."
            )

    def _misfit_error(self, column: ColumnRecipe, text: str, line: int) -> InputError:
        notation, expected = self.notations[column.name], _ONE_CELL[column.holds]
        if notation.unit:
            expected += f" in {notation.unit}"
        if notation.decimal == "comma":
            expected += " with a decimal comma"
        like = "the column's other cells are" if self.importing else "in training"
        return InputError(
            f"{self.source.table.place(line)}: {quoted(text)} in column {column.name!r} is not "
            f"{expected}, as {like}. {self._cure(column, text)}"
        )

    def _cure(self, column: ColumnRecipe, text: str) -> str:
        if column.holds == "dates" and text.replace(".", "", 1).isdigit():
            return "If it is a spreadsheet's day number, format the cells as dates and save again."
        cure = f"Correct or delete it, or pass --missing {quoted(text)} if it is a missing value."
        if not self.importing:
            return cure
        if column.name == self.source.target:
            return f"{cure} If the target's values are classes, pass --task multiclass."
        if column.holds == "numbers":
            cure += f" --numeric {column.name!r} takes all such text as missing, and"
        return f"{cure} --categorical {column.name!r} reads the column as categories."
