import numpy as np
import pytest
from scipy import stats

from qfbench.data.fetch.cards import card_paths, read_card
from qfbench.task.splits import (
    GroupSplit,
    RandomSplit,
    StratifiedSplit,
    hash_numbers,
    permute,
    share_out,
)


def plain_hash(number, seed):
    def mix(value):
        value %= 2**64
        value = (value ^ value >> 30) * 0xBF58476D1CE4E5B9 % 2**64
        value = (value ^ value >> 27) * 0x94D049BB133111EB % 2**64
        return value ^ value >> 31

    assert mix(0x9E3779B97F4A7C15) == 0xE220A8397B1DCDAF  # SplitMix64's first output from 0
    return mix(number * 0x9E3779B97F4A7C15 + mix(seed + 0x9E3779B97F4A7C15))


def test_the_hash_equals_plain_integer_arithmetic():
    numbers = [0, 1, -5, 2**62]
    assert hash_numbers(numbers, 7).tolist() == [plain_hash(number, 7) for number in numbers]


def test_the_rows_never_change():
    assert permute(range(4), 10_500_000, 0).tolist() == [2015303, 3255630, 10169915, 217022]
    assert StratifiedSplit([6, 6], [8, 4], 0).assign(np.arange(12) % 2).tolist() == [
        1,
        0,
        0,
        0,
        0,
        0,
        0,
        1,
        0,
        1,
        1,
        0,
    ]
    assert GroupSplit(range(8), [3] * 8, [3, 1], 0).assign(np.arange(8)).tolist() == [
        0,
        0,
        0,
        0,
        0,
        1,
        0,
        1,
    ]


@pytest.mark.parametrize("total", [1, 2, 3, 4, 5, 255, 256, 257, 70_001])
def test_permute_is_a_permutation(total):
    assert np.sort(permute(np.arange(total), total, 3)).tolist() == list(range(total))


def test_a_random_split_is_exact_and_fair_however_it_is_fed():
    sizes = [60_000, 20_001, 19_999]
    parts = RandomSplit(sizes, 0).assign(100_000)
    split = RandomSplit(sizes, 0)
    assert np.concatenate([split.assign(n) for n in (1, 0, 40_000, 59_999)]).tolist() == list(parts)
    assert np.bincount(parts).tolist() == sizes
    rows, other_seed = np.arange(100_000), RandomSplit(sizes, 1).assign(100_000)
    for unrelated in (rows // 5000, rows % 16, np.roll(parts, 1), other_seed):
        table = stats.contingency.crosstab(parts, unrelated).count
        assert stats.chi2_contingency(table).pvalue > 0.001
    with pytest.raises(ValueError, match="more rows"):
        split.assign(1)


@pytest.mark.parametrize("seed", range(20))
def test_a_stratified_split_is_exact_and_train_sees_every_class(seed):
    random = np.random.default_rng(seed)
    counts = [1, 0, 2, *random.integers(1, 300, 4).tolist()]
    classes = random.permutation(np.repeat(np.arange(len(counts)), counts))
    sizes = share_out(len(classes), [6, 2, 2])
    split = StratifiedSplit(counts, sizes, seed)
    parts = np.concatenate([split.assign(block) for block in np.array_split(classes, 3)])
    table = stats.contingency.crosstab(classes, parts).count
    assert table.sum(axis=0).tolist() == sizes and table[:, 0].all()
    assert np.abs(table - np.outer(table.sum(axis=1), [0.6, 0.2, 0.2])).max() < 2


def test_groups_come_near_the_proportions_in_any_order():
    counts = np.random.default_rng(0).integers(1, 240, 6000)
    ids = np.arange(6000) * 15 + 1
    parts = GroupSplit(ids, counts, [580_539, 142_873], 0).assign(ids)
    assert abs(counts[parts == 1].sum() - counts.sum() * 142_873 / 723_412) <= 120
    assert (GroupSplit(ids[::-1], counts[::-1], [580_539, 142_873], 0).assign(ids) == parts).all()


@pytest.mark.parametrize("seed", range(6))
def test_one_huge_group_leaves_no_part_empty(seed):
    ids = np.array([5, -3, 9])
    assert sorted(GroupSplit(ids, [1000, 1, 1], [6, 2, 2], seed).assign(ids)) == [0, 1, 2]


def test_the_shipped_cards_have_the_published_counts():
    rules = {name: read_card(path).split for name, path in card_paths().items()}
    assert {name: (r.train, r.valid, r.test, r.method) for name, r in rules.items()} == {
        "higgs": (8_400_000, 2_100_000, 500_000, "stratified"),
        "click": (800_000, 100_000, 100_000, "random"),
        "click-kdd": (800_000, 100_000, 100_000, "stratified"),
        "year": (309_207, 103_069, 103_069, "random"),
        "year-official": (370_972, 92_743, 51_630, "random"),
        "microsoft": (580_539, 142_873, 241_521, "groups"),
        "yahoo": (473_134, 71_083, 165_660, "groups"),
        "epsilon": (320_000, 80_000, 100_000, "stratified"),
    }
