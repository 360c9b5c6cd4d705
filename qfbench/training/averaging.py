"""Which weights are validated and kept: the latest, or an average over recent steps.

Training always goes on from the latest. An average is a function of its arrays and of the step, so
a checkpoint needs nothing else.
"""

import torch
from torch import Tensor

Weights = dict[str, Tensor]


class Averaging:
    """No averaging: the latest `weights`, which the optimizer changes in place."""

    def __init__(self, weights: Weights) -> None:
        self._weights = weights
        self.arrays: Weights = {}

    def observe(self, step: int) -> None:
        """Called after each step, the first of which is 1."""

    def value(self, step: int) -> Weights:
        return self._weights


class Snapshots(Averaging):
    """The mean of the latest weights and of those at the last validations: `count` in all."""

    def __init__(self, weights: Weights, count: int, every: int) -> None:
        self._weights, self._count, self._every = weights, count, every
        self.arrays = {name: w.new_zeros(count, *w.shape) for name, w in weights.items()}

    def observe(self, step: int) -> None:
        if step % self._every == 0:
            for name, weight in self._weights.items():
                self.arrays[name][(step // self._every - 1) % self._count] = weight

    def value(self, step: int) -> Weights:
        latest = (step - 1) // self._every  # also for a last step between two validations
        earlier = [i % self._count for i in range(max(0, latest - self._count + 1), latest)]
        return {
            name: sum((self.arrays[name][i] for i in earlier), weight) / (len(earlier) + 1)
            for name, weight in self._weights.items()
        }


class MovingAverage(Averaging):
    """An exponential moving average, with `decay` a step. To be cheap, it samples every few steps.

    Early on it spans only about a ninth of the steps so far, so that it forgets the start.
    """

    _EVERY, _SPANS = 5, 8

    def __init__(self, weights: Weights, decay: float) -> None:
        self._weights, self._decay = weights, decay
        self.arrays = {name: weight.clone() for name, weight in weights.items()}

    def observe(self, step: int) -> None:
        if step % self._EVERY == 0:
            decay = min(self._decay, step / (step + self._SPANS))
            share = 1.0 if step == self._EVERY else 1 - decay**self._EVERY
            torch._foreach_lerp_(list(self.arrays.values()), list(self._weights.values()), share)

    def value(self, step: int) -> Weights:
        return self.arrays if step >= self._EVERY else self._weights
