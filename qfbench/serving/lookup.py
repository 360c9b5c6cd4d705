"""Finding runs in a results folder: the one that a user means, or all of them as a data frame."""

import os
import warnings
from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING

from qfbench.core.errors import InputError, suggestion
from qfbench.core.record import (
    RECORD,
    Record,
    StoredRun,
    present_runs,
    read_record,
    read_runs,
    run_folders,
)
from qfbench.core.wording import listed

if TYPE_CHECKING:
    import pandas as pd


def load_results(results_dir: str | os.PathLike[str] | None = None) -> "pd.DataFrame":
    """One row for each run, whatever its status: the keys of its record, and its `folder`."""
    import pandas as pd  # `predict` does without it

    if not (folder := results_folder(results_dir)).is_dir():
        raise InputError(
            f"there is no folder {folder}. Name the one that `qfbench train` wrote to."
        )
    runs, problems = read_runs(folder)
    for problem in problems:
        warnings.warn(problem, stacklevel=2)
    rows = [run.record.model_dump(mode="json") | {"folder": str(run.folder)} for run in runs]
    return pd.DataFrame(rows, columns=[*Record.model_fields, "folder"])


def results_folder(given: str | os.PathLike[str] | None) -> Path:
    """By default, the one that the commands use."""
    return Path(given or os.environ.get("QFBENCH_RESULTS_DIR") or "results")


def find_run(results_dir: Path, name: str) -> StoredRun:
    """The run with that id or beginning of one, in that folder, or called `DATASET/LABEL`."""
    folders = run_folders(results_dir)
    exact = [folder for folder in folders if folder.name == name]
    if not exact and os.path.isfile(Path(name, RECORD)):  # noqa: PTH113  # which takes any name
        exact = [Path(name)]
    if exact:
        return StoredRun(read_record(exact[0]), exact[0])
    if Path(name).is_absolute():
        raise InputError(f"{name} is not the folder of a run. Check whether it has been moved.")
    if not folders:
        raise InputError(f"there is no run in {results_dir}. Make one with `qfbench train`.")
    if "/" in name:
        return _best_on_validation(results_dir, name)
    matches = [folder for folder in folders if folder.name.startswith(name)]
    if not matches:
        hint = suggestion(name, [folder.name for folder in folders])
        raise InputError(f"no run's id begins with {name!r}. {hint} See `qfbench list runs`.")
    if len(matches) > 1:
        some = listed((folder.name for folder in matches), most=4)
        raise InputError(f"{len(matches)} runs begin with {name!r} ({some}). Give more of the id.")
    return StoredRun(read_record(matches[0]), matches[0])


def _best_on_validation(results_dir: Path, name: str) -> StoredRun:
    by_name: dict[str, list[StoredRun]] = defaultdict(list)
    for run in read_runs(results_dir)[0]:
        by_name[f"{run.record.dataset}/{run.record.label}"].append(run)
    if name not in by_name:
        hint = suggestion(name, by_name)
        raise InputError(f"no run is called {name!r}. {hint} See `qfbench list runs`.")
    scored = present_runs([run for run in by_name[name] if run.record.status == "ok"], {})
    # The best of each setup comes last, and so stays.
    by_setup = {run.record.setup: run for run in sorted(scored, key=_loss, reverse=True)}
    if len(by_setup) > 1:
        runs = sorted(by_setup.values(), key=lambda run: run.record.finished, reverse=True)
        raise InputError(
            f"{name} was trained in {len(by_setup)} ways, which may differ in metric, folds "
            f"or parameters. Give one's id; from the latest: {listed(map(_told, runs))}."
        )
    return next(iter(by_setup.values()), by_name[name][0])


def _loss(run: StoredRun) -> tuple[int, float, int]:
    """Folds have different validation rows, so the last is taken: in time, it knows the most."""
    record = run.record
    valid = record.valid or 0.0
    return -(record.fold or 0), -valid if record.higher_is_better else valid, record.seed


def _told(run: StoredRun) -> str:
    folds = f" in {run.record.folds} folds" if run.record.folds else ""
    return f"{run.record.id} ({run.record.metric}{folds})"
