"""Stepping each of a module's parameters as its group says.

This is no `torch.optim.Optimizer`: those import torch's compiler, a second and 70 MB in each run.
"""

import torch

from qfbench.kernels.buffers import aligned_zeros
from qfbench.training import muon, qhadam
from qfbench.training.module import FusedUpdateLayer, ParameterGroup, S, TrainableModule
from qfbench.training.schedule import STEADY, Pace


class Optimizer:
    """Call `begin`, then run the forward and the backward pass, then call `finish`."""

    def __init__(self, module: TrainableModule[S], settings: S) -> None:
        self._parameters = dict(module.named_parameters())
        self._groups = dict.fromkeys(self._parameters, ParameterGroup())
        self._groups |= module.parameter_groups(settings)
        self._settings, self._backend = settings, module.backend()
        self._pace = STEADY
        self._fused_layers = {
            name: layer
            for layer in module.modules()
            if isinstance(layer, FusedUpdateLayer)
            for name, parameter in self._parameters.items()
            if parameter is layer.weights and not self._groups[name].muon
        }
        #: The running means of each parameter's gradient and, for QHAdam, of its square.
        self.moments = {
            name: torch.from_numpy(
                aligned_zeros(1 if self._groups[name].muon else 2, *parameter.shape)
            ).to(parameter)
            for name, parameter in self._parameters.items()
        }

    def begin(self, step: int, pace: Pace = STEADY) -> None:
        self._pace = pace
        for name, layer in self._fused_layers.items():
            layer.pending_update = self._qhadam_update(name, step)

    def finish(self, step: int) -> None:
        for layer in self._fused_layers.values():
            layer.pending_update = None
        for name, parameter in self._parameters.items():
            if parameter.grad is None:  # it is frozen, or its layer has stepped it
                continue
            weights, gradient, parameter.grad = parameter.detach(), parameter.grad, None
            if self._groups[name].muon:
                update = muon.update_for(self.moments[name][0], *self._rate_and_decay(name))
                self._backend.muon_step(weights, gradient, update)
            else:
                self._backend.qhadam_step(weights, gradient, self._qhadam_update(name, step))

    def _qhadam_update(self, name: str, step: int) -> qhadam.Update:
        variant = self._settings.optimizer
        return qhadam.update_for(self.moments[name], variant, step, *self._rate_and_decay(name))

    def _rate_and_decay(self, name: str) -> tuple[float, float]:
        settings, group = self._settings, self._groups[name]
        rate = settings.learning_rate * group.learning_rate_multiplier * self._pace.learning_rate
        return rate, settings.weight_decay * group.weight_decay_multiplier * self._pace.weight_decay
