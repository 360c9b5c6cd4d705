"""A user's torch module, and the networks that qfbench ships."""

import itertools
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import rtdl_num_embeddings
import tabm
import torch
from torch import nn

from qfbench.core.errors import InputError
from qfbench.core.monitor import Interrupted
from qfbench.models.base import Setup
from qfbench.models.network import BinEmbeddings, _mixes_rows, bin_edges
from qfbench.models.registry import model_spec
from qfbench.training.settings import NetworkSettings, TabmSettings
from tests.models.tables import build, score, splits
from tests.training.tables import Recorder

TRAINING = {"max_steps": 60, "validate_every": 10, "learning_rate": 0.02, "batch_size": 64}


class Normalised(nn.Sequential):
    """It has all that makes a run hard to repeat: dropout, running means and tied weights."""

    def __init__(self, n_features, n_outputs, width=16):
        tied = nn.Linear(width, width)
        first = nn.Linear(n_features, width), nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.2)
        super().__init__(*first, tied, nn.ReLU(), tied, nn.LazyLinear(n_outputs))


class Flat(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs)[:, 0]


class Bare(nn.Module):
    def __init__(self, n_features, n_outputs):
        super().__init__()
        self.layers = [nn.Linear(n_features, n_outputs)]

    def forward(self, inputs):
        return self.layers[0](inputs)


class Unbuildable(nn.Module):
    def __init__(self, n_features):
        super().__init__()


class Attending(nn.Linear):
    """Attention takes a matrix for one sequence, so rows attend to rows. It starts switched off."""

    def __init__(self, n_features, n_outputs):
        super().__init__(n_features, n_outputs)
        self.attention = nn.MultiheadAttention(n_features, 1)
        self.gate = nn.Parameter(torch.zeros(()))

    def forward(self, x):
        return super().forward(x + self.gate * self.attention(x, x, x)[0])


class Untracked(nn.Sequential):
    def __init__(self, n_features, n_outputs):
        norm = nn.BatchNorm1d(n_features, track_running_stats=False)
        super().__init__(norm, nn.Linear(n_features, n_outputs))


class Running(nn.Linear):
    def forward(self, inputs):
        return super().forward(inputs.cumsum(0))


class AlwaysDropping(nn.Linear):
    def forward(self, inputs):
        return super().forward(nn.functional.dropout(inputs))


def own(name, schema, **params):
    adapter = model_spec(f"{__name__}:{name}").load_class()
    return adapter(Setup(schema, {"training": TRAINING} | params))


@pytest.mark.parametrize("task", ["regression", "multiclass"])
def test_a_module_learns_and_is_saved_at_its_best_with_its_buffers(task, tmp_path):
    train, valid = splits(task)
    training = TRAINING | {"learning_rate": 0.1, "average_decay": 0, "max_steps": 300}
    model, recorder = own("Normalised", train.schema, width=8, training=training), Recorder()
    model.check()
    fitted = model.fit(train, valid, recorder)
    assert (fitted.params["width"], fitted.params["training"]["max_steps"]) == (8, 300)
    assert fitted.best_step < fitted.steps
    assert score(model, valid) == pytest.approx(min(recorder.scores.values()), rel=1e-4)
    assert score(model, valid) < 0.4
    model.save(tmp_path)
    assert [path.suffix for path in tmp_path.iterdir()] == [".safetensors"]
    loaded, state = type(model).load(tmp_path, model.setup), torch.get_rng_state()
    assert np.array_equal(loaded.predict(valid.rows), model.predict(valid.rows))
    assert torch.equal(state, torch.get_rng_state())
    with pytest.raises(InputError, match=r"do not fit .*Normalised as it is now"):
        type(model).load(tmp_path, Setup(train.schema, {"width": 9}))


@pytest.mark.parametrize("question", [11, 12, 37])
def test_a_module_with_dropout_resumes_bit_for_bit(question, tmp_path):
    train, valid = splits("regression")
    resumed, unbroken = (own("Normalised", train.schema) for _ in range(2))
    with pytest.raises(Interrupted):
        resumed.fit(train, valid, Recorder(tmp_path, interrupt_at=question))
    torch.manual_seed(question)
    rest, whole = Recorder(tmp_path), Recorder()
    resumed.fit(train, valid, rest)
    unbroken.fit(train, valid, whole)
    assert rest.questions < whole.questions
    assert np.array_equal(resumed.predict(valid.rows), unbroken.predict(valid.rows))


@pytest.mark.parametrize(
    ("name", "params", "message"),
    [
        ("Flat", {}, r"returns \(3,\), which is the wrong shape.* \(3, 5\) to \(3, 1\)"),
        ("Bare", {}, r"has no parameters to train.* to \(3, 1\)"),
        ("Unbuildable", {}, r"cannot be built \(TypeError.* to \(3, 1\)"),
        *((name, {}, "other rows of its batch") for name in ("Attending", "Untracked", "Running")),
        ("Normalised", {"widht": 3}, "Did you mean 'width'"),
        ("Normalised", {"max_steps": 3}, "go under `training"),
        ("Normalised", {"training": {"max_step": 3}}, "Did you mean 'max_steps'"),
        ("Normalised", {"training.max_steps": 0}, "max_steps should be greater"),
    ],
)
@pytest.mark.slow
def test_a_faulty_module_is_refused_before_it_runs(name, params, message):
    with pytest.raises(InputError, match=message):
        own(name, splits("binary", 20)[0].schema, **params).check()


