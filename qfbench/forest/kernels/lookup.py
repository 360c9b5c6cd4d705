"""Reading each feature's curve from a table, between its two nearest points, and the gradient."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.kernels.jit import inline, kernel
from qfbench.forest.kernels.layout import Array
from qfbench.forest.kernels.trees_function import as_array


@inline
def _between(place: float, n_points: int) -> tuple[int, float]:
    """The point at or before `place`, and how far it is from there to the next."""
    point = min(int(place), n_points - 2) if 0 < place < n_points else 0
    return point, np.float32(place - point)  # type: ignore[return-value]


@kernel
def _read(places: Array, table: Array, out: Array) -> None:
    n_features, n_points, n_values = table.shape
    for feature in range(n_features):
        for row in range(len(places)):
            point, along = _between(places[row, feature], n_points)
            before, after = table[feature, point], table[feature, point + 1]
            for i in range(n_values):
                out[row, feature, i] = before[i] + along * (after[i] - before[i])


@kernel
def _read_back(
    places: Array, table: Array, upstream: Array, of_table: Array, of_places: Array
) -> None:
    n_features, n_points, n_values = table.shape
    for feature in range(n_features):
        for row in range(len(places)):
            point, along = _between(places[row, feature], n_points)
            for i in range(n_values):
                slope = upstream[row, feature, i]
                of_table[feature, point, i] += slope - along * slope
                of_table[feature, point + 1, i] += along * slope
                rise = table[feature, point + 1, i] - table[feature, point, i]
                of_places[row, feature] += slope * rise


class LookupFunction(torch.autograd.Function):
    """Places (rows, features) in a table (features, points, values) -> (rows, features, values)."""

    @staticmethod
    def forward(context: Any, places: Tensor, table: Tensor) -> Tensor:
        out = torch.empty(*places.shape, table.shape[2])
        _read(as_array(places), as_array(table), out.numpy())
        context.save_for_backward(places, table)
        return out

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor, Tensor]:
        places, table = context.saved_tensors
        of_places, of_table = torch.zeros(places.shape), torch.zeros(table.shape)
        _read_back(*map(as_array, (places, table, upstream, of_table, of_places)))
        return of_places, of_table
