"""forest-plus: the forest's trees over learned embeddings, as an ensemble trained end to end."""

from typing import Any

import torch
from torch import Tensor

from qfbench.forest.averaging import Average, MovingAverage
from qfbench.forest.embedding import PeriodicEmbedding
from qfbench.forest.network import Network, Pace
from qfbench.forest.pooling import Pooling, TreeAttention
from qfbench.forest.settings import ForestPlusSettings, Settings
from qfbench.forest.trees import Engine, Shape, Trees

_LEAF_DEVIATION = 0.1
_LOGIT_DEVIATION = 3.0
_MOST_EMBEDDING_DIM, _MOST_EMBEDDED_VALUES = 4, 640

# Only the gates' weights decay.
_PACES = {
    "embedding.frequencies": Pace(5, 0),
    "embedding.amplitudes": Pace(5, 0),
    "trees.weights": Pace(10, 1),
    "trees.thresholds": Pace(2, 0),
    "trees.log_temperatures": Pace(5, 0),
    "trees.leaves": Pace(10, 0),
}


class ForestPlus(Network):
    """(rows, n_features) -> (rows, n_outputs). Each block of 16 trees is a member.

    The first `n_continuous` features, by default all, are standard normal and get embeddings.
    """

    def __init__(
        self,
        n_features: int,
        n_outputs: int = 1,
        *,
        n_continuous: int | None = None,
        generator: torch.Generator | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        self._settings = chosen = ForestPlusSettings.of_module(settings)
        self._n_continuous = n_features if n_continuous is None else n_continuous
        self._n_values = embedding_dim(chosen, self._n_continuous)
        n_embedded = self._n_continuous * self._n_values
        self.embedding = None
        if n_embedded:
            self.embedding = PeriodicEmbedding(self._n_continuous, self._n_values, generator)
        shape = Shape(chosen.n_trees, chosen.depth, n_outputs)
        self.trees = Trees(n_features + n_embedded, shape, Engine(chosen.kernel, chosen.precision))
        self.trees.randomise(_LEAF_DEVIATION, generator)
        self.pooling = Pooling(n_outputs, n_groups=shape.n_blocks)

    def tree_inputs(self, inputs: Tensor) -> Tensor:
        if self.embedding is None:
            return inputs
        values = self.embedding(inputs[:, : self._n_continuous], self.trees.engine.fused(inputs))
        return torch.cat([inputs, values.flatten(1)], dim=1)

    def tree_input_names(self, names: list[str]) -> list[str]:
        embedded = names[: self._n_continuous]
        return names + [
            f"{name} (curve {i + 1})" for name in embedded for i in range(self._n_values)
        ]

    def members(self, inputs: Tensor, noise: torch.Generator | None = None) -> Tensor:
        keep, dropout = None, self._settings.dropout
        if noise is not None and dropout:
            draws = torch.rand(
                len(inputs), self._settings.n_trees, generator=noise, device=noise.device
            )
            keep = (draws >= dropout).to(inputs) / (1 - dropout)
        output: Tensor = self.pooling(self.trees, self.tree_inputs(inputs), keep)
        return output

    @torch.no_grad()
    def start_from(self, inputs: Tensor, generator: torch.Generator | None = None) -> None:
        self.trees.start_from(self.tree_inputs(inputs), _LOGIT_DEVIATION, generator)

    def first_layer(self) -> tuple[Trees, TreeAttention | None]:
        return self.trees, None

    def pace(self, parameter: str) -> Pace:
        return _PACES[parameter]

    def average(self, settings: Settings) -> Average:
        assert isinstance(settings, ForestPlusSettings)
        return MovingAverage(settings.average_decay) if settings.average_decay else Average()


def embedding_dim(settings: ForestPlusSettings, n_continuous: int) -> int:
    """By default fewer values a feature as the table widens, since each costs a column."""
    if settings.embedding_dim is not None:
        return settings.embedding_dim
    return min(_MOST_EMBEDDING_DIM, _MOST_EMBEDDED_VALUES // max(1, n_continuous))
