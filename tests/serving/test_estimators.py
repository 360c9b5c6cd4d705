import pickle
import re
import tracemalloc
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import qfbench
from qfbench import ForestClassifier, ForestPlusRegressor, ForestRegressor
from qfbench.core.errors import InputError
from qfbench.forest.ensemble import Forest
from qfbench.models.forest import ForestModel
from qfbench.models.registry import model_spec
from qfbench.serving.frames import hold_out_tenth

QUICK = {"n_trees": 16, "depth": 3, "max_steps": 60, "learning_rate": 0.05, "threads": 1}
ESTIMATORS = [getattr(qfbench, name) for name in qfbench.__all__ if name.startswith("Forest")]


def frame(n_rows=400, seed=0):
    random = np.random.default_rng(seed)
    data = pd.DataFrame(
        {
            "size": random.standard_normal(n_rows),
            "town": random.choice(["Ayr", "Bude", None], n_rows),
            "shop": pd.Categorical(random.integers(0, 30, n_rows)),
            "count": pd.array(random.choice([1, 2, None], n_rows), "Int64"),
            "day": pd.Timestamp("2020-01-01")
            + pd.to_timedelta(random.integers(0, 99, n_rows), "D"),
        }
    )
    return data, data["size"] + 3 * (data["town"] == "Ayr").fillna(False)


@parametrize_with_checks(
    [kind(**QUICK) for kind in ESTIMATORS],
    expected_failed_checks=lambda estimator: {
        f"check_sample_weight_equivalence_on_{kind}_data": "batches are drawn by row"
        for kind in ("dense", "sparse")
    },
)
@pytest.mark.slow
def test_scikit_learns_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_parameters_are_those_of_the_configs(kind):
    others = {"device": "auto", "threads": None, "random_state": None, "eval_metric": None}
    if "Classifier" in kind.__name__:
        others["class_weight"] = None
    assert kind().get_params() == model_spec(kind._model_class.name).defaults | others


@pytest.mark.parametrize("kind", ESTIMATORS)
def test_frames_with_text_and_missing_values_survive_saving(kind, tmp_path):
    (data, y), (new, truth) = frame(), frame(seed=1)
    if "Classifier" in kind.__name__:
        y, truth = (np.where(values > 1, "high", "low") for values in (y, truth))
    model = kind(**QUICK | {"max_steps": 150}, random_state=0).fit(data, y)
    new.loc[0, "town"], new.loc[1, "size"], new.loc[2, "size"] = "Cowes", np.inf, np.nan
    assert model.score(new, truth) > 0.85
    model.save(tmp_path / "model")
    joblib.dump(model, tmp_path / "pickled")
    for loaded in kind.load(tmp_path / "model"), joblib.load(tmp_path / "pickled"):
        assert np.array_equal(loaded.predict(new), model.predict(new))
        assert loaded.get_params() == model.get_params()
        assert loaded.best_step_ == model.best_step_


def test_a_category_is_the_same_as_a_float():
    data, y = frame()
    model = ForestRegressor(**QUICK).fit(data, y)
    assert np.array_equal(model.predict(data.astype({"shop": float})), model.predict(data))


def test_plain_dates_are_numbers_and_numbers_as_text_get_a_warning():
    data, y = frame()
    model = ForestRegressor(**QUICK, random_state=0)
    expected = model.fit(data, y).predict(data)
    dated = data.assign(day=data["day"].dt.date)
    assert np.array_equal(model.fit(dated, y).predict(dated), expected)
    with pytest.warns(UserWarning, match="'size' is text"):
        model.fit(data.astype({"size": str}), y)


def test_the_callers_torch_settings_change_nothing():
    (data, y), model = frame(), ForestPlusRegressor(**QUICK, random_state=0)
    expected = model.fit(data, y).predict(data)
    torch.set_default_dtype(torch.float64)
    try:
        with torch.no_grad():
            assert np.array_equal(model.fit(data, y).predict(data), expected)
        assert torch.get_default_dtype() == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


def test_a_saved_model_is_as_readable_as_any_other_file(tmp_path):
    ForestRegressor(**QUICK).fit(*frame()).save(tmp_path / "model")
    (tmp_path / "other").touch()
    assert (tmp_path / "model").stat().st_mode == (tmp_path / "other").stat().st_mode


