"""Configs, the command line over them, and the ids that follow."""

from dataclasses import replace
from pathlib import Path

import pytest

from qfbench.core.errors import InputError
from qfbench.core.wording import parse_megabytes, parse_seconds
from qfbench.models.registry import Code, ModelSpec, model_spec
from qfbench.runs import experiment
from qfbench.runs.config import chosen_config, read_config, shipped_configs
from qfbench.runs.experiment import Experiment
from tests.runs.tables import make_dataset

SIX = {"forest", "node", "mgbdt", "lightgbm", "xgboost", "catboost"}
CARDS = {"higgs", "click", "year", "year-official", "microsoft", "yahoo", "epsilon"}
CONFIG = """
datasets: [toy, other]
seeds: [0, 1]
limits: {time: 2h, memory: 16GB}
models:
  - lightgbm
  - model: forest
    label: v1.5
    params: {learning_rate: 1e-3, depth: 4}
    per_dataset: {other: {depth: 6}}
"""


@pytest.fixture
def choose(tmp_path):
    def chosen(text=CONFIG, **choice):
        (tmp_path / "c.yaml").write_text(text)
        return chosen_config(str(tmp_path / "c.yaml"), **choice)

    return chosen


@pytest.fixture
def plan(tmp_path):
    for name in ("toy", "other"):
        make_dataset(tmp_path, name)
    return lambda config: Experiment(config, tmp_path).runs()


def test_parameters_are_laid_over_the_defaults_and_per_dataset_over_them(choose, plan):
    runs = plan(choose())
    assert len({run.id for run in runs}) == 8 and len({run.setup for run in runs}) == 4
    forests = {run.dataset: run for run in runs if run.label == "v1.5"}
    assert forests["toy"].params == model_spec("forest").defaults | {
        "learning_rate": 0.001,
        "depth": 4,
    }
    assert forests["other"].params["depth"] == 6
    assert (runs[0].limit_seconds, runs[0].limit_memory_mb) == (7200, 16384)


def test_an_id_follows_what_decides_the_result_and_nothing_else(choose, plan, monkeypatch):
    def id_of(entry="params: {a: 1, b: 2}", top="seeds: [0]", dataset="toy", model="constant"):
        text = f"{{{top}, models: [{{model: {model}, {entry}}}]}}"
        return plan(choose(text, datasets=[dataset]))[0].id

    same = [
        id_of(),
        id_of("params: {b: 2, a: 1}"),
        id_of("params: {a: 1}, per_dataset: {toy: {b: 2}, other: {b: 3}}"),
        id_of(top="metric: error, threads: 7, device: cpu, limits: {time: 1s, memory: 1MB}"),
    ]
    assert len(set(same)) == 1
    others = [
        id_of(dataset="other"),
        id_of("params: {a: 1, b: 3}"),
        id_of("params: {a: 1, b: 2}, label: x"),
        id_of("params: {a: 1, b: 2}, label: constant", model="sklearn.dummy:DummyClassifier"),
        id_of("params: {a: 1, b: 2}, encoding: published"),
        *(id_of(top=top) for top in ("seeds: [1]", "metric: auc", "folds: 2", "folds: 3")),
    ]
    revised = replace(model_spec("constant"), revision=99)
    monkeypatch.setattr(experiment, "model_spec", lambda name: revised)
    assert len({same[0], *others, id_of()}) == 11


def test_each_fold_has_its_own_id_and_parameters_and_all_share_a_setup(choose, plan):
    def folds(second):
        entry = f"{{model: constant, params: {{a: 0}}, per_fold: {{toy: [{{}}, {{a: {second}}}]}}}}"
        return plan(choose(f"{{datasets: [toy], folds: 2, models: [{entry}]}}"))

    first, second = folds(1)
    assert (first.params, second.params, second.overrides) == ({"a": 0}, {"a": 1}, {"a": 1})
    assert first.id != second.id and first.setup == second.setup != folds(2)[0].setup


def test_a_models_code_is_hashed_once(choose, plan, monkeypatch):
    hashed = []
    monkeypatch.setattr(ModelSpec, "code", lambda spec: hashed.append(spec.name) or Code({}))
    assert len(plan(choose())) == 8 and sorted(hashed) == ["forest", "lightgbm"]


