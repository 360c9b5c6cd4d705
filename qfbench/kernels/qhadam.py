"""QHAdam in one pass over the weights. `training.qhadam` has the same in PyTorch."""

from typing import NamedTuple

from qfbench.kernels import Array
from qfbench.kernels.jit import kernel, routine
from qfbench.kernels.simd import splat, sqrt
from qfbench.kernels.vector_arrays import Vectors, vectors


class UpdateArrays(NamedTuple):
    """One optimizer step for one array: its two running moments, and the step's coefficients."""

    first: Array  # (size / lanes, lanes)
    second: Array  # (size / lanes, lanes)
    coefficients: Array  # (8,), in the order of `training.qhadam.Coefficients`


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
