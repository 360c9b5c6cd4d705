"""All the studies of a config, worked through together."""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from typing import Any

from qfbench.core.errors import InputError
from qfbench.core.files import write_text
from qfbench.core.progress import Progress
from qfbench.core.record import Record
from qfbench.core.yaml_files import dump_yaml
from qfbench.models.registry import model_spec
from qfbench.runs.config import (
    MOST_LABEL,
    TUNED,
    ModelEntry,
    Range,
    Space,
    find_config,
    parse_space,
)
from qfbench.runs.dispatch import Dispatcher, Executor, Resources
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.locks import require_writable, try_lock
from qfbench.runs.process.preflight import SetupCheck
from qfbench.runs.process.workspace import Workspace, read_any_record
from qfbench.runs.study import Study, Trial, TuningBudget

# MERGED search:
# (its docstring heads the file)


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


# MERGED winners:
# The config that `tune` writes.

_HEADING = "# Written by `qfbench tune`: for each data set, the best parameters on validation\n"


def output_path(asked: Path | None, config: str | None, results_dir: Path) -> Path:
    """Where the winners go. Checked before the search, which may take days."""
    source = None if config is None else find_config(config)
    if asked is None:
        return results_dir / f"{source.stem if source else 'default'}{TUNED}.yaml"
    if source and asked.exists() and asked.samefile(source):
        raise InputError(f"{asked} is the config being tuned. Give -o another name.")
    if not asked.parent.is_dir():
        raise InputError(f"the folder {asked.parent} does not exist. Make it, or change -o.")
    return asked


def write_winners(path: Path, experiment: Experiment, studies: Sequence[Study]) -> None:
    config = experiment.config
    limits = {
        "time": config.limits.time and f"{config.limits.time:.10g}s",
        "memory": config.limits.memory and f"{config.limits.memory:.10g}MB",
    }
    entries = [
        _tuned(entry, [study for study in studies if study.base.label == entry.label])
        for entry in config.models
    ]
    written = {
        "datasets": list(experiment.datasets),
        "seeds": config.seeds,
        "metric": config.metric,
        # Unless each fold had its own search, folds would test on rows that chose the winners.
        "folds": None if studies[0].base.inner else config.folds,
        "limits": _filled(limits),
        "device": config.device,
        "threads": config.threads,
        "models": [entry for entry in entries if entry],
    }
    write_text(path, _HEADING + dump_yaml(_filled(written)))


def _tuned(entry: ModelEntry, studies: list[Study]) -> dict[str, Any] | None:
    """An entry that had nothing to search stays as it is. One that never scored is left out."""
    winners = {study.base.dataset: study.best.params for study in studies if study.best}
    if studies and not winners:
        return None
    per_fold: dict[str, list[dict[str, Any]]] = {}
    for study in studies:
        if study.base.fold is not None:
            winners.pop(study.base.dataset, None)
            per_fold.setdefault(study.base.dataset, []).append(
                study.best.params if study.best else {}
            )
    names = dict.fromkeys([*entry.per_dataset, *winners])
    per_dataset = {n: {**entry.per_dataset.get(n, {}), **winners.get(n, {})} for n in names}
    return _filled(
        {
            "model": entry.model,
            "label": entry.label[: MOST_LABEL - len(TUNED)] + TUNED if studies else entry.label,
            "encoding": entry.encoding,
            "params": entry.params,
            "per_dataset": _filled(per_dataset),
            "per_fold": per_fold,
            "tuned_on": list(dict.fromkeys([*entry.tuned_on, *winners])),
        }
    )


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
