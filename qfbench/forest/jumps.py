"""Finding where the target jumps along one feature, so that the embedding can start with that jump.

Only a feature that is mostly one value, or mostly missing, gets initial jumps. Its other values are
rare, so gradient descent learns them so slowly that a small table is overfitted first. On other
features initial jumps do more harm than good.
"""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from qfbench.task.table import Schema

_SMOOTHING_BINS = 3.0
_LEAST_SIGNIFICANCE = 3.0  # in standard errors
_LEAST_ROWS, _HIGHEST = 8, 5.0
_MOST_SIGNALS = 16


class LabelledRows(NamedTuple):
    features: Tensor  # (rows, features)
    signals: Tensor  # (rows, signals)
    weights: Tensor  # (rows,)
    clusters: Tensor | None = None  # (rows,), as in `Units.clusters`


def signals_of(target: Tensor, schema: Schema) -> Tensor:
    """(rows, signals): the target itself or, of several classes, a flag for each of the first."""
    if schema.task != "multiclass":
        return target[:, None]
    return (target[:, None] == torch.arange(min(schema.n_classes, _MOST_SIGNALS))).float()


def initial_jumps(parts: Iterable[LabelledRows], n_bins: int) -> Tensor:
    """At each edge of a bin, by how much a signal's mean departs from that of its neighbourhood.

    The features are places from 0 to `n_bins`. Returns (signals, features, bins + 1), in the
    signal's standard deviations, and 0 wherever chance could explain the departure.
    """
    sums = sum(_sums_by_edge(part, n_bins) for part in parts)
    assert isinstance(sums, Tensor)
    squares, counts = sums[0], sums[1].clamp_min(1e-300)
    firsts, seconds = sums[2:].chunk(2)

    edges = torch.arange(n_bins + 1.0).double()
    nearness = (-0.5 * ((edges - edges[:, None]) / _SMOOTHING_BINS).square()).exp()
    departures = firsts / counts - (firsts @ nearness) / (counts @ nearness)
    overall = _deviation(*(x.sum(-1, keepdim=True) for x in (counts, firsts, seconds)))
    # With the edge's own deviation, an outlier or a few rows of a rare class make no jump.
    errors = overall.maximum(_deviation(counts, firsts, seconds)) * squares.sqrt() / counts
    # Unequal weights count as fewer rows, and so do the rows of one group or slice of time.
    significant = (counts.square() > _LEAST_ROWS * squares) & (
        departures.abs() > _LEAST_SIGNIFICANCE * errors
    )
    # One edge must hold most of the feature's weight.
    significant &= 2 * counts.amax(-1, keepdim=True) > counts.sum(-1, keepdim=True)
    return torch.where(significant, departures / overall, 0).clamp(-_HIGHEST, _HIGHEST).float()


def _sums_by_edge(part: LabelledRows, n_bins: int) -> Tensor:
    """Of the squared weight, then of the weight times 1, each signal and each signal's square.

    A cluster's rows at an edge count as one row with all their weight, so it cannot make a jump.
    """
    places, signals, weights = (tensor.double() for tensor in part[:3])
    terms = torch.column_stack([weights, torch.ones_like(weights), signals, signals.square()])
    terms *= weights[:, None]
    sums = terms.new_zeros(places.shape[1], n_bins + 1, terms.shape[1])
    for own, edges in zip(sums, places.round().long().T, strict=True):
        if part.clusters is not None:
            _, pairs = torch.unique(part.clusters * (n_bins + 1) + edges, return_inverse=True)
            terms[:, 0] = weights * torch.bincount(pairs, weights)[pairs]
        own.index_add_(0, edges, terms)
    return sums.movedim(2, 0)


def _deviation(counts: Tensor, firsts: Tensor, seconds: Tensor) -> Tensor:
    return (seconds / counts - (firsts / counts).square()).clamp_min(1e-12).sqrt()
