"""The device to train on, and what it can do."""

import torch
from numba.core.codegen import get_host_cpu_features

from qfbench.core.errors import InputError


def find_device(name: str) -> torch.device:
    """The device of this name, if it is there. "auto" is a GPU if there is one."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    device = torch.device(name)
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"device {name!r} was asked for, but torch finds no such GPU. Choose device 'cpu' or "
            "'auto', or install a CUDA build of torch."
        )
    return device


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = get_host_cpu_features().split(",")
    return any(name in features for name in ("+avx512bf16", "+amx-bf16", "+bf16"))
