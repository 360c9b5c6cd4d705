"""`qfbench list`."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from rich.filesize import decimal

from qfbench.cli import options, terminal
from qfbench.cli.terminal import print_runs, print_table, score_text


def list_(
    kind: Annotated[
        Literal["datasets", "models", "configs", "runs"], typer.Argument(help="What to list.")
    ],
    data_dir: options.DataDir = options.DATA_DIR,
    results_dir: options.ResultsDir = options.RESULTS_DIR,
) -> None:
    """Show the data sets, models, shipped configs or runs, and their state."""
    match kind:
        case "datasets":
            _print_datasets(data_dir)
        case "models":
            _print_models()
        case "configs":
            _print_configs()
        case "runs":
            _print_runs(results_dir)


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
    for info in infos:
        if info.state == "damaged":
            terminal.warn(info.note)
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
    for problem in problems:
        terminal.warn(problem)
    if not runs:
        terminal.note(f"There is no run in {results_dir}. Make one with `qfbench train`.")
        return
    records = sorted(
        (run.record for run in runs), key=lambda r: (r.dataset, r.label, r.seed, r.setup, r.fold)
    )
    rows = [
        [r.id, r.dataset, r.label, str(r.seed), r.status, score_text(r), r.finished[:16]]
        for r in records
    ]
    headers = ["Run", "Data set", "Model", "Seed", "Status", "Test", "Finished (UTC)"]
    print_runs(headers, rows, [record.fold for record in records])
