"""`tune`: the studies of a config, worked through together, and the config of their winners."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

from qfbench.core.errors import InputError
from qfbench.core.files import write_text
from qfbench.core.record import Record, tuning_folder
from qfbench.core.yaml_files import dump_yaml
from qfbench.runs.config import (
    MOST_LABEL,
    ModelEntry,
    Range,
    Space,
    find_config,
    parse_space,
    written_limits,
)
from qfbench.runs.dispatch import Backlog, Executor, Load
from qfbench.runs.experiment import Experiment
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.process.workspace import (
    Workspace,
    lock_path,
    read_any_record,
    require_writable,
    try_lock,
)
from qfbench.runs.study import Study, StudyRecord, Trial, TuningBudget, read_study

_TRIALS = "trials"  # the folder of their runs, beside the studies' files
_TUNED = "-tuned"
_HEADING = "# Written by `qfbench tune`: for each data set, the best parameters on validation\n"


class Search(Backlog):
    """For `tune`: the trials of a study for each model and data set.

    With folds, each trial is averaged over inner ones. If `nested`, each fold has its own study.
    """

    def __init__(
        self, experiment: Experiment, results_dir: Path, budget: TuningBudget, *, nested: bool
    ) -> None:
        config, folder = experiment.config, tuning_folder(results_dir)
        if nested and not config.folds:
            raise InputError(
                "--nested searches each fold apart, and there are none. Add --folds K."
            )
        if config.fold is not None:
            raise InputError("a search needs all folds. Remove `fold` from the config.")
        for entry in config.models:
            if entry.per_fold:
                raise InputError(f"{entry.label} is tuned for each fold. Tune the untuned config.")
        inner = bool(config.folds) and not nested
        self.warnings = experiment.check_data(inner=inner)
        self.experiment, self.root = experiment, folder / _TRIALS
        self.studies: list[Study] = []
        for name, entry in product(experiment.datasets, config.models):
            if space := _space(entry, name, experiment.specs[entry.model].space):
                plan = partial(
                    experiment.runs_of, entry, name, config.seeds[0], inner=inner, is_trial=True
                )
                folds = [run.fold for run in plan({})] if nested else [None]
                self.studies += [Study(plan, fold, space, budget, folder) for fold in folds]
        if not self.studies:
            raise InputError("no chosen model has anything to search. Give one a `space`.")
        self._offered: dict[str, tuple[Study, Trial]] = {}
        self._ended: set[str] = set()

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Read the studies' earlier trials, and keep other commands from them meanwhile."""
        require_writable(folder := self.root.parent)
        with ExitStack() as locks:
            for study in self.studies:
                if (lock := try_lock(lock_path(folder, study.id))) is None:
                    raise InputError(
                        f"another `qfbench tune` is searching {study.result.name} in {folder}. "
                        "Wait for it; to search faster, use --jobs or --scheduler."
                    )
                locks.enter_context(lock)
                study.load(lambda run: read_any_record(self.root / run.id))
            yield

    @property
    def is_done(self) -> bool:
        return all(study.is_finished() for study in self.studies)

    def check(self, executor: Executor, *, warm_up: bool) -> None:
        studies = [study for study in self.studies if not study.fold]  # the other folds are alike
        probes = [[(x, study.runs_with(x)[0]) for x in _probes(study.space)] for study in studies]
        with executor.checking([run for own in probes for _, run in own], warm_up) as problems:
            for study, own in zip(studies, probes, strict=True):
                _check_space(study, [(params, problems.get(run.id)) for params, run in own])

    def candidates(self, load: Load) -> Iterator[PlannedRun]:
        """Open trials, then new ones for whichever study has had the fewest."""
        for study in self.studies:
            for trial in study.trials_to_run():
                yield from self._offer(study, trial)
        while growing := [study for study in self.studies if study.can_draw()]:
            study = min(growing, key=lambda study: len(study.trials))
            if drawn := study.draw():
                yield from self._offer(study, drawn)

    def claim(self, run: PlannedRun, workspace: Workspace) -> Record | None:
        """A trial that another search has done is used again."""
        found = read_any_record(workspace.destination)
        return found if run.is_done_by(found) else None

    def finish(self, run: PlannedRun, record: Record, seconds: float) -> None:
        study, trial = self._offered[run.id]
        study.settle(trial, record, seconds)
        self._ended.add(run.id)

    def _offer(self, study: Study, trial: Trial) -> Iterator[PlannedRun]:
        for run in study.runs_left(trial) if trial.is_open else ():
            if trial.is_open and run.id not in self._ended:
                self._offered[run.id] = study, trial
                yield run


