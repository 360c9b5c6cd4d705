"""What is decided about a table's features, once in a fit and alike for every model.

The plan is made on samples of the training and validation rows. It holds the table's `Units`, the
`Coarsening` of columns that would give a unit away, and the `Crosses` that pay.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.monitor import Monitor, TimeShare
from qfbench.core.table import Encoding, Rows, Schema, Table, chunks, count_rows
from qfbench.core.wording import listed
from qfbench.features.coarsening import Coarsening
from qfbench.features.crosses import MOST_CROSSES, Crosses
from qfbench.features.residuals import LEAST_SIGNIFICANCE, Residuals
from qfbench.features.target_encoding import locate
from qfbench.features.units import N_PERIODS, Units, hash_of, quantile_cuts

_Counts = NDArray[np.intp]

_SHARE_TO_PLAN = 0.2  # of the time that is left

# The sizes of samples
_SAMPLE_VALUES = 1 << 22
_LEAST_SAMPLE_ROWS, _MOST_SAMPLE_ROWS = 8192, 100_000
_JUDGED_ROWS = 50_000
_CROSSED_ROWS = 250_000  # the more rows, the finer the crosses that can be seen to pay

# Finding units that were not declared
_LEAST_SHARE_PAST, _LEAST_ROWS_PAST = 0.95, 10
_LEAST_GROWTH = 1.02
_MOST_GROUP_COLUMNS = 8
_LARGEST_GROUP = 0.2  # as a share of the rows


@dataclass(frozen=True)
class FeaturePlan:
    units: Units = field(default_factory=Units)
    coarsening: Coarsening = field(default_factory=Coarsening)
    crosses: Crosses = field(default_factory=Crosses)

    @classmethod
    def make(
        cls,
        train: Table,
        valid: Table | None,
        encoding: Encoding,
        most_crosses: int = 0,
        monitor: Monitor | None = None,
        n_threads: int = 1,
    ) -> Self:
        """Without `valid`, only declared units are known, and nothing is checked."""
        if encoding == "published":  # it reproduces a published result, leak included
            return cls()
        schema, is_late = train.schema, TimeShare(monitor or Monitor(), _SHARE_TO_PLAN)
        sample = first_rows(train, _JUDGED_ROWS)
        later = None if valid is None else spread_rows(valid, _JUDGED_ROWS)
        if later is not None and not later.weights().any():
            later = None
        units, coarsening = _find_units(train, sample, later, is_late), Coarsening()
        if later is not None and sample.weights().any():
            clocks = _find_clocks(sample, later)
            coarsening = Coarsening.find(Residuals(schema, sample, later, units), clocks, is_late)
        plan = cls(units, coarsening)
        most_crosses = most_crosses or MOST_CROSSES * (encoding == "crossed")
        if not most_crosses or is_late():
            return plan
        from qfbench.features.cross_search import find_crosses  # imports Numba

        residuals = Residuals(schema, first_rows(train, _CROSSED_ROWS), later, units)
        residuals.rows = coarsening.apply(residuals.rows)
        crosses = find_crosses(
            schema, residuals, most_crosses, is_late, coarsening.steps, n_threads
        )
        return replace(plan, crosses=crosses)

    def moved_to(self, table: Table) -> Self:
        """The same decisions for a refit, whose table may reach further in time."""
        units, sample = self.units, first_rows(table, _JUDGED_ROWS)
        if units.by_time:
            times = np.asarray(units.declared(sample).time)
            units = replace(units, period_starts=quantile_cuts(times, N_PERIODS))
        return replace(self, units=units, coarsening=self.coarsening.moved_to(sample))

    def apply(self, rows: Rows) -> Rows:
        """With their units declared, their columns coarsened, and a further key for each cross."""
        rows = self.coarsening.apply(self.units.declared(rows))
        return replace(rows, keys=self.crosses.keys(rows))

    def note(self, schema: Schema) -> str:
        """What the user should know of it, for the record."""
        names, units = (*schema.numeric, *schema.categorical), self.units
        findings = {
            "took {} for the time": () if units.time_column is None else [units.time_column],
            "took rows that agree in {} for a group": units.group_columns,
            "ignored {}, which predicted the training rows only": self.coarsening.blank,
        }
        return "; ".join(
            words.format(listed([repr(names[at]) for at in columns], 5))
            for words, columns in findings.items()
            if columns
        )

    def arrays(self) -> dict[str, NDArray[Any]]:
        return self.units.arrays() | self.coarsening.arrays() | self.crosses.arrays()

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, NDArray[Any]]) -> Self:
        return cls(
            Units.from_arrays(arrays), Coarsening.from_arrays(arrays), Crosses.from_arrays(arrays)
        )


def first_rows(train: Table, most_rows: int = _MOST_SAMPLE_ROWS) -> Rows:
    """A sample of bounded size. A training table is shuffled, so its first rows are a fair one."""
    size = _sample_size(train, most_rows)
    arrays: dict[str, Any] = {"weight": np.ones(size)}
    for start, rows in chunks(train):
        for name, part in vars(rows).items():
            if part is not None:
                if name not in arrays:
                    arrays[name] = np.empty_like(part, shape=(size, *part.shape[1:]))
                arrays[name][start : start + len(rows)] = part[: size - start]
        if start + len(rows) >= size:
            break
    return Rows(**arrays)


def spread_rows(table: Table, most_rows: int) -> Rows:
    """A sample of bounded size from all over a table that need not be shuffled."""
    size = _sample_size(table, most_rows, _SAMPLE_VALUES // 2)
    chosen, sizes = spread_sample(np.array(table.chunk_sizes), size)
    pairs = zip(chosen.tolist(), sizes.tolist(), strict=True)
    return Rows.join([evenly(table.chunk(chunk), size) for chunk, size in pairs])


def spread_sample(sizes: NDArray[np.intp], n_rows: int) -> tuple[NDArray[np.intp], ...]:
    """Evenly spaced chunks, and how many rows to take of each: fair even for a sorted table."""
    n_chunks = min(len(sizes), max(16, math.ceil(n_rows / sizes.max())))
    chosen = np.linspace(0, len(sizes) - 1, n_chunks).astype(np.intp)
    share = min(1.0, n_rows / sizes[chosen].sum())
    return chosen, np.ceil(sizes[chosen] * share).astype(np.intp)


def evenly(rows: Rows, n_rows: int) -> Rows:
    return rows.take(np.linspace(0, len(rows) - 1, n_rows).astype(np.intp))


def _sample_size(table: Table, most_rows: int, n_values: int = _SAMPLE_VALUES) -> int:
    schema = table.schema
    fitting = n_values // max(1, len(schema.numeric) + 2 * len(schema.categorical))
    return min(count_rows(table), max(_LEAST_SAMPLE_ROWS, min(fitting, most_rows)))


def _find_units(
    table: Table, train: Rows, valid: Rows | None, is_late: Callable[[], bool]
) -> Units:
    """The units that a table declares, or else those that its split gives away. No label is read.

    Rows in time order have a feature in which the validation rows lie past the training rows. Rows
    in groups have features whose values training rows share with each other, and not with
    validation rows. `train` is a sample of the training `table`, and `valid` of the other split.
    """
    if train.time is not None:
        by_group = train.group is not None and not _groups_last(table, valid, is_late)
        return Units(by_group, quantile_cuts(train.time, N_PERIODS))
    # A row's copies give its label away. They are the rows that agree in every column.
    n_columns = train.numeric.shape[1] + train.keys.shape[1]
    of_copies = tuple(range(n_columns)) if train.group is None and train.copy is not None else ()
    if train.group is not None or valid is None:
        return Units(train.group is not None or bool(of_copies), group_columns=of_copies)
    if clocks := [at for at in _find_clocks(train, valid) if not _only_counts_rows(train, at)]:
        finest = max(clocks, key=lambda column: len(np.unique(train.numeric[:, column])))
        times = train.numeric[:, finest].astype(np.float64)
        return Units(period_starts=quantile_cuts(times, N_PERIODS), time_column=finest)
    columns = _group_columns(train, valid, is_late) or of_copies
    return Units(by_group=bool(columns), group_columns=columns)


def _find_clocks(train: Rows, valid: Rows) -> list[int]:
    """The numeric columns in which validation begins where training ends, as with a date."""
    latest = train.numeric.max(0)  # NaN if any is missing, which makes no clock
    begins_there = (valid.numeric >= latest).mean(0) >= _LEAST_SHARE_PAST
    goes_on = (valid.numeric > latest).sum(0) >= _LEAST_ROWS_PAST
    varies = (train.numeric < latest).mean(0) >= 0.5
    return list(np.flatnonzero(begins_there & goes_on & varies).tolist())


def _only_counts_rows(train: Rows, clock: int) -> bool:
    """Whether a clock is a row number, in whose order no other column changes."""
    values = train.numeric[:, clock]
    if (values != values.round()).any() or len(np.unique(values)) < len(values):
        return False
    early, late = (train.take(half) for half in np.array_split(values.argsort(), 2))
    others = (at for at in range(train.numeric.shape[1] + train.keys.shape[1]) if at != clock)
    return not any(_excess(*_count_matches(early, late, [column])) for column in others)


def _groups_last(train: Table, valid: Rows | None, is_late: Callable[[], bool]) -> bool:
    """Whether later rows belong to known groups, and so may see their own group's past."""
    if valid is None or valid.group is None:
        return False
    is_known = np.zeros(len(valid), bool)
    for _, rows in chunks(train):
        is_known |= np.isin(valid.group, np.asarray(rows.group))
        if is_known.mean() > 0.5 or is_late():
            break
    return bool(is_known.mean() > 0.5)


