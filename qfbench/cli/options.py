"""Options that several commands take."""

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
