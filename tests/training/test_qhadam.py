import pytest
import torch

from qfbench.training.optimizers import NumbaTrainingBackend, TrainingBackend, qhadam_update_for

BOTH = pytest.mark.parametrize(
    "update",
    [TrainingBackend().qhadam_step, NumbaTrainingBackend().qhadam_step],
    ids=["plain", "numba"],
)


@BOTH
def test_two_steps_worked_by_hand(update):
    weight, moments = torch.ones(16), torch.zeros(2, 16)
    # The corrected moments are 2 and 4, so the step is 0.1 * (0.3 * 2 + 0.7 * 2) / 2.
    update(weight, torch.full((16,), 2.0), qhadam_update_for(moments, "qhadam", 1, 0.1, 0))
    assert weight.tolist() == pytest.approx([0.9] * 16, abs=1e-6)
    # First moment (0.95 * 0.1 - 0.05) / 0.0975 = 0.461538; second (0.998 * 0.008 + 0.002) /
    # 0.003996 = 2.498498. The step is 0.1 * (-0.3 + 0.7 * 0.461538) / 1.580664 = 0.001460.
    update(weight, torch.full((16,), -1.0), qhadam_update_for(moments, "qhadam", 2, 0.1, 0))
    assert weight.tolist() == pytest.approx([0.898540] * 16, abs=2e-6)


@BOTH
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
