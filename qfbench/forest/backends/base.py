"""What the forests ask of a back end."""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from qfbench.core.errors import InputError
from qfbench.forest.backends import BACKENDS
from qfbench.forest.settings import Kernel, Precision, TreeSettings
from qfbench.training.devices import find_device, has_bf16
from qfbench.training.optimizers import TrainingBackend

if TYPE_CHECKING:
    from qfbench.forest.layers import PiecewiseLinearEmbedding, TreeStream
    from qfbench.forest.trees import LayerShape, Pooling, Trees

# MERGED base:
# (its docstring heads the file)


class Backend(TrainingBackend, ABC):
    """Computes the modules' outputs, with gradients for their parameters and their inputs.

    It inherits the loss and the optimizers in plain PyTorch, and may replace those as well.
    Its backward pass may apply `Trees.pending_update` in place of returning the weights' gradient.
    """

    name: ClassVar[str]  # its key in `BACKENDS`, and the record's `kernel`
    takes: ClassVar[str]  # what it `accepts`, in words
    #: If so, torch gets one thread in a fit, because its idle ones would spin on the same cores.
    has_own_threads: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool: ...

    @abstractmethod
    def responses(self, trees: Trees, inputs: Tensor) -> Tensor:
        """Eq. 2 to 5: (rows, features) or (views, rows, features) -> (rows, trees, values)."""

    @abstractmethod
    def pool(self, pooling: Pooling, trees: Trees, inputs: Tensor) -> Tensor:
        """The responses, then Eq. 9 and 6: (rows, members, outputs)."""

    @abstractmethod
    def embed(self, embedding: PiecewiseLinearEmbedding, inputs: Tensor, places: Tensor) -> Tensor:
        """Each member's view of the features: (members, rows, width)."""

    def stream(self, stream: TreeStream, views: Tensor) -> Tensor:
        """The layers before the last: (members, rows, width). By default, in plain PyTorch."""
        return stream.in_torch(views)

    @staticmethod
    @abstractmethod
    def activations_per_tree(shape: LayerShape) -> int:
        """The fewest values that a training step holds for one row and one tree."""

    @staticmethod
    @abstractmethod
    def prediction_rows(shape: LayerShape, input_width: int) -> int:
        """How many rows to predict at a time, so that the largest temporary array stays small."""


# MERGED choice:
# The one place where `kernel`, the device and the dtype decide on a back end.


def candidates(kernel: str) -> Iterator[type[Backend]]:
    """The back ends that `kernel` allows, the preferred one first."""
    return (_imported(name) for name in BACKENDS if kernel in ("auto", name))


def _imported(name: str) -> type[Backend]:
    try:
        backend: type[Backend] = pkgutil.resolve_name(BACKENDS[name])
    except ImportError as error:
        raise InputError(
            f"kernel {name!r} cannot be imported ({error}). Install its library, or choose kernel "
            "'torch'."
        ) from error
    return backend


@cache
def choose_backend(
    kernel: str, device_type: str, dtype: torch.dtype = torch.float32
) -> type[Backend]:
    for backend in candidates(kernel):
        if backend.accepts(device_type, dtype):
            return backend
    raise InputError(
        f"kernel {kernel!r} takes {backend.takes} only. Choose kernel 'auto' or 'torch'."
    )


@dataclass(frozen=True)
class ComputeOptions:
    """How a module computes. Without `n_threads`, a back end takes as many as torch has."""

    kernel: Kernel = "auto"
    precision: Precision = "float32"
    n_threads: int | None = None

    def backend(self, tensor: torch.Tensor) -> Backend:
        backend = choose_backend(self.kernel, tensor.device.type, tensor.dtype)
        if tensor.numel() == 0:  # so that no kernel has to handle an empty batch
            backend = choose_backend("torch", tensor.device.type, tensor.dtype)
        return backend(self.n_threads or torch.get_num_threads())


def choose_device(settings: TreeSettings) -> torch.device:
    """The device that `settings` ask for, if it is there and suits their kernel and precision."""
    name = settings.device
    if name != "auto":
        choose_backend(settings.kernel, torch.device(name).type)
    elif not any(backend.accepts("cuda", torch.float32) for backend in candidates(settings.kernel)):
        name = "cpu"
    device = find_device(name)
    choose_backend(settings.kernel, device.type)
    if settings.precision == "bf16" and not has_bf16(device):
        raise InputError(
            f"this {'GPU' if device.type == 'cuda' else 'processor'} has no bfloat16 arithmetic. "
            "Choose precision 'float32'."
        )
    return device
