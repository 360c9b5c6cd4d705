"""The report: one HTML file that holds its own styles and figures, and no script."""

import base64
import re
from dataclasses import dataclass
from pathlib import Path

import jinja2

from qfbench import __version__
from qfbench.core.errors import InputError
from qfbench.core.files import replacing, write_text
from qfbench.core.record import StoredRun
from qfbench.core.wording import counted
from qfbench.report.figures.canvas import FILE_TYPES, NARROW, WIDE, Figure, render
from qfbench.report.figures.explanations import explanation_figures
from qfbench.report.figures.leaderboard import leaderboard_figures
from qfbench.report.figures.predictions import prediction_figures
from qfbench.report.figures.runs import run_figures
from qfbench.report.figures.scores import score_figures
from qfbench.report.grid import build_grid
from qfbench.report.method import method_tables
from qfbench.report.paper import paper_tables, read_published, set_beside_paper
from qfbench.report.selection import Selection, select_runs
from qfbench.report.statistics.comparison import compare_runs
from qfbench.report.statistics.leaderboard import leaderboard_of
from qfbench.report.tables import results
from qfbench.report.tables.layout import visible
from qfbench.report.verdict import is_whole, verdicts

_PIXELS_A_POINT = 1.6
_CHARACTERS_A_LINE = 135  # of a table, in a window as wide as the page


@dataclass(frozen=True)
class _Picture:
    """A figure as the page embeds it."""

    figure: Figure
    wide_url: str
    narrow_url: str | None
    width: int  # of the wide one, in pixels


def write_report(
    results_dir: Path, selection: Selection, page: Path, figure_folder: Path | None
) -> list[str]:
    """Write the page, and each figure's files if there is a folder for them. Return warnings."""
    if page.suffix.lower() not in (".html", ".htm"):
        raise InputError(
            f"the report is a web page, and {page} does not end in .html. For other formats, use "
            "`qfbench compare --format`, or --figures."
        )
    runs, warnings = select_runs(results_dir, selection)
    return write_page(runs, warnings, results_dir, selection, page, figure_folder)


def write_page(
    runs: list[StoredRun],
    warnings: list[str],
    results_dir: Path,
    selection: Selection,
    page: Path,
    figure_folder: Path | None = None,
) -> list[str]:
    """As `write_report`, given what `select_runs` found."""
    for folder in filter(None, (page.parent, figure_folder)):
        folder.mkdir(parents=True, exist_ok=True)
    comparison = compare_runs(runs, results_dir, selection.metric)
    warnings = warnings + comparison.problems
    grid = comparison.grid
    published = read_published()
    whole = set_beside_paper(published, runs, selection)
    samples = set_beside_paper(published, runs, selection, samples=True)
    besides = [whole] * (whole.has_ours or not runs) + [samples] * samples.has_ours
    failed = [run for run in runs if run.record.status != "ok"]
    board, said = leaderboard_of(grid), verdicts(comparison, results_dir, selection)

    def draw(figures: list[Figure]) -> list[_Picture]:
        return [_picture(figure, figure_folder) for figure in figures]

    of_runs, explained = run_figures(grid, warnings), explanation_figures(grid, warnings)
    n_runs = sum(len(cell.runs) for cell in grid.cells.values())
    n_datasets = len({column.dataset for column in grid.columns})
    counts = [(n_runs, "run"), (len(grid.rows), "model"), (n_datasets, "data set")]
    html = _template().render(
        version=__version__,
        characters_a_line=_CHARACTERS_A_LINE,
        summary="{} of {} on {}.".format(*(counted(*count) for count in counts)) if runs else "",
        last_finished=max((run.record.finished[:10] for run in runs), default=""),
        warnings=[_without_folder(warning, results_dir) for warning in warnings],
        verdicts=[(one, draw(score_figures(comparison, one))) for one in said],
        tables=[] if is_whole(said) else results.result_tables(comparison),
        leaderboard=board and results.leaderboard_table(board, grid),
        leaderboard_figures=board and draw(leaderboard_figures(board)),
        figures=draw(of_runs),
        predictions=draw(prediction_figures(grid)),
        paper=[table for beside in besides for table in paper_tables(beside)],
        explained=[(title, draw(figures)) for title, figures in explained.items()],
        failures=results.runs_table(build_grid(failed)) if failed else None,
        method=method_tables(grid),
    )
    write_text(page, html)
    return warnings


def _picture(figure: Figure, folder: Path | None) -> _Picture:
    files = render(figure.plot(WIDE), FILE_TYPES if folder else ["svg"])
    if folder:
        for file_type, content in files.items():
            with replacing(folder / f"{figure.name}.{file_type}") as partial:
                partial.write_bytes(content)
    narrow = _data_url(render(figure.plot(NARROW), ["svg"])["svg"]) if figure.adapts else None
    points = float(re.findall(rb'<svg [^>]*?width="([\d.]+)pt"', files["svg"])[0])
    return _Picture(figure, _data_url(files["svg"]), narrow, round(points * _PIXELS_A_POINT))


def _data_url(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _without_folder(warning: str, results_dir: Path) -> str:
    """A page gets passed around, and need not say where on a disk the results were."""
    return warning.replace(str(results_dir), results_dir.name) if results_dir.name else warning


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["visible"] = visible
    return environment.get_template("page.html")
