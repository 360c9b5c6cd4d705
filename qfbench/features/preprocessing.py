"""From a table's rows to the float32 matrix that a torch module reads.

Its columns are, in order: each numeric column, quantile-transformed to a standard normal, with 0
for a missing value; the categories' target means and counts, standardised; their one-hot columns;
and a flag for each numeric column with missing values. Columns constant on the sample are left out.
The quantile transform also makes huge and infinite values harmless.
"""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from statistics import NormalDist
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core import migrations
from qfbench.core.monitor import Monitor
from qfbench.core.table import Encoding, Floats, Rows, Schema, Table
from qfbench.features.encoder import Encoder
from qfbench.features.plan import FeaturePlan
from qfbench.kernels.features import LEAST_NORMAL, N_KNOTS, STRIP, interpolate
from qfbench.kernels.jit import in_parallel

_LARGEST = np.finfo(np.float32).max
_BLOCK_ROWS = 10_000  # encoded at a time, to bound the temporary arrays

Indices = NDArray[np.int64]


@dataclass(frozen=True)
class _Statistics:
    """Saved models store these under the fields' names."""

    numeric: Indices  # the numeric columns that vary
    knots: Floats  # (numeric, N_KNOTS)
    scores: Floats  # (numeric, N_KNOTS): the normal score at each knot
    flagged: Indices  # the numeric columns with a flag for missing values
    encoded: Indices  # the encoder's outputs that vary, one-hot ones last
    centres: Floats  # (encoded,)
    scales: Floats


class Preprocessor:
    def __init__(self, schema: Schema, encoder: Encoder, fitted: _Statistics) -> None:
        self._schema, self.encoder, self.plan = schema, encoder, encoder.plan
        knots = np.where(np.abs(fitted.knots) < LEAST_NORMAL, 0, fitted.knots)
        self.statistics = replace(fitted, knots=knots)
        #: How many of the first columns are continuous; the rest are 0 or 1.
        self.n_continuous = len(fitted.numeric) + int((~encoder.indicator[fitted.encoded]).sum())
        # A table without a varying column gets one of zeros.
        self.width = max(1, len(fitted.numeric) + len(fitted.encoded) + len(fitted.flagged))

    @classmethod
    def fit(
        cls,
        train: Table,
        sample: Rows,
        plan: FeaturePlan,
        encoding: Encoding,
        seed: int,
        by_value: bool = False,
        monitor: Monitor | None = None,
    ) -> Self:
        """`sample` is `first_rows(train)`. Only the categories' statistics take all rows.

        With `by_value`, a column that is mostly one value leaves room for its others: a rank there
        is taken half among the rows and half among the distinct values.
        """
        encoder = Encoder.fit(train, plan, encoding=encoding, seed=seed, monitor=monitor)
        numeric, steps = plan.coarsening.apply(sample).numeric, plan.coarsening.steps
        maps = [_normal_map(column, by_value, steps.get(at)) for at, column in enumerate(numeric.T)]
        varying = [found for found in maps if found is not None]
        knots, scores = np.array(varying, np.float32).reshape(-1, 2, N_KNOTS).transpose(1, 0, 2)
        missing_shares = np.isnan(numeric).mean(0)

        codes = encoder.transform(sample, 0)
        encoded = np.flatnonzero(codes.min(0) < codes.max(0))
        encoded = encoded[np.argsort(encoder.indicator[encoded], kind="stable")]
        centres, scales = np.zeros(len(encoded), np.float32), np.ones(len(encoded), np.float32)
        for place, output in enumerate(encoded[~encoder.indicator[encoded]]):
            own = codes[:, output].astype(np.float64)
            centres[place], scales[place] = own.mean(), own.std()
        fitted = _Statistics(
            np.flatnonzero([found is not None for found in maps]),
            np.ascontiguousarray(knots),
            np.ascontiguousarray(scores),
            np.flatnonzero((missing_shares > 0) & (missing_shares < 1)),
            encoded,
            centres,
            scales,
        )
        return cls(train.schema, encoder, fitted)

    def value_at(self, output: int, score: float) -> float | None:
        """The number that an output maps to `score`. None if the output is no numeric column's."""
        if output >= len(self.statistics.knots):
            return None
        return float(
            np.interp(score, self.statistics.scores[output], self.statistics.knots[output])
        )

    @property
    def names(self) -> list[str]:
        numeric, encoded, fitted = self._schema.numeric, self.encoder.names, self.statistics
        return [
            *(numeric[i] for i in fitted.numeric),
            *(encoded[i] for i in fitted.encoded),
            *(f"{numeric[i]} (missing)" for i in fitted.flagged),
        ] or ["(constant)"]

    @property
    def uncrossed(self) -> Indices:
        """The outputs that are made from no cross."""
        sources, first = np.array(self.encoder.sources, object), len(self.statistics.numeric)
        own = np.isin(sources[self.statistics.encoded], self._schema.categorical)
        return np.delete(np.arange(self.width), first + np.flatnonzero(~own))

    @property
    def quantiles(self) -> list[Floats | None]:
        """For each continuous output, its values at the training rows' quantiles, if it has any."""
        of_numbers = [np.unique(scores) for scores in self.statistics.scores]
        return [*of_numbers, *[None] * (self.n_continuous - len(of_numbers))]

    def transform(self, rows: Rows, n_threads: int, first_train_row: int | None = None) -> Floats:
        """Give `first_train_row` for training rows, which must see no label of their unit."""
        fitted, out = self.statistics, np.zeros((len(rows), self.width), np.float32)
        values = np.ascontiguousarray(rows.numeric, np.float32).view()
        if values.shape[1] != len(self._schema.numeric):
            raise ValueError(f"expected {len(self._schema.numeric)} numeric columns")
        values.flags.writeable = False  # always, or Numba would compile once for each case
        maps = fitted.numeric, fitted.knots, fitted.scores
        in_parallel(
            n_threads,
            lambda counter: interpolate(counter, values, *maps, out, np.empty(STRIP, np.uint32)),
        )
        start, end = len(fitted.numeric), len(fitted.numeric) + len(fitted.encoded)
        for first in range(0, len(rows) if end > start else 0, _BLOCK_ROWS):
            block = slice(first, first + _BLOCK_ROWS)
            first_row = None if first_train_row is None else first_train_row + first
            codes = self.encoder.transform(rows.take(block), first_row)[:, fitted.encoded]
            with np.errstate(over="ignore"):  # the means of a huge target span all of float32
                codes -= fitted.centres
            np.divide(codes.clip(-_LARGEST, _LARGEST, out=codes), fitted.scales, out=codes)
            out[block, start:end] = codes
        out[:, end : end + len(fitted.flagged)] = np.isnan(values[:, fitted.flagged])
        return out

    def arrays(self) -> dict[str, NDArray[Any]]:
        return vars(self.statistics) | self.encoder.arrays()

    @classmethod
    def from_arrays(cls, schema: Schema, arrays: Mapping[str, NDArray[Any]]) -> Self:
        arrays = migrations.migrate_encoder(arrays, len(schema.categorical))
        fitted = _Statistics(*(arrays[field.name] for field in fields(_Statistics)))
        # The kernel checks no bounds.
        if not (
            fitted.knots.shape == fitted.scores.shape == (len(fitted.numeric), N_KNOTS)
            and np.isin(fitted.numeric, range(len(schema.numeric))).all()
        ):
            raise ValueError("the quantiles do not fit the columns")
        return cls(schema, Encoder.from_arrays(schema, arrays), fitted)


