"""Reading the steps' losses without making a GPU wait for the host at every step."""

import torch
from torch import Tensor

from qfbench.training.averaging import Weights

#: By the type of device. Reading a loss waits until the device has done all that it was given.
STEPS_BETWEEN_READS = {"cpu": 1, "cuda": 16}


class LateLosses:
    def __init__(self, device: torch.device) -> None:
        self._every = STEPS_BETWEEN_READS[device.type]
        #: The losses since the last reading, for checkpoints.
        self.arrays: Weights = {}
        if self._every > 1:
            self.arrays["unread"] = torch.zeros(self._every, device=device)

    def add(self, step: int, loss: Tensor | float) -> dict[int, float]:
        """Take the loss of a step, the first of which is 1. Returns any that are due, by step."""
        if not self.arrays:
            return {step: float(loss)}
        unread = self.arrays["unread"]
        unread[(step - 1) % self._every] = loss
        if step % self._every:
            return {}
        return dict(enumerate(unread.tolist(), start=step - self._every + 1))
