"""The loss with its gradient, and the steps of QHAdam and Muon, each in one pass.

`training.optimizers` has the same in PyTorch.
"""

import math
from typing import NamedTuple

import numpy as np

from qfbench.kernels import Array
from qfbench.kernels.jit import TaskCounter, inline, kernel, routine, tasks
from qfbench.kernels.product import product
from qfbench.kernels.simd import Vectors, flat, floats, lane_sum, splat, sqrt, vectors

CROSS_ENTROPY, MSE, MAE, HUBER, QUANTILES = range(5)
KINDS = {
    "cross-entropy": CROSS_ENTROPY,
    "mse": MSE,
    "mae": MAE,
    "huber": HUBER,
    "quantiles": QUANTILES,
}
#: Muon: five rounds of this odd polynomial take any singular value from 0.002 to 1 near to 1.
POLYNOMIAL, N_ROUNDS = (3.4445, -4.7750, 2.0315), 5
#: Added to the sum of squares, so that a gradient of zero gives a step of zero.
LEAST_SQUARES = 1e-24
# The square matrices of Muon's working space.
_GRAM, _FACTOR, _SPARE, _WHITENER = 0, 1, 2, 3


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
def _of_quantiles(values: Array, target: float, scale: float, gradient: Array) -> float:
    total = 0.0
    for i in range(len(values)):
        slope = 2 * ((values[i] > target) - (i + 0.5) / len(values)) / len(values)
        gradient[i] = scale * slope
        total += slope * (values[i] - target)
    return total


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
            if kind == QUANTILES:
                loss = _of_quantiles(values, label, scale, out[row, member])
            elif n_outputs > 1:
                loss = _of_classes(values, int(label), scale, out[row, member])
            else:
                loss, slope = _of_one_value(kind, values[0], label)
                out[row, member, 0] = scale * slope
            total += scale * loss
    return total


class UpdateArrays(NamedTuple):
    """One QHAdam step for one array: its two running moments, and the step's coefficients."""

    first: Array  # (size / lanes, lanes)
    second: Array  # (size / lanes, lanes)
    coefficients: Array  # (8,), in the order of `training.optimizers.Coefficients`


@routine
def update_part(weights: Vectors, gradient: Vectors, update: UpdateArrays, start: int) -> None:
    """Step `weights` (n,), whose moments begin at vector `start` of the update's."""
    first, second = vectors(update.first)[start:], vectors(update.second)[start:]
    c = update.coefficients
    beta1, beta2, shrink, epsilon = splat(c[0]), splat(c[1]), splat(c[2]), splat(c[3])
    of_gradient, of_first, of_square, of_second = splat(c[4]), splat(c[5]), splat(c[6]), splat(c[7])
    for i in range(len(weights)):
        now = gradient[i]
        square = now * now
        mean = now + beta1 * (first[i] - now)
        mean_square = square + beta2 * (second[i] - square)
        first[i], second[i] = mean, mean_square
        size = sqrt(of_square * square + of_second * mean_square) + epsilon
        weights[i] = shrink * weights[i] - (of_gradient * now + of_first * mean) / size


@kernel
def update_all(weights: Array, gradient: Array, update: UpdateArrays) -> None:
    """Step `weights` (n, lanes)."""
    update_part(vectors(weights), vectors(gradient), update, 0)


@routine
def _multiply(left: Vectors, right: Vectors, out: Vectors) -> None:
    product(floats(left), right, out, False)


@routine
def _start_whitening(direction: Vectors, space: Array, length: float) -> None:
    """The Gram matrix of `direction` at a norm of 1, and the whitener before any round."""
    space[:] = 0
    gram, squares = floats(vectors(space[_GRAM])), np.float32(LEAST_SQUARES)
    for i in range(len(direction)):
        for j in range(i + 1):
            terms = splat(0)
            for k in range(direction.shape[1]):
                terms += direction[i, k] * direction[j, k]
            gram[i, j] = gram[j, i] = lane_sum(terms)
        squares += gram[i, i]
    for i in range(len(direction)):
        floats(vectors(space[_WHITENER]))[i, i] = length / np.sqrt(squares)
        for j in range(len(direction)):
            gram[i, j] /= squares


@routine
def _whiten(space: Array) -> None:
    """The rounds work on the Gram matrix alone, which is far smaller than the weights."""
    gram, factor = vectors(space[_GRAM]), vectors(space[_FACTOR])
    spare, whitener = vectors(space[_SPARE]), vectors(space[_WHITENER])
    for done in range(1, N_ROUNDS + 1):
        _multiply(gram, gram, factor)
        for i in range(len(gram)):
            for j in range(gram.shape[1]):
                factor[i, j] = POLYNOMIAL[1] * gram[i, j] + POLYNOMIAL[2] * factor[i, j]
                spare[i, j] = whitener[i, j]
            floats(factor)[i, i] += POLYNOMIAL[0]
        _multiply(factor, spare, whitener)
        if done < N_ROUNDS:
            _multiply(factor, gram, spare)
            _multiply(spare, factor, gram)


@kernel
def muon_step(
    counter: TaskCounter, weights: Array, gradient: Array, mean: Array, c: Array, space: Array
) -> None:
    """It overwrites the first three arrays: (matrices, rows, columns / lanes, lanes).

    `c` holds the momentum, shrink and length of a `MuonUpdate`. The shape of `space`,
    (4, strip, strip / lanes, lanes), sets how many rows go together.
    """
    strip = space.shape[1]
    n_strips = -(-weights.shape[1] // strip)
    momentum, shrink = splat(c[0]), splat(c[1])
    for task in tasks(counter, len(weights) * n_strips):
        matrix, first = task // n_strips, task % n_strips * strip
        own = vectors(weights[matrix][first : first + strip])
        direction = vectors(gradient[matrix][first : first + strip])
        values, slopes = flat(own), flat(direction)
        means = flat(vectors(mean[matrix][first : first + strip]))
        for i in range(len(values)):
            now = slopes[i]
            means[i] = now + momentum * (means[i] - now)
            slopes[i] = now + momentum * (means[i] - now)
            values[i] = shrink * values[i]
        _start_whitening(direction, space, -c[2])
        _whiten(space)
        product(floats(vectors(space[_WHITENER])), direction, own, True)