@pytest.mark.parametrize("model", ["forest", "forest-plus", "node"])
def test_a_forests_own_device_is_used_and_not_hashed(choose, plan, model):
    text = f"{{datasets: [toy], device: cpu, models: [{model}]}}"
    (plain,) = plan(choose(text))
    (placed,) = plan(choose(text, settings=[f"{model}.device=cuda:1"]))
    assert (plain.device, placed.device) == ("cpu", "cuda:1")
    assert (placed.id, placed.params) == (plain.id, plain.params)


def test_set_reaches_top_keys_labels_and_every_model_that_has_a_key(choose):
    settings = ["seeds=3,4", "limits.time=90s", "threads=2", "depth=2", "encoding=published"]
    config = choose(settings=[*settings, "v1.5.patience=null", "lightgbm.max_bin=15"])
    assert (config.seeds, config.threads, config.limits.time) == ([3, 4], 2, 90)
    assert config.limits.memory == 16384
    lightgbm, forest = config.models
    assert lightgbm.params == {"max_bin": 15}
    assert forest.params_for("other") == {"learning_rate": 0.001, "depth": 2, "patience": None}
    assert lightgbm.encoding == forest.encoding == "published"


def test_flags_replace_the_lists(choose):
    config = choose(datasets=["a", "a"], seeds=[7], entry_names=["forest", "xgboost", "v1.5"])
    assert (config.datasets, config.seeds) == (["a"], [7])
    assert [entry.label for entry in config.models] == ["v1.5", "xgboost"]


def test_without_a_config_the_forests_meet_the_boosters_and_a_constant():
    labels = {entry.label for entry in chosen_config(datasets=["toy"]).models}
    assert labels == {"constant", "forest", "forest-plus", "lightgbm", "xgboost", "catboost"}
    with pytest.raises(InputError, match="--dataset NAME"):
        chosen_config()


def test_the_times_are_part_of_a_runs_id(cli, tmp_path):
    def planned(step):
        rows = "x,t,y\n" + "".join(f"{i % 7},{i // step},{i / 7}\n" for i in range(100))
        (tmp_path / "rows.csv").write_text(rows)
        options = "--name", "rows", "--target", "y", "--time", "t", "--drop", "t", "--force"
        assert cli("import", tmp_path / "rows.csv", *options).code == 0
        config = chosen_config(datasets=["rows"], entry_names=["lightgbm"])
        return Experiment(config, Path("datasets")).runs()[0]

    daily, in_fours = planned(1), planned(4)
    assert daily.fingerprint != in_fours.fingerprint and daily.id != in_fours.id


def test_the_strong_boosters_join_the_default_comparison_on_long_tables(cli, tmp_path):
    for name, n_rows in ("short", 50_000), ("long", 50_001):
        rows = "x,y\n" + "".join(f"{i / 3},{i / 7}\n" for i in range(n_rows))
        (tmp_path / f"{name}.csv").write_text(rows)
        cli("import", tmp_path / f"{name}.csv", "--name", name, "--target", "y")

    def strong(**choice):
        config = chosen_config(datasets=["short", "long"], by_length=True, **choice)
        runs = Experiment(config, Path("datasets")).runs()
        return [(r.dataset, r.label, r.encoding) for r in runs if r.model.endswith("-strong")]

    three = [f"{name}-strong" for name in ("lightgbm", "xgboost", "catboost")]
    assert strong() == [("long", label, "leak-free") for label in three]
    assert strong(settings=["encoding=published"]) == [("long", x, "published") for x in three]
    for label in three:
        assert strong(entry_names=[label]) == [
            (name, label, "leak-free") for name in ("short", "long")
        ]
    assert strong(entry_names=["forest"]) == strong(name="quick") == []


@pytest.mark.parametrize(
    ("n_rows", "expected"),
    [
        (50_000, "constant lightgbm xgboost forest-plus catboost forest"),
        (50_001, "constant lightgbm-strong xgboost-strong forest-plus catboost-strong forest"),
        (100_001, "constant lightgbm-strong xgboost-strong forest-plus catboost-strong"),
    ],
)
def test_the_default_line_up_has_each_library_once_and_the_cheapest_first(n_rows, expected):
    entries = chosen_config(datasets=["any"], by_length=True).models
    assert [entry.label for entry in entries if entry.takes_part(n_rows)] == expected.split()


