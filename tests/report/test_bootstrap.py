import numpy as np
import pytest
from scipy import stats

from qfbench.report.statistics import bootstrap as blocking
from qfbench.report.statistics.bootstrap import LEVEL, PairedTest, cut_into_blocks
from qfbench.task.metrics import AUC, Outcomes
from studies import false_differences
from tests.made_up_runs import probabilities

TRIALS = 600  # a rate of 5% then has a standard error of 0.9%


def deal_into_blocks(n_rows, groups=None):
    return cut_into_blocks(np.ones(n_rows), groups, None)


def differences(losses, groups=None):
    blocks = deal_into_blocks(losses.shape[1], groups)
    sums, one_fold = [blocks.sums(row)[None] for row in losses], np.zeros(len(blocks.sizes), int)
    test, best = PairedTest(sums, blocks.sizes, one_fold), int(losses.mean(axis=1).argmin())
    return [test.difference(one, best) for one in range(len(losses))]


def p_values(losses, groups=None):
    return np.array([one.p_value for one in differences(losses, groups)])


def rate_of_calls(draw, groups=None, trials=TRIALS):
    random = np.random.default_rng(7)
    return np.mean([(p_values(draw(random), groups) <= LEVEL).any() for _ in range(trials)])


def squared_errors(random, n_models, n_rows=300):
    return (random.normal(size=n_rows) + 0.5 * random.normal(size=(n_models, n_rows))) ** 2


@pytest.mark.parametrize("n_models", [2, 6])
def test_equal_regressors_are_told_apart_at_the_stated_rate(n_models):
    assert 0.025 < rate_of_calls(lambda random: squared_errors(random, n_models)) < 0.075


def test_equal_classifiers_are_told_apart_at_the_stated_rate():
    rate = rate_of_calls(lambda random: (squared_errors(random, 4) > 1.5) * 1.0)
    assert 0.025 < rate < 0.075


def test_the_rate_holds_when_rows_are_dealt_into_blocks(monkeypatch):
    monkeypatch.setattr(blocking, "MOST_BLOCKS", 64)
    assert len(deal_into_blocks(1000).sizes) == 64
    assert 0.025 < rate_of_calls(lambda random: squared_errors(random, 3, 1000)) < 0.075


@pytest.mark.parametrize("n_groups", [6, 40])
def test_only_resampling_whole_groups_keeps_the_rate_on_grouped_rows(n_groups):
    groups = np.repeat(np.arange(n_groups), 5 + np.arange(n_groups) % 7)

    def draw(random):
        return 5 + random.normal(size=(3, n_groups))[:, groups] + random.normal(size=len(groups))

    assert 0.015 < rate_of_calls(draw, groups) < 0.08
    assert rate_of_calls(draw, trials=50) > 0.3


def test_a_planted_difference_is_found_beneath_far_larger_common_noise():
    random = np.random.default_rng(0)
    losses = random.exponential(10, 20_000) + random.exponential(1, (4, 20_000))
    losses[3] += 0.06
    assert stats.ttest_ind(losses[0], losses[3]).pvalue > 0.3
    assert (p_values(losses) > LEVEL).tolist() == [True, True, True, False]


def test_two_models_get_the_p_value_of_the_paired_t_test():
    random = np.random.default_rng(1)
    for _ in range(10):
        losses = squared_errors(random, 2)
        assert p_values(losses).min() == pytest.approx(stats.ttest_rel(*losses).pvalue, abs=0.03)


def test_many_models_get_the_p_values_of_tukeys_test():
    losses = 10 + np.random.default_rng(2).normal(size=(5, 2000)) + np.linspace(0, 0.1, 5)[:, None]
    expected = stats.tukey_hsd(*losses).pvalue[losses.mean(axis=1).argmin()]
    assert p_values(losses) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("scale", [1e-150, 1.0, 1e200])
def test_equal_losses_tie_and_a_constant_gap_does_not(scale):
    losses = np.random.default_rng(3).exponential(size=100)
    found = p_values(scale * np.stack([losses, losses * (1 + 1e-15), losses + 0.01]))
    assert (found > LEVEL).tolist() == [True, True, False]


def test_perfect_models_tie():
    assert p_values(np.zeros((2, 50))).tolist() == [1, 1]


def test_a_group_is_never_split_between_blocks():
    groups = np.random.default_rng(4).integers(5000, size=20_000) * 10**12
    blocks = deal_into_blocks(len(groups), groups)
    assert len(set(zip(groups, blocks.of_row, strict=True))) == len(set(groups))
    assert blocks.sizes.min() > 0


def test_the_interval_is_that_of_the_paired_t_test_and_agrees_with_the_p_value():
    random = np.random.default_rng(5)
    for _ in range(20):
        losses = squared_errors(random, 2) + np.array([[0], [0.15]])
        low, high = stats.ttest_rel(*losses).confidence_interval()
        p_value, margin = max(differences(losses), key=lambda one: one.margin)
        assert margin == pytest.approx((high - low) / 2, rel=0.1)
        assert (abs(high + low) / 2 > margin) == (p_value <= LEVEL)


def own_margin(losses, groups=None):
    """Of one model, from its losses as (seeds, rows)."""
    blocks = deal_into_blocks(losses.shape[1], groups)
    sums = np.stack([blocks.sums(row) for row in losses])
    return PairedTest([sums], blocks.sizes, np.zeros(len(blocks.sizes), int)).margin(0)


def test_the_interval_of_a_score_is_that_of_the_t_test():
    losses = squared_errors(np.random.default_rng(8), 1)
    low, high = stats.ttest_1samp(losses[0], 0).confidence_interval()
    assert own_margin(losses) == pytest.approx((high - low) / 2, rel=0.07)


@pytest.mark.parametrize(("n_groups", "n_seeds"), [(200, 1), (8, 1), (200, 4)])
def test_the_interval_of_a_score_covers_the_true_one(n_groups, n_seeds):
    random, groups, covered = np.random.default_rng(9), np.arange(200) % n_groups, []
    for _ in range(300):
        losses = 5 + random.normal(size=n_groups)[groups] + random.normal(size=(n_seeds, 200))
        losses += 0.15 * (n_seeds > 1) * random.normal(size=(n_seeds, 1))
        covered.append(abs(losses.mean() - 5) <= own_margin(losses, groups))
    assert 0.92 < np.mean(covered) < 0.985


def test_the_interval_of_an_auc_is_that_of_resampling_it_in_full():
    random = np.random.default_rng(6)
    target = (random.random(600) < 0.15) * 1.0
    scores = [probabilities(target + random.normal(size=600)) for _ in range(2)]
    losses = np.stack(
        [AUC.contributions(Outcomes(target, one, np.ones(600), None)) for one in scores]
    )
    drawn = random.integers(600, size=(400, 600))
    gaps = [np.diff([AUC.score(target[rows], one[rows]) for one in scores]) for rows in drawn]
    assert max(one.margin for one in differences(losses)) == pytest.approx(
        1.96 * np.std(gaps), rel=0.12
    )


@pytest.mark.slow
@pytest.mark.parametrize("design", false_differences.DESIGNS)
def test_equal_models_are_told_apart_at_about_the_stated_rate_in_each_design(design):
    assert 0.015 < false_differences.rate(false_differences.DESIGNS[design], 400) < 0.09


@pytest.mark.slow
def test_one_seed_cannot_tell_equal_methods_from_lucky_fits():
    design = false_differences.TOO_FEW_SEEDS["1 seed, lucky or not"]
    assert false_differences.rate(design, 100) > 0.3