def test_chance_in_eval_mode_is_not_taken_for_a_mixing_of_rows():
    assert not _mixes_rows(AlwaysDropping(5, 1), 5)


def test_a_clipped_gradient_changes_the_steps():
    train, valid = splits("regression")
    models = [
        own("Normalised", train.schema, **{"training.gradient_norm": x}) for x in (None, 1e9, 0.01)
    ]
    for model in models:
        model.fit(train, valid, Recorder())
    free, loose, tight = (model.predict(valid.rows) for model in models)
    assert np.array_equal(free, loose)
    assert not np.allclose(free, tight)


def test_batches_and_patience_follow_the_table():
    schema = splits("binary", 20)[0].schema
    small, large = (NetworkSettings().resolve(n_rows, schema) for n_rows in (640, 1_024_000))
    assert (small.batch_size, small.validate_every, small.patience) == (32, 20, 320)
    assert (large.batch_size, large.validate_every, large.patience) == (1024, 196, 16_000)


@pytest.mark.filterwarnings("ignore:.*two bin edges")
def test_our_embeddings_equal_those_of_their_authors_package():
    edges = [bin_edges(levels, 6) for levels in (None, np.float32([-1, 1]), np.float32([-1, 0, 2]))]
    assert list(map(len, edges)) == [7, 2, 3]
    theirs = rtdl_num_embeddings.PiecewiseLinearEmbeddings(edges, 4, activation=False, version="B")
    ours, inputs = BinEmbeddings(edges, 4), 3 * torch.randn(50, 3)
    with torch.no_grad():
        theirs.linear0.weight[:], theirs.linear0.bias[:] = ours.line
        for feature, rises in enumerate(ours.rises.normal_()):
            n_bins = len(edges[feature]) - 1  # they keep a feature's last bin at the very end
            theirs.linear.weight[feature, [*range(n_bins - 1), -1]] = rises[:n_bins]
        assert torch.allclose(ours(inputs), theirs(inputs), atol=1e-4)


def test_our_tabm_is_the_one_that_its_package_makes():
    torch.manual_seed(0)
    ours = build("tabm", splits("binary", 20)[0].schema).layers(TabmSettings(), 3, [None] * 3, 2)
    torch.manual_seed(0)
    bins = rtdl_num_embeddings.PiecewiseLinearEmbeddings(
        [bin_edges(None, 48)] * 3, 16, activation=False, version="B"
    )
    theirs, inputs = (
        tabm.TabM.make(n_num_features=3, d_out=2, num_embeddings=bins),
        torch.randn(4, 3),
    )
    assert torch.equal(ours.eval()(inputs), theirs.eval()(inputs))


def test_realmlp_fits_its_schedule_into_a_short_time(monkeypatch):
    from qfbench.models import realmlp

    class Hurried(Recorder):
        ticks = 0

        def seconds_left(self):
            return 20.0

        def out_of_time(self):
            return self.ticks >= 20

        def monotonic(self):
            self.ticks += 1
            return self.ticks - 1

    monkeypatch.setattr(realmlp, "time", monitor := Hurried())
    train, valid = splits("regression")
    model = build("realmlp", train.schema, {"hidden_sizes": [8]})
    assert model.fit(train, valid, monitor).steps == 10
    assert model._module.progress.get_fit_progress() == pytest.approx(0.95)


@pytest.mark.parametrize(
    ("params", "message"), [({"n_cv": 5}, "unknown realmlp"), ({"act": "nope"}, "pytabkit refuses")]
)
def test_realmlp_refuses_what_it_cannot_use(params, message):
    with pytest.raises(InputError, match=message):
        build("realmlp", splits("binary", 20)[0].schema, params).check()


@pytest.mark.parametrize(("name", "library"), [("tabm", "tabm"), ("realmlp", "pytabkit")])
def test_without_the_extra_a_rival_names_the_command(name, library, monkeypatch):
    monkeypatch.setitem(sys.modules, library, None)
    monkeypatch.delitem(sys.modules, f"qfbench.models.{name}", raising=False)
    with pytest.raises(InputError, match=r"pip install '\.\[rivals\]'"):
        model_spec(name).load_class()


def test_time_is_reserved_for_a_validation_that_has_not_happened_yet(monkeypatch):
    clock, reserved, recorder = itertools.count(), [], Recorder()
    monkeypatch.setattr("qfbench.training.trainer.time", SimpleNamespace(monotonic=clock.__next__))
    recorder.reserve = reserved.append
    train, valid = splits("regression")
    own("Normalised", train.schema).fit(train, valid, recorder)
    assert reserved == [pytest.approx(0.4 * 300 / 64)]  # a step of 64 rows took a second
