"""Quasi-hyperbolic Adam (Ma and Yarats, arXiv:1810.06801), of which Adam is a special case.

It is no `torch.optim.Optimizer`: those import torch's compiler, a second and 70 MB in each run.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from qfbench.forest.kernels import LANES
from qfbench.forest.kernels.buffers import aligned_zeros
from qfbench.forest.kernels.layout import Update
from qfbench.forest.kernels.update import update_all
from qfbench.forest.network import Network
from qfbench.forest.settings import Settings
from qfbench.forest.trees import Trees

_EPSILON = 1e-8


class Rule(NamedTuple):
    """A step follows nu parts of each running mean, and 1 - nu parts of the latest gradient."""

    nus: tuple[float, float]
    betas: tuple[float, float]


RULES = {"qhadam": Rule((0.7, 1.0), (0.95, 0.998)), "adam": Rule((1.0, 1.0), (0.9, 0.999))}


class Coefficients(NamedTuple):
    """One step, with the rate and the correction for the moments' zero start multiplied in."""

    beta1: float
    beta2: float
    shrink: float
    epsilon: float
    of_gradient: float
    of_first: float
    of_square: float
    of_second: float


def coefficients(rule: Rule, step: int, rate: float, decay: float) -> Coefficients:
    """For step number `step`, from 1. The decay is decoupled, as in AdamW."""
    (nu1, nu2), (beta1, beta2) = rule
    of_first, of_second = rate * nu1 / (1 - beta1**step), nu2 / (1 - beta2**step)
    shrink = 1 - rate * decay
    return Coefficients(
        beta1, beta2, shrink, _EPSILON, rate * (1 - nu1), of_first, 1 - nu2, of_second
    )


def plain_update(weight: Tensor, gradient: Tensor, moments: Tensor, c: Coefficients) -> None:
    first, second = moments
    square = gradient.square()
    first.lerp_(gradient, 1 - c.beta1)
    second.lerp_(square, 1 - c.beta2)
    size = (c.of_square * square + c.of_second * second).sqrt_().add_(c.epsilon)
    weight.mul_(c.shrink).sub_((c.of_gradient * gradient + c.of_first * first) / size)


class QHAdam:
    """Call `begin`, then run the forward and the backward pass, then call `finish`.

    On the fused path the trees' weights, which are nearly all there are, get their step inside the
    backward pass, so that their gradient never exists in full.
    """

    def __init__(self, network: Network, settings: Settings) -> None:
        self._parameters = dict(network.named_parameters())
        self._paces = {name: network.pace(name) for name in self._parameters}
        self._settings = settings
        self._layers = {
            f"{name}.weights": layer
            for name, layer in network.named_modules()
            if isinstance(layer, Trees) and layer.engine.fused(layer.weights)
        }
        #: The running means of each parameter's gradient and of its square: (2, *shape).
        self.moments = {
            name: torch.from_numpy(aligned_zeros(2, *parameter.shape)).to(parameter)
            for name, parameter in self._parameters.items()
        }
        self._step = 0

    def begin(self, step: int) -> None:
        self._step = step
        for name, layer in self._layers.items():
            layer.update = self._for_kernel(name)

    def finish(self) -> None:
        for layer in self._layers.values():
            layer.update = None
        for name, parameter in self._parameters.items():
            if parameter.grad is None:
                continue
            weight, gradient, parameter.grad = parameter.detach(), parameter.grad, None
            if self._layers and weight.numel() % LANES == 0:
                arrays = (t.numpy().reshape(-1, LANES) for t in (weight, gradient.contiguous()))
                update_all(*arrays, self._for_kernel(name))
            else:
                plain_update(weight, gradient, self.moments[name], self._coefficients(name))

    def _coefficients(self, name: str) -> Coefficients:
        settings, pace = self._settings, self._paces[name]
        rate, decay = settings.learning_rate * pace.rate, settings.weight_decay * pace.decay
        return coefficients(RULES[settings.optimizer], self._step, rate, decay)

    def _for_kernel(self, name: str) -> Update:
        first, second = self.moments[name].numpy().reshape(2, -1, LANES)
        return Update(first, second, np.array(self._coefficients(name), np.float32))