def _space(entry: ModelEntry, dataset: str, default: dict[str, Any]) -> Space:
    """The entry's own space, or the model's without the parameters that the entry sets."""
    if entry.space is not None:
        return entry.space
    fixed = entry.params_for(dataset)
    return parse_space({key: dimension for key, dimension in default.items() if key not in fixed})


def _probes(space: Space) -> list[dict[str, Any]]:
    """No change, each extreme alone, and the extremes together, as one key may need another."""
    ends = {key: [of.low, of.high] if isinstance(of, Range) else of for key, of in space.items()}
    alone = [{key: value} for key, values in ends.items() for value in values]
    together = [
        {key: values[min(position, len(values) - 1)] for key, values in ends.items()}
        for position in range(max(map(len, ends.values())))
    ]
    return [{}, *alone, *(together if len(ends) > 1 else [])]


def _check_space(study: Study, answers: list[tuple[dict[str, Any], str | None]]) -> None:
    """Refuse a value that the model takes in no probe. A bad combination is one failed trial."""
    taken = [item for params, problem in answers if problem is None for item in params.items()]
    for params, problem in answers:
        if problem is None or len(params) > 1:
            continue
        if not any(item in taken for item in params.items()):
            where = "".join(f", {key} = {value!r} in its space" for key, value in params.items())
            raise InputError(f"{study.result.name}{where}: {problem}")


def read_studies(results_dir: Path) -> tuple[list[StudyRecord], list[str]]:
    """Every readable study, and one message for each that is not."""
    folder, studies, problems = tuning_folder(results_dir), [], []
    trial_records = list(filter(None, map(read_any_record, folder.glob(f"{_TRIALS}/[!.]*"))))
    for path in folder.glob("*.json"):
        try:
            studies.append(read_study(path, trial_records))
        except InputError as error:
            problems.append(str(error))
    return studies, problems


def output_path(asked: Path | None, config: str | None, results_dir: Path) -> Path:
    """Where the winners go. Checked before the search, which may take days."""
    tuned = None if config is None else find_config(config)
    if asked is None:
        return results_dir / f"{tuned.stem if tuned else 'default'}{_TUNED}.yaml"
    if tuned and asked.exists() and asked.samefile(tuned):
        raise InputError(f"{asked} is the config being tuned. Give -o another name.")
    if not asked.parent.is_dir():
        raise InputError(f"the folder {asked.parent} does not exist. Make it, or change -o.")
    return asked


def write_winners(path: Path, experiment: Experiment, studies: list[StudyRecord]) -> None:
    config, limits = experiment.config, experiment.config.limits
    entries = [_tuned(entry, studies, experiment) for entry in config.models]
    written = config.model_dump(exclude={"models", "repeats"}) | {
        "datasets": list(experiment.datasets),
        # Unless each fold had its own search, folds would test on rows that chose the winners.
        "folds": None if studies[0].fold is None else config.folds,
        "limits": written_limits(limits.time, limits.memory),
        "models": [_filled(entry.model_dump(exclude={"space"})) for entry in entries if entry],
    }
    write_text(path, _HEADING + dump_yaml(_filled(written)))


def _tuned(
    entry: ModelEntry, every: list[StudyRecord], experiment: Experiment
) -> ModelEntry | None:
    """An entry that had nothing to search stays as it is. One that never scored is left out."""
    studies = [study for study in every if study.label == entry.label]
    if not any(study.best for study in studies):
        return None if studies else entry
    tuned = entry.model_copy(deep=True)
    tuned.label = entry.label[: MOST_LABEL - len(_TUNED)] + _TUNED
    for study in studies:
        name, winner = study.dataset, study.best.params if study.best else {}
        if study.fold is not None:
            tuned.per_fold.setdefault(name, []).append(winner)
        elif study.best:
            tuned.per_dataset[name] = entry.per_dataset.get(name, {}) | winner
            tuned.tuned_on = list(dict.fromkeys([*tuned.tuned_on, name]))
        if study.best:
            tuned.tuned_rows[name] = experiment.rows_of(name)
    tuned.per_dataset = _filled(tuned.per_dataset)
    return tuned


def _filled(values: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}
