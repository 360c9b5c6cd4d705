"""All the studies of a config, worked through together."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from qfbench.core.errors import InputError
from qfbench.core.record import Record
from qfbench.models.registry import model_spec
from qfbench.runs.dispatch import Dispatcher, Listener
from qfbench.runs.executor import Executor, Resources, open_executor, warn_of_crowding
from qfbench.runs.planning.config import ModelEntry
from qfbench.runs.planning.experiment import Experiment
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.planning.space import Space, extremes, parse_space
from qfbench.runs.process.preflight import question_for
from qfbench.runs.process.workspace import (
    Workspace,
    lock_workspace,
    read_any_record,
    require_writable,
)
from qfbench.runs.tuning.study import Study, Trial, TuningBudget


class Search:
    def __init__(self, plan: Experiment, resources: Resources, budget: TuningBudget) -> None:
        self._plan, self._resources = plan, resources
        self._folder = resources.results_dir / "tuning"
        self.studies = [
            Study(plan.job(entry, name), space, budget, self._folder)
            for name in plan.datasets
            for entry in plan.config.models
            if (space := _space(entry, name))
        ]
        if not self.studies:
            raise InputError("no chosen model has anything to search. Give one a `space`.")
        self._offered: dict[str, tuple[Study, Trial]] = {}
        self._started: dict[str, float] = {}
        self._ended: set[str] = set()

    def run(self, listener: Listener) -> int | None:
        """Use up the budget. Returns the number of the signal that cut it short, if any."""
        require_writable(self._folder)
        threads = self._plan.config.threads
        with ExitStack() as stack:
            for study in self.studies:
                stack.callback(self._claim(study).release)
                study.load()
            if not any(s.can_draw() or any(t.is_open for t in s.trials) for s in self.studies):
                return None
            warn_of_crowding(self._resources, threads, listener.warn)
            executor = stack.enter_context(open_executor(self._resources, threads, listener.note))
            listener.note("checking the search spaces")
            self._preflight(executor)
            for line in dict.fromkeys(
                f"{s.base.label}: {', '.join(s.space)}" for s in self.studies
            ):
                listener.note(f"searching {line}")
            return Dispatcher(self._folder / "trials", self, executor, listener).run()

    def candidates(self) -> Iterator[PlannedRun]:
        """Open trials, then new ones for whichever study has had the fewest."""
        for study in self.studies:
            for trial in study.trials:
                if trial.is_open and (job := self._offer(study, trial)).id not in self._ended:
                    yield job
        while growing := [study for study in self.studies if study.can_draw()]:
            study = min(growing, key=lambda study: len(study.trials))
            if drawn := study.draw():
                yield self._offer(study, drawn)

    def claimed(self, job: PlannedRun, claim: Workspace) -> Record | None:
        """Only a whole score is taken over: another search's trial may have had less time."""
        self._started[job.id] = time.monotonic()
        found = read_any_record(claim.destination)
        return found if found and found.status == "ok" and not found.stopped_by_time else None

    def ended(self, job: PlannedRun, record: Record) -> None:
        study, trial = self._offered[job.id]
        study.settle(trial, record, time.monotonic() - self._started[job.id])
        self._ended.add(job.id)

    def _offer(self, study: Study, trial: Trial) -> PlannedRun:
        job = study.job(trial)
        self._offered[job.id] = study, trial
        return job

    def _claim(self, study: Study) -> Workspace:
        claim = lock_workspace(self._folder, study.id)
        if claim is None:
            raise InputError(
                f"another `qfbench tune` is searching {study.base.label} on {study.base.dataset} "
                f"in {self._folder}. Wait for it; to search faster, use --jobs or --scheduler."
            )
        return claim

    def _preflight(self, executor: Executor) -> None:
        asked = [(study, params) for study in self.studies for params in _probes(study.space)]
        questions = [
            question_for(
                study.base.changed(params={**study.base.params, **params}),
                self._plan.datasets[study.base.dataset].schema,
                warm_up=not params,
            )
            for study, params in asked
        ]
        with executor.asking(questions) as problems:
            for study in self.studies:
                pairs = zip(asked, problems, strict=True)
                _judge(study, [(params, why) for (owner, params), why in pairs if owner is study])


def _space(entry: ModelEntry, dataset: str) -> Space:
    """The entry's own space, or the model's without the parameters that the entry sets."""
    if entry.space is not None:
        return entry.space
    default, fixed = parse_space(model_spec(entry.model).space), entry.params_for(dataset)
    return {key: dimension for key, dimension in default.items() if key not in fixed}


def _probes(space: Space) -> list[dict[str, Any]]:
    """No change, each extreme alone, and the extremes together, as one key may need another."""
    ends = {key: extremes(dimension) for key, dimension in space.items()}
    alone = [{key: value} for key, values in ends.items() for value in values]
    together = [
        {key: values[min(position, len(values) - 1)] for key, values in ends.items()}
        for position in range(max(map(len, ends.values())))
    ]
    return [{}, *alone, *(together if len(ends) > 1 else [])]


def _judge(study: Study, answers: list[tuple[dict[str, Any], str | None]]) -> None:
    """Refuse a value that the model takes in no probe. A bad combination is one failed trial."""
    taken = [item for params, problem in answers if problem is None for item in params.items()]
    for params, problem in answers:
        if problem is not None and not any(item in taken for item in params.items()):
            if len(params) > 1:
                continue
            where = "".join(f", {key} = {value!r} in its space" for key, value in params.items())
            raise InputError(f"{study.base.label} on {study.base.dataset}{where}: {problem}")
