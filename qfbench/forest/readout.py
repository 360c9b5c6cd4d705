"""From a few values in each leaf to many outputs, so that the trees do not pay for each class."""

import torch
from torch import Tensor, nn

from qfbench.forest.trees import Rng


class Readout(nn.Module):
    """Each member's own linear map: (rows, members, values) -> (rows, members, outputs)."""

    def __init__(self, n_members: int, n_values: int, n_outputs: int, generator: Rng) -> None:
        super().__init__()
        matrices = torch.randn(n_members, n_values, n_outputs, generator=generator)
        self.matrices = nn.Parameter(matrices * n_values**-0.5)
        self.offsets = nn.Parameter(torch.zeros(n_members, 1, n_outputs))

    def forward(self, values: Tensor) -> Tensor:
        return torch.baddbmm(self.offsets, values.transpose(0, 1), self.matrices).transpose(0, 1)
