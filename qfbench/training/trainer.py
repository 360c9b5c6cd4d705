"""The training loop (the paper's Algorithm 1), with validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils import clip_grad_norm_

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.core.table import Doubles, Rows
from qfbench.kernels.jit import aligned_zeros
from qfbench.task.metrics import MAE, Metric, UndefinedScore, validation_scores
from qfbench.task.stopping import Keep, Stopper, StoppingState
from qfbench.training.batches import Batches, Examples, HeldOut, PreparedChunks
from qfbench.training.devices import sent_ahead
from qfbench.training.module import FusedUpdateLayer, ParameterGroup, TrainableModule
from qfbench.training.optimizers import Update, muon_update_for, qhadam_update_for
from qfbench.training.schedule import Multipliers, Schedule, Weights, averaging
from qfbench.training.settings import TrainingPlan
from qfbench.training.storage import Checkpoints

#: By the type of device. Reading a loss waits until the device has done all that it was given.
STEPS_BETWEEN_READS = {"cpu": 1, "cuda": 16}
_TIMED_STEPS = 4
_COST_OF_PREDICTING = 0.4  # a row, as a share of training on it
_AS_PLANNED = Multipliers()


class Validation(NamedTuple):
    chunks: PreparedChunks[HeldOut]
    decode: Callable[[Tensor], Doubles]  # from the members' outputs to predictions
    beyond_reach: float = 0.0  # of the MAE, from targets outside the training rows' range

    def predicted(self, module: TrainableModule[Any]) -> Iterator[tuple[Rows, Doubles]]:
        for inputs, labels in self.chunks:
            for rows, members in module.predict_in_parts(inputs):
                yield labels.take(rows), self.decode(members)


class Trainer:
    def __init__(self, module: TrainableModule[Any], plan: TrainingPlan) -> None:
        self.progress = StoppingState(least_gain=plan.least_gain)
        self._module, self._plan = module, plan
        self._device, self._backend = module.device, module.backend()
        self._weights = {name: p.detach() for name, p in module.named_parameters()}
        self._optimizer = _Optimizer(module, plan)
        self._average = averaging(plan, self._weights)
        self._losses = LateLosses(self._device)
        self._best = {name: x.clone() for name, x in self._with_buffers(self._weights).items()}
        module.train()

    def run(
        self, batches: Batches, valid: Validation | None, metric: Metric, monitor: Monitor
    ) -> StoppingState:
        """Train, and leave the module at its best weights or, without `valid`, at its last."""
        plan = self._plan if valid else replace(self._plan, patience=None)
        schedule = Schedule(plan, batches.steps_per_pass, monitor)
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
        if valid and metric is MAE:
            self.progress.beyond_reach = valid.beyond_reach
        progress = self.progress = checkpoints.resume() or self.progress
        keep: Keep = "best" if valid else "last"
        stopper = Stopper(metric, monitor, plan.max_steps, plan.patience, keep, progress)

        def pause() -> None:
            if monitor.interrupted():
                checkpoints.save(progress)
                raise Interrupted
            if checkpoints.is_due():
                checkpoints.save(progress)

        seconds_per_row: list[float] = []  # of the first steps
        while True:
            # A checkpoint may fall inside a validation, so a resumed run does that one again.
            ending = progress.step and (stopper.at_limit() or schedule.is_over(progress.step))
            if ending or plan.validates_at(progress.step):
                if valid:
                    self._validate(valid, stopper, pause)
                if ending or (progress.step and stopper.is_done()):
                    break
            pause()
            batch, started = batches[progress.step], time.monotonic()
            for at, loss in self.step(batch, schedule.next_multipliers(progress)).items():
                schedule.observe(at, loss)
            if valid and len(seconds_per_row) < _TIMED_STEPS:
                seconds_per_row.append((time.monotonic() - started) / len(batch.target))
                if len(seconds_per_row) == _TIMED_STEPS:  # the time may end before any validation
                    n_rows = int(valid.chunks.sizes.sum())
                    monitor.reserve(min(seconds_per_row) * _COST_OF_PREDICTING * n_rows)

        stopper.finish()
        kept = self._best if valid else self._average.value(progress.step)
        _copy(kept, self._with_buffers(self._weights))
        if not all(math.isfinite(weight.sum()) for weight in self._weights.values()):
            raise _diverged("weights", progress.step)
        return progress

    def step(self, batch: Examples, multipliers: Multipliers = _AS_PLANNED) -> dict[int, float]:
        """One step of the optimizer. Returns the losses that were read after it, by step."""
        step = self.progress.step + 1
        inputs, target, weight = (sent_ahead(array, self._device) for array in batch)
        self._module.before_step(step)
        self._optimizer.begin(step, multipliers)
        loss = self._backend.backward(self._plan.loss, self._module.members(inputs), target, weight)
        if self._plan.gradient_norm:
            clip_grad_norm_(self._module.parameters(), self._plan.gradient_norm)
        self._optimizer.finish()
        losses = self._losses.add(step, loss)
        for at, value in losses.items():
            if not math.isfinite(value):
                raise _diverged("loss", at)
        self._average.observe(step)
        self.progress.step = step
        return losses

    def _validate(self, valid: Validation, stopper: Stopper, pause: Callable[[], None]) -> None:
        def predicted() -> Iterator[tuple[Rows, Doubles]]:
            for part in valid.predicted(self._module):
                yield part
                pause()

        averaged = self._average.value(self.progress.step)
        self._lend(averaged)
        try:
            scores = validation_scores(stopper.metric, predicted())
        except UndefinedScore as error:
            raise QfbenchError(
                f"the sample of validation rows has no {stopper.metric.label}, as {error}. "
                "Raise validation_rows."
            ) from error
        finally:
            self._lend(self._weights)
            self._module.train()
        if stopper.observe(*scores):
            _copy(self._with_buffers(averaged), self._best)

    def _with_buffers(self, weights: Weights) -> Weights:
        """Asked for each time, as a module may replace a buffer rather than change it."""
        return weights | self._module.changing_buffers()

    def _lend(self, weights: Weights) -> None:
        """Point the module's parameters at these tensors. Nothing is copied or overwritten."""
        for name, parameter in self._module.named_parameters():
            parameter.data = weights[name]


