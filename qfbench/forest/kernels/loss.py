"""The losses of `losses.plain_loss` and their gradients, in one pass."""

import math

import numpy as np

from qfbench.forest.kernels.jit import inline, kernel
from qfbench.forest.kernels.layout import Array

CROSS_ENTROPY, MSE, MAE, HUBER = range(4)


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
    sign = 1.0 * (error > 0) - 1.0 * (error < 0)
    if kind == MAE:
        return abs(error), sign
    return (0.5 * error * error, error) if abs(error) < 1 else (abs(error) - 0.5, sign)


@inline
def _of_classes(
    logits: Array, label: int, floors: Array, rest: float, scale: float, gradient: Array
) -> float:
    highest, total, wanted = logits[0], 0.0, rest * logits[label]
    for logit in logits:
        highest = max(highest, logit)
    for i in range(len(logits)):
        gradient[i] = math.exp(logits[i] - highest)
        total += gradient[i]
        wanted += floors[i] * logits[i]
    for i in range(len(logits)):
        gradient[i] = scale * (gradient[i] / total - rest * (i == label) - floors[i])
    return math.log(total) + highest - wanted


@kernel
def loss_and_gradient(
    kind: int, output: Array, target: Array, weight: Array, floors: Array, rest: float, out: Array
) -> float:
    """The mean over `output` (rows, groups, outputs) of each row's weight times its loss."""
    n_rows, n_groups, n_outputs = output.shape
    total = 0.0
    for row in range(n_rows):
        scale, label = weight[row] / (n_rows * n_groups), target[row]
        for group in range(n_groups):
            values = output[row, group]
            if n_outputs > 1:
                loss = _of_classes(values, int(label), floors, rest, scale, out[row, group])
            else:
                loss, slope = _of_one_value(kind, values[0], np.float32(label * rest + floors[1]))
                out[row, group, 0] = scale * slope
            total += scale * loss
    return total
