"""The runs of one `train` or `refit` command: which are done, and what the rest will take."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from qfbench.core.errors import InputError
from qfbench.core.record import Record, StoredRun, by_validation, runs_folder
from qfbench.runs.dispatch import Backlog, Executor, Load
from qfbench.runs.experiment import Experiment
from qfbench.runs.forecast import Need, Shape, need_of
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.workspace import Workspace, read_any_record

LUCK_OF_A_SEED = 1.3  # by which another seed or fold may take longer


@dataclass
class SuiteRun:
    """A run and its latest record. It is `to_do` until it has a score or has been tried now."""

    run: PlannedRun
    record: Record | None
    to_do: bool
    resumable: bool = False
    has_no_room: bool = False  # in the budget

    @property
    def result(self) -> Record | None:
        return None if self.to_do else self.record

    @property
    def state(self) -> str:
        if self.result:
            if self.result.stopped_by_time:
                return "ok, stopped by time"
            return "ok, stopped by its cap" if self.result.stopped_by_cap else self.result.status
        if self.has_no_room:
            return "no room in the budget"
        if self.record is None:
            return "to resume" if self.resumable else "to do"
        if self.record.status == "ok":
            return f"to do again ({self.run.why_again(self.record) or '--force'})"
        return f"to {'resume' if self.resumable else 'retry'} ({self.record.status})"


class Suite(Backlog):
    """By default an experiment's runs, less the done ones unless `force` is set."""

    def __init__(
        self,
        experiment: Experiment,
        results_dir: Path,
        runs: Iterable[PlannedRun] | None = None,
        *,
        force: bool,
    ) -> None:
        self.experiment, self.root, self._force = experiment, runs_folder(results_dir), force
        self.warnings = experiment.check_data()
        self.runs: dict[str, SuiteRun] = {}
        self._to_discard: set[str] = set()
        self._needs: dict[str, Need] = {}  # by setup
        self._threads = 1
        for run in experiment.runs() if runs is None else runs:
            self._add(run)
        if (repeated := experiment.config.repeats) and self.runs and repeated not in self.runs:
            self.warnings.append(
                f"this does not repeat run {repeated}: a flag, the config, the data set's rows or "
                "the model's version differs. Compare the two records."
            )
        self.warnings = list(dict.fromkeys(self.warnings))

    def _add(self, run: PlannedRun) -> None:
        workspace = Workspace(self.root, run.id)
        record = read_any_record(workspace.destination)
        to_do = self._force or not self._stands(run, record)
        self.runs[run.id] = SuiteRun(run, record, to_do, not self._force and workspace.can_resume())
        if to_do and record and record.status == "ok" and (why := run.why_again(record)):
            self.warnings.append(f"{run.label} on {run.dataset} runs again ({why}).")
        if self._force:
            self._to_discard.add(run.id)

    def _stands(self, run: PlannedRun, record: Record | None) -> bool:
        return run.is_done_by(record)

    @property
    def n_left(self) -> int:
        return sum(entry.to_do for entry in self.runs.values())

    @property
    def is_done(self) -> bool:
        return not self.n_left

    @property
    def has_an_answer(self) -> bool:
        """Whether a model that learns has a score, in all the folds of a seed."""
        records = (x.record for x in self.runs.values() if x.record and x.run.model != "constant")
        return bool(by_validation(StoredRun(one, self.root / one.id) for one in records))

    def check(self, executor: Executor, *, warm_up: bool) -> None:
        self._threads = executor.threads
        runs = list({run.setup: run for run in self.queued(Load())}.values())
        with executor.checking(runs, warm_up) as problems:
            for run in runs:
                if run.id in problems:
                    raise InputError(f"{run.label} on {run.dataset}: {problems[run.id]}")

    def queued(self, load: Load) -> list[PlannedRun]:
        return [one.run for key, one in self.runs.items() if one.to_do and key not in load.running]

    def candidates(self, load: Load) -> Iterator[PlannedRun]:
        return iter(self.queued(load))

    def claim(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        found = read_any_record(workspace.destination)
        if found and found != self.runs[run.id].record and found.status != "interrupted":
            return found
        if run.id in self._to_discard:
            self._to_discard.remove(run.id)
            workspace.discard()
        return None

    def finish(self, run: PlannedRun, record: Record, seconds: float) -> None:
        self.runs[run.id] = SuiteRun(self.runs[run.id].run, record, to_do=False)
        self._learn_from(run, record, seconds if record.attempts == 1 else 0.0)

    def shape_of(self, run: PlannedRun) -> Shape:
        manifest = self.experiment.datasets[run.dataset].manifest
        return Shape.of_stored(manifest, run.official or run.folds)

    def need(self, run: PlannedRun) -> Need:
        """As forecast, until a run of the same setup has ended."""
        if run.setup not in self._needs:
            shape = self.shape_of(run)
            self._needs[run.setup] = need_of(run.model, run.params, shape, self._threads, run.refit)
        return self._needs[run.setup]

    def _learn_from(self, run: PlannedRun, record: Record, wall_seconds: float = 0.0) -> None:
        need, training = self.need(run), record.train_seconds
        if record.status != "ok" or training is None:
            return
        if wall_seconds > training:
            around = wall_seconds - (1 + need.scoring_share) * training
            need = need._replace(around=max(around, need.around / 2))
        if record.stopped_by_time:
            need = need._replace(likely=max(need.likely, 2 * training), most=math.inf)
        else:  # each rolling fold has more rows than the last
            most = training * LUCK_OF_A_SEED * (2 if run.rolling else 1)
            need = need._replace(least=min(need.least, training), likely=training, most=most)
        self._needs[run.setup] = need

    def close(self, *, was_stopped: bool) -> None:
        """Called once no more runs will start, whether or not a signal was the cause."""

    def seconds_left(self, load: Load) -> float | None:
        def likely(run: PlannedRun) -> float:
            return self.need(run).wall(min(self.need(run).likely, run.limit_seconds))

        running = [
            max(likely(one.run) - one.seconds, one.standing.seconds_left or 0.0)
            for one in load.running.values()
        ]
        total = sum(running) + sum(map(likely, self.queued(load)))
        return max([total / max(1, load.n_slots), *running]) if total < math.inf else None
