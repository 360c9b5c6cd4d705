"""What `compare` can show: results over seeds, single runs, or the paper's tables."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from qfbench.report.comparison import compare_runs
from qfbench.report.exports import Export, export_paper, export_results, export_runs
from qfbench.report.formats.data import to_csv, to_json
from qfbench.report.formats.latex import to_latex
from qfbench.report.formats.markdown import to_markdown
from qfbench.report.grid import build_grid
from qfbench.report.listing import runs_table
from qfbench.report.matching import set_beside_paper
from qfbench.report.measured import measured_tables
from qfbench.report.paper import paper_tables
from qfbench.report.published import read_published
from qfbench.report.selection import Selection, load_runs, select_runs
from qfbench.report.tables import Table

_ONLY_THE_PAPERS = "With --paper, only the paper's models and whole data sets can be shown."
_NONE_OF_OURS = (
    "no run of ours can be set against the paper's figures yet. Make them with "
    "`qfbench download`, then `qfbench train --config paper`."
)


@dataclass(frozen=True)
class View:
    """Tables and export are made on demand, as any one format needs only one of them."""

    tables: Callable[[], list[Table]]
    export: Callable[[], Export]
    warnings: list[str]

    def text(self, format_name: str) -> str:
        if format_name == "json":
            return to_json(self.export().document)
        if format_name == "csv":
            export = self.export()
            return to_csv(export.columns, export.rows)
        return {"markdown": to_markdown, "latex": to_latex}[format_name](self.tables())


def results_view(results_dir: Path, selection: Selection) -> View:
    runs, warnings = select_runs(results_dir, selection)
    comparison = compare_runs(runs, results_dir)
    return View(
        lambda: measured_tables(comparison),
        lambda: export_results(comparison),
        warnings + comparison.problems,
    )


def runs_view(results_dir: Path, selection: Selection) -> View:
    runs, warnings = select_runs(results_dir, selection)
    return View(
        lambda: [runs_table(build_grid(runs))] if runs else [],
        lambda: export_runs([run.record for run in runs]),
        warnings,
    )


def paper_view(results_dir: Path, selection: Selection) -> View:
    published = read_published()
    runs, warnings = load_runs(results_dir)
    labels = {run.record.label for run in runs if run.record.model in published.models}
    selection.check(published.splits, labels | set(published.models), _ONLY_THE_PAPERS)
    beside = set_beside_paper(published, runs, selection)
    warnings += [_NONE_OF_OURS] * (not beside.has_ours)
    return View(lambda: paper_tables(beside), lambda: export_paper(beside), warnings)
