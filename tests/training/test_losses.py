import math

import pytest
import torch

from qfbench.training.optimizers import NumbaTrainingBackend, mean_loss


def numba_loss(kind, output, target, weight):
    output = output.detach().requires_grad_()
    return NumbaTrainingBackend().backward(kind, output, target, weight), output.grad


@pytest.mark.parametrize(
    ("kind", "output", "target", "expected"),
    [
        ("mse", [3.0], 1, 4.0),
        ("mae", [3.0], 1, 2.0),
        ("huber", [3.0], 1, 1.5),
        ("huber", [0.5], 1, 0.125),
        ("cross-entropy", [math.log(3)], 0, math.log(4)),
        ("cross-entropy", [-200.0], 1, 200),
        ("cross-entropy", [0, math.log(2), math.log(5)], 1, math.log(4)),
    ],
)
def test_losses_worked_by_hand(kind, output, target, expected):
    arguments = torch.tensor([[output]]), torch.tensor([float(target)]), torch.ones(1)
    assert mean_loss(kind, *arguments).item() == pytest.approx(expected, rel=1e-6)
    assert numba_loss(kind, *arguments)[0] == pytest.approx(expected, rel=1e-6)


@pytest.mark.parametrize(
    ("kind", "n_outputs"),
    [("mse", 1), ("mae", 1), ("huber", 1), ("cross-entropy", 1), ("cross-entropy", 4)],
)
def test_the_numba_loss_has_autograds_gradient(kind, n_outputs):
    generator = torch.Generator().manual_seed(0)
    output = (2 * torch.randn(30, 3, n_outputs, generator=generator)).requires_grad_()
    target = torch.randint(max(2, n_outputs), (30,), generator=generator).float()
    weight = torch.rand(30, generator=generator)
    mean_loss(kind, output, target, weight).backward()
    assert torch.allclose(numba_loss(kind, output, target, weight)[1], output.grad, atol=1e-7)
