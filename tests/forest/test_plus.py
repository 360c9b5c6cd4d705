"""What forest-plus adds: the embedding, its initial jumps, and what real tables throw at it."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.metrics import recall_score

from qfbench import ForestPlusClassifier, ForestPlusRegressor
from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.table import MemoryTable, Rows, Schema
from qfbench.forest.compute import ComputeOptions
from qfbench.forest.embedding import N_BINS, LabelledRows, PiecewiseLinearEmbedding, initial_jumps
from qfbench.forest.plus import ForestPlus
from qfbench.forest.settings import ForestPlusSettings
from qfbench.models.base import Setup
from qfbench.models.forest_plus import ForestPlusModel

SMALL = {"n_trees": 32, "depth": 3, "max_steps": 300, "random_state": 0, "device": "cpu"}


@pytest.mark.parametrize("kernel", ["numba", "torch"])
def test_a_view_worked_by_hand(kernel):
    embedding = PiecewiseLinearEmbedding(2, 2, 1, 2, None)
    with torch.no_grad():
        embedding.rises.zero_()
        embedding.rises[1, 0] = 2 / N_BINS  # from -1 to 1, evenly in the rank
        embedding.rises[1, 1, 0, N_BINS // 2] = N_BINS + 1  # a jump just past the median
        embedding.scales[1] = torch.tensor([1.0, 3.0, 0.5])
    x = stats.norm.ppf(0.75)
    views = embedding(torch.tensor([[x, 1.0]], dtype=torch.float32), ComputeOptions(kernel))
    expected = [[x, 1, 0], [x + 0.5, 3, 0.5 * (N_BINS / 2 + 1)]]
    assert views[:, 0].detach().numpy() == pytest.approx(np.array(expected), abs=1e-4)
    assert embedding.names(["a", "b"]) == ["a", "b", "a (curve 2)"]


def jumps_of(signal, weights=None, n_parts=1, n_copies=2, clusters=None):
    """Row i lies at edge i % 21. Copies of all rows share one value, far from those."""
    rows = torch.arange(len(signal) * (1 + n_copies))
    places = torch.where(rows < len(signal), rows % 21, 60).float()[:, None]
    weights = torch.ones(len(signal)) if weights is None else weights
    signal, weights = signal.repeat(1 + n_copies), weights.repeat(1 + n_copies)
    tensors = [places, signal[:, None], weights]
    tensors += [] if clusters is None else [clusters.repeat(1 + n_copies)]
    return initial_jumps(map(LabelledRows, *(tensor.chunk(n_parts) for tensor in tensors)), 60)[
        0, 0, :21
    ]


def test_a_spike_is_found_at_its_height():
    signal = (torch.arange(420) % 21 == 10).float()
    own_share = 1 / np.exp(-0.5 * (np.arange(-10, 11) / 3) ** 2).sum()
    expected = np.zeros(21)
    expected[10] = (1 - own_share) / np.sqrt(20 / 21**2)
    assert jumps_of(signal) == pytest.approx(expected, abs=1e-5)
    assert jumps_of(signal, torch.full((420,), 1e-3), 3) == pytest.approx(expected, abs=1e-5)
    assert not jumps_of(signal, n_copies=1).any()  # no value is in most rows


def test_a_spike_in_few_groups_makes_no_jump():
    rows = torch.arange(420)
    signal = (rows % 21 == 10).float()
    assert torch.equal(jumps_of(signal, clusters=rows), jumps_of(signal))
    assert jumps_of(signal, clusters=rows // 21).any()  # each group has one row of it
    assert not jumps_of(signal, clusters=rows % 42).any()  # two groups have them all


def test_noise_an_outlier_and_weightless_rows_make_no_jump():
    noise = torch.randn(2100, generator=torch.Generator().manual_seed(0))
    at_spike = (torch.arange(2100) % 21 == 10).float()
    assert not jumps_of(noise).any()
    assert not jumps_of(noise + 1e4 * (torch.arange(2100) == 7)).any()
    assert not jumps_of(noise + 9 * at_spike, 1 - at_spike).any()
    assert not jumps_of(torch.ones(2100)).any()
    assert not jumps_of((torch.arange(42) % 21 == 7).float()).any()  # two rows at each edge
    assert jumps_of(noise, 1 + 1e8 * (torch.arange(2100) == 7)).abs().max() <= 5


def test_settings_that_would_do_nothing_are_named():
    assert set(ForestPlusSettings(embedding_dim=0, start_steps=1).idle()) == {"start_steps"}
    assert not ForestPlusSettings(embedding_dim=0).idle()


@pytest.mark.parametrize(
    ("n_rows", "decay", "every"), [(0, 0.3, 16), (5000, 0.15, 16), (7_500_000, 1e-4, 58)]
)
def test_decay_and_validation_follow_the_rows(n_rows, decay, every):
    settings = ForestPlusSettings(n_layers=1, patience=1000).resolve(
        n_rows, Schema("regression", ("x",))
    )
    assert (settings.weight_decay, settings.validate_every) == (pytest.approx(decay), every)


@pytest.mark.parametrize(
    ("every", "steps"), [(None, [0, 4, 8, *range(16, 129, 16), 160, 170]), (80, [80, 160, 170])]
)
def test_a_fit_validates_by_its_rows_unless_told(every, steps):
    x = np.random.default_rng(0).standard_normal((3200, 2))
    model = ForestPlusRegressor(**SMALL | {"max_steps": 170, "validate_every": every})
    model.fit(x, x[:, 0], eval_set=(x[:9], x[:9, 0]))
    assert model.validation_curve_[:, 0].tolist() == steps


@pytest.mark.parametrize("setting", [{"orthogonal_steps": False}, {"leaf_pace": 1}])
def test_the_module_refuses_what_only_the_trainer_reads(setting):
    with pytest.raises(TypeError, match="is a matter of training"):
        ForestPlus(3, **setting)


def test_gates_start_sharper_on_narrow_tables():
    assert [ForestPlusSettings().sharpness(n) for n in (1, 16, 2000)] == [5, 3, 1.5]
    assert ForestPlusSettings(start_sharpness=7).sharpness(16) == 7


def test_members_must_be_whole():
    with pytest.raises(InputError, match="n_trees must be a multiple of trees_per_member"):
        ForestPlusRegressor(n_trees=48, trees_per_member=32).fit([[0], [1]], [0, 1])


@pytest.mark.parametrize("left_out", [{"start_steps": 0}, {"rank_by_value": False}])
def test_special_values_in_a_column_of_zeros_are_learned_at_once(left_out):
    random = np.random.default_rng(0)
    amounts = random.integers(1, 40, 9000) * (random.random(9000) < 0.15)
    x, y = np.column_stack([amounts**3, random.standard_cauchy((9000, 5))]), amounts % 2
    special = 6000 + np.flatnonzero(amounts[6000:])
    whole, without = (
        ForestPlusClassifier(**SMALL | {"max_steps": 40, "crosses": 0} | settings)
        .fit(x[:6000], y[:6000])
        .score(x[special], y[special])
        for settings in ({}, left_out)
    )
    assert whole > max(0.9, without + 0.1)


def test_the_drawn_tree_passes_over_useless_columns(monkeypatch):
    x = np.random.default_rng(0).standard_normal((3000, 20)).astype(np.float32)
    rows = Rows(x, np.empty((3000, 0), np.uint64), x[:, :3].prod(1).astype(np.float64))
    table = MemoryTable(Schema("regression", tuple(f"x{i}" for i in range(20))), rows)
    settings = {"n_trees": 32, "depth": 3, "max_steps": 800}
    learner = ForestPlusModel(Setup(table.schema, settings, device="cpu"))
    learner.fit(table, None, Monitor())

    def useful_share():
        gates = [gate for tree in range(32) for gate in learner.look_inside(rows, tree).tree.gates]
        return np.mean([gate.features[0][0].split()[0] in {"x0", "x1", "x2"} for gate in gates])

    drawn = useful_share()
    monkeypatch.setattr("qfbench.forest.inspection._spreads", lambda *_: 1.0)
    by_weights_alone = useful_share()
    assert drawn > 2 * by_weights_alone  # some gates stay idle, and name any column


def test_a_heavy_tailed_target_on_few_rows():
    x = np.random.default_rng(0).standard_normal((4000, 4))
    y = 1e6 * np.exp(x[:, 0] + 0.5 * x[:, 1])
    ours, boosted = (
        model.fit(np.exp(3 * x[:2000]), y[:2000]).score(np.exp(3 * x[2000:]), y[2000:])
        for model in (ForestPlusRegressor(**SMALL), HistGradientBoostingRegressor())
    )
    assert ours > boosted > 0.5


def test_a_rare_class_is_found_and_not_inflated():
    x = np.random.default_rng(0).standard_normal((12_000, 3))
    y = np.where(x[:, 0] > 2.3, 2, x[:, 1] > 0)
    model = ForestPlusClassifier(**SMALL).fit(x[:4000], y[:4000])
    assert recall_score(y[4000:] == 2, model.predict(x[4000:]) == 2) > 0.8
    assert model.predict_proba(x[4000:])[:, 2].mean() == pytest.approx(np.mean(y == 2), rel=0.3)
