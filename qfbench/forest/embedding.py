"""Learned periodic embeddings of continuous features (Gorishniy et al., arXiv:2203.05556)."""

import math

import torch
from torch import Tensor, nn

from qfbench.forest.kernels.lookup import LookupFunction

_N_FREQUENCIES = 16
_FREQUENCY_DEVIATION = 1.0  # cycles per standard deviation of the feature
_N_POINTS, _LIMIT = 256, 3.5


class PeriodicEmbedding(nn.Module):
    """Standard normal features (rows, features) -> (rows, features, n_values).

    Each value is a learned sum of sines and cosines of one feature. It is computed at fixed points
    and interpolated, so the number of sines does not depend on the number of rows.
    """

    def __init__(self, n_features: int, n_values: int, generator: torch.Generator | None) -> None:
        super().__init__()
        frequencies = torch.randn(n_features, 1, _N_FREQUENCIES, generator=generator)
        amplitudes = torch.randn(n_features, 2 * _N_FREQUENCIES, n_values, generator=generator)
        self.frequencies = nn.Parameter(frequencies * _FREQUENCY_DEVIATION)
        self.amplitudes = nn.Parameter(amplitudes / math.sqrt(_N_FREQUENCIES))

    def table(self) -> Tensor:
        """(features, points, n_values)."""
        points = torch.linspace(-_LIMIT, _LIMIT, _N_POINTS).to(self.frequencies)
        angles = 2 * math.pi * points[:, None] * self.frequencies
        return torch.cat([angles.cos(), angles.sin()], dim=2) @ self.amplitudes

    def forward(self, inputs: Tensor, fused: bool) -> Tensor:
        places = (inputs.clamp(-_LIMIT, _LIMIT) + _LIMIT) * ((_N_POINTS - 1) / (2 * _LIMIT))
        values: Tensor = (LookupFunction.apply if fused else interpolate)(places, self.table())
        return values


def interpolate(places: Tensor, table: Tensor) -> Tensor:
    """The plain path of `LookupFunction`."""
    points = places.detach().long().clamp(0, table.shape[1] - 2)
    features = torch.arange(len(table), device=table.device)
    return table[features, points].lerp(table[features, points + 1], (places - points)[..., None])
