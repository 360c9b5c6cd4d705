"""Whole fits on a real GPU. `make gpu` runs them."""

import numpy as np
import pytest
import torch

from qfbench.core.monitor import Interrupted
from qfbench.forest import Forest, ForestPlus, Node
from tests.forest.test_backends import assert_paths_agree, started
from tests.forest.test_training import fit, predictions, saved_and_loaded
from tests.training.tables import Recorder, score, table

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]
each_kernel = pytest.mark.parametrize("kernel", ["torch", "triton"])
each_model = pytest.mark.parametrize(
    ("model", "shape"),
    [("forest", {}), ("node", {}), ("forest-plus", {}), ("forest-plus", {"n_layers": 3})],
)


@each_kernel
@pytest.mark.parametrize("kind", [Forest, ForestPlus, Node])
def test_gradients(kind, kernel):
    assert_paths_agree(started(kind, 7, 3, n_trees=48), 7, 555, 1e-3, "cuda", kernel)


@each_kernel
@each_model
def test_it_learns_on_the_gpu_and_loads_on_the_cpu(model, shape, kernel, tmp_path):
    learner = fit(model, "multiclass", device="cuda", kernel=kernel, max_steps=400, **shape)
    test = table("multiclass", 400, seed=2).rows
    assert learner.module.device.type == "cuda" and score(learner, test) < 0.2
    loaded = saved_and_loaded(learner, tmp_path)
    assert np.allclose(loaded.predict(test), learner.predict(test), atol=1e-3)


@each_kernel
@each_model
def test_a_resumed_fit_equals_an_unbroken_one(model, shape, kernel, tmp_path):
    settings = {"device": "cuda", "kernel": kernel, "max_steps": 100, **shape}
    with pytest.raises(Interrupted):
        fit(model, monitor=Recorder(tmp_path, interrupt_at=41), **settings)
    resumed, unbroken = (fit(model, monitor=Recorder(f), **settings) for f in (tmp_path, None))
    assert np.array_equal(predictions(resumed), predictions(unbroken))
