"""`train`: every data set, model, seed and fold of a config that is not done yet."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.record import Record, runs_folder
from qfbench.runs.dispatch import Executor
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.workspace import Workspace, read_any_record


@dataclass
class SuiteRun:
    """A run and its latest record. It is `to_do` until it has a score or has been tried now."""

    run: PlannedRun
    record: Record | None
    to_do: bool
    resumable: bool = False

    @property
    def result(self) -> Record | None:
        return None if self.to_do else self.record

    @property
    def state(self) -> str:
        if self.result:
            if self.result.stopped_by_time:
                return "ok, stopped by time"
            return "ok, stopped by its cap" if self.result.stopped_by_cap else self.result.status
        if self.record is None:
            return "to resume" if self.resumable else "to do"
        if self.record.is_outdated_by(self.run.source):
            return "to do again (edited)"
        if self.record.status == "ok":
            return "to do again"
        return f"to {'resume' if self.resumable else 'retry'} ({self.record.status})"


class Suite:
    """The `Backlog` of `train`: an experiment's runs, less the done ones unless `force` is set."""

    def __init__(self, experiment: Experiment, results_dir: Path, *, force: bool) -> None:
        self.experiment, self.root = experiment, runs_folder(results_dir)
        self.warnings = experiment.check_data()
        self.runs: dict[str, SuiteRun] = {}
        for run in experiment.runs():
            workspace = Workspace(self.root, run.id)
            record = read_any_record(workspace.destination)
            to_do = force or not run.is_done_by(record)
            self.runs[run.id] = SuiteRun(run, record, to_do, not force and workspace.can_resume())
            warning = f"the code of {run.model} has changed, so it runs again."
            if record and record.is_outdated_by(run.source) and warning not in self.warnings:
                self.warnings.append(warning)
        self._to_discard = set(self.runs) if force else set()

    @property
    def n_left(self) -> int:
        return sum(entry.to_do for entry in self.runs.values())

    def check(self, executor: Executor, *, warm_up: bool) -> None:
        runs = list({run.setup: run for run in self.candidates()}.values())
        with executor.checking(runs, warm_up) as problems:
            for run in runs:
                if run.id in problems:
                    raise InputError(f"{run.label} on {run.dataset}: {problems[run.id]}")

    def candidates(self) -> Iterator[PlannedRun]:
        return (entry.run for entry in list(self.runs.values()) if entry.to_do)

    def claim(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        found = read_any_record(workspace.destination)
        if found and found != self.runs[run.id].record and found.status != "interrupted":
            return found
        if run.id in self._to_discard:
            self._to_discard.remove(run.id)
            workspace.discard()
        return None

    def finish(self, run: PlannedRun, record: Record) -> None:
        self.runs[run.id] = SuiteRun(run, record, to_do=False)
