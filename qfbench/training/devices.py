"""Where torch computes: the device and what it can do, and the threads and dtype."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch
from numba.core.codegen import get_host_cpu_features

from qfbench.core.errors import InputError
from qfbench.core.table import Floats

_log = logging.getLogger(__name__)

_LOCK = threading.Lock()
#: The caller's threads and dtype, once for each open `torch_defaults`. Both belong to the process,
#: so a second thread must not take the first one's values for the caller's.
_CALLERS: list[tuple[int, torch.dtype]] = []


def find_device(name: str) -> torch.device:
    """The device of this name, if it is there and works. "auto" is a GPU if one does."""
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() and not why_not_gpu() else "cpu")
    device = torch.device(name)
    if device.type != "cuda":
        return device
    if (device.index or 0) >= torch.cuda.device_count():
        problem = "torch finds no such GPU"
    elif fault := _fault_of(device):
        problem = f"torch cannot compute on it ({fault})"
    else:
        return device
    raise InputError(
        f"device {name!r} was asked for, but {problem}. Choose device 'cpu' or 'auto', or install "
        "a CUDA build of torch that suits the GPU."
    )


@cache
def why_not_gpu() -> str:
    """Empty, unless torch sees a GPU that "auto" must pass over. That is also logged, once."""
    fault = _fault_of(torch.device("cuda")) if torch.cuda.is_available() else ""
    if not fault:
        return ""
    _log.warning(why := f"the CPU is used, as torch cannot compute on the GPU ({fault})")
    return why


def _fault_of(gpu: torch.device) -> str:
    """A build of torch may have no code for a GPU that it sees, or the GPU may be full."""
    try:
        ones = torch.ones(16, 16, device=gpu)
        (ones @ ones).sum().item()
    except (RuntimeError, torch.cuda.DeferredCudaCallError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""


def sent_ahead(array: Floats, device: torch.device) -> torch.Tensor:
    """From pinned memory, the copy queues behind the last step, and the host goes on."""
    tensor = torch.from_numpy(array)
    return tensor if device.type == "cpu" else tensor.pin_memory().to(device, non_blocking=True)


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = get_host_cpu_features().split(",")
    return any(name in features for name in ("+avx512bf16", "+amx-bf16", "+bf16"))


@contextmanager
def torch_defaults(n_threads: int) -> Iterator[None]:
    """Put aside the threads, the dtype and the gradient mode that the caller has set."""
    with _LOCK:
        own = torch.get_num_threads(), torch.get_default_dtype()
        _CALLERS.append(_CALLERS[0] if _CALLERS else own)
        torch.set_num_threads(n_threads)
        torch.set_default_dtype(torch.float32)
    try:
        with torch.inference_mode(False), torch.enable_grad():
            yield
    finally:
        with _LOCK:
            threads, dtype = _CALLERS.pop()
            torch.set_num_threads(threads)
            if not _CALLERS:
                torch.set_default_dtype(dtype)


def callers_threads() -> int:
    with _LOCK:
        return _CALLERS[0][0] if _CALLERS else torch.get_num_threads()
