import math

import pytest
import torch

from qfbench.forest import equations
from qfbench.forest.ensemble import Forest
from qfbench.forest.trees import TreeAttention


def entmax_by_sorting(logits):
    """The exact algorithm: try each size of support, largest logits first."""
    half = sorted((logit / 2 for logit in logits), reverse=True)
    for size in range(len(half), 0, -1):
        mean = sum(half[:size]) / size
        spare = (1 - sum((value - mean) ** 2 for value in half[:size])) / size
        if spare >= 0 and (cut := mean - math.sqrt(spare)) <= half[size - 1]:
            return [max(logit / 2 - cut, 0) ** 2 for logit in logits]
    raise AssertionError


@pytest.mark.parametrize("width", [1, 2, 9, 2000])
@pytest.mark.parametrize("scale", [0, 0.01, 1, 30])
def test_entmax_equals_the_sorting_algorithm(width, scale):
    logits = scale * torch.randn(width, generator=torch.Generator().manual_seed(0)).double()
    expected = entmax_by_sorting(logits.tolist())
    assert equations.entmax15(logits, 0).tolist() == pytest.approx(expected, abs=1e-12)


def test_entmoid_is_entmax_of_two_logits():
    logits = torch.linspace(-3, 3, 25, dtype=torch.float64)
    expected = [entmax_by_sorting([logit, 0])[0] for logit in logits.tolist()]
    assert equations.entmoid15(logits).tolist() == pytest.approx(expected, abs=1e-12)


def test_the_plain_path_has_the_gradients_of_finite_differences():
    generator = torch.Generator().manual_seed(0)
    forest = Forest(3, 2, n_trees=4, depth=2, reduction=2, generator=generator).double()
    names, parameters = zip(*forest.named_parameters(), strict=True)

    def output(inputs, *values):
        return torch.func.functional_call(forest, dict(zip(names, values, strict=True)), inputs)

    inputs = torch.randn(4, 3, generator=generator).double().requires_grad_()
    assert torch.autograd.gradcheck(output, (inputs, *parameters), fast_mode=True)


def test_paths_worked_by_hand():
    gates = torch.tensor([0.8, 0.25, 0.6])
    assert equations.leaf_probabilities(gates, 2).tolist() == pytest.approx([0.2, 0.6, 0.12, 0.08])
    shared = equations.leaf_probabilities(gates[:2], 2, oblivious=True)
    assert shared.tolist() == pytest.approx([0.2, 0.6, 0.05, 0.15])


@pytest.mark.parametrize("kernel", ["numba", "torch"])
@pytest.mark.parametrize("depth", range(1, 9))
def test_a_trees_leaf_weights_sum_to_one(depth, kernel):
    trees = Forest(5, 2, n_trees=19, depth=depth, kernel=kernel).trees
    with torch.no_grad():
        trees.leaves.fill_(1)
        assert torch.allclose(trees(3 * torch.randn(40, 5)), torch.ones(40, 19, 2), atol=1e-5)


@pytest.mark.parametrize("kind", ["sigmoid", "softmax"])
def test_attention_weights_start_around_one_and_differ_by_row(kind):
    generator = torch.Generator().manual_seed(0)
    weights = TreeAttention(256, 16, kind, generator)(torch.randn(50, 256, 1, generator=generator))
    assert weights.mean().item() == pytest.approx(1, abs=0.02)
    assert weights.std(0).min() > 0
