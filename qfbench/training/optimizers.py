"""The arithmetic of a training step: the loss and two optimizers, in PyTorch and in Numba.

QHAdam is quasi-hyperbolic Adam (Ma and Yarats, arXiv:1810.06801), of which Adam is a special case.

Adam scales each weight alone, so it is slow to learn what sets two similar inputs apart. Muon
(Jordan and others, 2024) makes a whole matrix's step nearly orthogonal, so that it has the same
length along every mix of the inputs. For Muon a parameter is a stack of matrices with a row for
each input: (matrices, rows, ...), where the remaining axes make up the columns.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qfbench.kernels import LANES
from qfbench.kernels import optimizers as kernels
from qfbench.kernels.jit import aligned_zeros
from qfbench.kernels.optimizers import LEAST_SQUARES, N_ROUNDS, POLYNOMIAL, UpdateArrays, update_all
from qfbench.kernels.tensors import as_array, launch
from qfbench.training.settings import Loss

# Muon's cost for each weight grows with the number of rows taken together.
_MOST_ROWS = 32
_TYPICAL_STEP = 0.3  # of one weight under Muon, in learning rates: about that of QHAdam
_EPSILON = 1e-8
# (nus, betas). A step follows nu parts of a running mean, and 1 - nu parts of the latest gradient.
_VARIANTS = {"qhadam": ((0.7, 1.0), (0.95, 0.998)), "adam": ((1.0, 1.0), (0.9, 0.999))}
_MOST_SCALAR_CLASSES = 32  # for more, torch's vectorised softmax is the faster

_OF_ONE_OUTPUT: dict[Loss, Callable[..., Tensor]] = {
    "cross-entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,  # quadratic up to one standard deviation of the target
}


def mean_loss(kind: Loss, output: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """The mean of weight * loss over (rows, members, outputs), as in the paper's Eq. 7."""
    targets, n_outputs = target[:, None].expand(output.shape[:2]), output.shape[2]
    if kind == "quantiles":  # twice the pinball loss, which for the median is the absolute error
        levels = (torch.arange(n_outputs, device=output.device) + 0.5) / n_outputs
        errors = targets[..., None] - output
        losses = 2 * torch.maximum(levels * errors, (levels - 1) * errors).mean(2)
    elif n_outputs > 1:
        # Members first, which is how a `Readout` leaves them.
        logits, labels = output.transpose(0, 1).flatten(0, 1), targets.T.flatten().long()
        losses = functional.cross_entropy(logits, labels, reduction="none").view(-1, len(target)).T
    else:
        losses = _OF_ONE_OUTPUT[kind](output[..., 0], targets, reduction="none")
    return (losses * weight[:, None]).mean()


class MuonUpdate(NamedTuple):
    mean: Tensor  # the running mean of the gradient
    shrink: float
    length: float  # each singular value of the step is near this
    momentum: float = 0.95  # Nesterov's


def muon_update_for(mean: Tensor, rate: float, decay: float) -> MuonUpdate:
    longer_side = max(_strip_rows(mean), mean[0, 0].numel())
    return MuonUpdate(mean, 1 - rate * decay, rate * _TYPICAL_STEP * math.sqrt(longer_side))


def _strip_rows(weights: Tensor) -> int:
    """How many neighbouring rows are taken together."""
    n_rows = weights.shape[1]
    return math.ceil(n_rows / math.ceil(n_rows / _MOST_ROWS))


class Coefficients(NamedTuple):
    """One step, with the rate and the correction for the moments' zero start multiplied in."""

    beta1: float
    beta2: float
    shrink: float
    epsilon: float
    of_gradient: float
    of_first: float
    of_square: float
    of_second: float


class Update(NamedTuple):
    moments: Tensor  # (2, ...): the running means of the gradient and of its square
    coefficients: Coefficients


