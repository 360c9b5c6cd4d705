"""Stepping each of a network's parameters, by its own rule and at its own pace.

It is no `torch.optim.Optimizer`: those import torch's compiler, a second and 70 MB in each run.
"""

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
from qfbench.training import muon, qhadam


class Optimizer:
    """Call `begin`, then run the forward and the backward pass, then call `finish`.

    On the fused path QHAdam steps the trees' weights, which are nearly all there are, inside the
    backward pass, so that their gradient never exists in full. Muon keeps the gradient instead of a
    second moment.
    """

    def __init__(self, network: Network, settings: Settings) -> None:
        self._parameters = dict(network.named_parameters())
        self._paces = {name: network.pace(name, settings) for name in self._parameters}
        self._settings = settings
        trees = network.first_layer()[0]
        self._engine, self._fused = trees.engine, trees.engine.fused(trees.weights)
        layers = {
            f"{name}.weights": m for name, m in network.named_modules() if isinstance(m, Trees)
        }
        self._stepped_in_passing = {
            name: layer
            for name, layer in layers.items()
            if self._fused and not self._paces[name].orthogonal
        }
        #: The running means of each parameter's gradient and, for QHAdam, of its square.
        self.moments = {
            name: torch.from_numpy(
                aligned_zeros(1 if self._paces[name].orthogonal else 2, *parameter.shape)
            ).to(parameter)
            for name, parameter in self._parameters.items()
        }
        self._step = 0

    def begin(self, step: int) -> None:
        self._step = step
        for name, layer in self._stepped_in_passing.items():
            layer.update = self._for_kernel(name)

    def finish(self) -> None:
        for layer in self._stepped_in_passing.values():
            layer.update = None
        for name, parameter in self._parameters.items():
            if parameter.grad is not None:
                gradient, parameter.grad = parameter.grad, None
                rule = self._by_muon if self._paces[name].orthogonal else self._by_qhadam
                rule(name, parameter.detach(), gradient)

    def _by_muon(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        step = muon.step_for(weight, *self._rate_and_decay(name))
        if self._fused:
            muon.fused_step(weight, gradient, self.moments[name][0], step, self._engine.threads)
        else:
            muon.plain_step(weight, gradient, self.moments[name][0], step)

    def _by_qhadam(self, name: str, weight: Tensor, gradient: Tensor) -> None:
        if self._fused and weight.numel() % LANES == 0:
            arrays = (t.numpy().reshape(-1, LANES) for t in (weight, gradient.contiguous()))
            update_all(*arrays, self._for_kernel(name))
        else:
            qhadam.plain_update(weight, gradient, self.moments[name], self._coefficients(name))

    def _rate_and_decay(self, name: str) -> tuple[float, float]:
        settings, pace = self._settings, self._paces[name]
        return settings.learning_rate * pace.rate, settings.weight_decay * pace.decay

    def _coefficients(self, name: str) -> qhadam.Coefficients:
        rule = qhadam.RULES[self._settings.optimizer]
        return qhadam.coefficients(rule, self._step, *self._rate_and_decay(name))

    def _for_kernel(self, name: str) -> Update:
        first, second = self.moments[name].numpy().reshape(2, -1, LANES)
        return Update(first, second, np.array(self._coefficients(name), np.float32))
