"""The weighted mean of several packs of forest-plus, and how validation rows choose the weights."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from qfbench.core.table import Doubles
from qfbench.forest.ensemble import TreeNetwork
from qfbench.forest.plus import ForestPlus

_VOTES = 16


class Committee(TreeNetwork[Any]):
    """It acts as one member: the mean of the values, or the logits of the mean probabilities."""

    shares: Tensor

    def __init__(
        self, packs: Sequence[ForestPlus], shares: Sequence[float], has_classes: bool
    ) -> None:
        super().__init__()
        self._packs, self._has_classes = list(packs), has_classes
        self.packs = nn.ModuleList(packs)
        self.register_buffer(
            "shares", torch.tensor(shares, dtype=torch.float32, device=packs[0].device)
        )

    def members(self, inputs: Tensor) -> Tensor:
        outputs = [pack.members(inputs) for pack in self._packs]
        if not self._has_classes:
            values = torch.stack([each.mean((1, 2)) for each in outputs], 1)
            return (values * self.shares).sum(1)[:, None, None]
        sizes = [each.shape[1] for each in outputs]
        shares = torch.cat([(self.shares[i] / n).expand(n) for i, n in enumerate(sizes)])
        logits = torch.cat(outputs, 1)
        if has_one_logit := logits.shape[2] == 1:
            logits = torch.cat([torch.zeros_like(logits), logits], 2)
        mixed = (logits.log_softmax(2) + shares.log()[:, None]).logsumexp(1, keepdim=True)
        return mixed[..., 1:] - mixed[..., :1] if has_one_logit else mixed

    def prediction_rows(self) -> int:
        return min(pack.prediction_rows() for pack in self._packs)

    def to_draw(self) -> ForestPlus:
        """The weightiest pack, but first one whose gates read the features themselves."""
        pairs = zip(self._packs, self.shares.tolist(), strict=True)
        return max(pairs, key=lambda pair: (pair[0].stream is None, pair[1]))[0]


def greedy_shares(outcomes: Doubles, loss: Callable[[Doubles], float]) -> tuple[Doubles, float]:
    """Each pack's share, and the loss of that mix of `outcomes` (packs, rows).

    Each vote goes to the pack that then lowers the loss most (Caruana and others, ICML 2004). Few
    votes leave a poor pack with none, and are too coarse to overfit the rows much.
    """
    votes, total = np.zeros(len(outcomes)), np.zeros(outcomes.shape[1])
    best = np.eye(len(outcomes))[0], np.inf
    for n_votes in range(1, _VOTES + 1):
        losses = [loss((total + own) / n_votes) for own in outcomes]
        chosen = int(np.argmin(losses))
        votes[chosen] += 1
        total += outcomes[chosen]
        if losses[chosen] < best[1]:
            best = votes / n_votes, losses[chosen]
    return best
