"""Choosing crosses on a sample of the training rows.

A cross is worth what the other rows of a row's cell say about that row's residual. It grows one
part at a time while that rises. What it explains is then taken out of the residuals, so that the
next one must tell something new.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from qfbench.features.crosses import Cross, Crosses, Part
from qfbench.task.table import Doubles, Floats, Rows, Schema

_BINS = (4, 16, 64, 256, 1024)  # nested, so that adding finer bins of a column refines a cross
_SMOOTH_BINS = 16  # what a model learns of a single column without help
_MOST_COLUMNS = 16
_MOST_SIGNALS = 4
_MOST_STEPS, _LEAST_GROWTH = 6, 1.02
_SMOOTHING = 5.0
_LEAST_SIGNIFICANCE = 5.0  # in standard errors
_LEAST_SHARE = 0.001  # of the residuals' sum of squares
_MOST_CELLS = 262_139  # a prime; in a trial, more cells than this share their sums
# Layers learn few cells, and a smooth function of many numbers, better than such means do.
_LEAST_CELLS, _MOST_NUMERIC = 32, 3

Codes = NDArray[np.intp]


class _Partition(NamedTuple):
    """A cross, and the cell of each row."""

    cross: Cross
    codes: Codes
    n_cells: int

    @classmethod
    def of(cls, cross: Cross, keys: NDArray[np.integer]) -> "_Partition":
        distinct, codes = np.unique(keys, return_inverse=True)
        return cls(cross, codes, len(distinct))

    def pairs(self, other: "_Partition") -> Codes:
        return self.codes * other.n_cells + other.codes

    def joined(self, other: "_Partition") -> "_Partition":
        """`other` has one part, which replaces any coarser bins of its column."""
        (new,) = other.cross
        kept = [part for part in self.cross if _source(part) != _source(new)]
        return _Partition.of((*kept, new), self.pairs(other))


@dataclass
class _Residuals:
    values: Doubles  # (signals, rows), each times the row's weight
    weights: Doubles

    def _guesses(self, codes: Codes) -> Doubles:
        """The smoothed mean over the other rows of each row's cell."""
        mass = np.bincount(codes, self.weights).take(codes) - self.weights + _SMOOTHING
        sums = np.stack([np.bincount(codes, signal).take(codes) for signal in self.values])
        guesses: Doubles = (sums - self.values) / mass
        return guesses

    def _fit(self, guesses: Doubles) -> tuple[float, float]:
        """The best factor for the guesses, and by how much they then lower the sum of squares."""
        agreement = max(0.0, float(np.einsum("sr,sr->", guesses, self.values)))
        factor = agreement / (float(np.einsum("sr,sr,r->", guesses, guesses, self.weights)) or 1)
        return factor, factor * agreement

    def gain(self, codes: Codes) -> float:
        return self._fit(self._guesses(codes))[1]

    def take_out(self, codes: Codes) -> bool:
        """Remove what the cells explain. True if that was neither chance nor a trifle."""
        guesses = self._guesses(codes)
        factor, gain = self._fit(guesses)
        terms = (guesses * self.values).sum(0)
        # Each pair of rows in a cell counts twice, which doubles the variance.
        is_real = terms.sum() > _LEAST_SIGNIFICANCE * np.sqrt(2 * np.square(terms).sum())
        matters = gain > _LEAST_SHARE * (np.square(self.values) / self.weights).sum()
        self.values -= factor * guesses * self.weights
        return bool(is_real and matters)


def find_crosses(schema: Schema, sample: Rows, most: int) -> Crosses:
    if not most:
        return Crosses()
    sample = sample.take(sample.weights() > 0)
    residuals = _first_residuals(schema, sample)
    columns = _best_columns(schema, sample, residuals)
    for choices in columns:
        smooth = [cells for cells in choices if cells.n_cells <= _SMOOTH_BINS + 1] or choices
        residuals.take_out(smooth[-1].codes)
    singles = [cells for choices in columns for cells in choices]
    found: list[Cross] = []
    for _ in range(most if singles else 0):
        cells = _grown(singles, residuals)
        if not residuals.take_out(cells.codes):
            break
        n_numeric = sum(part.edges is not None for part in cells.cross)
        is_plain = len(cells.cross) == 1 and not n_numeric
        if not is_plain and n_numeric <= _MOST_NUMERIC and cells.n_cells > _LEAST_CELLS:
            found.append(cells.cross)
    return Crosses(tuple(found))


def _first_residuals(schema: Schema, sample: Rows) -> _Residuals:
    """Of the target or, of several classes, of a flag for each of the commonest."""
    weights, target = sample.weights() / sample.weights().mean(), sample.labels()
    if schema.task == "multiclass":
        commonest = np.argsort(-np.bincount(target.astype(np.intp)), kind="stable")[:_MOST_SIGNALS]
        signals = (target == commonest[:, None]).astype(np.float64)
    else:
        signals = target[None] / (np.abs(target).max() or 1)
    centred = signals - np.average(signals, 1, weights, keepdims=True)
    return _Residuals(centred * weights, weights)


def _best_columns(schema: Schema, sample: Rows, residuals: _Residuals) -> list[list[_Partition]]:
    """The columns that say most on their own, best first, each from coarse to fine."""
    parts = [[Part(column)] for column in range(len(schema.categorical))]
    parts += [_binnings(column, values) for column, values in enumerate(sample.numeric.T)]
    best: list[tuple[float, list[_Partition]]] = []
    for own in filter(None, parts):
        choices = [_Partition.of((part,), part.codes(sample)) for part in own]
        best.append((max(residuals.gain(cells.codes) for cells in choices), choices))
        best = sorted(best, key=lambda pair: -pair[0])[:_MOST_COLUMNS]
    return [choices for _, choices in best]


def _binnings(column: int, values: Floats) -> list[Part]:
    """Bins of equal weight. The finest have one value each, if there are few enough values."""
    values = np.sort(values[~np.isnan(values)])
    distinct = np.unique(values)
    parts: list[Part] = []
    for n_bins in _BINS if len(distinct) > 1 else ():
        if len(distinct) <= 2 * n_bins:
            return [*parts, Part(column, distinct[1:])]
        parts.append(Part(column, np.unique(values[np.arange(1, n_bins) * len(values) // n_bins])))
    return parts


def _grown(singles: list[_Partition], residuals: _Residuals) -> _Partition:
    gains = [residuals.gain(cells.codes) for cells in singles]
    cells, gain = singles[int(np.argmax(gains))], max(gains)
    for _ in range(_MOST_STEPS):
        gains = [residuals.gain(cells.pairs(other) % _MOST_CELLS) for other in singles]
        if max(gains) <= gain * _LEAST_GROWTH:
            break
        cells, gain = cells.joined(singles[int(np.argmax(gains))]), max(gains)
    return cells


def _source(part: Part) -> tuple[int, bool]:
    return part.column, part.edges is None
