"""The arithmetic of a training step: the loss and the optimizers, in PyTorch or in Numba."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from qfbench.kernels import LANES
from qfbench.kernels import losses as loss_kernels
from qfbench.kernels import muon as muon_kernels
from qfbench.kernels.buffers import aligned_zeros
from qfbench.kernels.qhadam import UpdateArrays, update_all
from qfbench.kernels.tensors import as_array, launch
from qfbench.training import losses, muon, qhadam
from qfbench.training.settings import Loss

_MOST_SCALAR_CLASSES = 32  # for more, torch's vectorised softmax is the faster


@dataclass(frozen=True)
class TrainingBackend:
    """In plain PyTorch, on any device. A subclass replaces what it can do faster."""

    n_threads: int = 1

    def backward(
        self, loss: Loss, output: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor | float:
        """Run the backward pass from `losses.mean_loss`, and return that loss."""
        value = losses.mean_loss(loss, output, target, weight)
        value.backward()
        return value.detach()

    def qhadam_step(self, weights: Tensor, gradient: Tensor, update: qhadam.Update) -> None:
        qhadam.apply(weights, gradient, update)

    def muon_step(self, weights: Tensor, gradient: Tensor, update: muon.MuonUpdate) -> None:
        """It may overwrite `gradient`."""
        muon.apply(weights, gradient, update)


class NumbaTrainingBackend(TrainingBackend):
    """Each of the three in one pass, for float32 on the CPU."""

    def backward(
        self, loss: Loss, output: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor | float:
        if output.shape[2] > _MOST_SCALAR_CLASSES:
            return super().backward(loss, output, target, weight)
        gradient = np.empty(output.shape, np.float32)
        arrays = map(as_array, (output, target, weight))
        value: float = loss_kernels.loss_and_gradient(loss_kernels.KINDS[loss], *arrays, gradient)
        # The same as output.backward(gradient), which imports SymPy: 34 MB in each run.
        (output * torch.from_numpy(gradient)).sum().backward()
        return value

    def qhadam_step(self, weights: Tensor, gradient: Tensor, update: qhadam.Update) -> None:
        if weights.numel() % LANES:
            super().qhadam_step(weights, gradient, update)
        else:
            arrays = (t.numpy().reshape(-1, LANES) for t in (weights, gradient.contiguous()))
            update_all(*arrays, update_arrays(update))

    def muon_step(self, weights: Tensor, gradient: Tensor, update: muon.MuonUpdate) -> None:
        arrays = weights.numpy(), gradient.contiguous().numpy(), update.mean.numpy()
        numbers = np.array([update.momentum, update.shrink, update.length], np.float32)
        strip = muon.strip_rows(weights)
        space = 4, strip, math.ceil(strip / LANES), LANES
        launch(
            self.n_threads,
            lambda ticket: muon_kernels.step(ticket, *arrays, numbers, aligned_zeros(*space)),
        )


def update_arrays(update: qhadam.Update) -> UpdateArrays:
    first, second = update.moments.numpy().reshape(2, -1, LANES)
    return UpdateArrays(first, second, np.array(update.coefficients, np.float32))
