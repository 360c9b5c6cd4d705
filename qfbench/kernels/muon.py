"""Muon's step. `training.muon` has the same in PyTorch."""

import numpy as np

from qfbench.kernels import Array
from qfbench.kernels.jit import kernel, routine
from qfbench.kernels.product import product
from qfbench.kernels.simd import lane_sum, splat
from qfbench.kernels.threads import Ticket, claim
from qfbench.kernels.vector_arrays import Vectors, flat, floats, vectors

#: Five rounds of this odd polynomial take any singular value from 0.002 to 1 near to 1.
POLYNOMIAL, N_ROUNDS = (3.4445, -4.7750, 2.0315), 5
#: Added to the sum of squares, so that a gradient of zero gives a step of zero.
LEAST_SQUARES = 1e-24
# The square matrices of the working space.
_GRAM, _FACTOR, _SPARE, _WHITENER = 0, 1, 2, 3


@routine
def _multiply(left: Vectors, right: Vectors, out: Vectors) -> None:
    product(floats(left), right, out, False)


@routine
def _begin(direction: Vectors, space: Array, length: float) -> None:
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
def step(
    ticket: Ticket, weights: Array, gradient: Array, mean: Array, c: Array, space: Array
) -> None:
    """The first three are (matrices, rows, columns / lanes, lanes), and all are overwritten.

    `c` holds the momentum, shrink and length of a `MuonUpdate`. The shape of `space`,
    (4, strip, strip / lanes, lanes), sets how many rows go together.
    """
    strip = space.shape[1]
    n_strips = -(-weights.shape[1] // strip)
    momentum, shrink = splat(c[0]), splat(c[1])
    task = claim(ticket)
    while task < len(weights) * n_strips:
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
        _begin(direction, space, -c[2])
        _whiten(space)
        product(floats(vectors(space[_WHITENER])), direction, own, True)
        task = claim(ticket)
