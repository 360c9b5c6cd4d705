"""The training loop (the paper's Algorithm 1), with validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import Rows, Schema
from qfbench.features.target import TargetScale
from qfbench.kernels.jit import aligned_zeros
from qfbench.task.metrics import Metric, UndefinedScore, ValidationTally
from qfbench.task.stopping import Keep, Stopper, StoppingState
from qfbench.training import optimizers
from qfbench.training.batches import Batches, Examples, HeldOut, PreparedChunks
from qfbench.training.checkpoints import Checkpoints
from qfbench.training.devices import sent_ahead
from qfbench.training.module import FusedUpdateLayer, ParameterGroup, S, TrainableModule
from qfbench.training.schedule import STEADY, Pace, Schedule, Weights

# MERGED late_losses:
# Reading the steps' losses without making a GPU wait for the host at every step.

#: By the type of device. Reading a loss waits until the device has done all that it was given.
STEPS_BETWEEN_READS = {"cpu": 1, "cuda": 16}


class LateLosses:
    def __init__(self, device: torch.device) -> None:
        self._every = STEPS_BETWEEN_READS[device.type]
        #: The losses since the last reading, for checkpoints.
        self.arrays: Weights = {}
        if self._every > 1:
            self.arrays["unread"] = torch.zeros(self._every, device=device)

    def add(self, step: int, loss: Tensor | float) -> dict[int, float]:
        """Take the loss of a step, the first of which is 1. Returns any that are due, by step."""
        if not self.arrays:
            return {step: float(loss)}
        unread = self.arrays["unread"]
        unread[(step - 1) % self._every] = loss
        if step % self._every:
            return {}
        return dict(enumerate(unread.tolist(), start=step - self._every + 1))


# MERGED optimizer:
# Stepping each of a module's parameters as its group says.
#
# This is no `torch.optim.Optimizer`: those import torch's compiler, a second and 70 MB in each run.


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
                update = optimizers.muon_update_for(
                    self.moments[name][0], *self._rate_and_decay(name)
                )
                self._backend.muon_step(weights, gradient, update)
            else:
                self._backend.qhadam_step(weights, gradient, self._qhadam_update(name, step))

    def _qhadam_update(self, name: str, step: int) -> optimizers.Update:
        variant = self._settings.optimizer
        return optimizers.qhadam_update_for(
            self.moments[name], variant, step, *self._rate_and_decay(name)
        )

    def _rate_and_decay(self, name: str) -> tuple[float, float]:
        settings, group = self._settings, self._groups[name]
        rate = settings.learning_rate * group.learning_rate_multiplier * self._pace.learning_rate
        return rate, settings.weight_decay * group.weight_decay_multiplier * self._pace.weight_decay


# MERGED target:
# The target as the loss sees it, and outputs as the user sees them.


@dataclass(frozen=True)
class TargetTransform:
    """A regression target is standardised. Classes keep their numbers."""

    schema: Schema
    scale: TargetScale = field(default_factory=TargetScale)

    @classmethod
    def fit(cls, schema: Schema, sample: Rows) -> Self:
        if schema.task != "regression":
            return cls(schema)
        return cls(schema, TargetScale.of(sample))

    def prior(self, sample: Rows, n_outputs: int) -> NDArray[np.float64]:
        """The best constant output (outputs,)."""
        if self.schema.task == "regression":
            return np.zeros(1)
        counts = np.bincount(sample.labels().astype(np.intp), sample.weight, self.schema.n_classes)
        logs: NDArray[np.float64] = np.log(counts + 1.0)
        return logs[1:] - logs[0] if n_outputs == 1 else logs - logs.mean()

    def decode(self, members: Tensor) -> NDArray[np.float64]:
        """The members' mean prediction: (rows,) values, or (rows, classes) probabilities."""
        members = members.cpu().double()
        if self.schema.task == "regression":
            return self.scale.undo(members.mean(1)[:, 0].numpy())
        if members.shape[2] > 1:
            return members.softmax(2).mean(1).numpy()
        positive = members.sigmoid().mean(1).numpy()
        return np.hstack([1 - positive, positive])


# MERGED trainer:
# (its docstring heads the file)

_TIMED_STEPS = 4
_COST_OF_PREDICTING = 0.4  # a row, as a share of training on it


