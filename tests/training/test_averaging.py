import pytest
import torch

from qfbench.training.averaging import MovingAverage, Snapshots


def test_averages_worked_by_hand():
    def values(average, steps):
        average.start({"w": torch.tensor(100.0)})
        for step in range(1, max(steps) + 1):
            weights = {"w": torch.tensor(float(step))}
            average.observe(weights, step)
            if step in steps:
                yield average.value(weights, step)["w"].item()

    assert list(values(Snapshots(3, 10), [10, 20, 40, 44])) == [10, 15, 30, 38]
    assert list(values(MovingAverage(0.5), [3, 5, 10])) == pytest.approx([3, 5, 10 - 5 / 32])
    assert list(values(MovingAverage(0.99), [10])) == pytest.approx([10 - 5 * (10 / 18) ** 5])
