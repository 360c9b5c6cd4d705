"""The trainer and a whole model around a plain `nn.Sequential`."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from qfbench.core.errors import QfbenchError
from qfbench.core.monitor import Interrupted, Monitor
from qfbench.models.base import Setup
from qfbench.models.on_trainer import TorchModel
from qfbench.task.columns import category_keys
from qfbench.training.module import ParameterGroup, TrainableModule
from qfbench.training.settings import TrainingSettings
from qfbench.training.trainer import Trainer
from tests.features.tables import timetable
from tests.training.tables import Recorder, score, table


class Layers(nn.Sequential, TrainableModule):
    pass


class Sequential(TorchModel):
    name, file_name, settings_class = "sequential", "model", TrainingSettings

    def build(self, n_outputs, generator):
        width = self.preprocessor.width
        layers = Layers(nn.Linear(width, 24), nn.ReLU(), nn.Linear(24, n_outputs))
        for parameter in layers.parameters():
            nn.init.normal_(parameter, std=0.3, generator=generator)
        return layers


def chosen(task="regression", metric=None, **settings):
    usual = {"learning_rate": 0.02, "batch_size": 64, "validate_every": 20, "max_steps": 200}
    return Setup(table(task).schema, usual | settings, device="cpu", metric_name=metric)


def fit(task="regression", monitor=None, **settings):
    model = Sequential(chosen(task, **settings))
    model.fit(table(task), table(task, 300, seed=1), monitor or Monitor())
    return model


@pytest.mark.parametrize("task", ["regression", "binary", "multiclass"])
def test_it_learns_and_predicts_the_same_after_loading(task, tmp_path):
    model, test = fit(task), table(task, 400, seed=2).rows
    assert score(model, test) < (0.1 * test.target.var() if task == "regression" else 0.15)
    model.save(tmp_path)
    loaded = Sequential.load(tmp_path, model.setup)
    assert np.array_equal(loaded.predict(test), model.predict(test))


@pytest.mark.parametrize("question", [21, 22, 57])  # inside and after a validation
def test_it_resumes_bit_for_bit(question, tmp_path):
    with pytest.raises(Interrupted):
        fit(monitor=Recorder(tmp_path, interrupt_at=question))
    rest, whole = Recorder(tmp_path), Recorder()
    resumed, unbroken = fit(monitor=rest), fit(monitor=whole)
    assert all(map(torch.equal, resumed.module.parameters(), unbroken.module.parameters()))
    assert resumed.progress == unbroken.progress
    assert rest.questions <= whole.questions - question + 3


def test_without_patience_it_takes_every_step_and_keeps_the_best_weights():
    recorder = Recorder()
    model = fit(monitor=recorder, patience=None, learning_rate=0.3)
    best_step = min(recorder.scores, key=recorder.scores.get)
    assert model.progress.best_step == best_step < model.progress.step == 200
    found = score(model, table(n_rows=300, seed=1).rows)
    assert found == pytest.approx(recorder.scores[best_step], rel=1e-4)


def test_dropout_acts_in_every_step_and_never_in_validation_or_prediction(tmp_path):
    calls = []  # for each pass: whether it was a step, and whether it dropped anything

    def note(layer, inputs, output):
        calls.append((torch.is_grad_enabled(), not torch.equal(inputs[0], output)))

    class WithDropout(Sequential):
        def build(self, *arguments):
            layers = super().build(*arguments).insert(2, nn.Dropout(0.5))
            layers[2].register_forward_hook(note)
            return layers.eval()

    test = table(n_rows=50, seed=2).rows
    model = WithDropout(chosen(max_steps=40))
    model.fit(table(), table(n_rows=50), Monitor())
    assert calls == 2 * (20 * [(True, True)] + [(False, False)])
    model.save(tmp_path)
    loaded = WithDropout.load(tmp_path, model.setup)
    loaded.module.train()
    assert np.array_equal(loaded.predict(test), model.predict(test))
    assert calls[-2:] == 2 * [(False, False)]


@pytest.mark.parametrize("encoding", ["leak-free", "crossed"])
def test_it_saves_the_texts_that_it_or_a_cross_may_know(encoding, tmp_path):
    train, texts = timetable(), ["3", "never\nseen", "7"]
    model = Sequential(Setup(train.schema, {"max_steps": 1}, device="cpu", encoding=encoding))
    model.fit(train, timetable(2000, seed=1), Monitor())
    for part in texts[:2], texts[2:]:
        model.keep_category_texts(0, part, category_keys(part))
    model.save(tmp_path)
    expected = texts if encoding == "crossed" else ["3", "7"]
    assert Sequential.load(tmp_path, model.setup).category_texts() == [expected, [], []]


def test_a_validation_sample_of_one_class_names_its_cure():
    train, valid = table("binary"), table("binary", seed=1)
    with pytest.raises(QfbenchError, match=r"only one class\. Raise validation_rows"):
        model = Sequential(chosen("binary", "auc", validation_rows=1))
        model.fit(train, replace(valid, chunk_rows=600), Monitor())


def test_parameter_groups_step_as_those_of_torchs_adamw():
    setup, train = chosen(optimizer="adam", weight_decay=0.5), table()
    ours, theirs = Sequential(setup), Sequential(setup)
    plan, _ = (model.start(train, None, Monitor()) for model in (ours, theirs))
    ours.module.parameter_groups = lambda settings: {"0.weight": ParameterGroup(0.1, 0)}
    first, *others = theirs.module.parameters()
    groups = [{"params": [first], "lr": 0.002, "weight_decay": 0}, {"params": others}]
    optimizer = torch.optim.AdamW(groups, lr=0.02, weight_decay=0.5)
    trainer, batch = Trainer(ours.module, plan), ours.examples(train.rows, 0)
    inputs, target, _ = map(torch.from_numpy, batch)
    for _ in range(10):
        trainer.step(batch)
        optimizer.zero_grad()
        nn.functional.mse_loss(theirs.module(inputs)[:, 0], target).backward()
        optimizer.step()
    for own, expected in zip(ours.module.parameters(), theirs.module.parameters(), strict=True):
        assert torch.allclose(own, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("module", "absent"),
    [
        ("training.trainer", "qfbench.forest"),
        ("training.settings", "torch"),
        ("forest.settings", "torch"),
    ],
)
def test_what_is_not_imported(module, absent):
    code = f"import sys, qfbench.{module}; sys.exit({absent!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
