import csv
import io
import json
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt

from qfbench.core.files import shipped_folder
from qfbench.core.yaml_files import read_yaml
from qfbench.data.fetch.cards import SAMPLE_SUFFIX
from qfbench.models.registry import model_spec
from qfbench.report import page, paper
from qfbench.report.paper import read_published
from qfbench.report.selection import Selection
from qfbench.runs.config import find_config, read_config
from tests.made_up_runs import add_run
from tests.report.tex import MEASURING, WIDEST, widths_in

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
BEST = [0.2101, 0.3281, 74.02, 75.93, 0.5544, 0.5412, 0.1018]


@pytest.fixture
def add_full(tmp_path, monkeypatch):
    """Adds a run on a whole data set, whose few stored predictions pass for all its test rows."""
    splits = read_published().splits
    monkeypatch.setattr(paper, "_count_test_rows", lambda run: splits[run.record.dataset].test_rows)

    def add(dataset, *names, **fields):
        fields = {"origin": "full", "metric": splits[dataset].metric} | fields
        return add_run(tmp_path / "results", dataset, *names, **fields)

    return add


@pytest.fixture
def add_sample(tmp_path):
    splits = read_published().splits

    def add(split, *names, **fields):
        fields = {"origin": "sample", "metric": splits[split].metric} | fields
        return add_run(tmp_path / "results", split + SAMPLE_SUFFIX, *names, **fields)

    return add


def shown(cli, *arguments):
    return " ".join(cli("compare", "--paper", *arguments).out.split())


def results(cli, *arguments):
    outcome = cli("compare", "--paper", "--format", "json", *arguments)
    assert outcome.code == 0
    found = json.loads(outcome.out)["results"]
    places = {(one["table"], one["model"], one["dataset"]): one for one in found}
    assert len(places) == len(found)
    return places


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
    assert len(found) == 2 * 6 * 7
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
    ],
)
def test_what_is_never_set_against_the_paper(cli, add_full, dataset, fields, reason):
    add_full(dataset, "forest", **fields)
    assert ours(cli) == {}
    assert f"1 run {reason}" in " ".join(cli("compare", "--paper").out.split())


def test_encoding_matters_only_where_there_are_categories(cli, add_full):
    for dataset in "click", "higgs":
        add_full(dataset, "node", encoding="leak-free")
        add_full(dataset, "forest-plus", encoding="leak-free")
    found = ours(cli)
    for model in "node", "forest-plus":
        assert found[2, model, "click"]["departures"] == ["encoding=leak-free"]
        assert found[2, model, "higgs"]["departures"] == []
    assert found[2, "node", "click"]["difference"] is None
    assert found[2, "node", "higgs"]["difference"] == pytest.approx(0.25 - 0.2412)
    assert "click: encoding=leak-free." in shown(cli)


def test_the_papers_encoding_counts_before_any_parameter(cli, add_full):
    add_full("click", "node", encoding="leak-free", test=0.2)
    add_full("click", "node", encoding="published", test=0.3, overrides={"depth": 2, "n_trees": 8})
    assert ours(cli)[2, "node", "click"]["difference"] == pytest.approx(0.3 - 0.3309)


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
    assert ours(cli)[2, "forest (added)", "higgs"]["departures"] == ["attention=none"]
    assert ours(cli, "--model", "forest")[2, "forest", "higgs"]["ours"] == 0.2


def test_a_card_of_ones_own_under_a_published_name_is_pointed_out(cli, tmp_path):
    add_run(tmp_path / "results", "year", "forest", origin="full")
    assert ours(cli)[2, "forest", "year"]["departures"] == ["a test split of another size"]


def test_failures_on_either_side_have_no_difference(cli, add_full):
    add_full("higgs", "mgbdt")
    add_full("higgs", "node", status="out_of_memory")
    found = ours(cli)
    assert [one["difference"] for one in found.values()] == [None] * 4
    assert found[2, "mgbdt", "higgs"]["published_status"] == "out_of_memory"
    assert "paper 0.2412 ours OOM" in " ".join(
        cli("compare", "--paper", "--dataset", "higgs").out.split()
    )


