"""The Triton back end against the plain one. Without a GPU, Triton's interpreter runs it."""

import os
import subprocess
import sys

import numpy as np
import pytest
import torch

from qfbench.core.errors import InputError
from qfbench.forest.compute import choose_backend
from qfbench.forest.ensemble import Forest, Node
from qfbench.forest.plus import ForestPlus
from qfbench.training import optimizers
from tests.forest.test_backends import assert_paths_agree, started
from tests.forest.test_training import fit, predictions

pytest.importorskip("triton")
pytestmark = pytest.mark.gpu
DEVICE = "cpu" if os.environ.get("TRITON_INTERPRET") else "cuda"
COMPILING = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}


@pytest.mark.parametrize(
    ("kind", "n_outputs", "n_rows", "settings"),
    [
        (Forest, 1, 35, {"n_trees": 21, "depth": 3, "reduction": 2}),
        (Forest, 3, 5, {"n_trees": 16, "depth": 5, "selection": "dense", "reduction": 2}),
        (Forest, 1, 1, {"n_trees": 32, "depth": 1, "feature_fraction": 0.5, "reduction": 2}),
        (Node, 2, 9, {"n_trees": 20, "depth": 4, "n_layers": 2}),
        (ForestPlus, 2, 7, {"n_trees": 64, "depth": 2, "trees_per_member": 32}),
        (ForestPlus, 1, 19, {"n_trees": 32, "depth": 1, "n_layers": 3, "stream_depth": 2}),
        (ForestPlus, 1, 9, {"n_trees": 32, "depth": 1, "n_layers": 2, "stream_trees": 32}),
    ],
)
def test_outputs_and_gradients(kind, n_outputs, n_rows, settings):
    network = started(kind, 6, n_outputs, **settings)
    assert_paths_agree(network, 6, n_rows, 1e-3, DEVICE, "triton")


def test_shut_gates_and_bf16():
    network = started(Node, 6, 1, n_trees=16, depth=3)
    with torch.no_grad():
        network.layers[0].log_temperatures -= 2.5
    assert_paths_agree(network, 6, 30, 1e-3, DEVICE, "triton")
    half = started(Forest, 6, 1, n_trees=16, depth=2, attention="none", precision="bf16")
    assert_paths_agree(half, 6, 30, 0.05, DEVICE, "triton")


def test_nothing_as_large_as_the_gates_is_kept_for_the_backward_pass():
    def largest_kept(kernel):
        network, sizes = Forest(2, n_trees=16, depth=3, kernel=kernel).to(DEVICE), []
        with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()), id):
            network(torch.zeros(32, 2, device=DEVICE))
        return max(sizes)

    assert largest_kept("triton") < 32 * 16 * 7 <= largest_kept("torch")


def test_the_optimizer():
    values = torch.rand(4, 1500, generator=torch.Generator().manual_seed(0))
    ours, expected = values.clone().to(DEVICE), values.clone()
    fused = choose_backend("triton", DEVICE)().qhadam_step
    for step, own in (fused, ours), (optimizers.TrainingBackend().qhadam_step, expected):
        step(own[0], own[1], optimizers.qhadam_update_for(own[2:], "qhadam", 3, 0.1, 0.5))
    assert torch.allclose(ours.cpu(), expected, atol=1e-6) and not torch.equal(expected, values)


def test_it_trains_as_the_plain_back_end_does():
    short = {"max_steps": 3, "n_trees": 16, "depth": 1, "device": DEVICE}
    fused, plain = (fit(kernel=kernel, **short) for kernel in ("triton", "torch"))
    assert fused.module.backend().name == "triton"
    assert np.allclose(predictions(fused), predictions(plain), atol=0.05)


def test_auto_does_not_take_it():
    assert choose_backend("auto", "cuda").name == "torch"


def test_without_its_library_it_says_so(monkeypatch):
    monkeypatch.setitem(sys.modules, "qfbench.forest.backends.triton", None)
    monkeypatch.delattr("qfbench.forest.backends.triton", raising=False)
    with pytest.raises(InputError, match="Install its library, or choose kernel 'torch'"):
        choose_backend.__wrapped__("triton", "cuda")


@pytest.mark.slow
@pytest.mark.parametrize("capability", ["80", "90"])
def test_every_kernel_compiles_for_a_real_gpu(capability, tmp_path):
    command = [sys.executable, "-m", "tests.forest.compile_triton", capability]
    environment = COMPILING | {"TRITON_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    kernels = {"respond", "respond_back", "spread", "spread_back", "qhadam"}
    assert set(done.stdout.split()) == kernels
