"""What is particular to a GPU, with the CPU or a mock in its place."""

import sys

import numpy as np
import pytest
import torch

from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.monitor import Interrupted
from qfbench.forest.compute import choose_backend
from qfbench.training import devices, trainer
from qfbench.training.batches import Examples
from tests.forest.test_training import fit, predictions
from tests.models.tables import build, splits
from tests.training.tables import Recorder

FAULT = "CUDA error: no kernel image is available for execution on the device"


@pytest.fixture
def unusable_gpu(monkeypatch):
    ones = torch.ones

    def failing(*sizes, device="cpu", **options):
        if torch.device(device).type == "cuda":
            raise RuntimeError(f"{FAULT}\nCUDA kernel errors might be asynchronously reported")
        return ones(*sizes, **options)

    monkeypatch.setattr(torch, "ones", failing)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    devices.why_not_gpu.cache_clear()
    yield
    devices.why_not_gpu.cache_clear()


def test_auto_passes_over_a_gpu_that_cannot_compute_and_says_why(unusable_gpu, caplog):
    train, valid = splits("regression")
    model = build("forest", train.schema, {"max_steps": 1, "n_trees": 16, "device": "auto"})
    fitted = model.fit(train, valid, Recorder())
    assert fitted.device == "cpu"
    assert caplog.messages == [fitted.note] and fitted.note.endswith(f"the GPU ({FAULT})")


def test_such_a_gpu_is_refused_by_name(unusable_gpu):
    with pytest.raises(InputError, match=rf"cannot compute on it \({FAULT}\)\. Choose device"):
        devices.find_device("cuda")


def test_late_losses_come_once_each_under_their_steps(monkeypatch):
    monkeypatch.setitem(trainer.STEPS_BETWEEN_READS, "cpu", 3)
    losses = trainer.LateLosses(torch.device("cpu"))
    found = [losses.add(step, torch.tensor(10.0 * step)) for step in range(1, 7)]
    assert found == [{}, {}, {1: 10, 2: 20, 3: 30}, {}, {}, {4: 40, 5: 50, 6: 60}]


def test_a_fit_resumes_with_unread_losses_and_still_sees_divergence(monkeypatch, tmp_path):
    monkeypatch.setitem(trainer.STEPS_BETWEEN_READS, "cpu", 16)
    deep = {"n_layers": 2, "stream_width": 16, "max_steps": 60}
    with pytest.raises(Interrupted):
        fit("forest-plus", monitor=Recorder(tmp_path, interrupt_at=9), **deep)
    resumed, unbroken = (fit("forest-plus", monitor=Recorder(f), **deep) for f in (tmp_path, None))
    assert np.array_equal(predictions(resumed), predictions(unbroken))
    with pytest.raises(QfbenchError, match="the loss turned NaN or infinite at step 2"):
        fit(learning_rate=1e30)


@pytest.mark.parametrize(("kernel", "expected"), [("triton", "auto"), ("torch", "torch")])
def test_a_saved_kernel_that_the_device_lacks_is_replaced(kernel, expected, monkeypatch):
    monkeypatch.setitem(sys.modules, "qfbench.forest.backends.triton", None)
    monkeypatch.delattr("qfbench.forest.backends.triton", raising=False)
    choose_backend.cache_clear()
    model = build("forest", splits("regression")[0].schema, device="cpu")
    assert model.saved_settings({"kernel": kernel, "precision": "float32"}).kernel == expected


def started_on_meta(name, params, task, monkeypatch):
    """Torch's meta device holds no values, and refuses a CPU tensor as a GPU does."""
    train, _ = splits(task, 200)
    model = build(name, train.schema, params)
    monkeypatch.setattr(model, "choose_device", lambda _: torch.device("meta"))
    return model, model.start(train, None, Recorder()), train


@pytest.mark.parametrize("task", ["regression", "multiclass"])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("forest", {"n_trees": 32, "feature_fraction": 0.5}),
        ("node", {"n_trees": 32, "n_layers": 2}),
        ("forest-plus", {"n_trees": 32, "response_dim": 4}),
        ("forest-plus", {"n_trees": 32, "n_layers": 3}),
        ("mlp", {"d_block": 8}),
        ("tabm", {"d_block": 8, "k": 2}),
    ],
)
def test_a_step_leaves_no_tensor_on_the_cpu(name, params, task, monkeypatch):
    monkeypatch.setitem(trainer.STEPS_BETWEEN_READS, "meta", 16)
    monkeypatch.setattr(trainer, "sent_ahead", lambda x, device: torch.from_numpy(x).to(device))
    model, plan, train = started_on_meta(name, params, task, monkeypatch)
    stepper = trainer.Trainer(model.module, plan)
    for _ in range(5):  # the fifth updates the moving average
        stepper.step(Examples(*model.examples(train.rows, 0)))
    tensors = *model.module.parameters(), *model.module.buffers()
    assert stepper.progress.step == 5 and {x.device.type for x in tensors} == {"meta"}


@pytest.mark.parametrize("name", ["forest-plus", "node"])
def test_a_kernel_that_needs_a_gpu_can_start_from_rows_on_the_cpu(name, monkeypatch, request):
    triton = pytest.importorskip("qfbench.forest.backends.triton")
    monkeypatch.setattr(triton.TritonBackend, "accepts", lambda kind, _: kind != "cpu")
    choose_backend.cache_clear()
    request.addfinalizer(choose_backend.cache_clear)
    params = {"n_trees": 32, "n_layers": 2, "kernel": "triton"}
    assert started_on_meta(name, params, "binary", monkeypatch)[0].module.backend().name == "triton"
