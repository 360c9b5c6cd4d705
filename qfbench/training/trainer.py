"""The training loop (the paper's Algorithm 1), with validation, early stopping and checkpoints."""

import math
import time
from collections.abc import Callable

from torch.nn.utils import clip_grad_norm_

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.task.joint_scores import UndefinedScore
from qfbench.task.metrics import Metric, ValidationTally
from qfbench.task.stopping import Keep, Stopper, StoppingState
from qfbench.training.averaging import Weights
from qfbench.training.batches import Batches, Examples, HeldOut, PreparedChunks
from qfbench.training.checkpoints import Checkpoints
from qfbench.training.devices import sent_ahead
from qfbench.training.late_losses import LateLosses
from qfbench.training.module import S, TrainableModule
from qfbench.training.optimizer import Optimizer
from qfbench.training.schedule import STEADY, Pace, Schedule
from qfbench.training.target import TargetTransform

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
