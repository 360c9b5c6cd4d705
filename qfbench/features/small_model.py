"""A small model that shows, in a second or so, whether some columns help on the validation rows.

It is a few boosted trees on a sample, and serves for nothing else. A run may load no library but
its own model's, or its peak memory would mean nothing, so these are written in NumPy.
"""

from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from qfbench.features.residuals import Partition, Residuals, sums_by
from qfbench.features.units import quantile_cuts
from qfbench.task.table import Doubles, Rows

_ROUNDS, _DEPTH, _RATE = 30, 5, 0.25
N_BINS = 64
_MOST_COLUMNS = 20  # drawn anew for each level of each tree
_PENALTY = 20.0  # in rows


class SmallModel:
    def __init__(self, rows: Rows, residuals: Residuals) -> None:
        """`rows` are those of `residuals`, as a model would get them."""
        self._n_train, self._terms = residuals.n_train, residuals.terms
        self._bins = [self._binned(column) for column in rows.numeric.T]
        for cells in map(Partition.by, rows.keys.T):
            means = residuals.guesses(cells)[:, 0]
            if cells.n_cells <= N_BINS:  # one for each category, as a booster orders them
                means = (np.bincount(cells.codes, means) / np.bincount(cells.codes))[cells.codes]
            self._bins.append(self._binned(means))

    def losses(self, without: Collection[int]) -> Doubles:
        """Each validation row's squared error. The numeric columns are counted first."""
        random, terms = np.random.default_rng(0), self._terms.copy("F")
        train, valid = slice(self._n_train), slice(self._n_train, None)
        for _ in range(_ROUNDS):
            nodes = np.zeros(len(terms), np.intp)
            for level in range(_DEPTH):
                drawn = random.permutation(len(self._bins))[:_MOST_COLUMNS].tolist()
                bins = [self._bins[column] for column in drawn if column not in without]
                nodes = 2 * nodes + _goes_right(bins, nodes, terms[train], 2**level)
            sums = sums_by(nodes[train], terms[train], 2**_DEPTH)
            terms[:, 1:] -= (_RATE * sums[:, 1:] / (sums[:, :1] + _PENALTY))[nodes] * terms[:, :1]
        return np.asarray(np.square(terms[valid, 1:]).sum(axis=1) / terms[valid, 0])

    def _binned(self, values: NDArray[np.floating]) -> NDArray[np.uint8]:
        values = np.nan_to_num(values, nan=-np.inf)
        cuts = quantile_cuts(values[: self._n_train], N_BINS)
        return cuts.searchsorted(values, "right").astype(np.uint8)


def _goes_right(
    columns: list[NDArray[np.uint8]], nodes: NDArray[np.intp], terms: Doubles, n_nodes: int
) -> NDArray[np.bool_]:
    """Split each node where the training rows, which come first, gain most."""
    if not columns:
        return np.zeros(len(nodes), bool)
    starts = nodes[: len(terms)] * N_BINS
    sums = np.stack([sums_by(starts + x[: len(terms)], terms, n_nodes * N_BINS) for x in columns])
    left = sums.reshape(len(columns), n_nodes, N_BINS, -1).swapaxes(0, 1).cumsum(axis=2)
    sides = np.stack([left, left[:, :, -1:] - left])
    gains = (np.square(sides[..., 1:]) / (sides[..., :1] + _PENALTY)).sum(axis=(0, -1))
    column, last_left = np.divmod(gains.reshape(n_nodes, -1).argmax(axis=1), N_BINS)
    return np.asarray(np.stack(columns)[column[nodes], np.arange(len(nodes))] > last_left[nodes])
