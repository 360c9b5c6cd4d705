"""Saving all that changes in training, so that a killed run can resume.

The batches are a function of seed and step, so the step is also the random state and the place in
the data.
"""

import logging
import time
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from qfbench.core.errors import InputError
from qfbench.task.stopping import StoppingState
from qfbench.training.schedule import Weights
from qfbench.training.tensor_file import TensorFile, write_tensors

_log = logging.getLogger(__name__)

_CHECKPOINT = "checkpoint.safetensors"
_FEATURES = ".features.safetensors"  # hidden, as it alone makes no run resumable
_UNUSABLE = "The checkpoint cannot be used. Training starts again from step 0."


def save_features(folder: Path | None, arrays: dict[str, NDArray[Any]]) -> None:
    """They never change, so they are written once and not with each checkpoint."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        write_tensors(folder / _FEATURES, {}, arrays)


def resumed_features(folder: Path | None) -> dict[str, NDArray[Any]] | None:
    """Those that the checkpoint was trained on. If they are damaged, it is of no use and goes."""
    if folder is None or not all((folder / name).exists() for name in (_CHECKPOINT, _FEATURES)):
        return None
    try:
        return TensorFile(folder / _FEATURES).arrays()
    except InputError:
        _log.warning(_UNUSABLE)
        (folder / _CHECKPOINT).unlink()
        return None


class Checkpoints:
    """Saves so often that a kill loses at most 10 seconds, or 20 times a save's own duration."""

    _LEAST_SECONDS, _DURATIONS = 8.0, 16

    def __init__(self, folder: Path | None, parts: Callable[[], dict[str, Weights]]) -> None:
        self._path = None if folder is None else folder / _CHECKPOINT
        self._parts = parts
        self._due = time.monotonic() + self._LEAST_SECONDS

    @property
    def _tensors(self) -> Weights:
        parts = self._parts()
        return {f"{part}.{name}": t for part in parts for name, t in parts[part].items()}

    def resume(self) -> StoppingState | None:
        """Fill the tensors from the checkpoint, if there is an intact one of this model."""
        if self._path is None or not self._path.exists():
            return None
        try:
            file = TensorFile(self._path)
            shapes = {name: tensor.shape for name, tensor in self._tensors.items()}
            if {name: file[name].shape for name in file.names} != shapes:
                raise InputError(f"{self._path} belongs to another model.")
        except InputError:
            _log.warning(_UNUSABLE)
            return None
        for name, tensor in self._tensors.items():
            tensor.copy_(file[name])
        return StoppingState(**file.header)

    def is_due(self) -> bool:
        return time.monotonic() >= self._due

    def save(self, progress: StoppingState) -> None:
        if self._path is not None:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            start = time.monotonic()
            write_tensors(self._path, asdict(progress), self._tensors)
            end = time.monotonic()
            self._due = end + max(self._LEAST_SECONDS, self._DURATIONS * (end - start))
