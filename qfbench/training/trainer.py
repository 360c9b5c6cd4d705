"""The training loop (the paper's Algorithm 1), with validation, early stopping and checkpoints."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.task.metrics import Metric, ValidationTally
from qfbench.task.stopping import Stopper, StoppingState
from qfbench.training.averaging import Weights
from qfbench.training.batches import Batches, Examples, PreparedChunks
from qfbench.training.checkpoints import Checkpoints, TrainingState
from qfbench.training.module import S, TrainableModule
from qfbench.training.target import TargetTransform


class Trainer:
    def __init__(self, module: TrainableModule[S], settings: S, target: TargetTransform) -> None:
        self.state = TrainingState(module, settings)
        self._module, self._settings, self._target = module, settings, target
        self._loss = settings.loss_for(target.schema.task)
        self._device, self._backend = module.device, module.backend()

    def step(self, batch: Examples) -> None:
        """One step of the optimizer."""
        state, step = self.state, self.state.progress.step + 1
        inputs, target, weight = (torch.from_numpy(array).to(self._device) for array in batch)
        state.optimizer.begin(step)
        loss = self._backend.backward(self._loss, self._module.members(inputs), target, weight)
        state.optimizer.finish(step)
        if not math.isfinite(loss):
            raise _diverged("loss", step)
        state.average.observe(state.weights, step)
        state.progress.step = step

    def run(
        self, batches: Batches, valid: PreparedChunks | None, metric: Metric, monitor: Monitor
    ) -> StoppingState:
        """Train, and leave the module at its best weights or, without `valid`, at its last."""
        state, settings = self.state, self._settings
        checkpoints = Checkpoints(state, monitor.checkpoint_folder)
        checkpoints.resume()
        progress = state.progress
        if valid is None:
            stopper = Stopper(metric, monitor, settings.max_steps, None, "last", progress)
        else:
            stopper = Stopper(
                metric, monitor, settings.max_steps, settings.patience, "best", progress
            )

        def pause() -> None:
            if monitor.interrupted():
                checkpoints.save()
                raise Interrupted
            checkpoints.save_if_due()

        while True:
            # A checkpoint may fall inside a validation, so a resumed run does that one again.
            ending = stopper.at_limit()
            if progress.step and (ending or progress.step % settings.validate_every == 0):
                if valid is not None:
                    self._validate(valid, stopper, pause)
                if ending or stopper.is_done():
                    break
            pause()
            self.step(batches[progress.step])

        stopper.finish()
        _copy(state.averaged() if valid is None else state.best, state.weights)
        if not all(math.isfinite(weight.sum()) for weight in state.weights.values()):
            raise _diverged("weights", progress.step)
        return progress

    def _validate(self, valid: PreparedChunks, stopper: Stopper, pause: Callable[[], None]) -> None:
        averaged, tally = self.state.averaged(), ValidationTally(stopper.metric)
        with _using(self._module, averaged):
            for inputs, encoded, weight in valid:
                target = self._target.scale.undo(encoded)
                for rows, members in self._module.predict_in_parts(inputs):
                    tally.add(target[rows], self._target.decode(members), weight[rows])
                    pause()
        if stopper.observe(*tally.scores):
            _copy(averaged, self.state.best)


@contextmanager
def _using(module: torch.nn.Module, weights: Weights) -> Iterator[None]:
    """Lend the module other weights. The state's own tensors are not touched."""
    parameters = dict(module.named_parameters())
    own = {name: parameter.data for name, parameter in parameters.items()}
    try:
        for name, parameter in parameters.items():
            parameter.data = weights[name]
        yield
    finally:
        for name, parameter in parameters.items():
            parameter.data = own[name]


def _copy(source: Weights, destination: Weights) -> None:
    for name, weight in source.items():
        destination[name].copy_(weight)


def _diverged(what: str, step: int) -> QfbenchError:
    return QfbenchError(
        f"the {what} turned NaN or infinite at step {step}. Lower learning_rate, or look for huge "
        "values in the target."
    )
