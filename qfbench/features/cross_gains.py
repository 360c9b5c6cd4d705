"""What a cross is worth: how much the other rows of a row's cell say about that row's residual."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.features.crosses import Cross, Crosses
from qfbench.kernels.cells import MOST_CELL_BITS, leave_one_out
from qfbench.task.table import Doubles, Rows, Schema

_MOST_SIGNALS = 4
_SMOOTHING = 5.0  # rows
_LEAST_SIGNIFICANCE = 5.0  # in standard errors
_LEAST_SHARE = 0.0005  # of the residuals' sum of squares


class Partition(NamedTuple):
    """A cross, and the cell of each row of a sample."""

    cross: Cross
    codes: NDArray[np.int32]
    n_cells: int

    @classmethod
    def of(cls, cross: Cross, sample: Rows) -> Self:
        keys = Crosses((cross,)).own_keys(sample)[0] if cross[1:] else cross[0].codes(sample)
        distinct, codes = np.unique(keys, return_inverse=True)
        return cls(cross, codes.astype(np.int32), len(distinct))


class Residuals:
    """Of the target or, of several classes, of a flag for each of the commonest."""

    def __init__(self, schema: Schema, sample: Rows) -> None:
        weights, target = sample.weights() / sample.weights().mean(), sample.labels()
        if schema.task == "multiclass":
            commonest = np.argsort(-np.bincount(target.astype(np.intp)), kind="stable")
            signals = target[:, None] == commonest[:_MOST_SIGNALS]
        else:
            signals = target[:, None] / (np.abs(target).max() or 1)
        centred = signals - np.average(signals, 0, weights)
        self._terms = np.ascontiguousarray(np.column_stack([weights, centred * weights[:, None]]))
        self._sums = np.zeros((1 << MOST_CELL_BITS, self._terms.shape[1]))
        self._whole = Partition((), np.zeros(len(sample), np.int32), 1)

    def gain(self, cells: Partition, within: Partition | None = None) -> float:
        """By how much the cells, or their pairs with `within`, can lower the sum of squares."""
        return self._fit(cells, within or self._whole, np.empty((0, 0)))[1]

    def take_out(self, cells: Partition) -> bool:
        """Remove what the cells explain. True if that was neither chance nor a trifle."""
        weights, values = self._terms[:, :1], self._terms[:, 1:]
        guesses = np.empty(values.shape)
        factor, gain = self._fit(cells, self._whole, guesses)
        products = (guesses * values).sum(1)
        # Each pair of rows in a cell counts twice, which doubles the variance.
        is_real = products.sum() > _LEAST_SIGNIFICANCE * np.sqrt(2 * np.square(products).sum())
        matters = gain > _LEAST_SHARE * (np.square(values) / weights).sum()
        values -= factor * guesses * weights
        return bool(is_real and matters)

    def _fit(self, cells: Partition, within: Partition, guesses: Doubles) -> tuple[float, float]:
        """The best factor for the guesses, and the gain with it."""
        sums = self._sums[: 1 << (cells.n_cells * within.n_cells).bit_length()]
        agreement, squares = leave_one_out(
            within.codes, cells.codes, cells.n_cells, self._terms, _SMOOTHING, sums, guesses
        )
        factor = max(0.0, agreement) / (squares or 1)
        return factor, factor * agreement
