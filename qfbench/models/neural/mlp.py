"""An MLP over piecewise-linear embeddings (Gorishniy, Rubachev and Babenko, arXiv:2203.05556)."""

import torch
from torch import Tensor, nn

from qfbench.core.table import Floats
from qfbench.models.defaults import MlpSettings
from qfbench.models.on_trainer import Levels, NetworkAdapter

_OUTERMOST_SHARE = 0.001


def bin_edges(levels: Floats | None, n_bins: int) -> Tensor:
    """The quantiles of a standard normal input. Where it has ties, it gets fewer bins."""
    shares = torch.linspace(0, 1, n_bins + 1)
    if levels is None:
        outermost = min(_OUTERMOST_SHARE, 0.5 / n_bins)
        return torch.special.ndtri(shares.clamp(outermost, 1 - outermost))
    values = torch.from_numpy(levels)
    inner = values[(torch.special.ndtr(values) - shares[1:-1, None]).abs().argmin(1)]
    return torch.cat([values[:1], inner, values[-1:]]).unique()


class BinEmbeddings(nn.Module):
    """(rows, features) -> (rows, features, d_embedding): a line, plus a rise within each bin.

    The rises start at 0, as in the TabM paper's version.
    """

    bins: Tensor  # (4, features, bins): the start, the width, and the least and greatest filling

    def __init__(self, edges: list[Tensor], d_embedding: int) -> None:
        super().__init__()
        bins = torch.zeros(4, len(edges), max(map(len, edges)) - 1)
        bins[1] = 1  # the bins that a feature lacks stay empty
        for feature, own in enumerate(edges):
            starts, widths, least, most = bins[:, feature, : len(own) - 1]
            starts[:], widths[:], most[:] = own[:-1], own.diff(), 1
            least[0], most[-1] = -torch.inf, torch.inf  # the outer bins have no outer edge
        self.register_buffer("bins", bins, persistent=False)
        line = torch.empty(2, len(edges), d_embedding).uniform_(-1, 1) * d_embedding**-0.5
        self.line = nn.Parameter(line)
        self.rises = nn.Parameter(torch.zeros(*bins.shape[1:], d_embedding))

    def forward(self, inputs: Tensor) -> Tensor:
        values, (starts, widths, least, most) = inputs[..., None], self.bins
        filled = ((values - starts) / widths).clamp(least, most)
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
        self, settings: MlpSettings, width: int, levels: Levels, n_outputs: int
    ) -> nn.Module:
        layers = nn.Sequential()
        if settings.d_embedding and levels:
            edges = [bin_edges(own, settings.n_bins) for own in levels]
            layers.append(Embedded(BinEmbeddings(edges, settings.d_embedding), len(levels)))
            width += len(levels) * (settings.d_embedding - 1)
        for _ in range(settings.n_blocks):
            linear = nn.Linear(width, width := settings.d_block)
            layers.extend([linear, nn.ReLU(), nn.Dropout(settings.dropout)])
        return layers.append(nn.Linear(width, n_outputs))
