"""`train`: every data set, model and seed of a config that is not done yet."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from qfbench.core.errors import InputError, NewerFormatError
from qfbench.core.record import Record, read_record, runs_folder
from qfbench.runs.dispatch import Dispatcher, Listener
from qfbench.runs.executor import Executor, Resources, open_executor, warn_of_crowding
from qfbench.runs.planning.experiment import Experiment
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.process.preflight import question_for
from qfbench.runs.process.workspace import Workspace, has_checkpoint, require_writable


@dataclass
class SuiteRun:
    """A job and its latest record. `to_do` until it has ended, in this command or with a score."""

    job: PlannedRun
    record: Record | None
    to_do: bool
    resumable: bool = False

    @property
    def scored(self) -> bool:
        return not self.to_do and self.record is not None and self.record.status == "ok"

    @property
    def state(self) -> str:
        if not self.to_do and self.record is not None:
            return "ok, stopped by time" if self.record.stopped_by_time else self.record.status
        if self.record is None:
            return "to resume" if self.resumable else "to do"
        if self.record.status == "ok":
            return "to do again"
        return f"to {'resume' if self.resumable else 'retry'} ({self.record.status})"


class Suite:
    """The jobs of a plan, set against what the results folder holds. With `force`, all anew."""

    def __init__(self, plan: Experiment, resources: Resources, *, force: bool = False) -> None:
        self._plan, self._resources, self._force = plan, resources, force
        self._root = runs_folder(resources.results_dir)
        self._items = {job.id: self._survey(job) for job in plan.jobs()}
        self._discarded: set[str] = set()

    @property
    def items(self) -> list[SuiteRun]:
        return list(self._items.values())

    def check(self, listener: Listener) -> None:
        """Raise `InputError` if `run` would."""
        if any(self.candidates()):
            with open_executor(
                self._resources, self._plan.config.threads, listener.note
            ) as executor:
                self._preflight(executor, warm_up=False)

    def run(self, listener: Listener) -> int | None:
        """Do what is left. Returns the number of the signal that cut it short, if any."""
        n_left = sum(item.to_do for item in self.items)
        if not n_left:
            return None
        require_writable(self._root)
        warn_of_crowding(self._resources, self._plan.config.threads, listener.warn)
        with open_executor(self._resources, self._plan.config.threads, listener.note) as executor:
            listener.note("checking the models (after an install, this compiles the kernels)")
            self._preflight(executor, warm_up=True)
            listener.planned(n_left)
            return Dispatcher(self._root, self, executor, listener).run()

    def candidates(self) -> Iterator[PlannedRun]:
        return (item.job for item in self.items if item.to_do)

    def claimed(self, job: PlannedRun, claim: Workspace) -> Record | None:
        found = _current_record(claim.destination)
        if found and found != self._items[job.id].record and found.status != "interrupted":
            return found
        if self._force and job.id not in self._discarded:
            self._discarded.add(job.id)
            claim.discard()
        return None

    def ended(self, job: PlannedRun, record: Record) -> None:
        self._items[job.id] = SuiteRun(job, record, to_do=False)

    def _survey(self, job: PlannedRun) -> SuiteRun:
        record = _current_record(self._root / job.id)
        to_do = self._force or record is None or record.status != "ok"
        resumable = to_do and not self._force and has_checkpoint(self._root, job.id)
        return SuiteRun(job, record, to_do, resumable)

    def _preflight(self, executor: Executor, *, warm_up: bool) -> None:
        jobs = list({job.setup_id: job for job in self.candidates()}.values())
        questions = [
            question_for(job, self._plan.datasets[job.dataset].schema, warm_up=warm_up)
            for job in jobs
        ]
        with executor.asking(questions) as problems:
            for job, problem in zip(jobs, problems, strict=True):
                if problem is not None:
                    raise InputError(f"{job.label} on {job.dataset}: {problem}")


def _current_record(folder: Path) -> Record | None:
    """None where there is no record, or a damaged one. One of a newer format is left alone."""
    try:
        return read_record(folder)
    except NewerFormatError:
        raise
    except InputError:
        return None
