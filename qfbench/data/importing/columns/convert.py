"""Cells to values, by the recipe. A cell that does not fit its column stops the reading."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qfbench.core.errors import InputError
from qfbench.data.importing.cells import basics, categories, dates
from qfbench.data.importing.cells.basics import DistinctTexts, Doubles
from qfbench.data.importing.cells.numbers import NumberTexts, plain_numbers
from qfbench.data.importing.columns.notation import ColumnNotation
from qfbench.data.importing.formats.raw import CellBatch, quoted
from qfbench.data.importing.recipe import ColumnRecipe
from qfbench.data.importing.source import TableSource
from qfbench.task.table import Floats

_EXPECTED = {
    "numbers": "a number",
    "booleans": "true or false",
    "dates": "a date",
    "times": "a time of day",
}
_ROUNDED_ID = r"-?\d[.,]\d+[eE]\+?1[6-9]"
_TRUTH = {"true": 1.0, "false": 0.0, "1": 1.0, "0": 0.0, "1.0": 1.0, "0.0": 0.0}


@dataclass
class CellConverter:
    """Converts the batches of one file. With `importing`, errors name the flags of `import`."""

    source: TableSource
    styles: dict[str, ColumnNotation]
    importing: bool
    #: Texts that became gaps in each --numeric column.
    unreadable: Counter[str] = field(default_factory=Counter)

    def features(
        self, batch: CellBatch, columns: Sequence[ColumnRecipe]
    ) -> tuple[Floats, list[pa.Array]]:
        """(rows, numeric features), and the text of each categorical one."""
        numeric: list[Doubles] = []
        for column in (column for column in columns if not column.categorical):
            values = self.values(batch, column)
            if column.holds == "dates":
                numeric += [dates.date_feature(values, name) for name in column.date_features]
            else:
                numeric.append(values)
        with np.errstate(over="ignore"):
            matrix = np.array(numeric, np.float32).reshape(len(numeric), len(batch))
        matrix += 0  # -0.0 is 0.0 once a spreadsheet has saved it
        texts = [self.texts(batch, column) for column in columns if column.categorical]
        return np.ascontiguousarray(matrix.T), texts

    def values(self, batch: CellBatch, column: ColumnRecipe) -> Doubles:
        """Numbers, 0 and 1, seconds since 1970, or hours. NaN is a gap."""
        cells = self.source.cells(batch, column.name)
        values = self._quick_numbers(cells, column)
        if values is None:
            cells = self._without_gaps(cells.cast(pa.string()), column)
            values = self._quick_numbers(cells, column)
        if values is None:
            distinct = DistinctTexts(cells)
            values = distinct.spread(self._parse(distinct.texts, column))
            self._check(batch, column, cells, values)
        if column.holds == "numbers" and len(self._gap_numbers):
            values = np.where(np.isin(values, self._gap_numbers), np.nan, values)
        return values

    def texts(self, batch: CellBatch, column: ColumnRecipe, *, verbatim: bool = False) -> pa.Array:
        """Each category's one spelling, or null. With `verbatim`, text stays as it is written."""
        cells = self.source.cells(batch, column.name)
        if not basics.is_text(cells):
            distinct = DistinctTexts(cells.cast(pa.string()))
            spelt = categories.spell_texts(categories.spell_numbers(distinct.texts), column.digits)
        else:
            distinct = DistinctTexts(self._without_gaps(cells, column))
            if verbatim:
                spelt = categories.tidy_texts(distinct.texts)
            else:
                spelt = self._spell(distinct.texts, column)
        if column.holds == "numbers" or not basics.is_text(cells) or not self.importing:
            self._warn_of_rounded_ids(column, distinct.texts)
        if column.holds == "booleans":
            spelt = pc.replace_substring_regex(spelt, "^1$", "true")
            spelt = pc.replace_substring_regex(spelt, "^0$", "false")
        return distinct.spread_texts(self._without_gaps(spelt, column))

    def report_unreadable(self) -> None:
        for name, count in (+self.unreadable).items():
            self.source.progress.note(
                f"{self.source.table.file}: read {count:,} cells of {name!r} as gaps (--numeric)"
            )

    @cached_property
    def _gap_numbers(self) -> Doubles:
        """A --gap such as -999 also stands for -999.0, and for that number in a typed file."""
        values = NumberTexts.of(pa.array(list(self.source.missing_values), pa.string())).values(
            "point", ""
        )
        return values[~np.isnan(values)]

    def _without_gaps(self, texts: pa.Array, column: ColumnRecipe) -> pa.Array:
        return basics.without(
            basics.trimmed(texts), self.source.missing_values.difference(column.not_gaps)
        )

    def _quick_numbers(self, cells: pa.Array, column: ColumnRecipe) -> Doubles | None:
        if column.holds != "numbers":
            return None
        if not basics.is_text(cells):
            return basics.doubles(cells)
        style = self.styles[column.name]
        return plain_numbers(cells) if style.decimal == "point" and not style.unit else None

    def _parse(self, texts: pa.Array, column: ColumnRecipe) -> Doubles:
        style = self.styles[column.name]
        if column.holds == "numbers":
            return NumberTexts.of(texts).values(style.decimal, style.unit)
        if column.holds == "dates":
            return dates.date_readings(texts)[:, dates.ORDERS.index(style.date_order)]
        if column.holds == "times":
            return dates.clock_hours(texts)
        return np.array([_TRUTH.get(text.lower(), np.nan) for text in texts.to_pylist()])

    def _spell(self, texts: pa.Array, column: ColumnRecipe) -> pa.Array:
        """By value where the column held numbers or dates. Other text is just a new category."""
        spelt = categories.spell_texts(texts, column.digits)
        if column.holds == "numbers":
            numerals = NumberTexts.of(texts)
            plain = numerals.plain(self.styles[column.name].decimal)
            return pc.if_else(
                basics.present(plain) & (numerals.units == ""),
                categories.spell_numbers(plain),
                spelt,
            )
        if column.holds == "dates":
            return pc.coalesce(categories.spell_moments(self._parse(texts, column)), spelt)
        return spelt

    def _warn_of_rounded_ids(self, column: ColumnRecipe, texts: pa.Array) -> None:
        rounded = texts.filter(basics.matches(texts, _ROUNDED_ID))
        if len(rounded):
            self.source.progress.warn_once(
                f"rounded ids in {column.name}",
                f"{self.source.table.file}: ids in column {column.name!r} were saved as "
                f"floating-point numbers, such as {rounded[0]}, and may have lost digits. "
                "Save them as integers or as text.",
            )

    def _check(
        self, batch: CellBatch, column: ColumnRecipe, cells: pa.Array, values: Doubles
    ) -> None:
        unreadable = np.isnan(values) & basics.present(cells)
        if column.lenient:
            self.unreadable[column.name] += int(unreadable.sum())
        elif unreadable.any():
            row = int(unreadable.argmax())
            raise InputError(
                f"{self.source.table.place(batch.lines[row])}: {quoted(cells[row].as_py())} in "
                f"column {column.name!r} is not {self._expected(column)}. "
                + self._cure(column, cells[row].as_py())
            )

    def _expected(self, column: ColumnRecipe) -> str:
        style = self.styles[column.name]
        comma = " with a decimal comma" * (style.decimal == "comma")
        unit = f" in {style.unit}" * bool(style.unit)
        whose = "the column's other cells" if self.importing else "in training"
        return f"{_EXPECTED[column.holds]}{unit}{comma}, as {whose}" + " are" * self.importing

    def _cure(self, column: ColumnRecipe, text: str) -> str:
        cure = f"Correct or delete it, or pass --gap {quoted(text)} if it stands for a gap."
        if column.holds == "dates" and text.replace(".", "", 1).isdigit():
            return "If it is a spreadsheet's day number, format the cells as dates and save again."
        if not self.importing:
            return cure
        if column.name == self.source.target:
            return f"{cure} If the target's values are classes, pass --task multiclass."
        lenient = f"--numeric {column.name!r} makes a gap of all such text, and "
        return (
            f"{cure} {lenient * (column.holds == 'numbers')}--categorical {column.name!r} "
            "reads the column as categories."
        )
