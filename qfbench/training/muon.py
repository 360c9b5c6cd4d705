"""Muon (Jordan and others, 2024): a step of the same length along every mix of the inputs.

Adam scales each weight alone, so it is slow to learn what sets two similar inputs apart. Muon makes
a whole matrix's step nearly orthogonal. Here a parameter is a stack of matrices with a row for each
input: (matrices, rows, ...), where the remaining axes make up the columns.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from qfbench.kernels.muon import LEAST_SQUARES, N_ROUNDS, POLYNOMIAL

# The cost for each weight grows with the number of rows taken together.
_MOST_ROWS = 32
_TYPICAL_STEP = 0.3  # of one weight, in learning rates: about that of QHAdam


class MuonUpdate(NamedTuple):
    mean: Tensor  # the running mean of the gradient
    shrink: float
    length: float  # each singular value of the step is near this
    momentum: float = 0.95  # Nesterov's


def update_for(mean: Tensor, rate: float, decay: float) -> MuonUpdate:
    longer_side = max(strip_rows(mean), mean[0, 0].numel())
    return MuonUpdate(mean, 1 - rate * decay, rate * _TYPICAL_STEP * math.sqrt(longer_side))


def strip_rows(weights: Tensor) -> int:
    """How many neighbouring rows are taken together."""
    n_rows = weights.shape[1]
    return math.ceil(n_rows / math.ceil(n_rows / _MOST_ROWS))


def apply(weights: Tensor, gradient: Tensor, update: MuonUpdate) -> None:
    a, b, c = POLYNOMIAL
    direction = gradient.lerp(update.mean.lerp_(gradient, 1 - update.momentum), update.momentum)
    strip = strip_rows(weights)
    for own, x in zip(weights.split(strip, 1), direction.flatten(2).split(strip, 1), strict=True):
        x = x / (x.square().sum((1, 2), keepdim=True) + LEAST_SQUARES).sqrt()
        for _ in range(N_ROUNDS):
            gram = x @ x.mT
            x = a * x + torch.baddbmm(gram, gram, gram, beta=b, alpha=c) @ x
        own.mul_(update.shrink).sub_(x.view_as(own), alpha=update.length)
