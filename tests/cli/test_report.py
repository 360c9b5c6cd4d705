import base64
import re
from html.parser import HTMLParser

import pytest

from qfbench.cli.main import main
from tests.made_up_runs import add_run
from tests.report.factory import add_explanation, add_traces

LABEL = "<b>|a_b&% $x^$"
RUN_FIGURES = [
    "scores-1",
    "predicted-against-true",
    "residuals",
    "peak-memory",
    "learning-curves",
    "memory-over-time",
    "accuracy-against-time",
    "accuracy-against-memory",
]


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, text):
        self.texts.append(text.strip())

    def pictures(self):
        sources = [(one["alt"], one["src"]) for tag, one in self.tags if tag == "img"]
        return {name: base64.b64decode(url.split(",")[1]).decode() for name, url in sources}


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """One report for several tests, as drawing takes seconds."""
    folder = tmp_path_factory.mktemp("report")
    results = folder / "results"
    forest = add_traces(add_run(results, "year", "forest", test=75.0, origin="full"))
    add_explanation(forest, ["carat", LABEL, "depth"], depth=2)
    add_traces(add_run(results, "year", LABEL, test=80.0, origin="full", peak_memory_mb=1234.0))
    add_run(results, "year", "mgbdt", origin="full", status="out_of_memory", message="<script>")
    broken = add_run(results, "year", "node", test=90.0, origin="full")
    (broken.folder / "curve.csv").write_text("step,seconds,valid\n1,2")
    (broken.folder / "explanation.json").write_text("{")
    arguments = ["-o", folder / "new" / "r.html", "--figures", folder / "figures"]
    assert main(["report", "--results-dir", str(results), *map(str, arguments)]) == 0
    return folder, Page(folder / "new" / "r.html"), forest.record.id


def test_the_page_has_every_part(made):
    _, page, _ = made
    parts = ["Verdict", "95% interval", "1,234 MB", "Failures", "Environment", "75.00", "OOM"]
    parts += ["The paper's Table 2: accuracy", "+0.98", "Example CPU, 2 threads", "numpy 2.4.6"]
    assert [part for part in parts if part not in page.texts] == []
    assert len(page.pictures()) == len(RUN_FIGURES) + 3
    assert next(iter(page.pictures())) == "Scores on year" and "Accuracy" not in page.texts


def test_the_page_needs_no_network_and_no_script(made):
    _, page, _ = made
    links = [one[key] for _, one in page.tags for key in ("src", "srcset", "href") if key in one]
    assert links
    assert all(link.startswith(("data:", "#")) for link in links)
    assert "script" not in {tag for tag, _ in page.tags}
    assert not re.search(r"url\(|@import", " ".join(page.texts))


def test_a_label_stays_text_in_tables_and_figures(made):
    _, page, _ = made
    assert LABEL in page.texts
    for svg in page.pictures().values():
        assert "<b>" not in svg
    drawn = [name for name, svg in page.pictures().items() if "&lt;b&gt;|a_b&amp;% $x^$" in svg]
    assert (
        len(drawn) == len(page.pictures()) - 3
    )  # attention has none; two show the best model alone


def test_figure_3_shows_the_measured_peaks(made):
    svg = made[1].pictures()["Peak memory by data set"]
    assert {"1,234", "500", "OOM"} <= set(re.findall(r"<!-- (.*?) -->", svg))


def test_damaged_files_are_named_on_the_page_without_their_place_on_disk(made):
    folder, page, _ = made
    warnings = [text for text in page.texts if text.startswith("Warning")]
    assert [re.search(r"(\w+\.\w+) is damaged", one)[1] for one in warnings] == [
        "curve.csv",
        "explanation.json",
    ]
    assert str(folder) not in " ".join(page.texts)


def test_figures_are_saved_in_three_formats(made):
    folder, _, run = made
    names = RUN_FIGURES + [f"{kind}-{run}" for kind in ("importance", "attention", "tree")]
    starts = {"svg": b"<?xml", "pdf": b"%PDF", "png": b"\x89PNG"}
    assert len(list((folder / "figures").iterdir())) == len(names) * len(starts)
    for name in names:
        for suffix, start in starts.items():
            assert (folder / "figures" / f"{name}.{suffix}").read_bytes().startswith(start)


def test_an_empty_folder_gives_the_published_tables_and_what_to_run(cli, tmp_path):
    outcome = cli("report", "-o", "r.html")
    assert outcome.code == 0
    assert "qfbench train" in outcome.err
    assert "0.2467" in Page(tmp_path / "r.html").texts


def test_only_failed_runs_still_make_a_page(cli, tmp_path):
    add_run(tmp_path / "results", status="timeout")
    add_run(tmp_path / "results", label="other")
    assert cli("report", "-o", "r.html", "--model", "forest").code == 0
    page = Page(tmp_path / "r.html")
    assert "timeout" in page.texts
    assert page.pictures() == {}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["-o", "data.csv"], "does not end in .html"), (["-o", "r.html", "--model", "x"], "forest")],
)
def test_bad_usage_overwrites_nothing(cli, tmp_path, arguments, message):
    add_run(tmp_path / "results")
    (tmp_path / arguments[1]).write_text("mine")
    outcome = cli("report", *arguments)
    assert outcome.code == 2
    assert message in outcome.err
    assert (tmp_path / arguments[1]).read_text() == "mine"
