"""From the trees' responses to the forest's output: tree attention, and the mean."""

import torch
from torch import Tensor, nn

from qfbench.forest import equations
from qfbench.forest.kernels import LANES
from qfbench.forest.kernels.buffers import Buffers
from qfbench.forest.kernels.pooling_function import Plan, PoolingFunction
from qfbench.forest.trees import Trees


class TreeAttention(nn.Module):
    """The tree attention block (Eq. 9): responses (rows, trees, values) -> weights (rows, trees).

    `matrices[0]` is W1 and `matrices[1]` the transpose of W2, both (trees, trees / reduction).
    """

    def __init__(
        self,
        n_trees: int,
        reduction: int = 16,
        kind: str = "sigmoid",
        generator: torch.Generator | None = None,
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
    """Runs a layer of trees and takes their mean, in `n_groups` equal groups of whole blocks.

    The first `n_outputs` values of a response are outputs; any others only inform the attention.
    """

    def __init__(
        self, n_outputs: int, attention: TreeAttention | None = None, n_groups: int = 1
    ) -> None:
        super().__init__()
        self.n_outputs, self.attention, self.n_groups = n_outputs, attention, n_groups
        self.memory = Buffers()

    def forward(self, trees: Trees, inputs: Tensor) -> Tensor:
        """(rows, features) -> (rows, groups, outputs)."""
        if trees.engine.fused(inputs):
            return self.of_blocks(trees, trees.blocked(inputs))
        return self.of_trees(trees(inputs))

    def of_trees(self, responses: Tensor) -> Tensor:
        """The plain path, from responses (rows, trees, values)."""
        weights = responses.new_ones(1, 1) if self.attention is None else self.attention(responses)
        return equations.pooled(responses[..., : self.n_outputs], weights, self.n_groups)

    def of_blocks(self, trees: Trees, responses: Tensor) -> Tensor:
        """The fused path, from responses (blocks, rows, values, lanes)."""
        n_blocks, n_trees = len(responses), trees.shape.n_trees
        present = (torch.arange(n_blocks * LANES) < n_trees).float().view(n_blocks, LANES)
        both = torch.empty(2, 0, 0) if self.attention is None else self.attention.matrices
        if both.shape[1] % LANES or both.shape[2] % LANES:
            both = nn.functional.pad(both, (0, -both.shape[2] % LANES, 0, -both.shape[1] % LANES))
        plan = Plan(
            "none" if self.attention is None else self.attention.kind,
            (present * (self.n_groups / n_trees)).numpy(),
            present.numpy(),
            self.n_groups,
            self.n_outputs,
            self.memory,
            trees.engine.threads,
        )
        output: Tensor = PoolingFunction.apply(plan, responses, both)
        return output