def test_every_other_model_gets_a_row_under_the_papers_in_both_tables(cli, add_full):
    add_full("higgs", "constant", test=0.47)
    add_full("year", "constant", test=119.0)
    for seed, score in enumerate([0.22, 0.24]):
        add_full("higgs", "mine", seed, score, peak_memory_mb=700.0, stopped_by_time=True)
    found = ours(cli)
    assert {place[:2] for place in found} == {(n, m) for n in (2, 3) for m in ("constant", "mine")}
    mine = found[2, "mine", "higgs"]
    assert (mine["ours"], mine["seeds"]) == (pytest.approx(0.23), [0, 1])
    assert (mine["added"], mine["published"], mine["difference"]) == (True, None, None)
    assert found[3, "mine", "higgs"]["ours"] == 700
    words = shown(cli, "--dataset", "higgs", "--dataset", "year")
    rows = "constant ours 0.4700 119.00 mine ours 0.2300 ±0.0141 t n=2 - "
    assert f"paper 0.2467 74.02 Best published [b] 0.2101 74.02 {rows}" in words
    assert "paper 3,857 2,971 constant ours 500 500 mine ours 700 ±0 t n=2 - " in words


def test_each_label_and_each_setup_of_ones_own_model_gets_a_row(cli, add_full):
    add_full("higgs", "narrow", model="net", test=0.3)
    for width, score in (256, 0.2), (512, 0.4):
        add_full("higgs", "wide", model="net", test=score, overrides={"width": width})
    found = {place[1]: one for place, one in ours(cli, "--table", "accuracy").items()}
    assert {row: (one["label"], one["ours"], one["departures"]) for row, one in found.items()} == {
        "narrow": ("narrow", 0.3, []),
        "wide (width=256)": ("wide", 0.2, ["width=256"]),
        "wide (width=512)": ("wide", 0.4, ["width=512"]),
    }
    assert {one["our_model"] for one in found.values()} == {"net"}


def test_a_further_setup_of_a_papers_model_keeps_all_its_cells(cli, add_full):
    add_full("higgs", "forest", test=0.3)
    for dataset in "higgs", "epsilon":
        add_full(dataset, "bare", model="forest", test=0.2, overrides={"attention": "none"})
    found = ours(cli, "--table", "accuracy")
    assert {place[1:]: one["label"] for place, one in found.items()} == {
        ("forest", "higgs"): "forest",
        ("forest", "epsilon"): "bare",
        ("bare", "higgs"): "bare",
        ("bare", "epsilon"): "bare",
    }


def test_ones_own_model_alone_still_stands_beside_the_published_rows(cli, add_full):
    for label in "mine", "constant", "forest":
        add_full("higgs", label)
    assert set(ours(cli, "--model", "mine")) == {(2, "mine", "higgs"), (3, "mine", "higgs")}
    assert results(cli, "--model", "mine")[2, "xgboost", "higgs"]["published"] == 0.26
    both = results(cli, "--model", "mine", "--model", "forest")
    assert {model for _, model, _ in both} == {"mine", "forest"}
    assert "Did you mean 'mine'?" in cli("compare", "--paper", "--model", "mines").err


def test_our_peak_is_shown_where_the_paper_has_none(cli, add_full):
    assert "NODE" not in shown(cli, "--table", "memory")
    add_full("year-official", "node", peak_memory_mb=900.0)
    assert "NODE ours 900 " in shown(cli, "--table", "memory", "--dataset", "year-official")


def test_a_failure_is_named_with_its_reason(cli, add_full):
    for dataset in "higgs", "year":
        add_full(dataset, "mine", status="failed", message="ValueError: bad shape")
    add_full("epsilon", "mine")
    assert ours(cli)[2, "mine", "year"]["failures"] == ["ValueError: bad shape"]
    words = shown(cli)
    assert "mine ours failed - failed - - - 0.2500" in words
    assert "Runs without a score: higgs, year: ValueError: bad shape." in words


def test_the_best_published_figures_have_their_sources(cli):
    found = results(cli)
    best = {place[2]: one["best_published"] for place, one in found.items() if place[0] == 2}
    assert [best[name] for name in read_published().splits] == BEST
    assert found[2, "forest", "click"]["best_published_source"] == "DANet-32, arXiv:2112.02962"
    assert found[3, "forest", "click"]["best_published"] is None
    assert "higgs: tuned NODE, arXiv:1909.06312" in shown(cli)


