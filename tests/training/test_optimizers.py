"""The loss, QHAdam and Muon, each in PyTorch and in Numba."""

import math

import pytest
import torch

from qfbench.training import optimizers
from qfbench.training.optimizers import (
    NumbaTrainingBackend,
    TrainingBackend,
    mean_loss,
    qhadam_update_for,
)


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
        ("quantiles", [0.0, 4.0], 1, 0.25 * 1 + 0.25 * 3),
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
    [
        ("mse", 1),
        ("mae", 1),
        ("huber", 1),
        ("quantiles", 8),
        ("cross-entropy", 1),
        ("cross-entropy", 4),
    ],
)
def test_the_numba_loss_has_autograds_gradient(kind, n_outputs):
    generator = torch.Generator().manual_seed(0)
    output = (2 * torch.randn(30, 3, n_outputs, generator=generator)).requires_grad_()
    target = torch.randint(max(2, n_outputs), (30,), generator=generator).float()
    weight = torch.rand(30, generator=generator)
    mean_loss(kind, output, target, weight).backward()
    assert torch.allclose(numba_loss(kind, output, target, weight)[1], output.grad, atol=1e-7)


EACH_QHADAM = pytest.mark.parametrize(
    "update",
    [TrainingBackend().qhadam_step, NumbaTrainingBackend().qhadam_step],
    ids=["plain", "numba"],
)


@EACH_QHADAM
def test_two_steps_worked_by_hand(update):
    weight, moments = torch.ones(16), torch.zeros(2, 16)
    # The corrected moments are 2 and 4, so the step is 0.1 * (0.3 * 2 + 0.7 * 2) / 2.
    update(weight, torch.full((16,), 2.0), qhadam_update_for(moments, "qhadam", 1, 0.1, 0))
    assert weight.tolist() == pytest.approx([0.9] * 16, abs=1e-6)
    # First moment (0.95 * 0.1 - 0.05) / 0.0975 = 0.461538; second (0.998 * 0.008 + 0.002) /
    # 0.003996 = 2.498498. The step is 0.1 * (-0.3 + 0.7 * 0.461538) / 1.580664 = 0.001460.
    update(weight, torch.full((16,), -1.0), qhadam_update_for(moments, "qhadam", 2, 0.1, 0))
    assert weight.tolist() == pytest.approx([0.898540] * 16, abs=2e-6)


@EACH_QHADAM
def test_adam_with_decay_is_torchs_adamw(update):
    generator = torch.Generator().manual_seed(0)
    ours, moments = torch.randn(48, generator=generator), torch.zeros(2, 48)
    theirs = ours.clone().requires_grad_()
    optimizer = torch.optim.AdamW([theirs], lr=0.01, weight_decay=0.3)
    for step in range(1, 30):
        theirs.grad = torch.randn(48, generator=generator)
        update(ours, theirs.grad, qhadam_update_for(moments, "adam", step, 0.01, 0.3))
        optimizer.step()
    assert torch.allclose(ours, theirs, atol=1e-5)


EACH_MUON = pytest.mark.parametrize(
    "update",
    [TrainingBackend().muon_step, NumbaTrainingBackend(2).muon_step],
    ids=["plain", "numba"],
)


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def first_step(update, gradient):
    weights = torch.zeros_like(gradient)
    update(weights, gradient.clone(), optimizers.MuonUpdate(torch.zeros_like(gradient), 1, 1))
    return -weights


@EACH_MUON
@pytest.mark.parametrize("width", [1, 5, 32])
def test_a_step_keeps_the_singular_vectors_and_evens_the_values(update, width):
    gradient = normal(3, width, 7, 16) * torch.logspace(-5, -6.5, width)[:, None, None]
    left, _, right = torch.linalg.svd(gradient.flatten(2).double(), full_matrices=False)
    core = left.mT @ first_step(update, gradient).flatten(2).double() @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert 0.65 < values.min() <= values.max() < 1.25
    assert torch.allclose(core, values.diag_embed(), atol=1e-3)


@EACH_MUON
def test_many_steps_are_those_of_torchs_muon(update):
    ours, mean = normal(1, 20, 7, 16), torch.zeros(1, 20, 7, 16)
    start = ours.view(20, -1).clone()
    theirs = start.clone().requires_grad_()
    # Its step is 0.2 rates a weight where ours is 0.3, and it works in bfloat16.
    optimizer = torch.optim.Muon([theirs], 0.015, 0.2, adjust_lr_fn="match_rms_adamw")
    for seed in range(1, 30):
        gradient = normal(1, 20, 7, 16, seed=seed)
        theirs.grad = gradient.view(20, -1).clone()
        optimizer.step()
        update(ours, gradient, optimizers.muon_update_for(mean, 0.01, 0.3))
    assert (ours.view(20, -1) - theirs).norm() < 0.01 * (theirs - start).norm()


@EACH_MUON
def test_wide_weights_are_stepped_in_equal_strips(update):
    gradient = normal(2, 65, 3, 16)
    apart = torch.cat([first_step(update, strip) for strip in gradient.split(22, 1)], 1)
    assert torch.allclose(first_step(update, gradient), apart, atol=1e-5)


@EACH_MUON
def test_idle_and_repeated_features_do_no_harm(update):
    gradient = normal(2, 4, 3, 16)
    gradient[0], gradient[1, 0], gradient[1, 1] = 0, 0, gradient[1, 2]
    step = first_step(update, gradient)
    assert not step[0].any() and not step[1, 0].any()
    assert torch.allclose(step[1, 1], step[1, 2], atol=1e-3)
    assert 0.65 < step[1, 3].norm() < 1.25
