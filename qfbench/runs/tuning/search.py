"""All the studies of a config, worked through together."""

import time
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import product
from typing import Any

from qfbench.core.errors import InputError
from qfbench.core.progress import Progress
from qfbench.core.record import Record
from qfbench.models.registry import model_spec
from qfbench.runs.dispatch import Dispatcher
from qfbench.runs.executor import Executor
from qfbench.runs.planning.config import ModelEntry
from qfbench.runs.planning.experiment import Experiment
from qfbench.runs.planning.planned_run import PlannedRun
from qfbench.runs.planning.space import Range, Space, parse_space
from qfbench.runs.process.locks import require_writable, try_lock
from qfbench.runs.process.preflight import SetupCheck
from qfbench.runs.process.workspace import Workspace, read_any_record
from qfbench.runs.resources import Resources
from qfbench.runs.tuning.study import Study, Trial, TuningBudget


class Search:
    """With folds, each trial is averaged over inner ones. Or if `nested`, each fold is searched."""

    def __init__(
        self, experiment: Experiment, resources: Resources, budget: TuningBudget, *, nested: bool
    ) -> None:
        config = experiment.config
        if nested and not config.folds:
            raise InputError(
                "--nested searches each fold apart, and there are none. Add --folds K."
            )
        for entry in config.models:
            if entry.per_fold:
                raise InputError(f"{entry.label} is tuned for each fold. Tune the untuned config.")
        inner = bool(config.folds) and not nested
        self.warnings = experiment.check_data(inner=inner)
        self._experiment, self._resources = experiment, resources
        self._folder = resources.results_dir / "tuning"
        self.root = self._folder / "trials"
        self.studies = []
        for name, entry in product(experiment.datasets, config.models):
            if space := _space(entry, name):
                run = experiment.run(entry, name).changed(inner=inner)
                bases = run.in_each_fold() if nested else [run]
                self.studies += [Study(base, space, budget, self._folder) for base in bases]
        if not self.studies:
            raise InputError("no chosen model has anything to search. Give one a `space`.")
        self._offered: dict[str, tuple[Study, Trial]] = {}
        self._started: dict[str, float] = {}
        self._ended: set[str] = set()

    def run(self, progress: Progress) -> int | None:
        """Use up the budget. Returns the number of the signal that cut it short, if any."""
        require_writable(self._folder)
        with ExitStack() as stack:
            for study in self.studies:
                if (lock := try_lock(self._folder, study.id)) is None:
                    raise InputError(
                        f"another `qfbench tune` is searching {study.name} in {self._folder}. "
                        "Wait for it; to search faster, use --jobs or --scheduler."
                    )
                stack.enter_context(lock)
                study.load()
            if all(study.is_finished() for study in self.studies):
                return None
            threads = self._experiment.config.threads
            executor = stack.enter_context(self._resources.executor(threads, progress))
            progress.note("checking the search spaces")
            self._preflight(executor)
            spaces = [f"{study.base.label}: {', '.join(study.space)}" for study in self.studies]
            for space in dict.fromkeys(spaces):
                progress.note(f"searching {space}")
            return Dispatcher(self, executor, progress).run()

    def candidates(self) -> Iterator[PlannedRun]:
        """Open trials, then new ones for whichever study has had the fewest."""
        for study in self.studies:
            for trial in study.trials:
                yield from self._offer(study, trial)
        while growing := [study for study in self.studies if study.can_draw()]:
            study = min(growing, key=lambda study: len(study.trials))
            if drawn := study.draw():
                yield from self._offer(study, drawn)

    def locked(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        """Reuse a trial of another search, unless time cut it short: it may have had less."""
        self._started[run.id] = time.monotonic()
        found = read_any_record(workspace.destination)
        return found if found and found.status == "ok" and not found.stopped_by_time else None

    def ended(self, run: PlannedRun, record: Record) -> None:
        study, trial = self._offered[run.id]
        study.settle(trial, record, time.monotonic() - self._started[run.id])
        self._ended.add(run.id)

    def _offer(self, study: Study, trial: Trial) -> Iterator[PlannedRun]:
        for run in study.planned_runs(trial) if trial.is_open else ():
            if trial.is_open and run.id not in self._ended:
                self._offered[run.id] = study, trial
                yield run

    def _preflight(self, executor: Executor) -> None:
        studies = [study for study in self.studies if not study.base.fold]  # the others are alike
        asked = [(study, params) for study in studies for params in _probes(study.space)]
        checks = [
            SetupCheck.of(
                study.base.changed(params={**study.base.params, **params}),
                self._experiment.datasets[study.base.dataset].schema,
                warm_up=not params,
            )
            for study, params in asked
        ]
        with executor.checking(checks) as problems:
            for study in studies:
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
    ends = {key: [of.low, of.high] if isinstance(of, Range) else of for key, of in space.items()}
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
        if problem is None or len(params) > 1:
            continue
        if not any(item in taken for item in params.items()):
            where = "".join(f", {key} = {value!r} in its space" for key, value in params.items())
            raise InputError(f"{study.name}{where}: {problem}")
