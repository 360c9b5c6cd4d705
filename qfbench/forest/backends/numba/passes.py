"""The forward and backward pass of a layer of trees: a block at a time, while it is in cache."""

from qfbench.forest.backends.numba.activations import exp
from qfbench.forest.backends.numba.routing import (
    Batch,
    Gating,
    Gradients,
    Layer,
    Scratch,
    route,
    route_back,
)
from qfbench.kernels import Array
from qfbench.kernels.jit import Ticket, claim, inline, kernel, routine
from qfbench.kernels.optimizers import update_part
from qfbench.kernels.product import product, transpose_padded
from qfbench.kernels.simd import (
    Vector,
    Vectors,
    flat,
    floats,
    lane_max,
    maximum,
    splat,
    sqrt,
    vectors,
)

# MERGED selection:
# From a block's weights to the mixture of features that each gate reads, and back.
#
# Entmax-1.5 of logits z is max(z / 2 - cut, 0) ** 2, with the cut that makes it sum to 1.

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


# MERGED passes:
# (its docstring heads the file)


@inline
def view_of(layer: Layer, batch: Batch, block: int) -> int:
    """Which of `batch.inputs` a block reads."""
    return block * len(batch.inputs) // len(layer.weights)


@inline
def blocks_of(share: int, n_shares: int, n_views: int, n_blocks: int) -> tuple[int, int, int]:
    """The range of blocks that a share sums. With several views, a share is one view's."""
    if n_views == 1:
        return share, n_blocks, n_shares
    return share * n_blocks // n_shares, (share + 1) * n_blocks // n_shares, 1


@routine
def _gather(gating: Gating, inputs: Array, scratch: Scratch, block: int) -> bool:
    """Copy the block's own columns of a tile's inputs to the scratch. False if it sees them all."""
    if len(gating.columns) == 0:
        return False
    columns = gating.columns[block]
    for row in range(len(inputs)):
        for i in range(len(columns)):
            scratch.inputs[row, i] = inputs[row, columns[i]]
    return True


@kernel
def forward(ticket: Ticket, layer: Layer, gating: Gating, batch: Batch, scratch: Scratch) -> None:
    n_rows, tile = batch.inputs.shape[1], len(scratch.logits)
    block = claim(ticket)
    while block < len(layer.weights):
        prepare_block(layer, gating, batch, scratch, block, True)
        mixture = vectors(scratch.mixture if gating.entmax else layer.weights[block])
        for start in range(0, n_rows, tile):
            end = min(start + tile, n_rows)
            inputs = batch.inputs[view_of(layer, batch, block)][start:end]
            if _gather(gating, inputs, scratch, block):
                inputs = scratch.inputs[: end - start]
            product(inputs, mixture, vectors(scratch.logits)[: end - start], False)
            route(layer, gating, batch, scratch, block, start, end)
        block = claim(ticket)


@routine
def _add_input_gradient(gating: Gating, scratch: Scratch, block: int, total: Array) -> None:
    """Add the block's part to a tile's `total` (rows, features / lanes, lanes)."""
    of_logits = floats(vectors(scratch.logits)[: len(total)])
    if len(gating.columns) == 0:
        product(of_logits, vectors(scratch.transposed), vectors(total), True)
        return
    own = vectors(scratch.input_gradient)[: len(total)]
    product(of_logits, vectors(scratch.transposed), own, False)
    source, target, columns = floats(own), floats(vectors(total)), gating.columns[block]
    for row in range(len(total)):
        for i in range(len(columns)):
            target[row, columns[i]] += source[row, i]


@routine
def finish_block(
    layer: Layer, gradients: Gradients, gating: Gating, batch: Batch, scratch: Scratch, block: int
) -> None:
    """Hand the gradient of the block's weights over or, if there is an update, spend it at once."""
    if gating.entmax:
        through_entmax(layer, gradients, batch, scratch, block)
    gradient, update = flat(vectors(scratch.gradient)), gradients.update
    if len(update.first):
        update_part(flat(vectors(layer.weights[block])), gradient, update, block * len(gradient))
    else:
        kept = flat(vectors(gradients.weights[block]))
        for i in range(len(kept)):
            kept[i] = gradient[i]


@kernel
def backward(
    ticket: Ticket, layer: Layer, out: Gradients, gating: Gating, batch: Batch, scratch: Scratch
) -> None:
    """A share of the inputs' gradient sums fixed blocks, whichever thread takes it."""
    of_inputs = out.inputs
    n_rows, tile, n_blocks = batch.inputs.shape[1], len(scratch.logits), len(layer.weights)
    n_shares = len(of_inputs) if len(of_inputs) else n_blocks
    share = claim(ticket)
    while share < n_shares:
        if len(of_inputs):
            of_inputs[share][:] = 0
        first, end_block, stride = blocks_of(share, n_shares, len(batch.inputs), n_blocks)
        for block in range(first, end_block, stride):
            prepare_block(layer, gating, batch, scratch, block, False)
            if len(of_inputs):
                mixture = scratch.mixture if gating.entmax else layer.weights[block]
                transpose_padded(mixture, scratch.transposed)
            for start in range(0, n_rows, tile):
                end = min(start + tile, n_rows)
                route_back(layer, out, gating, batch, scratch, block, start, end)
                inputs = batch.inputs[view_of(layer, batch, block)][start:end]
                if _gather(gating, inputs, scratch, block):
                    inputs = scratch.inputs[: end - start]
                of_logits = vectors(scratch.logits)[: end - start]
                product(inputs.T, of_logits, vectors(scratch.gradient), start > 0)
                if len(of_inputs):
                    _add_input_gradient(gating, scratch, block, of_inputs[share][start:end])
            finish_block(layer, out, gating, batch, scratch, block)
        share = claim(ticket)
