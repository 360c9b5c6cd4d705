"""All that changes in training, and saving it so that a killed run can resume.

The batches are a function of seed and step, so the step is also the random state and the place in
the data.
"""

import logging
import time
from dataclasses import asdict
from pathlib import Path

from torch import Tensor

from qfbench.core.errors import InputError
from qfbench.task.stopping import StoppingState
from qfbench.training.averaging import Weights
from qfbench.training.module import S, TrainableModule
from qfbench.training.optimizer import Optimizer
from qfbench.training.tensor_file import TensorFile, write_tensors

_log = logging.getLogger(__name__)


class TrainingState:
    def __init__(self, module: TrainableModule[S], settings: S) -> None:
        self.progress = StoppingState()
        self.weights: Weights = {name: p.detach() for name, p in module.named_parameters()}
        self.optimizer = Optimizer(module, settings)
        self.average = module.averaging(settings)
        self.average.start(self.weights)
        self.best: Weights = {name: weight.clone() for name, weight in self.weights.items()}

    def averaged(self) -> Weights:
        return self.average.value(self.weights, self.progress.step)

    def save(self, path: Path) -> None:
        write_tensors(path, asdict(self.progress), self._tensors())

    def restore(self, path: Path) -> None:
        """Raises `InputError`, with nothing changed, if the file is damaged or another model's."""
        file, tensors = TensorFile(path), self._tensors()
        if file.names != sorted(tensors) or any(
            file[name].shape != tensor.shape for name, tensor in tensors.items()
        ):
            raise InputError(f"{path} belongs to another model.")
        self.progress = StoppingState(**file.header)
        for name, tensor in tensors.items():
            tensor.copy_(file[name])

    def _tensors(self) -> dict[str, Tensor]:
        parts = {
            "weights": self.weights,
            "moments": self.optimizer.moments,
            "average": self.average.arrays,
            "best": self.best,
        }
        return {f"{part}.{name}": t for part, named in parts.items() for name, t in named.items()}


class Checkpoints:
    """Saves so often that a kill loses at most 10 seconds, or 20 times a save's own duration."""

    _LEAST_SECONDS, _DURATIONS = 8.0, 16

    def __init__(self, state: TrainingState, folder: Path | None) -> None:
        self._state = state
        self._path = None if folder is None else folder / "checkpoint.safetensors"
        self._due = time.monotonic() + self._LEAST_SECONDS

    def resume(self) -> None:
        if self._path is not None and self._path.exists():
            try:
                self._state.restore(self._path)
            except InputError:
                _log.warning("The checkpoint cannot be used. Training starts again from step 0.")

    def save_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.save()

    def save(self) -> None:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            start = time.monotonic()
            self._state.save(self._path)
            end = time.monotonic()
            self._due = end + max(self._LEAST_SECONDS, self._DURATIONS * (end - start))