def _group_columns(train: Rows, valid: Rows, is_late: Callable[[], bool]) -> tuple[int, ...]:
    """Add columns for as long as that takes more matches from validation than from training.

    A column that is constant within each group does so, and any other parts a group's rows too.
    """
    columns: list[int] = []
    best, n_columns = 0.0, train.numeric.shape[1] + train.keys.shape[1]
    while len(columns) < _MOST_GROUP_COLUMNS:
        choices = ([*columns, column] for column in range(n_columns))
        excesses = [
            0.0 if is_late() else _excess(*_count_matches(train, valid, one)) for one in choices
        ]
        if max(excesses, default=0.0) <= best * _LEAST_GROWTH:
            break
        best = max(excesses)
        columns.append(excesses.index(best))
    in_train, in_valid = _count_matches(train, valid, columns)
    are_new = 2 * np.mean(in_valid > 0) < np.mean(in_train > 0)
    return tuple(columns) if are_new and in_train.max() < _LARGEST_GROUP * len(train) else ()


def _count_matches(train: Rows, valid: Rows, columns: list[int]) -> tuple[_Counts, _Counts]:
    """For each training and each validation row, in any order: the other training rows like it."""
    distinct, counts = np.unique(hash_of(train, columns), return_counts=True)
    places, found = locate(distinct, np.sort(hash_of(valid, columns)))
    return (counts - 1).repeat(counts), np.where(found, counts.take(places, mode="clip"), 0)


def _excess(in_train: _Counts, in_valid: _Counts) -> float:
    """How many more matches a training row has, on a log scale. 0 if chance could explain it."""
    of_train, of_valid = np.log1p(in_train), np.log1p(in_valid)
    excess = of_train.mean() - of_valid.mean()
    # Matches come in pairs, which doubles the variance among the training rows.
    variance = max(of_train.var(), of_valid.var()) * (2 / len(in_train) + 1 / len(in_valid))
    return float(excess) if excess > LEAST_SIGNIFICANCE * np.sqrt(variance) else 0.0
