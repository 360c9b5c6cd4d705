"""`qfbench list`. Its table of searches also ends `tune`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from rich.filesize import decimal

from qfbench.cli import options, terminal
from qfbench.cli.terminal import print_runs, print_table, score_text
from qfbench.core.wording import format_score

if TYPE_CHECKING:
    from qfbench.runs.study import StudyRecord

_Kind = Literal["datasets", "models", "configs", "runs", "searches"]


def list_(
    kind: Annotated[_Kind, typer.Argument(help="What to list.")],
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Show the data sets, models, shipped configs, runs or searches, and their state."""
    match kind:
        case "datasets":
            _print_datasets(data_dir)
        case "models":
            _print_models()
        case "configs":
            _print_configs()
        case "runs":
            _print_runs(results_dir)
        case "searches":
            _print_searches(results_dir)


def _print_datasets(data_dir: Path) -> None:
    from qfbench.data.catalog import list_datasets

    infos = list_datasets(data_dir)
    rows = [
        (
            info.name,
            info.state,
            info.task,
            "" if info.rows is None else f"{info.rows:,}",
            "" if info.features is None else f"{info.features:,}",
            _size_text(info.bytes, estimated=info.state != "prepared"),
            info.terms,
        )
        for info in infos
    ]
    headers = ("Name", "State", "Task", "Rows", "Features", "On disk", "Terms")
    print_table(headers, rows, right={"Rows", "Features", "On disk"})
    terminal.warn(*(info.note for info in infos if info.state == "damaged"))
    if any(info.state == "not prepared" for info in infos):
        terminal.note("Prepare one with `qfbench download NAME`; add --rows N for a sample.")


def _size_text(n_bytes: int | None, *, estimated: bool) -> str:
    if n_bytes is None:
        return ""
    return f"~{decimal(n_bytes)}" if estimated else decimal(n_bytes)


def _print_models() -> None:
    from qfbench.models.registry import model_specs

    print_table(("Name", "What it is"), [(spec.name, spec.summary) for spec in model_specs()])
    terminal.note("Any scikit-learn estimator is a model too, as package.module:Class.")


def _print_configs() -> None:
    from qfbench.core.files import shipped_folder
    from qfbench.runs.config import read_config, shipped_configs

    rows = []
    for name, path in shipped_configs().items():
        config = read_config(path)
        sizes = (len(config.datasets), len(config.models), len(config.seeds))
        opening_comment = path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        rows.append((name, *map(str, sizes), opening_comment))
    counted = ("Data sets", "Models", "Seeds")
    print_table(("Name", *counted, "What it runs"), rows, right=counted)
    terminal.note(f"To make your own, copy one from {shipped_folder('configs')}.")


def _print_runs(results_dir: Path) -> None:
    from qfbench.core.record import read_runs

    runs, problems = read_runs(results_dir)
    terminal.warn(*problems)
    if not runs:
        terminal.note(f"There is no run in {results_dir}. Make one with `qfbench train`.")
        return
    records = sorted(
        (run.record for run in runs), key=lambda r: (r.dataset, r.label, r.seed, r.setup, r.fold)
    )
    rows = [[record.status, score_text(record), record.finished[:16]] for record in records]
    print_runs(records, ["Status", "Test", "Finished (UTC)"], rows)


def _print_searches(results_dir: Path) -> None:
    from qfbench.runs.search import read_studies

    studies, problems = read_studies(results_dir)
    terminal.warn(*problems)
    if not studies:
        terminal.note(f"There is no search in {results_dir}. Make one with `qfbench tune`.")
        return
    print_studies(sorted(studies, key=lambda study: (study.label, study.place)))


def print_studies(studies: "list[StudyRecord]") -> None:
    rows = []
    for study in studies:
        ended, best = [trial for trial in study.trials if not trial.is_open], study.best
        counts = [str(len(ended)), str(sum(trial.status != "ok" for trial in ended))]
        valid = [study.trials[0].valid if ended else None, best.valid if best else None]
        scores = ["" if score is None else format_score(score) for score in valid]
        chosen = ([f"{k}={v}" for k, v in best.params.items()] or ["unchanged"]) if best else []
        rows.append([study.place, study.label, *counts, *scores, ", ".join(chosen)])
    figures = ("Trials", "Failed", "Valid, untuned", "Valid, best")
    print_table(("Data set", "Model", *figures, "Best parameters"), rows, right=figures)