def test_a_saved_model_with_one_flipped_bit_is_refused(tmp_path):
    ForestRegressor(**QUICK).fit(*frame()).save(path := tmp_path / "model")
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="is damaged"):
        ForestRegressor.load(path)


def test_loading_the_wrong_file_says_so(tmp_path):
    ForestRegressor(**QUICK).fit(*frame()).save(tmp_path / "model")
    with pytest.raises(InputError, match=r"Use ForestRegressor\.load"):
        ForestClassifier.load(tmp_path / "model")
    (tmp_path / "text").write_text("no model")
    with pytest.raises(InputError, match="is damaged, or is no saved model"):
        ForestRegressor.load(tmp_path / "text")


def test_weights_decide_between_rows_that_disagree():
    x, y = np.zeros((200, 1)), np.tile([0.0, 10.0], 100)
    model = ForestRegressor(**QUICK | {"max_steps": 200}, patience=None, random_state=0)
    assert model.fit(x, y, sample_weight=np.tile([1, 4], 100)).predict(x[:1]) == pytest.approx(
        8, abs=0.2
    )


def test_eval_set_is_what_it_stops_on():
    (data, y), (new, truth) = frame(), frame(seed=1)
    for eval_set in (new, truth), [(new, truth)]:
        model = ForestRegressor(**QUICK, validate_every=10).fit(data, y, eval_set)
        error = np.mean((model.predict(new) - truth) ** 2)
        assert model.validation_curve_[:, 1].min() == pytest.approx(error, rel=1e-4)
    assert len(ForestRegressor(**QUICK, patience=None).fit(data, y).validation_curve_) == 0


def test_the_held_out_tenth_leaves_every_class_in_training():
    classes = np.repeat([0.0, 1, 2], [900, 99, 1])
    kept, held = hold_out_tenth(np.random.default_rng(0).permutation(1000), classes)
    assert sorted([*kept, *held]) == list(range(1000))
    assert np.bincount(classes[held].astype(int), minlength=3).tolist() == [90, 10, 0]


def test_whole_groups_are_held_out_and_none_learns_from_its_own_labels(monkeypatch):
    random, fits, fit = np.random.default_rng(0), [], ForestModel.fit
    monkeypatch.setattr(ForestModel, "fit", lambda *given: fits.append(given) or fit(*given))
    numbers = random.integers(0, 100, 2000)
    patients = pd.Series(numbers).map("p{}".format).where(numbers > 0).set_axis(range(2000, 0, -1))
    data = pd.DataFrame({"x": random.normal(size=2000), "ward": (numbers % 50).astype(str)})
    data, target = data.astype({"ward": "category"}), random.normal(size=50)[numbers % 50]

    def inputs_of(y):
        model = ForestRegressor(**QUICK, random_state=0).fit(data, y, groups=patients)
        return model._model.preprocessor.encoder.transform(fits[-1][1].chunk(0), 0)

    before, (_, train, valid, *_) = inputs_of(target), fits[0]
    assert set(numbers[train.order]).isdisjoint(numbers[valid.order])
    assert (
        len(valid.order) == pytest.approx(200, abs=25)
        and len(train.order) + len(valid.order) == 2000
    )
    own = numbers == numbers[train.order[0]]
    after, rows = inputs_of(target + own), own[train.order]
    assert np.array_equal(after[rows], before[rows]) and not np.array_equal(after, before)


@pytest.mark.parametrize(
    ("groups", "message"), [([200, 200], "not the groups' sizes"), (["a"] * 400, "only one value")]
)
def test_groups_that_cannot_be_used_are_refused(groups, message):
    with pytest.raises(InputError, match=message):
        ForestRegressor(**QUICK).fit(*frame(), groups=groups)


def test_in_a_pipeline_under_a_grid_search():
    x = np.random.default_rng(0).standard_normal((300, 2))
    pipeline = make_pipeline(StandardScaler(), ForestClassifier(**QUICK, random_state=0))
    grid = {"forestclassifier__max_steps": np.array([1, 80])}
    search = GridSearchCV(pipeline, grid, cv=2).fit(x, x[:, 0] * x[:, 1] > 0)
    assert search.best_params_ == {"forestclassifier__max_steps": 80}


