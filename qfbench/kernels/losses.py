"""The losses of `training.losses` and their gradients, in one pass."""

import math

import numpy as np

from qfbench.kernels import Array
from qfbench.kernels.jit import inline, kernel

CROSS_ENTROPY, MSE, MAE, HUBER = range(4)
KINDS = {"cross-entropy": CROSS_ENTROPY, "mse": MSE, "mae": MAE, "huber": HUBER}


@inline
def _of_one_value(kind: int, output: float, target: float) -> tuple[float, float]:
    """The loss and its slope."""
    if kind == CROSS_ENTROPY:
        small = math.exp(-abs(output))
        probability = (1.0 if output > 0 else small) / (1.0 + small)
        return max(output, 0.0) - output * target + math.log1p(small), probability - target
    error = output - target
    if kind == MSE:
        return error * error, 2.0 * error
    sign = float(np.sign(error))
    if kind == MAE:
        return abs(error), sign
    return (0.5 * error * error, error) if abs(error) < 1 else (abs(error) - 0.5, sign)


@inline
def _of_classes(logits: Array, label: int, scale: float, gradient: Array) -> float:
    highest, total = logits[0], 0.0
    for logit in logits:
        highest = max(highest, logit)
    for i in range(len(logits)):
        gradient[i] = math.exp(logits[i] - highest)
        total += gradient[i]
    for i in range(len(logits)):
        gradient[i] = scale * (gradient[i] / total - (i == label))
    return math.log(total) + highest - float(logits[label])


@kernel
def loss_and_gradient(kind: int, output: Array, target: Array, weight: Array, out: Array) -> float:
    """The mean over `output` (rows, members, outputs) of each row's weight times its loss."""
    n_rows, n_members, n_outputs = output.shape
    total = 0.0
    for row in range(n_rows):
        scale, label = weight[row] / (n_rows * n_members), target[row]
        for member in range(n_members):
            values = output[row, member]
            if n_outputs > 1:
                loss = _of_classes(values, int(label), scale, out[row, member])
            else:
                loss, slope = _of_one_value(kind, values[0], label)
                out[row, member, 0] = scale * slope
            total += scale * loss
    return total
