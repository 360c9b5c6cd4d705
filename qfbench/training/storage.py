"""What training stores: files of tensors for models, and checkpoints for a killed run to resume.

Each is one safetensors file with a JSON header. Reading one runs no code. A file that stands
alone, as an estimator's or a checkpoint does, holds a checksum. The checksum of a run's file is in
the model's folder, with those of the other files.
"""

import errno
import json
import logging
import os
import re
import time
import zlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from qfbench.core import migrations
from qfbench.core.errors import DamagedError, InputError, is_out_of_memory
from qfbench.core.files import replacing
from qfbench.task.stopping import StoppingState
from qfbench.training.schedule import Weights

_log = logging.getLogger(__name__)

_Arrays = Mapping[str, Tensor | NDArray[Any]]

#: The header holds at most 100 MB, so each of its values that is a `bytearray` becomes a tensor.
_OF_THE_HEADER = "extra."
_CHECKPOINT = "checkpoint.safetensors"
FEATURES = ".features.safetensors"  # hidden, as it alone makes no run resumable
_UNUSABLE = "The checkpoint cannot be used. Training starts again from step 0."


def write_tensors(
    path: Path, header: dict[str, Any], tensors: _Arrays, *, stands_alone: bool = True
) -> None:
    header, tensors = dict(header), dict(tensors)
    for name in [name for name, value in header.items() if isinstance(value, bytearray)]:
        tensors[_OF_THE_HEADER + name] = np.frombuffer(header.pop(name), np.uint8)
    on_cpu, storages = {}, set()
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor):
            tensor = torch.from_numpy(np.require(tensor, requirements=["C", "WRITEABLE"]))
        plain = tensor.detach().cpu().contiguous()
        storage = plain.untyped_storage().data_ptr()
        on_cpu[name] = plain.clone() if storage in storages else plain  # tied weights share one
        storages.add(storage)
    metadata = {"format": str(migrations.TORCH_FILE.newest), "header": json.dumps(header)}
    if stands_alone:
        metadata["crc32"] = _checksum(metadata["header"], on_cpu, on_cpu.__getitem__)
    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode  # safetensors would make it the owner's alone
        try:
            save_file(on_cpu, partial, metadata)
        except SafetensorError as error:  # its I/O errors are text
            found = re.search(r"os error (\d+)", str(error))
            number = int(found[1]) if found else errno.EIO
            raise OSError(number, os.strerror(number)) from error
        partial.chmod(mode)


class TensorFile:
    """An intact file. Its tensors are read one by one, so that only one is mapped at a time."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with safe_open(path, "pt") as file:
                metadata, self.names = file.metadata() or {}, sorted(file.keys())
            version = int(metadata["format"])
            if version > migrations.TORCH_FILE.newest:  # say so, before its checksum can fail
                migrations.TORCH_FILE.migrate({}, version, str(path))
            text, expected = metadata["header"], metadata.get("crc32")
            if expected is not None and expected != _checksum(text, self.names, self.__getitem__):
                raise SafetensorError("wrong checksum")
            header = json.loads(text) | {"path": path}  # for the migrations
            header |= {k: bytearray(x.numpy()) for k, x in self.tensors(_OF_THE_HEADER).items()}
            self.header = migrations.TORCH_FILE.migrate(header, version, str(path))
            self.header.pop("path", None)
        except InputError:
            raise
        except FileNotFoundError as error:
            raise InputError(f"{path} does not exist. Check the path.") from error
        except (SafetensorError, OSError, KeyError, ValueError) as error:
            if is_out_of_memory(error) or isinstance(error, PermissionError):
                raise
            raise damaged(path) from error

    def __getitem__(self, name: str) -> Tensor:
        with safe_open(self.path, "pt") as file:
            tensor: Tensor = file.get_tensor(name)
        return tensor

    def tensors(self, prefix: str) -> dict[str, Tensor]:
        """Those whose names begin with `prefix`, by the rest of the name."""
        return {n.removeprefix(prefix): self[n] for n in self.names if n.startswith(prefix)}

    def arrays(self, prefix: str = "") -> dict[str, NDArray[Any]]:
        return {name: tensor.numpy().copy() for name, tensor in self.tensors(prefix).items()}


def damaged(path: Path) -> DamagedError:
    return DamagedError(f"{path} is damaged, or is no saved model. Train and save the model again.")


def _checksum(header: str, names: Iterable[str], tensor_named: Callable[[str], Tensor]) -> str:
    checksum = zlib.crc32(header.encode())
    for name in sorted(names):
        tensor = tensor_named(name)
        checksum = zlib.crc32(f"{name} {tensor.dtype} {list(tensor.shape)}".encode(), checksum)
        if tensor.numel():
            checksum = zlib.crc32(tensor.reshape(-1).view(torch.uint8).numpy().data, checksum)
    return str(checksum)


class Checkpoints:
    """Saves so often that a kill loses at most 10 seconds, or 20 times a save's own duration.

    The batches are a function of seed and step, so the step is also the place in the data.
    """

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


def save_for_resuming(
    folder: Path | None, name: str, header: dict[str, Any], tensors: _Arrays
) -> None:
    """For what the checkpoints build on. It seldom changes, so it is not written with each."""
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        write_tensors(folder / name, header, tensors)


def resumed(folder: Path | None, name: str) -> TensorFile | None:
    """What `save_for_resuming` wrote. If it is damaged, the checkpoints are of no use and go."""
    if folder is None or not ((folder / name).exists() and any(folder.glob("[!.]*"))):
        return None
    try:
        return TensorFile(folder / name)
    except InputError:
        _log.warning(_UNUSABLE)
        for path in list(folder.rglob("[!.]*.safetensors")):
            path.unlink()
        return None