class Trainer:
    def __init__(self, module: TrainableModule[S], settings: S, target: TargetTransform) -> None:
        self.progress = StoppingState()
        self._module, self._settings, self._target = module, settings, target
        self._loss = settings.loss_for(target.schema.task)
        self._device, self._backend = module.device, module.backend()
        self._weights = {name: p.detach() for name, p in module.named_parameters()}
        self._optimizer = Optimizer(module, settings)
        self._average = module.averaging(settings, self._weights)
        self._losses = LateLosses(self._device)
        self._best = {name: x.clone() for name, x in self._with_buffers(self._weights).items()}
        module.train()

    def step(self, batch: Examples, pace: Pace = STEADY) -> dict[int, float]:
        """One step of the optimizer. Returns the losses that were read after it, by step."""
        step = self.progress.step + 1
        inputs, target, weight = (sent_ahead(array, self._device) for array in batch)
        self._module.before_step(step)
        self._optimizer.begin(step, pace)
        loss = self._backend.backward(self._loss, self._module.members(inputs), target, weight)
        if longest := self._settings.longest_gradient():
            clip_grad_norm_(self._module.parameters(), longest)
        self._optimizer.finish(step)
        losses = self._losses.add(step, loss)
        for at, value in losses.items():
            if not math.isfinite(value):
                raise _diverged("loss", at)
        self._average.observe(step)
        self.progress.step = step
        return losses

    def run(
        self,
        batches: Batches,
        valid: PreparedChunks[HeldOut] | None,
        metric: Metric,
        monitor: Monitor,
    ) -> StoppingState:
        """Train, and leave the module at its best weights or, without `valid`, at its last."""
        settings = self._settings
        patience = None if valid is None else settings.patience
        schedule = Schedule(settings, patience, batches.steps_per_pass, monitor)
        checkpoints = Checkpoints(
            monitor.checkpoint_folder,
            lambda: {
                "weights": self._with_buffers(self._weights),
                "moments": self._optimizer.moments,
                "average": self._average.arrays,
                "best": self._best,
                "schedule": schedule.arrays,
                "losses": self._losses.arrays,
            },
        )
        progress = self.progress = checkpoints.resume() or self.progress
        keep: Keep = "last" if valid is None else "best"
        stopper = Stopper(metric, monitor, settings.max_steps, patience, keep, progress)

        def pause() -> None:
            if monitor.interrupted():
                checkpoints.save(progress)
                raise Interrupted
            if checkpoints.is_due():
                checkpoints.save(progress)

        durations: list[float] = []  # of the first steps
        while True:
            # A checkpoint may fall inside a validation, so a resumed run does that one again.
            ending = progress.step and (stopper.at_limit() or schedule.is_over(progress.step))
            if ending or settings.validates_at(progress.step):
                if valid is not None:
                    self._validate(valid, stopper, pause)
                if ending or (progress.step and stopper.is_done()):
                    break
            pause()
            batch, started = batches[progress.step], time.monotonic()
            for at, loss in self.step(batch, schedule.next_pace(progress)).items():
                schedule.observe(at, loss)
            if valid is not None and len(durations) < _TIMED_STEPS:
                durations.append((time.monotonic() - started) / len(batch.target))
                if len(durations) == _TIMED_STEPS:  # the time may end before the first validation
                    monitor.reserve(min(durations) * _COST_OF_PREDICTING * int(valid.sizes.sum()))

        stopper.finish()
        kept = self._average.value(progress.step) if valid is None else self._best
        _copy(kept, self._with_buffers(self._weights))
        if not all(math.isfinite(weight.sum()) for weight in self._weights.values()):
            raise _diverged("weights", progress.step)
        return progress

    def _validate(
        self, valid: PreparedChunks[HeldOut], stopper: Stopper, pause: Callable[[], None]
    ) -> None:
        averaged, tally = self._average.value(self.progress.step), ValidationTally(stopper.metric)
        self._lend(averaged)
        try:
            for inputs, labels in valid:
                for rows, members in self._module.predict_in_parts(inputs):
                    tally.add(labels.take(rows), self._target.decode(members))
                    pause()
        finally:
            self._lend(self._weights)
            self._module.train()
        try:
            scores = tally.scores
        except UndefinedScore as error:
            raise QfbenchError(
                f"the sample of validation rows has no {stopper.metric.label}, as {error}. "
                "Raise validation_rows."
            ) from error
        if stopper.observe(*scores):
            _copy(self._with_buffers(averaged), self._best)

    def _with_buffers(self, weights: Weights) -> Weights:
        """Asked for each time, as a module may replace a buffer rather than change it."""
        return weights | self._module.changing_buffers()

    def _lend(self, weights: Weights) -> None:
        """Point the module's parameters at these tensors. Nothing is copied or overwritten."""
        for name, parameter in self._module.named_parameters():
            parameter.data = weights[name]


def _copy(source: Weights, destination: Weights) -> None:
    for name, weight in source.items():
        destination[name].copy_(weight)


def _diverged(what: str, step: int) -> QfbenchError:
    return QfbenchError(
        f"the {what} turned NaN or infinite at step {step}. Lower learning_rate, or look for huge "
        "values in the target."
    )
