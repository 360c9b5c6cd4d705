"""Running a network over many rows in bounded memory."""

from collections.abc import Iterator

import torch
from torch import Tensor

from qfbench.forest.network import Network
from qfbench.task.table import Floats

# Values in the largest temporary array: the responses when fused, else the leaves' probabilities.
_MOST_VALUES = 1 << 22
_MOST_PLAIN_VALUES = 1 << 24
_LEAST_ROWS, _MOST_ROWS = 96, 2016  # whole tiles of the kernels


def predict_in_parts(network: Network, inputs: Floats) -> Iterator[tuple[slice, Tensor]]:
    """Yield some rows, and the members' outputs (rows, members, outputs) for them."""
    trees = network.first_layer()[0]
    shape = trees.shape
    viewed = trees.n_features * network.pooling.n_groups
    if trees.engine.fused(trees.weights):
        fitting = _MOST_VALUES // max(shape.n_trees * shape.response_dim, viewed)
    else:
        fitting = _MOST_PLAIN_VALUES // max(shape.n_trees * 2**shape.depth, viewed)
    size = min(max(fitting, _LEAST_ROWS), _MOST_ROWS)
    for start in range(0, len(inputs), size):
        rows = slice(start, start + size)
        with torch.no_grad():
            members = network.members(torch.from_numpy(inputs[rows]).to(trees.weights.device))
        yield rows, members
