"""The baseline of every speed ratio: the forest's training step in plain PyTorch, written well.

One matrix product for all gates, one `torch.cat` a level for the paths, the attention block, and
torch's fused Adam. It runs in eager mode, or with its loss `compiled` by `torch.compile`.
"""

from collections.abc import Callable

import torch


def plain_step(
    n_features: int,
    n_trees: int,
    depth: int,
    n_rows: int,
    device: str = "cpu",
    compiled: bool = False,
) -> Callable[[], None]:
    n_nodes = 2**depth - 1
    with torch.device(device):
        gates = torch.nn.Linear(n_features, n_nodes * n_trees)
        leaves = torch.nn.Parameter(torch.randn(n_nodes + 1, n_trees))
        narrow = torch.nn.Linear(n_trees, n_trees // 16, bias=False)
        widen = torch.nn.Linear(n_trees // 16, n_trees, bias=False)
        inputs, target = torch.randn(n_rows, n_features), torch.randn(n_rows)
    parameters = [*gates.parameters(), leaves, narrow.weight, widen.weight]
    optimizer = torch.optim.Adam(parameters, lr=0.002, fused=True)

    def loss() -> torch.Tensor:
        # Trees last, so that each level's slice and each product runs over contiguous memory.
        opened = gates(inputs).sigmoid().view(n_rows, n_nodes, n_trees)
        first, *levels = opened.split([2**level for level in range(depth)], dim=1)
        reach = torch.cat([first, 1 - first], dim=1)
        for level in levels:
            left = reach * level
            reach = torch.cat([left, reach - left], dim=1)
        responses = (reach * leaves).sum(1)
        weights = 2 * widen(narrow(responses).relu()).sigmoid()
        return torch.nn.functional.mse_loss((weights * responses).mean(1), target)

    loss_of_batch = torch.compile(loss, dynamic=False) if compiled else loss

    def step() -> None:
        optimizer.zero_grad()
        loss_of_batch().backward()
        optimizer.step()

    return step