@pytest.mark.parametrize(
    ("choice", "words"),
    [
        ({"settings": ["max_step=5"]}, "Did you mean 'max_steps'"),
        ({"settings": ["max_steps=5"], "entry_names": ["lightgbm"]}, "no chosen model has"),
        ({"settings": ["lightgmb.max_bin=5"]}, "Did you mean 'lightgbm'"),
        ({"settings": ["limits.tme=5"]}, "Did you mean 'limits.time'"),
        ({"settings": ["threads=0"]}, "threads should be greater"),
        ({"settings": ["depth=.nan"]}, "finite"),
        ({"settings": ["depth"]}, "KEY=VALUE"),
        ({"entry_names": ["v15"]}, "Did you mean 'v1.5'"),
        ({"seeds": [-1]}, "--seed"),
        ({"datasets": ["higs"]}, "Did you mean 'higgs'"),
        ({"datasets": ["../toy"]}, "unknown data set"),
    ],
)
def test_a_bad_flag_is_named(choose, plan, choice, words):
    with pytest.raises(InputError, match=words):
        plan(choose(**choice))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "key: value"),
        ("model: [forest]", "Did you mean 'models'"),
        ("models: []", "at least 1"),
        ("models: [forrest]", "Did you mean 'forest'"),
        ("models: [forest, forest]", "own `label`"),
        ("models: [{model: forest, param: {}}]", "Did you mean 'params'"),
        ("models: [{model: forest, depth: 4}]", "under `params`"),
        ("models: [{forest: {depth: 4}}]", "model: forest"),
        ("models: [{model: forest, encoding: leaky}]", "'leak-free', 'crossed' or 'published'"),
        ("models: [{model: forest, per_dataset: {tyo: {}}}]", "Did you mean 'toy'"),
        ("models: [{model: forest, space: {depth: []}}]", "nothing to search"),
        ("models: [{model: forest, space: {depth: {low: 5, high: 4}}}]", "empty"),
        ("models: [{model: forest, space: {depth: {low: 0, high: 4, log: true}}}]", "above 0"),
        ("models: [{model: forest, space: {depth: {low: 1, hihg: 4}}}]", "Did you mean 'high'"),
        ("models: [forest]\nseeds: 3", "list"),
        ("models: [forest]\nseeds: [1, 1]", "twice"),
        ("models: [forest]\nseeds: [true]", "integer"),
        ("models: [forest]\nlimits: {memory: 16}", "16GB"),
        ("models: [forest]\nlimits: {time: -1}", "above zero"),
        ("models: [forest]\ndevice: gpu", "'cuda'"),
    ],
)
def test_a_bad_config_is_named(choose, plan, text, words):
    with pytest.raises(InputError, match=words):
        plan(choose(text, datasets=["toy"]))


def test_units():
    assert [*map(parse_seconds, [45, 0.5, "90s", "1h30m", "1.5 H", "2d"])] == [
        45, 0.5, 90, 5400, 5400, 172_800
    ]  # fmt: skip
    assert [*map(parse_megabytes, ["800MB", "1.5 GiB", "2g"])] == [800, 1536, 2048]


def test_the_shipped_configs():
    configs = {name: read_config(path) for name, path in shipped_configs().items()}
    paper, quick, ablation = configs["paper"], configs["quick"], configs["ablation"]
    assert set(paper.datasets) == CARDS
    forests = [entry.params for entry in paper.models if entry.model in ("forest", "node")]
    assert min(one[cap] for one in forests for cap in ("max_steps", "validation_rows")) >= 10**9
    assert quick.datasets == [f"{name}-sample" for name in paper.datasets]
    assert {entry.model for entry in paper.models} == {e.model for e in quick.models} == SIX
    assert len(quick.datasets) * len(quick.models) * len(quick.seeds) * quick.limits.time < 3000
    assert [e.params["attention"] for e in ablation.models] == ["sigmoid", "softmax", "none"]
    assert len(ablation.seeds) == 5
    assert all(configs[name].datasets == [name] for name in CARDS)
    for name, config in configs.items():
        expected = "published" if name == "paper" else "leak-free"
        assert {entry.encoding for entry in config.models} == {expected}
