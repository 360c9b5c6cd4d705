"""`load_results`: the runs of a results folder as a data frame."""

import os
import warnings

import pandas as pd

from qfbench.core.errors import InputError
from qfbench.core.record import Record, read_runs
from qfbench.runs.finished.lookup import results_folder


def load_results(results_dir: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """One row for each run, whatever its status: the keys of its record, and its `folder`."""
    if not (folder := results_folder(results_dir)).is_dir():
        raise InputError(
            f"there is no folder {folder}. Name the one that `qfbench train` wrote to."
        )
    runs, problems = read_runs(folder)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    rows = [run.record.model_dump(mode="json") | {"folder": str(run.folder)} for run in runs]
    return pd.DataFrame(rows, columns=[*Record.model_fields, "folder"])
