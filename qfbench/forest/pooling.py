"""From the trees' responses to the forest's output: tree attention, and the mean."""

import torch
from torch import Tensor, nn

from qfbench.forest import equations
from qfbench.forest.trees import Rng, Trees
from qfbench.kernels.buffers import Buffers


class TreeAttention(nn.Module):
    """The tree attention block (Eq. 9): responses (rows, trees, values) -> weights (rows, trees).

    `matrices[0]` is W1 and `matrices[1]` the transpose of W2, both (trees, trees / reduction).
    """

    def __init__(
        self, n_trees: int, reduction: int = 16, kind: str = "sigmoid", generator: Rng = None
    ) -> None:
        super().__init__()
        if kind not in ("sigmoid", "softmax"):
            raise ValueError(f"kind must be 'sigmoid' or 'softmax', not {kind!r}")
        self.kind = kind
        n_hidden = max(1, n_trees // reduction)
        matrices = torch.empty(2, n_trees, n_hidden).uniform_(-1, 1, generator=generator)
        fan_in = torch.tensor([n_trees, n_hidden]).view(2, 1, 1)
        self.matrices = nn.Parameter(matrices / fan_in.sqrt())

    def forward(self, responses: Tensor) -> Tensor:
        narrowing, widening = self.matrices[0], self.matrices[1].T
        return equations.attention_weights(responses, narrowing, widening, self.kind)


class Pooling(nn.Module):
    """Runs a layer of trees and takes their mean, for each member over an equal run of blocks.

    The first `n_outputs` values of a response are outputs; any others only inform the attention.
    """

    def __init__(
        self, n_outputs: int, attention: TreeAttention | None = None, n_members: int = 1
    ) -> None:
        super().__init__()
        self.n_outputs, self.attention, self.n_members = n_outputs, attention, n_members
        self.memory = Buffers()

    def forward(self, trees: Trees, inputs: Tensor) -> Tensor:
        """(rows, features) -> (rows, members, outputs)."""
        return trees.options.backend(inputs).pool(self, trees, inputs)

    def of_responses(self, responses: Tensor) -> Tensor:
        """The same from responses (rows, trees, values), in plain PyTorch."""
        weights = responses.new_ones(1, 1) if self.attention is None else self.attention(responses)
        return equations.pooled(responses[..., : self.n_outputs], weights, self.n_members)
