"""What the forests ask of a back end."""

from __future__ import annotations

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

import torch
from torch import Tensor

from qfbench.training.backends import TrainingBackend

if TYPE_CHECKING:
    from qfbench.forest.embedding import PiecewiseLinearEmbedding
    from qfbench.forest.pooling import Pooling
    from qfbench.forest.stream import TreeStream
    from qfbench.forest.trees import LayerShape, Trees


class Backend(TrainingBackend, ABC):
    """Computes the modules' outputs, with gradients for their parameters and their inputs.

    It inherits the loss and the optimizers in plain PyTorch, and may replace those as well.
    Its backward pass may apply `Trees.pending_update` in place of returning the weights' gradient.
    """

    name: ClassVar[str]  # its key in `BACKENDS`, and the record's `kernel`
    takes: ClassVar[str]  # what it `accepts`, in words
    #: If so, torch gets one thread in a fit, because its idle ones would spin on the same cores.
    has_own_threads: ClassVar[bool] = False

    @staticmethod
    @abstractmethod
    def accepts(device_type: str, dtype: torch.dtype) -> bool: ...

    @abstractmethod
    def responses(self, trees: Trees, inputs: Tensor) -> Tensor:
        """Eq. 2 to 5: (rows, features) or (views, rows, features) -> (rows, trees, values)."""

    @abstractmethod
    def pool(self, pooling: Pooling, trees: Trees, inputs: Tensor) -> Tensor:
        """The responses, then Eq. 9 and 6: (rows, members, outputs)."""

    @abstractmethod
    def embed(self, embedding: PiecewiseLinearEmbedding, inputs: Tensor, places: Tensor) -> Tensor:
        """Each member's view of the features: (members, rows, width)."""

    def stream(self, stream: TreeStream, views: Tensor) -> Tensor:
        """The layers before the last: (members, rows, width). By default, in plain PyTorch."""
        return stream.in_torch(views)

    @staticmethod
    @abstractmethod
    def activations_per_tree(shape: LayerShape) -> int:
        """The fewest values that a training step holds for one row and one tree."""

    @staticmethod
    @abstractmethod
    def prediction_rows(shape: LayerShape, input_width: int) -> int:
        """How many rows to predict at a time, so that the largest temporary array stays small."""
