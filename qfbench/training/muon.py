"""Muon (Jordan and others, 2024): a step of the same length along every mix of the features.

Adam scales each weight alone, so it is slow to learn what sets two similar features apart. Here the
weights of a block of trees are a matrix, features by gates, and its step is made nearly orthogonal.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qfbench.forest.kernels import LANES
from qfbench.forest.kernels import muon as kernels
from qfbench.forest.kernels.buffers import aligned_zeros
from qfbench.forest.kernels.threads import in_parallel

# The cost for each weight grows with the number of features taken together.
_MOST_FEATURES = 32
_MOMENTUM = 0.95
_SIZE = 0.3  # of a weight's typical step, in learning rates: about that of QHAdam's


class Step(NamedTuple):
    momentum: float  # Nesterov's
    shrink: float
    length: float  # each singular value of the step is near this


def step_for(weights: Tensor, rate: float, decay: float) -> Step:
    longer_side = max(_strip(weights), weights[0, 0].numel())
    return Step(_MOMENTUM, 1 - rate * decay, rate * _SIZE * math.sqrt(longer_side))


def _strip(weights: Tensor) -> int:
    """How many neighbouring features are taken together."""
    width = weights.shape[1]
    return math.ceil(width / math.ceil(width / _MOST_FEATURES))


def plain_step(weights: Tensor, gradient: Tensor, mean: Tensor, step: Step) -> None:
    """All three are (blocks, width, gates, lanes)."""
    a, b, c = kernels.POLYNOMIAL
    direction = gradient.lerp(mean.lerp_(gradient, 1 - step.momentum), step.momentum)
    strip = _strip(weights)
    for own, x in zip(weights.split(strip, 1), direction.flatten(2).split(strip, 1), strict=True):
        x = x / (x.square().sum((1, 2), keepdim=True) + kernels.LEAST_SQUARES).sqrt()
        for _ in range(kernels.N_ROUNDS):
            gram = x @ x.mT
            x = a * x + torch.baddbmm(gram, gram, gram, beta=b, alpha=c) @ x
        own.mul_(step.shrink).sub_(x.view_as(own), alpha=step.length)


def fused_step(weights: Tensor, gradient: Tensor, mean: Tensor, step: Step, n_threads: int) -> None:
    """It overwrites `gradient`."""
    arrays = weights.numpy(), gradient.contiguous().numpy(), mean.numpy()
    strip, numbers = _strip(weights), np.array(step, np.float32)
    space = 4, strip, math.ceil(strip / LANES), LANES
    in_parallel(
        n_threads, lambda ticket: kernels.step(ticket, *arrays, numbers, aligned_zeros(*space))
    )
