import pytest
import torch

from qfbench.training.schedule import MovingAverage, Snapshots


def test_averages_worked_by_hand():
    def values(steps, kind, *arguments):
        weight = torch.tensor(100.0)
        average = kind({"w": weight}, *arguments)
        for step in range(1, max(steps) + 1):
            weight.fill_(step)
            average.observe(step)
            if step in steps:
                yield average.value(step)["w"].item()

    assert list(values([10, 20, 40, 44], Snapshots, 3, 10)) == [10, 15, 30, 38]
    assert list(values([3, 5, 10], MovingAverage, 0.5)) == pytest.approx([3, 5, 10 - 5 / 32])
    assert list(values([10], MovingAverage, 0.99)) == pytest.approx([10 - 5 * (10 / 18) ** 5])
