"""Where a forest computes: the device, and the back end that `kernel` and the dtype allow."""

import pkgutil
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import torch

from qfbench.core.errors import InputError
from qfbench.forest.backends import BACKENDS
from qfbench.forest.backends.base import Backend
from qfbench.forest.settings import Kernel, Precision, TreeSettings
from qfbench.kernels.jit import Buffers
from qfbench.training.devices import find_device, has_bf16


@dataclass(frozen=True)
class ComputeOptions:
    """How a module computes. Without `n_threads`, a back end takes as many as torch has."""

    kernel: Kernel = "auto"
    precision: Precision = "float32"
    n_threads: int | None = None

    def backend(self, tensor: torch.Tensor, memory: Buffers) -> Backend:
        backend = choose_backend(self.kernel, tensor.device.type, tensor.dtype)
        if tensor.numel() == 0:  # so that no kernel has to handle an empty batch
            backend = Backend
        return backend(self.n_threads or torch.get_num_threads(), memory)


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


def candidates(kernel: str) -> Iterator[type[Backend]]:
    """The back ends that `kernel` allows, the preferred one first. Each is imported in its turn."""
    for name in BACKENDS if kernel == "auto" else [kernel]:
        try:
            yield pkgutil.resolve_name(BACKENDS[name])
        except ImportError as error:
            raise InputError(
                f"kernel {name!r} cannot be imported ({error}). Install its library, or choose "
                "kernel 'torch'."
            ) from error
