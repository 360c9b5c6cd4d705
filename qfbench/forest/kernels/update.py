"""QHAdam in one pass over the weights. `qhadam.plain_update` is the same in PyTorch."""

from qfbench.forest.kernels.jit import kernel, routine
from qfbench.forest.kernels.layout import Array, Update
from qfbench.forest.kernels.simd import splat, sqrt
from qfbench.forest.kernels.views import Vectors, vectors


@routine
def update_part(weights: Vectors, gradient: Vectors, update: Update, start: int) -> None:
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
def update_all(weights: Array, gradient: Array, update: Update) -> None:
    """Step `weights` (n, lanes)."""
    update_part(vectors(weights), vectors(gradient), update, 0)
