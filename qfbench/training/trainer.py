"""The training loop (Algorithm 1), with validation, early stopping and checkpoints."""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.forest.network import Network
from qfbench.forest.settings import Settings
from qfbench.forest.target import Target
from qfbench.task.stopping import StoppingState
from qfbench.training.averaging import Weights
from qfbench.training.batches import Batches, Examples, PreparedChunks
from qfbench.training.losses import fused_loss, plain_loss
from qfbench.training.prediction import predict_in_parts
from qfbench.training.state import Checkpoints, TrainingState


class Trainer:
    def __init__(self, network: Network, settings: Settings, target: Target) -> None:
        self.state = TrainingState(network, settings)
        self._network, self._settings, self._target = network, settings, target
        self._loss = settings.loss_for(target.schema.task)
        trees = network.first_layer()[0]
        self._device, self._fused = trees.weights.device, trees.engine.fused(trees.weights)

    def step(self, batch: Examples) -> None:
        """One step of the optimizer."""
        state, step = self.state, self.state.progress.step + 1
        inputs, target, weight = (torch.from_numpy(array).to(self._device) for array in batch)
        state.optimizer.begin(step)
        output = self._network.members(inputs)
        if self._fused:
            loss, gradient = fused_loss(self._loss, output, target, weight)
            # The same as output.backward(gradient), which imports SymPy: 34 MB in each run.
            (output * gradient).sum().backward()
        else:
            plain = plain_loss(self._loss, output, target, weight)
            plain.backward()
            loss = plain.item()
        state.optimizer.finish()
        if not math.isfinite(loss):
            raise _diverged("loss", step)
        state.average.observe(state.weights, step)
        state.progress.step = step

    def run(
        self, batches: Batches, valid: PreparedChunks | None, monitor: Monitor
    ) -> StoppingState:
        """Train, and leave the network at its best weights or, without `valid`, at its last."""
        state = self.state
        checkpoints = Checkpoints(state, monitor.checkpoint_folder)
        checkpoints.resume()
        progress = state.progress

        def between_pieces_of_work() -> None:
            if monitor.interrupted():
                checkpoints.save()
                raise Interrupted
            checkpoints.save_if_due()

        while True:
            # A checkpoint may fall inside a validation, so a resumed run does that one again.
            ending = progress.step >= self._settings.max_steps or monitor.out_of_time()
            if progress.step and (ending or progress.step % self._settings.validate_every == 0):
                if valid is not None:
                    self._validate(valid, monitor, between_pieces_of_work)
                if ending or progress.step >= self._last_step(valid is not None):
                    break
            between_pieces_of_work()
            self.step(batches[progress.step])

        if valid is None:
            progress.best_step = progress.step
        _copy(state.averaged() if valid is None else state.best, state.weights)
        if not all(math.isfinite(weight.sum()) for weight in state.weights.values()):
            raise _diverged("weights", progress.step)
        return progress

    def _last_step(self, validating: bool) -> int:
        patience = self._settings.patience if validating else None
        return self.state.progress.last_step(self._settings.max_steps, patience)

    def _validate(self, valid: PreparedChunks, monitor: Monitor, pause: Callable[[], None]) -> None:
        progress, averaged = self.state.progress, self.state.averaged()
        totals = np.zeros(3)
        with _using(self._network, averaged):
            for inputs, target, weight in valid:
                for rows, members in predict_in_parts(self._network, inputs):
                    totals += self._sums(self._target.decode(members), target[rows], weight[rows])
                    pause()
        score, loss = (totals[:2] / totals[2]).tolist()
        if not math.isfinite(score + loss):
            raise _diverged("validation loss", progress.step)
        if progress.note(score, loss):
            _copy(averaged, self.state.best)
        end = self._last_step(validating=True)
        monitor.report(progress.step, score, most_steps=end, best_step=progress.best_step)

    def _sums(self, predicted: np.ndarray, target: np.ndarray, weight: np.ndarray) -> list[float]:
        """The weighted sums of the metric, of any log loss, and of 1."""
        if predicted.ndim == 1:
            scores, losses = np.square(predicted - self._target.scale.undo(target)), 0
        else:
            labels = target.astype(np.intp)
            scores = predicted.argmax(1) != labels
            losses = -np.log(predicted[np.arange(len(labels)), labels].clip(1e-15))
        return [(weight * term).sum(dtype=np.float64) for term in (scores, losses, 1)]


@contextmanager
def _using(network: Network, weights: Weights) -> Iterator[None]:
    """Lend the network other weights. The state's own tensors are not touched."""
    parameters = dict(network.named_parameters())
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