def qhadam_update_for(
    moments: Tensor, variant: str, step: int, rate: float, decay: float
) -> Update:
    """For step number `step`, from 1. The decay is decoupled, as in AdamW."""
    (nu1, nu2), (beta1, beta2) = _VARIANTS[variant]
    of_first, of_second = rate * nu1 / (1 - beta1**step), nu2 / (1 - beta2**step)
    shares = rate * (1 - nu1), of_first, 1 - nu2, of_second
    return Update(moments, Coefficients(beta1, beta2, 1 - rate * decay, _EPSILON, *shares))


@dataclass(frozen=True)
class TrainingBackend:
    """In plain PyTorch, on any device. A subclass replaces what it can do faster."""

    n_threads: int = 1

    def backward(
        self, loss: Loss, output: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor | float:
        """Run the backward pass from `mean_loss`, and return that loss."""
        value = mean_loss(loss, output, target, weight)
        value.backward()
        return value.detach()

    def qhadam_step(self, weights: Tensor, gradient: Tensor, update: Update) -> None:
        (first, second), c = update
        square = gradient.square()
        first.lerp_(gradient, 1 - c.beta1)
        second.lerp_(square, 1 - c.beta2)
        size = (c.of_square * square + c.of_second * second).sqrt_().add_(c.epsilon)
        weights.mul_(c.shrink).sub_((c.of_gradient * gradient + c.of_first * first) / size)

    def muon_step(self, weights: Tensor, gradient: Tensor, update: MuonUpdate) -> None:
        """It may overwrite `gradient`."""
        a, b, c = POLYNOMIAL
        direction = gradient.lerp(update.mean.lerp_(gradient, 1 - update.momentum), update.momentum)
        strip, matrices = _strip_rows(weights), direction.flatten(2)
        for own, x in zip(weights.split(strip, 1), matrices.split(strip, 1), strict=True):
            x = x / (x.square().sum((1, 2), keepdim=True) + LEAST_SQUARES).sqrt()
            for _ in range(N_ROUNDS):
                gram = x @ x.mT
                x = a * x + torch.baddbmm(gram, gram, gram, beta=b, alpha=c) @ x
            own.mul_(update.shrink).sub_(x.view_as(own), alpha=update.length)


class NumbaTrainingBackend(TrainingBackend):
    """Each of the three in one pass, for float32 on the CPU."""

    def backward(
        self, loss: Loss, output: Tensor, target: Tensor, weight: Tensor
    ) -> Tensor | float:
        if output.shape[2] > _MOST_SCALAR_CLASSES:
            return super().backward(loss, output, target, weight)
        gradient = np.empty(output.shape, np.float32)
        arrays = map(as_array, (output, target, weight))
        value: float = kernels.loss_and_gradient(kernels.KINDS[loss], *arrays, gradient)
        # The same as output.backward(gradient), which imports SymPy: 34 MB in each run.
        (output * torch.from_numpy(gradient)).sum().backward()
        return value

    def qhadam_step(self, weights: Tensor, gradient: Tensor, update: Update) -> None:
        if weights.numel() % LANES:
            super().qhadam_step(weights, gradient, update)
        else:
            arrays = (t.numpy().reshape(-1, LANES) for t in (weights, gradient.contiguous()))
            update_all(*arrays, update_arrays(update))

    def muon_step(self, weights: Tensor, gradient: Tensor, update: MuonUpdate) -> None:
        arrays = weights.numpy(), gradient.contiguous().numpy(), update.mean.numpy()
        numbers = np.array([update.momentum, update.shrink, update.length], np.float32)
        strip = _strip_rows(weights)
        space = 4, strip, math.ceil(strip / LANES), LANES
        launch(
            self.n_threads,
            lambda counter: kernels.muon_step(counter, *arrays, numbers, aligned_zeros(*space)),
        )


def update_arrays(update: Update) -> UpdateArrays:
    first, second = update.moments.numpy().reshape(2, -1, LANES)
    return UpdateArrays(first, second, np.array(update.coefficients, np.float32))
