"""Refusing, before any work, a forest that cannot be trained here."""

import math

import torch

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_memory_bytes
from qfbench.forest.embedding import N_BINS, view_width
from qfbench.forest.kernels import LANES
from qfbench.forest.node import layer_shapes
from qfbench.forest.settings import (
    ForestPlusSettings,
    ForestSettings,
    NodeSettings,
    Settings,
    checked_response_dim,
)
from qfbench.forest.target import count_outputs
from qfbench.forest.trees import Shape, subset_width
from qfbench.task.table import Schema

_MOST_DEPTH = 30  # far past any machine's memory; it keeps the estimate a small number


def choose_device(settings: Settings) -> torch.device:
    """The device that `settings` ask for, if it is there and can do what they ask."""
    on_gpu = torch.cuda.is_available() and settings.kernel != "numba"
    device = torch.device(settings.device.replace("auto", "cuda" if on_gpu else "cpu"))
    if device.type == "cuda":
        if settings.kernel == "numba":
            raise InputError(
                "kernel 'numba' runs on the CPU only. Choose kernel 'auto' or 'torch'."
            )
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(
                f"device {settings.device!r} was asked for, but torch finds no such GPU. Choose "
                "device 'cpu' or 'auto', or install a CUDA build of torch."
            )
    if settings.precision == "bf16" and not has_bf16(device):
        raise InputError(
            f"this {'GPU' if device.type == 'cuda' else 'processor'} has no bfloat16 arithmetic. "
            "Choose precision 'float32'."
        )
    return device


def has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    from numba.core.codegen import get_host_cpu_features

    features = get_host_cpu_features().split(",")
    return any(name in features for name in ("+avx512bf16", "+amx-bf16", "+bf16"))


def check_task(settings: Settings, schema: Schema) -> None:
    regression = schema.task == "regression"
    if settings.loss is not None and (settings.loss == "cross-entropy") == regression:
        cure = "mse, mae or huber" if regression else "cross-entropy"
        raise InputError(f"loss {settings.loss!r} does not suit a {schema.task} task. Use {cure}.")
    _shapes(settings, schema)


def check_memory(settings: Settings, schema: Schema, n_rows: int) -> None:
    needed, there = least_bytes(settings, schema, n_rows), usable_memory_bytes()
    if needed > there:
        raise InputError(
            f"{settings.n_trees:,} trees of depth {settings.depth} need at least "
            f"{needed / 2**30:,.1f} GB of memory, and this machine has {there / 2**30:,.1f} GB. "
            "Lower n_trees, depth or batch_size."
        )


def least_bytes(settings: Settings, schema: Schema, n_rows: int) -> int:
    """The main memory that weights, moments, best weights and one batch's activations take.

    It counts a column for each feature. A GPU holds all but the first copy of the weights.
    """
    width = max(1, len(schema.numeric) + len(schema.categorical))
    batch = min(settings.batch_size, n_rows or settings.batch_size)
    n_weights = n_activations = 0
    if isinstance(settings, ForestSettings):
        width = subset_width(width, settings.feature_fraction)
        if settings.attention != "none":
            n_weights += 2 * settings.n_trees * (settings.n_trees // settings.reduction)
    if isinstance(settings, ForestPlusSettings):
        n_curves = settings.n_curves(len(schema.numeric))
        width = view_width(width, len(schema.numeric), n_curves)
        n_weights += settings.n_members * n_curves * len(schema.numeric) * N_BINS
        n_activations += 2 * settings.n_members * batch * width
    for shape in _shapes(settings, schema):
        n_trees, n_leaves = shape.n_blocks * LANES, 2**shape.depth
        n_weights += n_trees * (shape.n_gates * (width + 1) + n_leaves * shape.response_dim)
        per_tree = shape.n_gates + (3 * n_leaves if settings.kernel == "torch" else 0)
        n_activations += n_trees * batch * (per_tree + 2 * shape.response_dim)
        width += shape.n_trees * shape.response_dim
    if choose_device(settings).type == "cuda":
        return 4 * n_weights
    n_copies = 4 + (settings.snapshots if isinstance(settings, NodeSettings) else 0)
    return 4 * (n_copies * n_weights + n_activations)


def _shapes(settings: Settings, schema: Schema) -> list[Shape]:
    if settings.depth > _MOST_DEPTH:
        digits = math.floor(settings.depth * math.log10(2))
        raise InputError(
            f"a tree of depth {settings.depth} has over 1e{digits} leaves, more than any memory "
            "holds. Lower depth."
        )
    n_outputs = count_outputs(schema)
    if isinstance(settings, NodeSettings):
        return layer_shapes(settings, n_outputs)
    response_dim = getattr(settings, "response_dim", None) or n_outputs
    return [Shape(settings.n_trees, settings.depth, checked_response_dim(response_dim, n_outputs))]
