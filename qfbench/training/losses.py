"""The loss (Eq. 7), taken on each member's output as in Algorithm 1."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from qfbench.forest.kernels import loss as fused
from qfbench.forest.settings import Loss

_KINDS = {
    "cross-entropy": fused.CROSS_ENTROPY,
    "mse": fused.MSE,
    "mae": fused.MAE,
    "huber": fused.HUBER,
}
_OF_ONE_VALUE = {
    "cross-entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,  # quadratic up to one standard deviation of the target
}


def plain_loss(kind: Loss, output: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """The mean over rows and members of weight * loss; `output` is (rows, members, outputs)."""
    targets, n_outputs = target[:, None].expand(output.shape[:2]), output.shape[2]
    if n_outputs > 1:
        losses = functional.cross_entropy(output.transpose(1, 2), targets.long(), reduction="none")
    else:
        losses = _OF_ONE_VALUE[kind](output[..., 0], targets, reduction="none")  # type: ignore[operator]
    return (losses * weight[:, None]).mean()


def fused_loss(kind: Loss, output: Tensor, target: Tensor, weight: Tensor) -> tuple[float, Tensor]:
    """`plain_loss`, and its gradient in the output."""
    arrays = [tensor.detach().contiguous().numpy() for tensor in (output, target, weight)]
    gradient = np.empty_like(arrays[0])
    loss = fused.loss_and_gradient(_KINDS[kind], *arrays, gradient)
    return loss, torch.from_numpy(gradient)
