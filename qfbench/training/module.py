"""What a torch module may tell the trainer, and what its outputs mean."""

from collections.abc import Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from qfbench.core.table import Doubles, Floats, Schema
from qfbench.features.target import TargetScale
from qfbench.training.optimizers import TrainingBackend, Update
from qfbench.training.schedule import Weights
from qfbench.training.settings import TrainingSettings

S = TypeVar("S", bound=TrainingSettings)


class ParameterGroup(NamedTuple):
    """How some parameters are stepped. The multipliers apply to the values in the plan."""

    learning_rate_multiplier: float = 1.0
    weight_decay_multiplier: float = 1.0
    muon: bool = False  # otherwise the plan's `optimizer` steps them


class TrainableModule(nn.Module, Generic[S]):
    """(rows, features) -> (rows, outputs): logits, or the standardised target.

    Every method has a default, so `class Layers(nn.Sequential, TrainableModule)` needs no body.
    Checkpoints hold its parameters and its `changing_buffers`, but not torch's random state.
    """

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def members(self, inputs: Tensor) -> Tensor:
        """(rows, members, outputs). Each member of an ensemble has its own loss."""
        output: Tensor = self(inputs)
        return output[:, None]

    def parameter_groups(self, settings: S) -> dict[str, ParameterGroup]:
        """The group of each parameter that is not in the default one, by the parameter's name."""
        return {}

    def changing_buffers(self) -> Weights:
        """Those that training changes, such as running means. They are kept with the weights."""
        return {}

    def before_step(self, step: int) -> None:
        """A module that draws at random seeds torch here, and so resumes bit for bit."""

    def backend(self) -> TrainingBackend:
        """What computes the loss and the optimizer's steps."""
        return TrainingBackend()

    def prediction_rows(self) -> int:
        """How many rows to predict at a time."""
        return 2048

    def release_memory(self) -> None:
        """Called after training, to drop any buffers that it keeps from step to step."""

    def predict_in_parts(self, inputs: Floats) -> Iterator[tuple[slice, Tensor]]:
        """Yield some rows and `members` for them, in eval mode and in bounded memory."""
        if self.training:  # it walks all submodules, which would slow the serving of one row
            self.eval()
        size, device = self.prediction_rows(), self.device
        for start in range(0, len(inputs), size):
            rows = slice(start, start + size)
            with torch.no_grad():
                members = self.members(torch.from_numpy(inputs[rows]).to(device))
            yield rows, members


class FusedUpdateLayer(nn.Module):
    """A layer whose backward pass may step `weights` itself, and then returns no gradient for them.

    That gradient then never exists in full, and each part is spent while in cache.
    """

    weights: nn.Parameter
    #: Set by the optimizer for the length of one step. Without it, return the gradient as usual.
    pending_update: Update | None = None


def mean_prediction(members: Tensor, schema: Schema, scale: TargetScale) -> Doubles:
    """From (rows, members, outputs) to (rows,) values, or (rows, classes) probabilities."""
    members = members.cpu().double()
    if not schema.classes:
        return scale.undo(members.mean((1, 2)).numpy())
    if members.shape[2] > 1:
        return members.softmax(2).mean(1).numpy()
    positive = members.sigmoid().mean(1).numpy()
    return np.hstack([1 - positive, positive])
