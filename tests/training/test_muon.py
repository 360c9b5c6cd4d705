import pytest
import torch

from qfbench.training import optimizers
from qfbench.training.optimizers import NumbaTrainingBackend, TrainingBackend

BOTH = pytest.mark.parametrize(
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


@BOTH
@pytest.mark.parametrize("width", [1, 5, 32])
def test_a_step_keeps_the_singular_vectors_and_evens_the_values(update, width):
    gradient = normal(3, width, 7, 16) * torch.logspace(-5, -6.5, width)[:, None, None]
    left, _, right = torch.linalg.svd(gradient.flatten(2).double(), full_matrices=False)
    core = left.mT @ first_step(update, gradient).flatten(2).double() @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    assert 0.65 < values.min() <= values.max() < 1.25
    assert torch.allclose(core, values.diag_embed(), atol=1e-3)


@BOTH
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


@BOTH
def test_wide_weights_are_stepped_in_equal_strips(update):
    gradient = normal(2, 65, 3, 16)
    apart = torch.cat([first_step(update, strip) for strip in gradient.split(22, 1)], 1)
    assert torch.allclose(first_step(update, gradient), apart, atol=1e-5)


@BOTH
def test_idle_and_repeated_features_do_no_harm(update):
    gradient = normal(2, 4, 3, 16)
    gradient[0], gradient[1, 0], gradient[1, 1] = 0, 0, gradient[1, 2]
    step = first_step(update, gradient)
    assert not step[0].any() and not step[1, 0].any()
    assert torch.allclose(step[1, 1], step[1, 2], atol=1e-3)
    assert 0.65 < step[1, 3].norm() < 1.25
