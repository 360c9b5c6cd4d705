"""The piecewise-linear embedding and its gradient. `Backend.embed` has the same in PyTorch."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from qfbench.forest.backends.base import Backend
from qfbench.kernels import Array
from qfbench.kernels.jit import TaskCounter, inline, kernel, tasks
from qfbench.kernels.tensors import as_array, launch

_STRIP = 16  # features whose curves stay in the first-level cache over all rows


class EmbeddingArrays(NamedTuple):
    """The arguments of an embedding, or their gradients, of which each member has its own."""

    inputs: Array  # (rows, features)
    places: Array  # (rows, continuous), from 0 to the number of bins
    rises: Array  # (members, curves, continuous, bins)
    scales: Array  # (members, width)


class Embedded(torch.autograd.Function):
    """The four tensors of `EmbeddingArrays` -> (members, rows, width)."""

    @staticmethod
    def forward(context: Any, backend: Backend, *tensors: Tensor) -> Tensor:
        arrays = EmbeddingArrays(*map(as_array, tensors))
        n_members, width = arrays.scales.shape
        out = backend.memory.take("views", n_members, len(arrays.inputs), width)
        launch(backend.n_threads, lambda counter: _forward(counter, arrays, out, _space(arrays)[0]))
        context.backend = backend
        context.save_for_backward(*tensors)
        return torch.from_numpy(out)

    @staticmethod
    @once_differentiable
    def backward(context: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        backend, arrays = context.backend, EmbeddingArrays(*map(as_array, context.saved_tensors))
        slopes, to_inputs = _whole_rows(upstream), any(context.needs_input_grad[1:3])
        of = EmbeddingArrays(
            arrays.inputs[:0],
            np.zeros((len(arrays.scales) if to_inputs else 0, *arrays.places.shape), np.float32),
            backend.memory.take("of rises", *arrays.rises.shape),
            np.zeros_like(arrays.scales),
        )
        launch(
            backend.n_threads,
            lambda counter: _backward(counter, arrays, slopes, of, _space(arrays)),
        )
        of_inputs = of_places = None
        if to_inputs:
            scaled = upstream * torch.from_numpy(arrays.scales)[:, None]
            of_inputs = scaled.sum(0)[:, : arrays.inputs.shape[1]]
            of_places = torch.from_numpy(of.places).sum(0)
        return None, of_inputs, of_places, *map(torch.from_numpy, of[2:])


def _whole_rows(upstream: Tensor) -> Array:
    """The trees pad each row of their inputs' gradient. Take it with the padding, uncopied."""
    n_members, n_rows, width = upstream.shape
    padded = max(width, upstream.stride(1))
    strides, n_bytes = (n_rows * padded, padded, 1), 4 * n_members * n_rows * padded
    fills_storage = not upstream.storage_offset() and upstream.untyped_storage().nbytes() == n_bytes
    if fills_storage and upstream.stride() == strides:
        upstream = upstream.as_strided((n_members, n_rows, padded), strides)
    return as_array(upstream)


def _space(arrays: EmbeddingArrays) -> Array:
    return np.empty((2, _STRIP, arrays.rises.shape[3] + 1), np.float32)


@inline
def _heights(rises: Array, out: Array) -> None:
    """From (features, bins) to the curves' heights (features, bins + 1), centred on 0."""
    n_features, n_bins = rises.shape
    for feature in range(n_features):
        height = total = np.float32(0)
        out[feature, 0] = 0
        for i in range(n_bins):
            height += rises[feature, i]
            total += height
            out[feature, i + 1] = height
        mean = total / np.float32(n_bins + 1)
        for i in range(n_bins + 1):
            out[feature, i] -= mean


@inline
def _heights_back(of_heights: Array, of_rises: Array) -> None:
    n_features, n_bins = of_rises.shape
    for feature in range(n_features):
        total = np.float32(0)
        for i in range(n_bins + 1):
            total += of_heights[feature, i]
        mean, below = total / np.float32(n_bins + 1), np.float32(0)
        for i in range(n_bins):
            below += mean - of_heights[feature, i]
            of_rises[feature, i] = below


@inline
def _bin(place: Any, n_bins: int) -> tuple[Any, Any]:
    """The bin that holds `place`, and how far along it that is."""
    at = np.uint32(min(place, np.float32(n_bins - 1))) if place > 0 else np.uint32(0)
    return at, place - np.float32(at)


@inline
def _first_column(arrays: EmbeddingArrays, curve: int) -> int:
    """A feature's first curve is added to the feature. Any others follow all features."""
    return int(arrays.inputs.shape[1] + (curve - 1) * arrays.places.shape[1]) if curve else 0


@kernel
def _forward(counter: TaskCounter, arrays: EmbeddingArrays, out: Array, heights: Array) -> None:
    n_members, n_curves, n_continuous, n_bins = arrays.rises.shape
    n_rows, n_features = arrays.inputs.shape
    for member in tasks(counter, n_members):
        own, scales = out[member], arrays.scales[member]
        for row in range(n_rows):
            for i in range(n_features):
                own[row, i] = arrays.inputs[row, i] * scales[i]
            for i in range(n_features, len(scales)):
                own[row, i] = 0
        for curve in range(n_curves):
            for first in range(0, n_continuous, _STRIP):
                rises = arrays.rises[member, curve][first : first + _STRIP]
                column = _first_column(arrays, curve) + first
                by = scales[column:]
                _heights(rises, heights)
                for row in range(n_rows):
                    places, values = arrays.places[row][first:], own[row][column:]
                    for i in range(len(rises)):
                        at, along = _bin(places[i], n_bins)
                        values[i] += (heights[i, at] + along * rises[i, at]) * by[i]


@kernel
def _backward(
    counter: TaskCounter,
    arrays: EmbeddingArrays,
    upstream: Array,
    of: EmbeddingArrays,
    space: Array,
) -> None:
    """`of.scales` and `of.places` start at zero. The latter has no members if it is not wanted."""
    n_members, n_curves, n_continuous, n_bins = arrays.rises.shape
    n_rows, n_features = arrays.inputs.shape
    heights, of_heights = space[0], space[1]
    for member in tasks(counter, n_members):
        own, scales, of_scales = upstream[member], arrays.scales[member], of.scales[member]
        for row in range(n_rows):
            for i in range(n_features):
                of_scales[i] += own[row, i] * arrays.inputs[row, i]
        for curve in range(n_curves):
            for first in range(0, n_continuous, _STRIP):
                rises = arrays.rises[member, curve][first : first + _STRIP]
                column = _first_column(arrays, curve) + first
                of_heights[:] = 0
                for row in range(n_rows):
                    places, slopes = arrays.places[row][first:], own[row][column:]
                    for i in range(len(rises)):
                        at, along = _bin(places[i], n_bins)
                        of_heights[i, at] += slopes[i] - along * slopes[i]
                        of_heights[i, np.uint32(at + 1)] += along * slopes[i]
                        if len(of.places):
                            slope = slopes[i] * scales[column + i] * rises[i, at]
                            of.places[member, row, first + i] += slope
                _heights(rises, heights)
                for i in range(len(rises)):
                    total, scale = np.float32(0), scales[column + i]
                    for at in range(n_bins + 1):
                        total += of_heights[i, at] * heights[i, at]
                        of_heights[i, at] *= scale
                    of_scales[column + i] += total
                _heights_back(of_heights, of.rises[member, curve][first : first + _STRIP])
