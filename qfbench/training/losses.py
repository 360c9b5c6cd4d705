"""The losses. Each is taken on every member's output, as in the paper's Eq. 7 and Algorithm 1."""

from collections.abc import Callable

from torch import Tensor
from torch.nn import functional

from qfbench.training.settings import Loss

_OF_ONE_OUTPUT: dict[Loss, Callable[..., Tensor]] = {
    "cross-entropy": functional.binary_cross_entropy_with_logits,
    "mse": functional.mse_loss,
    "mae": functional.l1_loss,
    "huber": functional.huber_loss,  # quadratic up to one standard deviation of the target
}


def mean_loss(kind: Loss, output: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """The mean over rows and members of weight * loss; `output` is (rows, members, outputs)."""
    targets, n_outputs = target[:, None].expand(output.shape[:2]), output.shape[2]
    if n_outputs > 1:
        # Members first, which is how a `Readout` leaves them.
        logits, labels = output.transpose(0, 1).flatten(0, 1), targets.T.flatten().long()
        losses = functional.cross_entropy(logits, labels, reduction="none").view(-1, len(target)).T
    else:
        losses = _OF_ONE_OUTPUT[kind](output[..., 0], targets, reduction="none")
    return (losses * weight[:, None]).mean()
