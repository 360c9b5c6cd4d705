import numpy as np
import pytest

from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.features.target import without_outliers


def clipped(target):
    nothing = np.empty((len(target), 0))
    table = MemoryTable(Schema("regression", ()), Rows(nothing, nothing, np.array(target, float)))
    return without_outliers(table).chunk(0).target.tolist()


@pytest.mark.parametrize(
    "target", [[5], [5, 5, 5], [0, 1e9], [*range(500), 2000], [0, 1] * 90 + [1e6] * 9]
)
def test_ordinary_targets_and_a_cluster_of_large_ones_stay(target):
    assert clipped(target) == target


def test_a_lone_huge_target_is_clipped_ten_ranges_out():
    assert clipped([-1e9, 1, 2, 3, 1e9]) == [-19, 1, 2, 3, 23]
    assert clipped([0] * 2000 + [10, 20, 30, 1e9])[-2:] == [30, 230]
