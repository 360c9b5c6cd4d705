"""The Numba back end against the plain one, which runs in float64 here, and the choice of one."""

import copy
import os
import subprocess
import sys

import pytest
import torch

from qfbench.forest.backends import BACKENDS
from qfbench.forest.backends.base import Backend
from qfbench.forest.compute import ComputeOptions
from qfbench.forest.ensemble import Forest, Node
from qfbench.forest.plus import ForestPlus
from qfbench.kernels.jit import Buffers


def started(kind, n_features, n_outputs, **settings):
    generator = torch.Generator().manual_seed(0)
    network = kind(n_features, n_outputs, generator=generator, **settings)
    with torch.no_grad():
        for name, parameter in network.named_parameters():
            if name.endswith(("weights", "matrices")):
                parameter *= 3  # sparse entmax, uneven attention
    network.start_from(torch.randn(64, n_features, generator=generator), generator)
    return network


def results(network, inputs):
    inputs = inputs.to(next(network.parameters())).requires_grad_()
    output = network.members(inputs)
    slopes = torch.randn(output.shape, generator=torch.Generator().manual_seed(1))
    trained = {name: p for name, p in network.named_parameters() if p.requires_grad}
    names, parameters = trained.keys(), trained.values()
    gradients = torch.autograd.grad(output, [inputs, *parameters], slopes.to(output))
    found = dict(zip(["output", "inputs", *names], [output.detach(), *gradients], strict=True))
    return {name: value.cpu().double() for name, value in found.items()}


def assert_paths_agree(network, n_features, n_rows, tolerance=3e-5, device="cpu", kernel="numba"):
    inputs = torch.randn(n_rows, n_features, generator=torch.Generator().manual_seed(3))
    plain = copy.deepcopy(network).double().compute_with(kernel="torch", precision="float32")
    expected = results(plain, inputs)
    found = results(network.to(device).compute_with(kernel=kernel, n_threads=2), inputs)
    for name, value in expected.items():
        assert value.abs().max() > 0, name
        assert (found[name] - value).abs().max() <= tolerance * value.abs().max(), name


@pytest.mark.parametrize("selection", ["entmax", "dense"])
@pytest.mark.parametrize("n_outputs", [1, 3])
@pytest.mark.parametrize("depth", range(1, 9))
def test_forest_at_every_depth(depth, n_outputs, selection):
    network = started(
        Forest, 7, n_outputs, n_trees=37, depth=depth, selection=selection, reduction=4
    )
    assert_paths_agree(network, 7, 55)


@pytest.mark.parametrize("attention", ["sigmoid", "softmax", "none"])
@pytest.mark.parametrize(("n_trees", "n_rows"), [(15, 1), (33, 1), (64, 49), (271, 7)])
def test_attention_odd_tree_counts_and_single_rows(attention, n_trees, n_rows):
    network = started(Forest, 5, 2, n_trees=n_trees, depth=3, attention=attention, reduction=2)
    assert_paths_agree(network, 5, n_rows)


@pytest.mark.parametrize(
    "settings",
    [
        {"feature_fraction": 0.3},
        {"feature_fraction": 0.9, "selection": "dense"},
        {"response_dim": 7},
        {"n_trees": 160},
    ],
)
def test_wide_data_over_several_tiles(settings):
    network = started(Forest, 150, 1, **{"n_trees": 48, "depth": 4, "reduction": 4} | settings)
    assert_paths_agree(network, 150, 259)


@pytest.mark.parametrize(("n_layers", "n_outputs"), [(1, 1), (1, 4), (3, 1), (2, 5)])
@pytest.mark.parametrize("depth", [1, 3, 6, 8])
def test_node(depth, n_layers, n_outputs):
    network = started(Node, 6, n_outputs, n_trees=35, depth=depth, n_layers=n_layers)
    assert_paths_agree(network, 6, 50, tolerance=2e-4)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"n_continuous": 2, "embedding_dim": 3},
        {"n_continuous": 0},
        {"embedding_dim": 0},
        {"embedding_dim": 1, "trees_per_member": 48},
        {"n_trees": 64, "trees_per_member": 32, "feature_scaling": False},
        {"n_layers": 2},
        {"response_dim": 2},
    ],
)
@pytest.mark.parametrize("n_outputs", [1, 3])
def test_forest_plus(n_outputs, settings):
    network = started(ForestPlus, 19, n_outputs, **{"n_trees": 48} | settings)
    with torch.no_grad():
        network.embedding.scales.uniform_(0.5, 2, generator=torch.Generator().manual_seed(4))
    assert_paths_agree(network, 19, 53, 2e-4)


@pytest.mark.parametrize("n_rows", [1, 96, 97, 500])
@pytest.mark.parametrize(
    "settings",
    [
        {"n_trees": 16, "n_layers": 4, "stream_depth": 1, "stream_width": 16},
        {"n_trees": 48, "n_layers": 3, "stream_depth": 3, "stream_trees": 48, "stream_width": 80},
        {"n_trees": 80, "n_layers": 2, "stream_depth": 5, "embedding_dim": 0},
    ],
)
def test_the_layers_of_forest_plus(settings, n_rows):
    assert_paths_agree(started(ForestPlus, 21, 2, depth=2, **settings), 21, n_rows, 1e-3)


@pytest.mark.parametrize("n_trees", [16, 80])
def test_layers_give_the_same_bits_on_any_threads_and_without_gradients(n_trees):
    network, inputs = started(ForestPlus, 9, 2, n_trees=n_trees, n_layers=3), torch.randn(700, 9)
    one, three = (results(network.compute_with(n_threads=n), inputs) for n in (1, 3))
    assert all(torch.equal(one[name], three[name]) for name in one)
    with torch.no_grad():
        assert torch.equal(network.members(inputs).double(), one["output"])


