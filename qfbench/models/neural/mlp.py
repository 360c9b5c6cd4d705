"""An MLP over piecewise-linear embeddings (Gorishniy, Rubachev and Babenko, arXiv:2203.05556)."""

import torch
from torch import Tensor, nn

from qfbench.models.neural.network import NetworkAdapter
from qfbench.models.neural.settings import MlpSettings

_OUTERMOST_SHARE = 0.001


def bin_edges(n_bins: int) -> Tensor:
    """(n_bins + 1,): the quantiles of every continuous input, as those are standard normal."""
    shares = torch.linspace(0, 1, n_bins + 1)
    outermost = min(_OUTERMOST_SHARE, 0.5 / n_bins)
    return torch.special.ndtri(shares.clamp(outermost, 1 - outermost))


class BinEmbeddings(nn.Module):
    """(rows, features) -> (rows, features, d_embedding): a line, plus a rise within each bin.

    The rises start at 0, as in the TabM paper's version.
    """

    starts: Tensor
    widths: Tensor
    bounds: Tensor

    def __init__(self, n_features: int, edges: Tensor, d_embedding: int) -> None:
        super().__init__()
        line = torch.empty(2, n_features, d_embedding).uniform_(-1, 1) * d_embedding**-0.5
        self.line = nn.Parameter(line)
        self.rises = nn.Parameter(torch.zeros(n_features, len(edges) - 1, d_embedding))
        bounds = torch.tensor([[0.0], [1.0]]).repeat(1, len(edges) - 1)
        bounds[0, 0], bounds[1, -1] = -torch.inf, torch.inf  # the outer bins have no outer edge
        for name, value in ("starts", edges[:-1]), ("widths", edges.diff()), ("bounds", bounds):
            self.register_buffer(name, value, persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        values = inputs[..., None]
        filled = ((values - self.starts) / self.widths).clamp(self.bounds[0], self.bounds[1])
        rises = torch.einsum("rfb,fbd->rfd", filled, self.rises)
        return rises + values * self.line[0] + self.line[1]


class Embedded(nn.Module):
    """Embeds the first `n_continuous` columns, and passes on the rest as they are."""

    def __init__(self, embeddings: nn.Module, n_continuous: int) -> None:
        super().__init__()
        self.embeddings, self._n_continuous = embeddings, n_continuous

    def forward(self, inputs: Tensor) -> Tensor:
        embedded = self.embeddings(inputs[:, : self._n_continuous]).flatten(1)
        return torch.cat([embedded, inputs[:, self._n_continuous :]], 1)


class MlpAdapter(NetworkAdapter):
    name = "mlp"
    settings_class = MlpSettings

    def layers(
        self, settings: MlpSettings, width: int, n_continuous: int, n_outputs: int
    ) -> nn.Module:
        layers = nn.Sequential()
        if settings.d_embedding and n_continuous:
            bins = BinEmbeddings(n_continuous, bin_edges(settings.n_bins), settings.d_embedding)
            layers.append(Embedded(bins, n_continuous))
            width += n_continuous * (settings.d_embedding - 1)
        for _ in range(settings.n_blocks):
            linear = nn.Linear(width, width := settings.d_block)
            layers.extend([linear, nn.ReLU(), nn.Dropout(settings.dropout)])
        return layers.append(nn.Linear(width, n_outputs))
