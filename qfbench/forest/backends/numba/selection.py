"""From a block's weights to the mixture of features that each gate reads, and back.

Entmax-1.5 of logits z is max(z / 2 - cut, 0) ** 2, with the cut that makes it sum to 1.
"""

from qfbench.forest.backends.numba.activations import exp
from qfbench.forest.backends.numba.layout import Batch, Gating, Gradients, Layer, Scratch
from qfbench.kernels.jit import inline, routine
from qfbench.kernels.simd import Vector, lane_max, maximum, splat, sqrt
from qfbench.kernels.vector_arrays import Vectors, vectors

_MOST_NEWTON_STEPS = 30


@inline
def _excess(logit: Vector, cut: Vector) -> Vector:
    """The square root of an entmax weight."""
    return maximum(0.0, 0.5 * logit - cut)


@routine
def _find_cuts(logits: Vectors, cuts: Vectors, sums: Vectors) -> None:
    """Solve for the cuts (gates,) of `logits` (width, gates), without sorting.

    The norm of the excess is convex and falling in the cut, and nearly straight. So Newton's method
    climbs to where it is 1 in a few steps, from any start at which it is larger.
    """
    width, n_gates = logits.shape
    totals, squares = sums[0], sums[1]
    for gate in range(n_gates):
        cuts[gate] = logits[0, gate]
    for feature in range(width):
        for gate in range(n_gates):
            cuts[gate] = maximum(cuts[gate], logits[feature, gate])
    for gate in range(n_gates):
        cuts[gate] = 0.5 * cuts[gate] - 1.0
    for _ in range(_MOST_NEWTON_STEPS):
        for gate in range(n_gates):
            totals[gate] = squares[gate] = splat(0.0)
        for feature in range(width):
            for gate in range(n_gates):
                excess = _excess(logits[feature, gate], cuts[gate])
                totals[gate] += excess
                squares[gate] += excess * excess
        largest = splat(0.0)
        for gate in range(n_gates):
            norm = sqrt(squares[gate])
            cuts[gate] += (norm - 1.0) * norm / totals[gate]
            largest = maximum(largest, norm)
        if not lane_max(largest) > 1.0001:  # the step just taken has squared that error
            break


@routine
def prepare_block(
    layer: Layer, gating: Gating, batch: Batch, scratch: Scratch, block: int, solve: bool
) -> None:
    """Fill the scratch's offsets and, with entmax, its mixture. `solve` finds the cuts anew."""
    thresholds, offsets = vectors(layer.thresholds[block]), vectors(scratch.offsets)
    if not gating.entmax:
        for gate in range(len(offsets)):
            offsets[gate] = 0.0 - thresholds[gate]
        return
    logits, cuts = vectors(layer.weights[block]), vectors(batch.cuts[block])
    if solve:
        _find_cuts(logits, cuts, vectors(scratch.sums))
    log_temperatures = vectors(layer.log_temperatures[block])
    scales, mixture = vectors(scratch.sums[0]), vectors(scratch.mixture)
    for gate in range(len(offsets)):
        scales[gate] = exp(0.0 - log_temperatures[gate])
        offsets[gate] = 0.0 - thresholds[gate] * scales[gate]
    for feature in range(len(logits)):
        for gate in range(len(offsets)):
            excess = _excess(logits[feature, gate], cuts[gate])
            mixture[feature, gate] = excess * excess * scales[gate]


@routine
def through_entmax(
    layer: Layer, gradients: Gradients, batch: Batch, scratch: Scratch, block: int
) -> None:
    """Carry the gradients of the mixture and of the dividing threshold back to the parameters."""
    logits, cuts = vectors(layer.weights[block]), vectors(batch.cuts[block])
    gradient, offsets = vectors(scratch.gradient), vectors(scratch.offsets)
    totals, means = vectors(scratch.sums[0]), vectors(scratch.sums[1])
    of_thresholds = vectors(gradients.thresholds[block])
    of_temperatures = vectors(gradients.log_temperatures[block])
    width, n_gates = logits.shape

    for gate in range(n_gates):
        totals[gate] = means[gate] = of_temperatures[gate] = splat(0.0)
    for feature in range(width):
        for gate in range(n_gates):
            excess = _excess(logits[feature, gate], cuts[gate])
            weighted = excess * gradient[feature, gate]
            totals[gate] += excess
            means[gate] += weighted
            of_temperatures[gate] += excess * weighted

    scales = totals
    for gate in range(n_gates):
        means[gate] /= totals[gate]
        scales[gate] = exp(0.0 - vectors(layer.log_temperatures[block])[gate])
        # A logit is proportional to 1 / temperature: sum its gradient times itself over the rows.
        of_temperatures[gate] = (
            offsets[gate] * of_thresholds[gate] - scales[gate] * of_temperatures[gate]
        )
        of_thresholds[gate] *= scales[gate]
    for feature in range(width):
        for gate in range(n_gates):
            excess = _excess(logits[feature, gate], cuts[gate])
            centred = gradient[feature, gate] - means[gate]
            gradient[feature, gate] = excess * scales[gate] * centred
