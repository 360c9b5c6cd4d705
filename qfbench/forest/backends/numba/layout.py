"""The arrays that the tree kernels work on. All are contiguous and, unless stated, float32."""

from typing import NamedTuple

from qfbench.kernels import Array
from qfbench.kernels.qhadam import UpdateArrays


class Layer(NamedTuple):
    """The parameters of a layer of trees.

    A tree has `2**depth - 1` nodes and as many gates; an oblivious one has a gate for each level.
    """

    weights: Array  # (blocks, width, gates, lanes)
    thresholds: Array  # (blocks, gates, lanes)
    log_temperatures: Array  # (blocks, gates, lanes); no blocks unless `entmax`
    leaves: Array  # (blocks, leaves, outputs, lanes)


class Gradients(NamedTuple):
    """What the backward pass writes: the gradients of a `Layer` and of the inputs."""

    weights: Array  # no blocks if there is an `update`
    thresholds: Array
    log_temperatures: Array
    leaves: Array
    inputs: Array  # (shares, rows, features / lanes, lanes); no shares if it is not wanted
    update: UpdateArrays  # unless it is empty, it steps the weights at once


class Gating(NamedTuple):
    columns: Array  # uint32 (blocks, width): the inputs that a block sees; no blocks if it sees all
    entmax: bool
    oblivious: bool


class Batch(NamedTuple):
    """What the forward pass reads and writes, and the backward pass reads."""

    inputs: Array  # (views, rows, features): each serves an equal run of blocks
    gates: Array  # (blocks, rows, gates, lanes); no blocks when no backward pass will follow
    cuts: Array  # (blocks, gates, lanes): where entmax cut each gate's logits off
    responses: Array  # (blocks, rows, outputs, lanes); going backward, their gradient


class Scratch(NamedTuple):
    """One thread's working space for a block, and for the `tile` rows that it takes at a time."""

    inputs: Array  # (tile, width): the block's own columns
    mixture: Array  # (width, gates, lanes): entmax of the weights, over the temperature
    offsets: Array  # (gates, lanes): minus the threshold, over the temperature
    logits: Array  # (tile, gates, lanes); going backward, their gradient
    reach: Array  # (few rows, nodes + leaves, lanes): the share of a row that arrives there
    by_node: Array  # (5, nodes + leaves, lanes): working space for the walks over one row
    sums: Array  # (2, gates, lanes)
    gradient: Array  # (width, gates, lanes): of the mixture, then of the weights
    transposed: Array  # (gates * lanes, width / lanes, lanes): the mixture
    input_gradient: Array  # (tile, width / lanes, lanes)