class _Optimizer:
    """Steps each parameter as its group says: `begin`, the forward and backward pass, `finish`.

    This is no `torch.optim.Optimizer`: those import torch's compiler, a second and 70 MB a run.
    """

    def __init__(self, module: TrainableModule[Any], plan: TrainingPlan) -> None:
        self._parameters = dict(module.named_parameters())
        self._groups = dict.fromkeys(self._parameters, ParameterGroup())
        self._groups |= module.parameter_groups(plan.settings)
        self._plan, self._backend = plan, module.backend()
        self._fused_layers = {
            name: layer
            for layer in module.modules()
            if isinstance(layer, FusedUpdateLayer)
            for name, parameter in self._parameters.items()
            if parameter is layer.weights and not self._groups[name].muon
        }
        #: The running means of each parameter's gradient and, for QHAdam, of its square.
        self.moments: Weights = {}
        for name, parameter in self._parameters.items():
            zeros = aligned_zeros(1 if self._groups[name].muon else 2, *parameter.shape)
            self.moments[name] = torch.from_numpy(zeros).to(parameter)

    def begin(self, step: int, multipliers: Multipliers) -> None:
        self._step, self._multipliers = step, multipliers
        for name, layer in self._fused_layers.items():
            layer.pending_update = self._qhadam_update(name)

    def finish(self) -> None:
        for layer in self._fused_layers.values():
            layer.pending_update = None
        for name, parameter in self._parameters.items():
            if parameter.grad is None:  # it is frozen, or its layer has stepped it
                continue
            weights, gradient, parameter.grad = parameter.detach(), parameter.grad, None
            if self._groups[name].muon:
                update = muon_update_for(self.moments[name][0], *self._rate_and_decay(name))
                self._backend.muon_step(weights, gradient, update)
            else:
                self._backend.qhadam_step(weights, gradient, self._qhadam_update(name))

    def _qhadam_update(self, name: str) -> Update:
        rate, decay = self._rate_and_decay(name)
        return qhadam_update_for(self.moments[name], self._plan.optimizer, self._step, rate, decay)

    def _rate_and_decay(self, name: str) -> tuple[float, float]:
        plan, group, now = self._plan, self._groups[name], self._multipliers
        rate = plan.learning_rate * group.learning_rate_multiplier * now.learning_rate
        return rate, plan.weight_decay * group.weight_decay_multiplier * now.weight_decay


class LateLosses:
    """Reads the steps' losses without making a GPU wait for the host at every step."""

    def __init__(self, device: torch.device) -> None:
        self._every = STEPS_BETWEEN_READS[device.type]
        #: The losses since the last reading, for checkpoints.
        self.arrays = {"unread": torch.zeros(self._every, device=device)} if self._every > 1 else {}

    def add(self, step: int, loss: Tensor | float) -> dict[int, float]:
        """Take the loss of a step, the first of which is 1. Returns any that are due, by step."""
        if not self.arrays:
            return {step: float(loss)}
        unread = self.arrays["unread"]
        unread[(step - 1) % self._every] = loss
        if step % self._every:
            return {}
        return dict(enumerate(unread.tolist(), start=step - self._every + 1))


def _copy(origin: Weights, destination: Weights) -> None:
    for name, weight in origin.items():
        destination[name].copy_(weight)


def _diverged(what: str, step: int) -> QfbenchError:
    return QfbenchError(
        f"the {what} turned NaN or infinite at step {step}. Lower learning_rate, or look for huge "
        "values in the target."
    )
