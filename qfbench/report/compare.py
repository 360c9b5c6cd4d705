"""What `compare` can show: results over seeds, single runs, or the paper's tables."""

import json
from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.report.exports import (
    Export,
    export_leaderboard,
    export_paper,
    export_results,
    export_runs,
    to_csv,
)
from qfbench.report.grid import build_grid, contest_of
from qfbench.report.paper import paper_tables, read_published, set_beside_paper
from qfbench.report.selection import Selection, load_runs, select_runs
from qfbench.report.statistics.comparison import compare_runs
from qfbench.report.statistics.leaderboard import LEAST_DATASETS, leaderboard_of
from qfbench.report.tables.latex import to_latex
from qfbench.report.tables.layout import DisplayTable
from qfbench.report.tables.markdown import to_markdown
from qfbench.report.tables.results import (
    TABLES,
    leaderboard_table,
    left_out,
    result_tables,
    runs_table,
)
from qfbench.report.verdict import Verdict, verdicts

_ONLY_THE_PAPERS = "With --paper, only the paper's models and whole data sets can be shown."
_NONE_OF_OURS = (
    "no run of ours can be set against the paper's figures yet. Make them with "
    "`qfbench download`, then `qfbench train --config paper`."
)


@dataclass(frozen=True)
class CompareView:
    """Tables and export are made on demand, as any one format needs only one of them."""

    tables: Callable[[], list[DisplayTable]]
    export: Callable[[], Export]
    warnings: list[str]
    verdicts: Callable[[], list[Verdict]] = list

    def text(self, format_name: str) -> str:
        if format_name == "json":
            return json.dumps(self.export().document, indent=2, allow_nan=False) + "\n"
        if format_name == "csv":
            export = self.export()
            return to_csv(export.columns, export.rows)
        if format_name == "latex":
            return to_latex(self.tables())
        return to_markdown(self.tables(), self.verdicts())


def leaderboard_view(results_dir: Path, selection: Selection) -> CompareView:
    runs, warnings = select_runs(results_dir, selection)
    grid = build_grid(runs)
    if selection.metric is not None:
        comparison = compare_runs(runs, results_dir, selection.metric)
        grid, warnings = comparison.grid, warnings + comparison.problems
    if (board := leaderboard_of(grid)) is None:
        raise InputError(
            f"a leaderboard needs two models that were both run on {LEAST_DATASETS} data sets or "
            f"more. Train on more data sets, or leave out --leaderboard."
        )
    warnings += left_out(board, grid)
    return CompareView(
        lambda: [leaderboard_table(board, grid)], lambda: export_leaderboard(board), warnings
    )


def results_view(results_dir: Path, selection: Selection, only: str | None = None) -> CompareView:
    """With `only`, one of the tables "accuracy", "memory" and "time", and no verdict."""
    runs, warnings = select_runs(results_dir, selection)
    comparison = compare_runs(runs, results_dir, selection.metric)
    warnings += comparison.problems
    return CompareView(
        lambda: result_tables(comparison, only),
        lambda: export_results(comparison, only),
        warnings,
        lambda: [] if only else verdicts(comparison),
    )


def verdicts_beside(run_ids: Collection[str], results_dir: Path) -> tuple[list[Verdict], list[str]]:
    """On the contests of these runs, with all stored runs that take part. Also any warnings."""
    runs, _ = load_runs(results_dir)
    contests = {contest_of(run) for run in runs if run.record.id in run_ids}
    comparison = compare_runs([run for run in runs if contest_of(run) in contests], results_dir)
    return verdicts(comparison), comparison.problems


def runs_view(results_dir: Path, selection: Selection) -> CompareView:
    runs, warnings = select_runs(results_dir, selection)
    if selection.metric is not None:
        comparison = compare_runs(runs, results_dir, selection.metric)
        runs = [run for _, _, cell in comparison.grid for run in cell.runs]
        warnings += comparison.problems
    return CompareView(
        lambda: [runs_table(build_grid(runs))] if runs else [],
        lambda: export_runs(runs, rescored=selection.metric is not None),
        warnings,
    )


def paper_view(results_dir: Path, selection: Selection, only: str | None = None) -> CompareView:
    published = read_published()
    if only is not None:
        tables = [table for table in published.tables if table.measure in TABLES[only]]
        if not tables:
            raise InputError(f"the paper has no table of {only}. Leave out --table or --paper.")
        published = published.model_copy(update={"tables": tables})
    runs, warnings = load_runs(results_dir)
    labels = {run.record.label for run in runs if run.record.model in published.models}
    selection.check(published.splits, labels | set(published.models), _ONLY_THE_PAPERS)
    beside = set_beside_paper(published, runs, selection)
    if not beside.has_ours:
        warnings.append(_NONE_OF_OURS)
    return CompareView(lambda: paper_tables(beside), lambda: export_paper(beside), warnings)