def _normal_map(
    column: Floats, by_value: bool, steps: Floats | None
) -> tuple[Floats, Floats] | None:
    """Knots at a column's quantiles, and the normal scores of their ranks. None for a constant.

    For a column that was cut into `steps`, the map is flat within each, so it makes that cut too.
    """
    if steps is not None:
        column = column.clip(max=steps[1, -1])
    values = np.sort(column[~np.isnan(column)].clip(-_LARGEST, _LARGEST))
    if len(values) == 0 or values[0] == values[-1]:
        return None
    knots = np.unique(values)
    if len(knots) > N_KNOTS:
        knots = np.unique(values[np.linspace(0, len(values) - 1, N_KNOTS).round().astype(int)])
    # Equal values share the middle of their ranks.
    firsts, ends = values.searchsorted(knots, "left"), values.searchsorted(knots, "right")
    shares = (firsts + ends) / 2 / len(values)
    if by_value and 2 * (ends - firsts).max() > len(values):
        shares = (shares + (np.arange(len(knots)) + 0.5) / len(knots)) / 2
    scores = np.array([*map(NormalDist().inv_cdf, shares.tolist())], np.float32)
    if steps is not None:
        ends = steps[0].take(steps[0].searchsorted(knots[:-1]), mode="clip")
        past = np.maximum(np.nextafter(ends, _LARGEST), ends + np.float32(LEAST_NORMAL))
        knots = np.column_stack([ends, past]).ravel()
        scores = scores.repeat(2)[1:-1]
    padding = (0, N_KNOTS - len(knots))
    return np.pad(knots, padding, "edge"), np.pad(scores, padding, "edge")
