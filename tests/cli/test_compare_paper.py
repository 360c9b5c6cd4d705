import json

import pytest

from qfbench.core.files import shipped_folder
from qfbench.core.yaml_files import read_yaml
from qfbench.models.registry import model_spec
from qfbench.report import paper
from qfbench.report.paper import read_published
from qfbench.runs.config import find_config, read_config
from tests.made_up_runs import add_run

# Typed again from the paper, in its own layout.
TABLE_2 = """
catboost 0.2434 0.3438 80.68 0.5587 0.5781 0.1119
xgboost  0.2600 0.3461 81.11 0.5637 0.5756 0.1144
lightgbm 0.2291 0.3322 76.25 0.5587 0.5576 0.1160
node     0.2412 0.3309 77.43 0.5584 0.5666 0.1043
mgbdt    OOM    OOM    80.67 OOM    OOM    OOM
forest   0.2467 0.3309 74.02 0.5568 0.5656 0.1048
"""
TABLE_3 = """
catboost 5234  388  985 1282 3268 11481
xgboost  8860  590 1435 3376 9555 22958
lightgbm 4503  399  905 1244 3093 14336
forest   3857 2660 2971 3118 4060  7024
"""


@pytest.fixture
def add_full(tmp_path, monkeypatch):
    """Adds a run on a whole data set, whose few stored predictions pass for all its test rows."""
    splits = read_published().splits
    monkeypatch.setattr(paper, "_count_test_rows", lambda run: splits[run.record.dataset].test_rows)

    def add(dataset, *names, **fields):
        fields = {"origin": "full", "metric": splits[dataset].metric} | fields
        return add_run(tmp_path / "results", dataset, *names, **fields)

    return add


def results(cli, *arguments):
    outcome = cli("compare", "--paper", "--format", "json", *arguments)
    assert outcome.code == 0
    found = json.loads(outcome.out)["results"]
    return {(one["table"], one["model"], one["dataset"]): one for one in found}


def ours(cli, *arguments):
    return {place: one for place, one in results(cli, *arguments).items() if one["status"]}


def test_before_any_run_it_shows_the_published_tables(cli):
    found = results(cli)
    for number, text in ((2, TABLE_2), (3, TABLE_3)):
        for model, *figures in map(str.split, text.strip().splitlines()):
            row = [one["published"] for place, one in found.items() if place[:2] == (number, model)]
            assert row == [None if figure == "OOM" else float(figure) for figure in figures]
    outcome = cli("compare", "--paper")
    assert "0.2467" in outcome.out
    assert "arXiv:2010.02921" in outcome.out
    assert "qfbench train --config paper" in outcome.err


def test_each_year_figure_names_its_own_split(cli):
    found = [place[1:] for place in results(cli) if place[0] == 2 and "year" in place[2]]
    assert {model for model, split in found if split == "year"} == {"lightgbm", "forest"}
    assert len(found) == 6


def test_the_splits_are_those_of_the_cards():
    for name, split in read_published().splits.items():
        card = read_yaml(shipped_folder("datasets") / f"{name}.yaml")
        assert (card["task"] == "regression") == (split.metric == "mse")
        assert card["split"]["test"] == split.test_rows


def test_the_paper_config_departs_from_nothing(cli, add_full):
    config = read_config(find_config("paper"))
    for entry in config.models:
        defaults = model_spec(entry.model).defaults
        for dataset in config.datasets:
            params = entry.params_for(dataset)
            changed = {key: value for key, value in params.items() if defaults.get(key) != value}
            add_full(
                dataset, entry.label, encoding=entry.encoding, params=defaults, overrides=changed
            )
    found = results(cli)
    assert len(found) == 6 * 7 + 4 * 6
    assert [place for place, one in found.items() if one["departures"] or not one["ours"]] == []


def test_ours_and_the_difference(cli, add_full):
    for seed, score in enumerate([0.24, 0.25]):
        add_full("higgs", "forest", seed, score, peak_memory_mb=857.0)
    found = ours(cli)
    assert found[2, "forest", "higgs"]["difference"] == pytest.approx(0.245 - 0.2467)
    assert found[3, "forest", "higgs"]["difference"] == -3000
    outcome = cli("compare", "--paper", "--dataset", "higgs", "--model", "forest")
    words = " ".join(outcome.out.split())
    assert "paper 0.2467 ours 0.2450 ±0.0071 diff -0.0017" in words
    assert "paper 3,857 ours 857 ±0 diff -3,000" in words
    assert "XGBoost" not in words
    assert outcome.err == ""


def test_a_run_is_set_only_against_a_figure_on_its_own_split(cli, add_full):
    for dataset in ("year", "year-official"):
        add_full(dataset, "node", test=75.0)
    found = ours(cli)
    assert found[2, "node", "year"]["difference"] is None
    assert found[2, "node", "year-official"]["difference"] == pytest.approx(75 - 77.43)


@pytest.mark.parametrize(
    ("dataset", "fields", "reason"),
    [
        ("higgs", {"origin": "sample"}, "on samples"),
        ("higgs", {"origin": "imported"}, "on other data"),
        ("higgs", {"metric": "mse"}, "with another metric, or with folds"),
        ("higgs", {"fold": 0, "folds": 2}, "with another metric, or with folds"),
        ("higgs", {"model": "forest-plus"}, "of other models"),
        ("click", {"encoding": "leak-free"}, "on click without `encoding: published`"),
    ],
)
def test_what_is_never_set_against_the_paper(cli, add_full, dataset, fields, reason):
    add_full(dataset, "forest", **fields)
    assert ours(cli) == {}
    assert f"1 run {reason}" in " ".join(cli("compare", "--paper").out.split())


def test_encoding_matters_only_where_there_are_categories(cli, add_full):
    add_full("click", "node", encoding="published")
    add_full("higgs", "node", encoding="leak-free")
    assert set(ours(cli)) == {(2, "node", "click"), (2, "node", "higgs")}


def test_other_parameters_are_pointed_out(cli, add_full):
    add_full(
        "higgs", "forest", params={"batch_size": 256}, overrides={"depth": 3, "kernel": "torch"}
    )
    assert ours(cli)[2, "forest", "higgs"]["departures"] == ["batch_size=256", "depth=3"]
    words = " ".join(cli("compare", "--paper").out.split())
    assert "0.2500 !" in words
    assert "forest: batch_size=256, depth=3." in words


def test_the_nearest_setup_is_shown_and_never_the_best_scoring(cli, add_full):
    add_full("higgs", "mine", model="forest", test=0.3)
    add_full("higgs", "forest", test=0.2, overrides={"attention": "none"})
    assert ours(cli)[2, "forest", "higgs"]["label"] == "mine"
    assert ours(cli, "--model", "forest")[2, "forest", "higgs"]["ours"] == 0.2


def test_a_card_of_ones_own_under_a_published_name_is_pointed_out(cli, tmp_path):
    add_run(tmp_path / "results", "year", "forest", origin="full")
    assert ours(cli)[2, "forest", "year"]["departures"] == ["a test split of another size"]


def test_failures_on_either_side_have_no_difference(cli, add_full):
    add_full("higgs", "mgbdt")
    add_full("higgs", "node", status="out_of_memory")
    found = ours(cli)
    assert [one["difference"] for one in found.values()] == [None, None]
    assert found[2, "mgbdt", "higgs"]["published_status"] == "out_of_memory"
    assert "paper 0.2412 ours OOM" in " ".join(
        cli("compare", "--paper", "--dataset", "higgs").out.split()
    )
