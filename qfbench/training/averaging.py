"""Which weights are validated and kept: the latest, or an average over recent steps.

Training always goes on from the latest. An average is a function of its arrays and of the step, so
a checkpoint needs nothing else.
"""

import torch
from torch import Tensor

Weights = dict[str, Tensor]


class Averaging:
    """No averaging: the latest weights."""

    def __init__(self) -> None:
        self.arrays: Weights = {}

    def start(self, weights: Weights) -> None:
        """Allocate `arrays`."""

    def observe(self, weights: Weights, step: int) -> None:
        """Called after each step, the first of which is 1."""

    def value(self, weights: Weights, step: int) -> Weights:
        return weights


class Snapshots(Averaging):
    """The mean of the latest weights and of those at the last validations: `count` in all."""

    def __init__(self, count: int, every: int) -> None:
        super().__init__()
        self._count, self._every = count, every

    def start(self, weights: Weights) -> None:
        self.arrays = {name: w.new_zeros(self._count, *w.shape) for name, w in weights.items()}

    def observe(self, weights: Weights, step: int) -> None:
        if step % self._every == 0:
            for name, weight in weights.items():
                self.arrays[name][(step // self._every - 1) % self._count] = weight

    def value(self, weights: Weights, step: int) -> Weights:
        latest = (step - 1) // self._every  # also for a last step between two validations
        earlier = [i % self._count for i in range(max(0, latest - self._count + 1), latest)]
        return {
            name: sum((self.arrays[name][i] for i in earlier), weight) / (len(earlier) + 1)
            for name, weight in weights.items()
        }


class MovingAverage(Averaging):
    """An exponential moving average, with `decay` a step. To be cheap, it samples every few steps.

    Early on it spans only about a ninth of the steps so far, so that it forgets the start.
    """

    _EVERY, _SPANS = 5, 8

    def __init__(self, decay: float) -> None:
        super().__init__()
        self._decay = decay

    def start(self, weights: Weights) -> None:
        self.arrays = {name: weight.clone() for name, weight in weights.items()}

    def observe(self, weights: Weights, step: int) -> None:
        if step % self._EVERY == 0:
            decay = min(self._decay, step / (step + self._SPANS))
            share = 1.0 if step == self._EVERY else 1 - decay**self._EVERY
            torch._foreach_lerp_(list(self.arrays.values()), list(weights.values()), share)

    def value(self, weights: Weights, step: int) -> Weights:
        return self.arrays if step >= self._EVERY else weights
