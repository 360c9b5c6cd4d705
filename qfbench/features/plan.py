"""What is decided about a table's features, once in a fit and alike for every model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from numpy.typing import NDArray

from qfbench.core.monitor import Monitor, TimeShare
from qfbench.core.wording import listed
from qfbench.features.categories import Mode
from qfbench.features.coarsening import Coarsening
from qfbench.features.crosses import MOST_CROSSES, Crosses
from qfbench.features.residuals import Residuals
from qfbench.features.sample import first_rows, spread_rows
from qfbench.features.unit_search import find_clocks, find_units
from qfbench.features.units import Units
from qfbench.task.table import Rows, Schema, Table

_JUDGED_ROWS = 50_000
_CROSSED_ROWS = 250_000  # the more rows, the finer the crosses that can be seen to pay
#: The most that planning, and then the encoder's first pass, take of the time that is left.
_SHARE_TO_PLAN, SHARE_TO_COUNT = 0.2, 0.1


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
        encoding: Mode,
        most_crosses: int = 0,
        monitor: Monitor | None = None,
    ) -> Self:
        """Without `valid`, only declared units are known, and nothing is checked."""
        if encoding == "published":  # it stays as it was, with its leak
            return cls()
        schema, is_late = train.schema, TimeShare(monitor or Monitor(), _SHARE_TO_PLAN)
        sample = first_rows(train, _JUDGED_ROWS)
        later = None if valid is None else spread_rows(valid, _JUDGED_ROWS)
        if later is not None and not later.weights().any():
            later = None
        units, coarsening = find_units(train, sample, later, is_late), Coarsening()
        if later is not None and sample.weights().any():
            clocks = find_clocks(sample, later)
            coarsening = Coarsening.find(Residuals(schema, sample, later, units), clocks, is_late)
        plan = cls(units, coarsening)
        most_crosses = most_crosses or MOST_CROSSES * (encoding == "crossed")
        if not most_crosses or is_late():
            return plan
        from qfbench.features.cross_search import find_crosses  # imports Numba

        residuals = Residuals(schema, first_rows(train, _CROSSED_ROWS), later, units)
        residuals.rows = coarsening.apply(residuals.rows)
        crosses = find_crosses(schema, residuals, most_crosses, is_late, coarsening.steps)
        return replace(plan, crosses=crosses)

    def apply(self, rows: Rows) -> Rows:
        """With their units declared, their columns coarsened, and a further key for each cross."""
        rows = self.coarsening.apply(self.units.declared(rows))
        return replace(rows, keys=self.crosses.keys(rows))

    def table(self, plain: Table) -> Table:
        return _PlannedTable(plain, self)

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


@dataclass(frozen=True)
class _PlannedTable:
    plain: Table
    plan: FeaturePlan

    @property
    def schema(self) -> Schema:
        return self.plan.crosses.schema(self.plain.schema)

    @property
    def chunk_sizes(self) -> Sequence[int]:
        return self.plain.chunk_sizes

    def chunk(self, index: int) -> Rows:
        return self.plan.apply(self.plain.chunk(index))