@pytest.mark.slow
def test_forest_plus_in_bf16():
    assert_paths_agree(started(ForestPlus, 9, 1, n_trees=48, precision="bf16"), 9, 70, 0.05)


@pytest.mark.parametrize("n_layers", [1, 3])
def test_a_member_learns_from_its_own_loss_alone(n_layers):
    network = started(ForestPlus, 5, 1, n_trees=64, trees_per_member=32, n_layers=n_layers)
    network.members(torch.randn(20, 5))[:, 1].sum().backward()
    for name, parameter in network.named_parameters():
        first, second = parameter.grad.chunk(2)
        assert second.any() and not first.any(), name


def test_node_with_shut_gates():
    network = started(Node, 6, 1, n_trees=16, depth=4)
    with torch.no_grad():
        network.layers[0].log_temperatures -= 2.5
    reach = network.layers[0].tensors().leaf_probabilities(torch.randn(9, 6))
    assert (reach == 0).float().mean() > 0.5
    assert_paths_agree(network, 6, 200, tolerance=1e-3)


@pytest.mark.parametrize("settings", [{"selection": "dense"}, {"feature_fraction": 0.5}])
def test_bf16_is_near_float32_and_not_the_same(settings):
    network = started(Forest, 40, 1, n_trees=40, reduction=4, precision="bf16", **settings)
    assert_paths_agree(network, 40, 70, tolerance=0.05)
    with pytest.raises(AssertionError):
        assert_paths_agree(network, 40, 70)


@pytest.mark.parametrize(("kind", "n_trees"), [(Forest, 200), (ForestPlus, 208)])
def test_thread_count_changes_no_bit(kind, n_trees):
    network, inputs = started(kind, 9, 2, n_trees=n_trees), torch.randn(100, 9)
    one, three = (results(network.compute_with(n_threads=n), inputs) for n in (1, 3))
    assert all(torch.equal(one[name], three[name]) for name in one)


def test_two_graphs_at_once_keep_their_own_buffers():
    network, first, second = started(Forest, 4, 1, n_trees=32), *torch.randn(2, 20, 4)
    alone = torch.autograd.grad(network(first).sum(), network.trees.weights)[0]
    output = network(first)
    network(second).sum().backward()
    assert torch.equal(torch.autograd.grad(output.sum(), network.trees.weights)[0], alone)


def test_an_empty_batch_has_no_gradient():
    network = started(Forest, 4, 1, n_trees=32)
    network(torch.empty(0, 4)).sum().backward()
    assert not any(parameter.grad.any() for parameter in network.parameters())


@pytest.mark.parametrize("kind", [Forest, ForestPlus, Node])
def test_the_modules_take_infinities_and_autocast(kind):
    network, inputs = kind(28, n_trees=16), torch.randn(5, 28).bfloat16()
    inputs[0, :2] = torch.tensor([torch.inf, -torch.inf])
    with torch.autocast("cpu"):
        output = network(inputs)
    assert output.isfinite().all()
    assert torch.equal(output, network(inputs.float()))
    with pytest.raises(TypeError, match="learning_rate is a matter of training"):
        kind(28, learning_rate=5)


@pytest.mark.parametrize("kind", [Forest, ForestPlus])
def test_wrong_width_is_refused_before_the_kernel_reads_it(kind):
    with pytest.raises(ValueError, match=r"expected \(rows, 4\)"):
        kind(4, n_trees=16)(torch.zeros(3, 5))
    with pytest.raises(ValueError, match=r"expected \(rows, features\)"):
        kind(4, n_trees=32)(torch.zeros(2, 3, 4))
    with pytest.raises(ValueError, match="float32 on the CPU"):
        ComputeOptions(kernel="numba").backend(torch.zeros(1, dtype=torch.float64), Buffers())


@pytest.mark.parametrize(
    ("kernel", "tensor", "expected"),
    [
        ("auto", torch.zeros(1), "numba"),
        ("auto", torch.zeros(1).double(), "torch"),
        ("auto", torch.zeros(1, device="meta"), "torch"),
        ("torch", torch.zeros(1), "torch"),
        ("numba", torch.zeros(0), "torch"),
    ],
)
def test_kernel_device_and_dtype_choose_the_back_end(kernel, tensor, expected):
    assert ComputeOptions(kernel).backend(tensor, Buffers()).name == expected


def test_kernel_torch_has_second_derivatives():
    inputs = torch.randn(5, 4, requires_grad=True)
    output = Forest(4, n_trees=16, kernel="torch")(inputs).sum()
    (slopes,) = torch.autograd.grad(output, inputs, create_graph=True)
    assert torch.autograd.grad(slopes.square().sum(), inputs)[0].any()


class DoublingBackend(Backend):
    name = "doubling"

    def responses(self, trees, inputs):
        return 2 * super().responses(trees, inputs)


def test_a_further_back_end_is_a_class_and_a_line_in_the_table(monkeypatch):
    monkeypatch.setitem(BACKENDS, "doubling", f"{__name__}:DoublingBackend")
    network, inputs = started(ForestPlus, 4, 1, n_trees=16), torch.randn(9, 4)
    expected = 2 * network(inputs)
    assert torch.allclose(network.compute_with(kernel="doubling")(inputs), expected, atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif("AVX" not in torch.backends.cpu.get_cpu_capability(), reason="needs AVX2")
def test_the_paths_agree_with_numba_limited_to_avx2():
    limited = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx,+avx2,+fma"}
    command = [sys.executable, "-m", "pytest", "-q", "-m", "not slow", "-k", "not bf16", __file__]
    done = subprocess.run(command, env=os.environ | limited, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
