"""Telling a row of sums or means from data by its numbers alone, whatever its label says."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qfbench.core.table import Doubles
from qfbench.data.read import cells
from qfbench.data.read.input_file import CellBatch
from qfbench.data.read.options import Decimal

_SIDE_COLUMNS, _SAMPLE_ROWS = 12, 1000  # a wide table is judged by its first and last columns
#: Each number that is no sum, such as a year or a ratio, makes data this much likelier.
_MISFIT = 1e3
_STEPS = 10.0 ** -np.arange(40)


class RunningTotals:
    """Follows a table's columns of numbers. `first` is its first batch."""

    def __init__(self, first: CellBatch, names: Sequence[str]) -> None:
        named = [at for at, name in enumerate(names) if name]
        sides = {*named[:_SIDE_COLUMNS], *named[-_SIDE_COLUMNS:]}
        columns = {at: _Column(first.columns[at][:_SAMPLE_ROWS]) for at in sides}
        self._columns = {at: column for at, column in columns.items() if column.spread}

    def chances(self, batch: CellBatch, *, again: bool = False) -> Doubles:
        """For each row of the next batch, the chance that data fit the rows above it so well.

        With `again`, the batch has been seen before, and is moved below all other rows.
        """
        of_sums, of_either = np.ones((2, len(batch)))
        for at, column in self._columns.items():
            as_sum, as_mean = column.chances(batch.columns[at], again)
            of_sums *= np.minimum(as_sum, _MISFIT)
            # Means allow no misfit: an experiment's centre point has them in all but its result.
            of_either *= np.minimum(as_sum, as_mean)
        return np.minimum(of_sums, of_either)

    def is_usual(self, batch: CellBatch, row: int) -> bool:
        """Whether each of the row's numbers is like those of the first rows."""
        return all(
            abs(column.numbers(batch.columns[at][row:])[0][0] - column.middle) < 5 * column.spread
            for at, column in self._columns.items()
        )


class _Column:
    """`spread` is a typical distance from `middle`, or 0 if there are no numbers that vary."""

    def __init__(self, sample: pa.Array) -> None:
        texts = cells.NumberTexts.of(cells.trimmed(sample.cast(pa.string())))
        has_commas = texts.readable("comma").sum() > texts.readable("point").sum()
        self._decimal: Decimal = "comma" if has_commas else "point"
        self._sum, self._count, self._last_two = 0.0, 0, np.full(2, np.nan)
        values = self.numbers(sample)[0]
        distinct, counts = np.unique(values := values[~np.isnan(values)], return_counts=True)
        self._recurring, self.middle, self.spread = distinct[counts > 1], 0.0, 0.0
        if len(distinct) > 1:
            self.middle = float(np.median(values))
            self.spread = float(np.median(np.abs(values[values != self.middle] - self.middle)))

    def numbers(self, given: pa.Array) -> tuple[Doubles, Doubles]:
        """Each cell's number or NaN, and what 1 in its last digit is worth."""
        texts = cells.without(given.cast(pa.string()), cells.USUALLY_MISSING)
        if self._decimal == "comma" or (values := cells.plain_numbers(texts)) is None:
            distinct = cells.DistinctTexts(cells.trimmed(texts))
            texts = distinct.spread_texts(cells.NumberTexts.of(distinct.texts).plain(self._decimal))
            values = cells.doubles(texts)
        values = np.where(np.abs(values) < 1e30, values, np.nan)
        point = pc.find_substring(texts, ".").fill_null(-1).to_numpy()
        decimals = (pc.binary_length(texts).fill_null(0).to_numpy() - point - 1) * (point >= 0)
        return values, np.maximum(_STEPS.take(decimals, mode="clip"), 1e-9 * np.abs(values))

    @np.errstate(all="ignore")
    def chances(self, given: pa.Array, again: bool) -> tuple[Doubles, Doubles]:
        """That data come so near the sum, and the mean, above. It is infinite for a misfit."""
        values, steps = self.numbers(given)
        known = ~np.isnan(values)
        sums = np.nancumsum(np.append(self._sum - again * np.nansum(values), values))
        counts = np.cumsum(np.append(self._count - again * known.sum(), known))
        series = np.append(self._last_two, values)
        self._sum, self._count, self._last_two = sums[-1], counts[-1], series[-2:]
        sums, counts = sums[:-1], counts[:-1]
        # A number that the column repeats, or that goes on counting 1, 2, 3, proves nothing.
        is_plain = np.isin(values, self._recurring) | (np.abs(np.diff(series, 2)) < steps / 2)
        tells = (counts > 1) & ~is_plain & known

        def chance(expected: Doubles, width: Doubles, density: Doubles) -> Doubles:
            fitting = np.where(tells, np.clip(width * density, 1e-9, 1), 1)
            return np.where(np.abs(values - expected) > 0.501 * width, np.inf, fitting)

        # A bell with heavy tails stands for the column, unless the row above is near the mean too.
        bell = 1 / self.spread / (1 + ((values - self.middle) / self.spread) ** 2) ** 2
        near = np.fmax(1 / self.spread, 1 / np.abs(series[1:-1] - sums / counts))
        # A spreadsheet sums its exact fractions, and saves them rounded.
        rounding = np.where(steps < 1, 2 * np.sqrt(counts), 1)
        return chance(sums, steps * rounding, bell), chance(sums / counts, steps, near)
