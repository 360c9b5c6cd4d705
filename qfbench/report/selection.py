"""Reads the stored runs and what they say of their data, and selects those to compare."""

import json
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from pathlib import Path

from qfbench.core import migrations
from qfbench.core.errors import InputError, unknown
from qfbench.core.record import MODEL_MANIFEST, StoredRun, present_runs, read_runs
from qfbench.core.wording import counted, listed, without_folders
from qfbench.task.metrics import metric_named


@dataclass(frozen=True)
class Selection:
    """`--dataset`, `--model` and `--metric`. No name of a kind means all of that kind."""

    datasets: Sequence[str] = ()
    entry_names: Sequence[str] = ()
    metric: str | None = None
    all_versions: bool = False
    fingerprints: Mapping[str, str] = field(default_factory=dict)  # of the data sets at hand

    def has_dataset(self, name: str) -> bool:
        return not self.datasets or name in self.datasets

    def has_label(self, label: str) -> bool:
        return not self.entry_names or label in self.entry_names

    def check(self, datasets: Collection[str], entry_names: Collection[str], why: str) -> None:
        """Refuse a name that is not among the known ones, unless nothing is known at all.

        `why` says which names count here, because the refused one may be valid in other commands.
        """
        kinds = ("data set", self.datasets, datasets), ("model", self.entry_names, entry_names)
        for kind, asked, known in kinds:
            for name in asked:
                if known and name not in known:
                    raise InputError(f"{unknown(kind, name, known)} {why}")

    def of(self, runs: Iterable[StoredRun]) -> list[StoredRun]:
        return [
            run
            for run in runs
            if self.has_dataset(run.record.dataset) and self.has_label(run.record.label)
        ]

    def present(self, runs: list[StoredRun]) -> tuple[list[StoredRun], list[str]]:
        """Without the earlier versions, unless they are asked for, and a warning of those."""
        kept = runs if self.all_versions else present_runs(runs, self.fingerprints)
        folders = {run.folder for run in kept}
        if not (earlier := self.of(run for run in runs if run.folder not in folders)):
            return kept, []
        names = listed(sorted({run.record.dataset for run in earlier}), most=4)
        return kept, [
            f"left out: {counted(len(earlier), 'run')} on {names} with an earlier version of the "
            "data, the model or its library. Add --all-versions to see every run."
        ]


def select_runs(results_dir: Path, selection: Selection) -> tuple[list[StoredRun], list[str]]:
    """The selected runs and the warnings, which say what to do if there is no run."""
    runs, warnings = load_runs(results_dir)
    selection.check(
        {run.record.dataset for run in runs},
        {run.record.label for run in runs},
        f"Only those with a run in {results_dir} can be shown.",
    )
    if not runs and (inner := next(results_dir.glob("*/runs"), None)):  # as after unpacking
        warnings.append(f"there is no run in {results_dir}. Try --results-dir {inner.parent}.")
    elif not runs:
        warnings.append(
            f"there is no run to show in {results_dir}. Prepare data with `qfbench download` or "
            "`qfbench import`, then run `qfbench train --dataset NAME`. Or pass --results-dir."
        )
    elif not selection.of(runs):
        warnings.append("none of those models was run on those data sets. See `qfbench list runs`.")
    runs, left_out = selection.present(runs)
    return selection.of(runs), warnings + left_out


def load_runs(results_dir: Path) -> tuple[list[StoredRun], list[str]]:
    """The readable runs, each once, and a warning for every folder that was skipped."""
    found, problems = read_runs(results_dir)
    by_id: dict[str, StoredRun] = {}
    for run in sorted(found, key=_preference, reverse=True):
        if run.record.refit_of:  # it has learnt from the test rows, and is in no table
            continue
        try:
            metric_named(run.record.metric)
        except InputError:
            problems.append(f"{run.folder} has the metric {run.record.metric!r}. Upgrade qfbench.")
            continue
        run.record.message = without_folders(run.record.message)
        if (kept := by_id.setdefault(run.record.id, run)) is not run:
            problems.append(f"{run.folder} holds the same run as {kept.folder}. Delete one.")
    order = attrgetter("dataset", "fingerprint", "label", "setup", "seed")
    runs = sorted(by_id.values(), key=lambda run: (order(run.record), run.record.fold or 0))
    return runs, problems


def _preference(run: StoredRun) -> tuple[bool, str, bool]:
    """Of two copies of a run, the scored one is kept, or else the later one."""
    return run.record.status == "ok", run.record.finished, run.folder.name == run.record.id


def lacks_times(run: StoredRun) -> bool:
    """Whether its data set is split by time, but does not hold the times."""
    return bool(_manifest(run).get("lacks_times"))


def class_names(run: StoredRun, n_classes: int) -> list[str]:
    """Their numbers, if the run's model has been deleted."""
    with suppress(LookupError, TypeError):
        if len(names := _manifest(run)["columns"]["classes"]) == n_classes:
            return list(map(str, names))
    return list(map(str, range(n_classes)))


def manifest_for_reports(run: StoredRun) -> migrations.Document:
    """Only what the two functions above read, and so no name of a file or a category."""
    columns = {"classes": _manifest(run).get("columns", {}).get("classes", [])}
    return {
        "format": migrations.MANIFEST.newest,
        "columns": columns,
        "lacks_times": lacks_times(run),
    }


def _manifest(run: StoredRun) -> migrations.Document:
    """The data set's, which is saved with a run's model. Empty if it cannot be read."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        stored = json.loads((run.folder / MODEL_MANIFEST).read_bytes())
        return migrations.MANIFEST.migrate(stored, stored["format"], "a manifest")
    return {}
