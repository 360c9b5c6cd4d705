"""What the trainer asks of a model made of soft trees."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from qfbench.forest.embedding import Embedding
from qfbench.forest.pooling import Pooling, TreeAttention
from qfbench.forest.settings import Settings
from qfbench.forest.steps import Part
from qfbench.forest.trees import Trees
from qfbench.training.averaging import Average


class Pace(NamedTuple):
    """A parameter's learning rate and weight decay, as multiples of the settings'."""

    rate: float = 1.0
    decay: float = 1.0
    orthogonal: bool = False  # for gate weights: whether Muon steps them


class Network(nn.Module, ABC):
    """(rows, features) -> (rows, outputs): logits, or the standardised target."""

    pooling: Pooling

    def forward(self, inputs: Tensor) -> Tensor:
        """Inputs should be of a size near 1. They are cut off at a billion, lest sums overflow."""
        if inputs.ndim != 2:
            raise ValueError(f"expected (rows, features), got {tuple(inputs.shape)}")
        inputs = inputs.to(self.first_layer()[0].weights.dtype).clamp(-1e9, 1e9)
        with torch.autocast(inputs.device.type, enabled=False):  # `precision` decides that
            return self.members(inputs).mean(1)

    @abstractmethod
    def members(self, inputs: Tensor) -> Tensor:
        """(rows, members, outputs). Each member has its own loss."""

    @abstractmethod
    def start_from(self, inputs: Tensor, generator: torch.Generator | None = None) -> None:
        """Fit the gates' thresholds and scales to a first batch."""

    def start_from_labels(self, parts: Iterable[Part]) -> None:
        """Called before `start_from`, with a sample's inputs, `Target.signals` and weights."""

    @abstractmethod
    def first_layer(self) -> tuple[Trees, TreeAttention | None]:
        """The trees that read the features, and their attention."""

    def tree_inputs(self, inputs: Tensor) -> Tensor:
        """What the first layer reads: (rows, features), or a view of them for each member."""
        return inputs

    def tree_input_names(self, names: list[str]) -> list[str]:
        """The names of `tree_inputs`, given those of the features."""
        return names

    def pace(self, parameter: str, settings: Settings) -> Pace:
        return Pace()

    def average(self, settings: Settings) -> Average:
        """Which weights are validated and kept."""
        return Average()

    @torch.no_grad()
    def shift_outputs(self, by: Tensor) -> None:
        """Add `by` (outputs,) to every leaf, so that training starts from the classes' prior."""
        for module in self.modules():
            if isinstance(module, Trees):
                module.leaves[:, :, : len(by)] += by[:, None]

    def set_engine(self, **changes: Any) -> Self:
        """Change how all layers compute: the fields of `Engine`."""
        for module in self.modules():
            if isinstance(module, Trees):
                module.engine = replace(module.engine, **changes)
        return self

    def release_memory(self) -> None:
        """Drop the buffers that the kernels keep between calls."""
        for module in self.modules():
            if isinstance(module, Trees | Pooling | Embedding):
                module.memory.release()
