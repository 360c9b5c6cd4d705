"""The forward and backward pass of a layer of trees: a block at a time, while it is in cache."""

from qfbench.forest.backends.numba.layout import Batch, Gating, Gradients, Layer, Scratch
from qfbench.forest.backends.numba.routing import route, route_back
from qfbench.forest.backends.numba.selection import prepare_block, through_entmax
from qfbench.kernels import Array
from qfbench.kernels.jit import inline, kernel, routine
from qfbench.kernels.product import product, transpose_padded
from qfbench.kernels.qhadam import update_part
from qfbench.kernels.threads import Ticket, claim
from qfbench.kernels.vector_arrays import flat, floats, vectors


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
