"""Finding runs in a results folder: the one that a user means, or all of them as a data frame."""

import os
import warnings
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from qfbench.core.errors import InputError, suggestion
from qfbench.core.record import (
    BEST,
    RECORD,
    REFIT,
    Record,
    StoredRun,
    best_of_each_protocol,
    preference,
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
    """The run with that id or beginning of one, in that folder, or called `DATASET/LABEL`.

    The label `best` is the best run on validation, and `best-refit` is its refit.
    """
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
        return _named_run(results_dir, name)
    matches = [folder for folder in folders if folder.name.startswith(name)]
    if not matches:
        hint = suggestion(name, [folder.name for folder in folders])
        raise InputError(f"no run's id begins with {name!r}. {hint} See `qfbench list runs`.")
    if len(matches) > 1:
        some = listed((folder.name for folder in matches), most=4)
        raise InputError(f"{len(matches)} runs begin with {name!r} ({some}). Give more of the id.")
    return StoredRun(read_record(matches[0]), matches[0])


def find_folders(results_dir: Path, names: Iterable[str]) -> list[Path]:
    """As `find_run`, but `DATASET/LABEL` means all its runs, and an id finds a damaged run."""
    folders = run_folders(results_dir)
    known: dict[str, list[Path]] = defaultdict(list, {folder.name: [folder] for folder in folders})
    for run in read_runs(results_dir)[0]:
        known[f"{run.record.dataset}/{run.record.label}"].append(run.folder)

    def found_by(name: str) -> list[Path]:
        if not name:  # as from a variable that is not set
            raise InputError("a run's name is empty. Give an id from `qfbench list runs`.")
        found = find_run(results_dir, name).folder
        if not (named := [folder for folder in folders if folder.samefile(found)]):
            raise InputError(f"{name} is not in {results_dir}. Name its folder with --results-dir.")
        return named

    return sorted({folder for name in names for folder in known[name] or found_by(name)})


def _named_run(results_dir: Path, name: str) -> StoredRun:
    runs, (dataset, _, label) = read_runs(results_dir)[0], name.partition("/")
    by_name: dict[str, list[StoredRun]] = defaultdict(list)
    for run in runs:
        by_name[f"{run.record.dataset}/{run.record.label}"].append(run)
    own = [run for run in runs if run.record.dataset == dataset]
    if name not in by_name and own and label in (BEST, BEST + REFIT):
        if not (bests := best_of_each_protocol(own)):
            raise InputError(f"no run on {dataset} has a score yet. See `qfbench status`.")
        _require_one(bests, dataset, "metric or folds")
        return bests[0] if label == BEST else _refit_of(bests[0], own)
    if name not in by_name:
        hint = suggestion(name, [*by_name, *{f"{run.record.dataset}/{BEST}" for run in runs}])
        raise InputError(f"no run is called {name!r}. {hint} See `qfbench list runs`.")
    scored = present_runs([run for run in by_name[name] if run.record.status == "ok"], {})
    scored.sort(key=preference)
    by_setup = {run.record.setup: run for run in reversed(scored)}  # so the best of each stays
    _require_one(list(by_setup.values()), name, "metric, folds or parameters")
    return next(iter(by_setup.values()), by_name[name][0])


def _refit_of(best: StoredRun, runs: list[StoredRun]) -> StoredRun:
    source = best.record
    for run in sorted(runs, key=lambda run: run.record.finished, reverse=True):
        if run.record.refit_of == source.id and run.record.finished > source.finished:
            return run
    raise InputError(
        f"the best run on {source.dataset}, of {source.label}, has no refit. Make one with "
        f"`qfbench refit {source.dataset}/{BEST}`."
    )


def _require_one(runs: list[StoredRun], name: str, differences: str) -> None:
    if len(runs) > 1:
        runs = sorted(runs, key=lambda run: run.record.finished, reverse=True)
        raise InputError(
            f"{name} was trained in {len(runs)} ways, which may differ in {differences}. "
            f"Give one's id; from the latest: {listed(map(_told, runs))}."
        )


def _told(run: StoredRun) -> str:
    folds = f" in {run.record.folds} folds" if run.record.folds else ""
    return f"{run.record.id} ({run.record.metric}{folds}{', refitted' * run.record.refit})"
