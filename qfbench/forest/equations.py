"""The paper's equations (arXiv:2010.02921) in plain PyTorch.

The plain back end is made of these lines, and every other back end is tested against it. An
ONNX file is too, and is fastest when the rows are the last axis of whatever is large.
"""

import torch
from torch import Tensor

_NEWTON_STEPS = 12
#: Added to a mean square before its root is taken, so that a row of zeros can be normalised.
LEAST_MEAN_SQUARE = 1e-5


def entmax15(logits: Tensor, dim: int) -> Tensor:
    """Sparse weights that sum to 1: max(logit / 2 - cut, 0) ** 2 (Peters et al., 2019)."""
    half = logits / 2
    with torch.no_grad():
        cut = half.amax(dim, keepdim=True) - 1
        for _ in range(_NEWTON_STEPS):
            excess = (half - cut).relu()
            norm = excess.square().sum(dim, keepdim=True).sqrt()
            cut += (norm - 1) * norm / excess.sum(dim, keepdim=True)
    # One more step from the root moves nothing, and gives the cut its gradient.
    excess = (half - cut).relu()
    slope = 2 * excess.detach().sum(dim, keepdim=True)
    return (half - cut - (excess.square().sum(dim, keepdim=True) - 1) / slope).relu().square()


def entmoid15(logits: Tensor) -> Tensor:
    """Entmax-1.5 of (logit, 0): NODE's gate."""
    clamped = logits.clamp(-2, 2)
    return 0.5 + clamped * (8 - clamped * clamped).sqrt() / 8


def gate_logits(
    inputs: Tensor, mixtures: Tensor, thresholds: Tensor, log_temperatures: Tensor | None = None
) -> Tensor:
    """Ax - b (Eq. 2), over any temperature: (..., rows, features) -> (..., gates, rows).

    A is (..., gates, features). It takes -b as one more column, for which x gets a 1.
    """
    matrix = torch.cat([mixtures, -thresholds[..., None]], -1)
    if log_temperatures is not None:
        matrix = matrix * torch.exp(-log_temperatures[..., None])
    return matrix @ torch.cat([inputs, torch.ones_like(inputs[..., :1])], -1).mT


def leaf_probabilities(gates: Tensor, depth: int, oblivious: bool = False, dim: int = -1) -> Tensor:
    """Multiply the gates along each path (Eq. 3): (rows, trees, gates) -> (rows, trees, leaves).

    Gates are numbered breadth first. In an oblivious tree, all nodes at one depth share a gate.
    `dim` is the axis of the gates, counted from the end.
    """
    reach = gates.new_ones(())
    for level in gates.split([1 if oblivious else 2**d for d in range(depth)], dim):
        left = reach * level
        reach = torch.stack([left, reach - left], dim).flatten(dim - 1, dim)
    return reach


def responses(probabilities: Tensor, leaves: Tensor) -> Tensor:
    """Weigh the leaves' vectors (Eq. 4, 5): (trees, leaves, values) -> (rows, trees, values)."""
    return (leaves.mT @ probabilities.movedim(0, 2)).movedim(2, 0)


def attention_weights(responses: Tensor, narrowing: Tensor, widening: Tensor, kind: str) -> Tensor:
    """Squeeze and excite (Eq. 9): (rows, trees, values) -> (rows, trees).

    The weights are scaled to average 1. A plain softmax under the mean of Eq. 6 would shrink the
    output by the number of trees.
    """
    scores = torch.relu(responses.mean(-1) @ narrowing) @ widening
    return 2 * scores.sigmoid() if kind == "sigmoid" else scores.shape[1] * scores.softmax(1)


def pooled(responses: Tensor, weights: Tensor | None, n_members: int) -> Tensor:
    """The mean of the weighted responses (Eq. 6), for each member: (rows, members, values)."""
    weighted = responses if weights is None else responses * weights[..., None]
    return weighted.movedim(0, 2).unflatten(0, (n_members, -1)).mean(1).movedim(2, 0)


def normalised(values: Tensor) -> Tensor:
    """Each row over its root mean square (Zhang and Sennrich, 2019). The paper has no such step."""
    return values * ((values * values).mean(-1, keepdim=True) + LEAST_MEAN_SQUARE).rsqrt()
