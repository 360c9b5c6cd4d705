import csv
import io
import re
import shutil
import subprocess

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len
from rich.console import Console

from qfbench.report.compare import to_csv
from qfbench.report.tables.layout import DisplayTable, Heading, Note, TableEntry, score_format
from qfbench.report.tables.markdown import to_markdown
from qfbench.report.tables.terminal import print_tables
from qfbench.task.metrics import metric_named
from tests.made_up_runs import add_run
from tests.report.tex import MEASURING, WIDEST, widths_in

AWKWARD = [
    "<b>|a_b&%",
    "[bold]x[/] :smile:",
    "*a* _b_ __c__ `d` ~~e~~ $f$ &amp;",
    "[a](b) ![c](d) <http://localhost>",
    r"\input{x} \| ^ # {",
    "1. a--b",
    "- é ü",
    "# 'a' \"b\"",
]


def terminal_text(tables, width, **console):
    out = io.StringIO()
    print_tables(tables, Console(file=out, width=width, **console))
    return out.getvalue()


def wide_table(names=("forest", "lightgbm")):
    notes = (Note("~", "A note. " * 30),)
    headings = [Heading("model", numeric=False), *(Heading(f"set-{n}", "MSE") for n in range(10))]
    rows = [
        [TableEntry(name), *(TableEntry(f"{row}.{n}111", "0.0012", notes) for n in range(10))]
        for row, name in enumerate(names)
    ]
    return DisplayTable("Accuracy", headings, rows, "A caption. " * 20, ["A remark. " * 30])


@pytest.mark.parametrize("width", [40, 80, 120])
@pytest.mark.parametrize("name", ["lightgbm", "a-long-label-" * 9, "森" * 30])
def test_ten_data_sets_fit_a_terminal_and_no_figure_is_cut(width, name):
    text = terminal_text([wide_table(["forest", name])], width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert all(text.count(f"{row}.{n}111 ±0.0012 ~") == 1 for row in (0, 1) for n in range(10))


@pytest.mark.parametrize("width", [1, 12, 24])
def test_a_terminal_too_narrow_for_one_column_still_gets_whole_figures(width):
    text = terminal_text([wide_table()], width)
    assert all(text.count(f"{row}.{n}111 ±0.0012 ~") == 1 for row in (0, 1) for n in range(10))


def test_figures_end_in_one_place_whatever_follows_them():
    entries = [
        TableEntry("1,234.5", "10.0"),
        TableEntry("0.5", tone="best"),
        TableEntry("12.5", "0.1", (Note("n=2", "From 2 seeds."),)),
    ]
    headings = [Heading("model", numeric=False), Heading("a-long-name-" * 5)]
    table = DisplayTable("T", headings, [[TableEntry("m"), entry] for entry in entries])
    lines = terminal_text([table], 60).splitlines()
    assert len({line.index(".5") for line in lines if line.startswith("m ")}) == 1
    assert all(line == line.rstrip() for line in lines)


def test_each_figure_stands_under_its_data_set_and_beside_its_model():
    for part in terminal_text([wide_table()], 80).split("\n\n")[1:-1]:
        header, _, _, forest, lightgbm = part.splitlines()
        assert (forest.split()[0], lightgbm.split()[0]) == ("forest", "lightgbm")
        for found in re.finditer(r"set-(\d)", header):
            assert lightgbm[: found.end()].endswith(f"1.{found[1]}111 ±0.0012")


def test_the_best_is_bold_on_a_terminal():
    table = DisplayTable(
        "T", [Heading("a")], [[TableEntry("0.1", tone="best")], [TableEntry("0.2")]]
    )
    text = terminal_text([table], 80, force_terminal=True, color_system="standard")
    assert "\x1b[1m0.1" in text
    assert "m0.2" not in text


def table_of(text):
    return DisplayTable("T", [Heading(text, numeric=False)], [[TableEntry(text)]], remarks=[text])


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text_in_a_terminal(text):
    assert terminal_text([table_of(text)], 200).splitlines().count(text) == 3


@pytest.mark.parametrize("text", AWKWARD)
def test_text_stays_text_in_markdown(text):
    tokens = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .parse(to_markdown([table_of(text)]))
    )
    inlines = [token.children for token in tokens if token.type == "inline"][1:]
    assert [[(one.type, one.content) for one in line] for line in inlines] == [[("text", text)]] * 3


def test_control_characters_are_spelt_out():
    table = table_of("a\x1b[2J\nb\u202e")
    assert terminal_text([table], 200).count(r"a\x1b[2J\nb\u202e") == 3
    assert len(to_markdown([table]).splitlines()) == len(to_markdown([table_of("a")]).splitlines())


def test_csv_keeps_text_and_numbers_and_runs_no_formula():
    values = ['a,"b"\nc', "a\rb", "=1+1", " @x", "-a", -0.5, None, True, [1, 2]]
    text = to_csv(["v", "w"], [{"v": value, "w": 1} for value in values])
    read = [row["v"] for row in csv.DictReader(io.StringIO(text, newline=""))]
    assert read == ['a,"b"\nc', "a\rb", "'=1+1", "' @x", "'-a", "-0.5", "", "true", "[1, 2]"]


@pytest.mark.parametrize(
    ("metric", "scores", "expected"),
    [
        ("error", [0.0, 0.24675], ["0.0000", "0.2467"]),
        ("mse", [74.021, 101.5], ["74.02", "101.50"]),
        ("mse", [0.55681], ["0.5568"]),
        ("mse", [301234.5, 3e12], ["301,234", "3.000e+12"]),
        ("mse", [0.0, 1.2344e-9], ["0.000e+00", "1.234e-09"]),
    ],
)
def test_scores_keep_four_digits(metric, scores, expected):
    assert [score_format(metric_named(metric), scores).value(score) for score in scores] == expected


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
@pytest.mark.parametrize("preamble", ["", MEASURING, r"\usepackage{booktabs,graphicx}"])
def test_every_latex_table_compiles_and_fits_the_page(cli, tmp_path, preamble):
    results = tmp_path / "results"
    for dataset in ["higgs", "year", "a_b&c", *"defghij"]:
        for label in ["forest", *AWKWARD]:
            for seed in (0, 1):
                add_run(results, dataset, label, seed, origin="full", test=0.25 + seed / 100)
    add_run(results, "year", "node", origin="full", status="failed", message=r"50% of \x_y")
    views = (
        [],
        ["--paper"],
        ["--runs", "--model", "forest", "--model", "node", "--model", AWKWARD[0]],
    )
    body = "".join(cli("compare", "--format", "latex", *view).out for view in views)
    source = rf"\documentclass{{article}}{preamble}\begin{{document}}{body}\end{{document}}"
    (tmp_path / "paper.tex").write_text(source, encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper.tex"]
    done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=300)
    assert done.returncode == 0, done.stdout[-2000:]
    assert "Overfull" not in done.stdout
    assert "Float too large" not in done.stdout
    assert preamble != MEASURING or max(widths_in(done.stdout)) < WIDEST
    assert r"\textless{}b\textgreater{}\textbar{}a\_b\&\%" in body