def test_samples_are_marked_in_every_format_and_have_no_difference(cli, add_full, add_sample):
    add_full("higgs", "forest", test=0.4)
    add_sample("higgs", "forest", test=0.3)
    add_sample("higgs", "mine")
    found = ours(cli, "--samples")
    assert set(found) == {(n, m, "higgs-sample") for n in (2, 3) for m in ("forest", "mine")}
    forest = found[2, "forest", "higgs-sample"]
    assert (forest["ours"], forest["difference"], forest["departures"]) == (0.3, None, [])
    assert [one["sample"] for one in ours(cli).values()] == [False, False]
    table = cli("compare", "--paper", "--samples", "--format", "csv").out
    assert {row["sample"] for row in csv.DictReader(io.StringIO(table))} == {"true"}
    for name in "table", "markdown", "latex":
        words = shown(cli, "--samples", "--format", name)
        assert "Samples only, laid out as the paper's Table 3" in words
        assert re.search(r"higgs-(}.*?\\\\.*?{)?sample", words)  # in LaTeX, on two lines
        assert "1 run on whole data sets" in words
        assert "diff" not in words.split() and "0.4000" not in words


@pytest.mark.parametrize("name", ["higgs", "higgs-sample"])
def test_a_sample_is_selected_by_either_name(cli, add_sample, name):
    add_sample("higgs")
    add_sample("year")
    assert {place[2] for place in results(cli, "--samples", "--dataset", name)} == {"higgs-sample"}


def test_the_way_to_the_samples_is_shown(cli, add_sample):
    assert "--samples" not in cli("compare", "--paper").err
    assert "--config quick" in cli("compare", "--paper", "--samples").err
    add_sample("higgs", "mine")
    assert "Add --samples" in cli("compare", "--paper").err
    assert "Add --samples" in cli("compare", "--paper", "--model", "mine").err
    assert cli("compare", "--paper", "--samples").err == ""
    refused = cli("compare", "--samples")
    assert (refused.code, refused.out) == (2, "")
    assert "needs --paper" in refused.err


def test_the_name_and_failure_of_an_added_row_stay_text(cli, add_full, tmp_path, monkeypatch):
    text = "=<b>[bold]|a_b&%"
    add_full("higgs", text, status="failed", message=text)
    assert f"{text} ours failed" in shown(cli)
    as_html = "=&lt;b&gt;[bold]|a_b&amp;%"
    markdown = cli("compare", "--paper", "--format", "markdown").out
    assert MarkdownIt().enable("table").render(markdown).count(f">{as_html}</td>") == 2
    assert f"2,higgs,'{text}," in shown(cli, "--format", "csv")
    monkeypatch.setattr(page, "render", lambda plot, file_types: {"svg": b'<svg width="1pt">'})
    page.write_report(tmp_path / "results", Selection(), tmp_path / "r.html", None)
    section = (tmp_path / "r.html").read_text("utf-8").split('id="paper"')[1].split("</section")[0]
    assert section.count(f">{as_html}</td>") == 2 and text not in section


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("n_seeds", [1, 3])
def test_full_tables_and_their_notes_fit_the_page(cli, add_full, add_sample, tmp_path, n_seeds):
    published = read_published()
    runs = [(model, 0) for model in (*published.models, "constant", "forest-plus")]
    for label, seed in runs + [("my_net", seed) for seed in range(n_seeds)]:
        for split in published.splits:
            for add in add_full, add_sample:
                add(split, label, seed, 0.25 + seed / 100, stopped_by_time=True)
    views = [], ["--samples"]
    body = "".join(cli("compare", "--paper", "--format", "latex", *view).out for view in views)
    source = rf"\documentclass{{article}}{MEASURING}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path, timeout=300)
    assert done.returncode == 0, done.stdout[-2000:]
    assert [word for word in ("Overfull", "too large", "multiply") if word in done.stdout] == []
    widths = widths_in(done.stdout)
    assert len(widths) == 4 and max(widths) < WIDEST  # each table in one piece


def test_the_papers_row_has_the_run_that_had_most_time_and_no_cell_stands_twice(cli, add_full):
    add_full("year", "xgboost", 0, test=80.0, train_seconds=5.0)
    add_full("microsoft", "xgboost", 0, test=0.5, train_seconds=5.0)
    cut = {"limits": {"seconds": 1.0}, "stopped_by_time": True, "train_seconds": 1.0}
    add_full("year", "xgboost", 1, test=70.0, finished="2026-01-02T00:00:00Z", **cut)
    results = json.loads(cli("compare", "--paper", "--format=json").out)["results"]
    ours = [(x["model"], x["ours"]) for x in results if x["table"] == 2 and x["ours"]]
    assert sorted(ours) == [("xgboost", 0.5), ("xgboost", 80.0), ("xgboost (limit=1s)", 70.0)]