@pytest.mark.slow
def test_a_memory_map_is_not_copied(tmp_path):
    x = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", np.float64, (200_000, 200))
    x[:, 0] = y = np.arange(200_000.0)
    model = ForestRegressor(**QUICK | {"max_steps": 3}, validation_rows=100).fit(x[:50], y[:50])
    tracemalloc.start()
    model.fit(x, y).predict(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4  # a float32 copy would be half


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"depth": 0}, "depth should be greater than or equal to 1, not 0"),
        ({"learning_rate": -1}, "learning_rate should be greater than 0"),
        ({"attention": "sigmod"}, "'sigmoid', 'softmax' or 'none'"),
        ({"loss": "cross-entropy"}, "does not suit a regression task"),
        ({"device": "cuda:99"}, "finds no such GPU"),
        ({"threads": 0}, "threads should be"),
    ],
)
def test_impossible_values_are_refused(params, message):
    with pytest.raises(ValueError, match=message):
        ForestRegressor(**params).fit(*frame())


def test_the_forest_trains_inside_another_network():
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(4, 3), Forest(3, n_trees=32, depth=3))
    network[1].requires_grad_(False)
    inputs = torch.randn(100, 4)
    target = network[1](inputs[:, :3])
    optimizer, losses = torch.optim.Adam(network[0].parameters(), 0.05), []
    for _ in range(100):
        losses.append((network(inputs) - target).square().mean())
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < 0.1 * losses[0]


@pytest.mark.slow
def test_the_manuals_examples_run(tmp_path, monkeypatch):
    manual = (Path(__file__).parents[2] / "docs" / "forest.md").read_text()
    fitting, modules = re.findall(r"```python\n(.*?)```", manual, re.DOTALL)
    monkeypatch.chdir(tmp_path)
    exec(fitting, {})
    exec(modules, names := {})
    assert names["network"][0].weight.grad.abs().max() > 0
    assert names["weights"].shape == (512, 64)


class Shallow(ForestRegressor):
    def __init__(self, n_trees=4):
        super().__init__(n_trees=n_trees, depth=2)


@pytest.mark.parametrize("kind", [*ESTIMATORS, Shallow])
def test_an_estimator_is_an_ordinary_object(kind):
    """Although its parameters are declared as a dataclass."""
    model = kind(n_trees=8)
    copies = [clone(model), pickle.loads(pickle.dumps(model))]
    assert len({model, *copies}) == 3
    for copy in copies:
        assert copy != model
        assert vars(copy) == vars(model)
        assert repr(copy) == f"{kind.__name__}(n_trees=8)"


@pytest.mark.parametrize("kind", [ForestRegressor, ForestPlusRegressor])
@pytest.mark.parametrize("loss", ["mae", "huber"])
@pytest.mark.parametrize("huge", [1e9, 1e100])
@pytest.mark.slow
def test_with_a_robust_loss_it_stops_on_the_mae_and_huge_targets_do_no_harm(kind, loss, huge):
    random = np.random.default_rng(0)
    X = pd.DataFrame(
        {"x": random.normal(size=900), "id": random.integers(40, size=900).astype(str)}
    )
    X["id"] = "id " + X["id"]
    y = (X.x + X.id.str[-1].astype(int) % 2).to_numpy()
    spoilt = np.where(np.isin(np.arange(900), [0, 600]), huge, y)
    settings = {"n_trees": 32, "depth": 3, "max_steps": 200, "learning_rate": 0.03, "loss": loss}
    plain, harmed = (
        kind(**settings, validate_every=20, random_state=0).fit(
            X[:600], target[:600], eval_set=(X[600:], target[600:])
        )
        for target in (y, spoilt)
    )
    errors = [np.abs(model.predict(X[600:]) - y[600:]).mean() for model in (plain, harmed)]
    assert plain.validation_curve_[:, 1].min() == pytest.approx(errors[0])
    assert errors[1] < errors[0] + 0.15 < 0.4
