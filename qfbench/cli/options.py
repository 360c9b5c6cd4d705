"""Options that several commands take."""

import os
import shlex
from pathlib import Path
from typing import Annotated

import typer

DATA_DIR = Path("datasets")
RESULTS_DIR = Path("results")

DataDir = Annotated[
    Path,
    typer.Option(envvar="QFBENCH_DATA_DIR", file_okay=False, help="Folder of cards and data."),
]
ResultsDir = Annotated[
    Path,
    typer.Option(envvar="QFBENCH_RESULTS_DIR", file_okay=False, help="Folder of the runs."),
]

# For the commands that use a finished run.
Run = Annotated[
    str,
    typer.Argument(
        help="A run's id, its beginning, its folder, or DATASET/LABEL: see `qfbench list runs`."
    ),
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Load a class of your own, which can run its own code.")
]
Device = Annotated[
    str, typer.Option(metavar="NAME", help="For a forest or a network: auto, cpu, cuda or cuda:N.")
]

# For `train` and `tune`.
ConfigName = Annotated[
    str | None,
    typer.Option(
        "--config",
        metavar="FILE_OR_NAME",
        help="A YAML file, or a shipped config. Default: the forests, the boosters, a constant.",
    ),
]
Datasets = Annotated[
    list[str] | None,
    typer.Option("--dataset", metavar="NAME", help="Replace the config's data sets. Repeatable."),
]
EntryNames = Annotated[
    list[str] | None,
    typer.Option("--model", metavar="LABEL", help="Only this label or model. Repeatable."),
]
Seeds = Annotated[
    list[int] | None,
    typer.Option("--seed", metavar="N", help="Replace the config's seeds. Repeatable."),
]
Settings = Annotated[
    list[str] | None,
    typer.Option(
        "--set",
        metavar="KEY=VALUE",
        help="Change the config: limits.time=10m, forest.depth=4, max_steps=500. Repeatable.",
    ),
]
METRIC_NAMES = "error, balanced_error, log_loss, auc, average_precision, mse, rmse, mae or ndcg@K"
MetricName = Annotated[
    str | None,
    typer.Option("--metric", metavar="NAME", help=f"To stop on and score by: {METRIC_NAMES}."),
]
FoldCount = Annotated[
    str | None,
    typer.Option(
        "--folds", metavar="K", help="Cross-validate in K folds, or in OpenML's: official."
    ),
]
Jobs = Annotated[
    int,
    typer.Option(min=1, max=1024, metavar="N", help="Runs at a time. They divide cores and GPUs."),
]
Scheduler = Annotated[
    str | None,
    typer.Option(metavar="ADDRESS", help="Send the runs to this Dask scheduler's workers."),
]


def as_flags(**folders: Path) -> str:
    """For a command that is suggested: the folders that it would not find by itself."""
    defaults = {"data_dir": DATA_DIR, "results_dir": RESULTS_DIR}
    return "".join(
        f" --{name.replace('_', '-')} {shlex.quote(str(folder))}"
        for name, folder in folders.items()
        if folder != Path(os.environ.get(f"QFBENCH_{name.upper()}") or defaults[name])
    )
