"""`train`: every data set, model, seed and fold of a config that is not done yet."""

from collections.abc import Iterator
from dataclasses import dataclass

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.core.record import Record, runs_folder
from qfbench.runs.dispatch import Dispatcher, Executor, Resources
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.locks import require_writable
from qfbench.runs.process.preflight import SetupCheck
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
    """An experiment's runs, set against what the results folder holds. `force` repeats them all."""

    def __init__(self, experiment: Experiment, resources: Resources, *, force: bool) -> None:
        self.warnings = experiment.check_data()
        self.root = runs_folder(resources.results_dir)
        self._experiment, self._resources, self._force = experiment, resources, force
        self.runs = {run.id: self._look_up(run) for run in experiment.runs()}
        self._discarded: set[str] = set()
        edited = {
            entry.run.model: None
            for entry in self.runs.values()
            if entry.record and entry.record.is_outdated_by(entry.run.source)
        }
        self.warnings += [f"the source of {name} has changed, so it runs again." for name in edited]

    @property
    def n_left(self) -> int:
        return sum(entry.to_do for entry in self.runs.values())

    def check(self, progress: Progress) -> None:
        """Raise `InputError` if `run` would."""
        if self.n_left:
            with self._resources.executor(self._experiment.config.threads, progress) as executor:
                self._preflight(executor, warm_up=False)

    def run(self, progress: Progress) -> int | None:
        """Do what is left. Returns the number of the signal that cut it short, if any."""
        if not self.n_left:
            return None
        require_writable(self.root)
        with self._resources.executor(self._experiment.config.threads, progress) as executor:
            progress.note("checking the models (after an install, this compiles the kernels)")
            self._preflight(executor, warm_up=True)
            return Dispatcher(self, executor, progress, self.n_left).run()

    def candidates(self) -> Iterator[PlannedRun]:
        return (entry.run for entry in list(self.runs.values()) if entry.to_do)

    def locked(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        found = read_any_record(workspace.destination)
        if found and found != self.runs[run.id].record and found.status != "interrupted":
            return found
        if self._force and run.id not in self._discarded:
            self._discarded.add(run.id)
            workspace.discard()
        return None

    def ended(self, run: PlannedRun, record: Record) -> None:
        self.runs[run.id] = SuiteRun(run, record, to_do=False)

    def _look_up(self, run: PlannedRun) -> SuiteRun:
        record = read_any_record(self.root / run.id)
        is_done = record and record.test is not None and not record.is_outdated_by(run.source)
        to_do = self._force or not is_done
        resumable = to_do and not self._force and Workspace(self.root, run.id).can_resume()
        return SuiteRun(run, record, to_do, resumable)

    def _preflight(self, executor: Executor, *, warm_up: bool) -> None:
        runs = {run.setup_id: run for run in self.candidates()}.values()
        datasets = self._experiment.datasets
        checks = [SetupCheck.of(run, datasets[run.dataset].schema, warm_up=warm_up) for run in runs]
        with executor.checking(checks) as problems:
            for run, problem in zip(runs, problems, strict=True):
                if problem is not None:
                    raise InputError(f"{run.label} on {run.dataset}: {problem}")
