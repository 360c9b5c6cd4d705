"""The search for one model on one data set, and the file that lets it resume."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import optuna
from optuna import distributions
from pydantic import BaseModel

from qfbench.core import migrations
from qfbench.core.files import write_json
from qfbench.core.record import Record, Status
from qfbench.runs.config import Range, Space, WholeRange
from qfbench.runs.planned_run import NEAR_THE_LIMIT, PlannedRun, short_hash
from qfbench.task.metrics import metric_named

_MOST_DRAWS = 200


@dataclass(frozen=True)
class TuningBudget:
    """For each model on each data set. Whichever is used up first ends its search."""

    trials: int | None = None
    seconds: float | None = None


class Trial(BaseModel):
    """`params` are the drawn ones. The first trial draws none: it is the config as it stands."""

    params: dict[str, Any]
    status: Status | None = None
    valid: float | None = None
    transient: bool = False  # as in its record: the next command tries it again
    seconds: float = 0.0
    fold_scores: dict[int, float] = {}  # so far; `valid` is their mean once all are in

    @property
    def is_open(self) -> bool:
        return self.status in (None, "interrupted")


class StudyRecord(BaseModel):
    """What RESULTS/tuning/ID.json holds."""

    format: int = migrations.SEARCH.newest
    dataset: str
    label: str
    fold: int | None  # under `--nested`
    metric: str  # empty if it is not known, and then neither is the best trial
    trials: list[Trial] = []

    @property
    def place(self) -> str:
        return self.dataset if self.fold is None else f"{self.dataset}, fold {self.fold}"

    @property
    def name(self) -> str:
        return f"{self.label} on {self.place}"

    @property
    def best(self) -> Trial | None:
        """None while the machine has kept the untuned settings from showing that they are best."""
        if self.trials and self.trials[0].transient:
            return None
        scored = [trial for trial in self.trials if trial.valid is not None]
        return min(scored, key=self.loss) if scored and self.metric else None

    def loss(self, trial: Trial) -> float:
        """Infinite for a failure, so that the sampler avoids its neighbourhood."""
        return math.inf if trial.valid is None else metric_named(self.metric).as_loss(trial.valid)


def read_study(path: Path, trial_records: Sequence[Record] = ()) -> StudyRecord:
    """A migration may need the records of the trials in the same folder."""
    cure = "Delete it: the search will find its trials again."
    return migrations.SEARCH.read(path, StudyRecord, cure=cure, trial_records=trial_records)


class Study:
    """`plan` gives the runs of every fold for some drawn parameters. `fold` keeps one of them."""

    def __init__(
        self,
        plan: Callable[[dict[str, Any]], list[PlannedRun]],
        fold: int | None,
        space: Space,
        budget: TuningBudget,
        folder: Path,
    ) -> None:
        self._plan, self.fold, self.space, self._budget = plan, fold, space, budget
        runs = self.runs_with({})
        self.untuned, self._n_runs = (run := runs[0]), len(runs)
        plain = {key: dict(of) if isinstance(of, Range) else of for key, of in space.items()}
        self.id = short_hash([run.id, plain])
        self._path, self._exhausted = folder / f"{self.id}.json", False
        self._stored = StudyRecord(
            dataset=run.dataset, label=run.label, fold=fold, metric=run.metric
        )

    def load(self, record_of: Callable[[PlannedRun], Record | None]) -> None:
        """Read the earlier trials, and open those again whose runs no longer stand as noted."""
        if self._path.exists():
            self._stored = read_study(self._path)
        for number, trial in enumerate(self.trials):
            for run in self._runs_of(trial):
                if (record := record_of(run)) and record.status != "interrupted":
                    noted = trial.fold_scores.get(run.fold or 0, trial.valid)
                    if not run.is_done_by(record) or record.valid != noted:
                        self._stored.trials[number] = Trial(params=trial.params)
                        break

    @property
    def trials(self) -> list[Trial]:
        """Those within the budget. An earlier, longer search gives no model an advantage."""
        within: list[Trial] = []
        spent = 0.0
        for trial in self._stored.trials:
            if not self._has_room(len(within), spent):
                break
            within.append(trial)
            spent += trial.seconds
        return within

    def trials_to_run(self) -> list[Trial]:
        """The open ones. Under a budget of time only the first, as it may take all that is left."""
        waiting = [trial for trial in self.trials if trial.is_open]
        return waiting[:1] if self._budget.seconds else waiting

    @property
    def result(self) -> StudyRecord:
        return self._stored.model_copy(update={"trials": self.trials})

    @property
    def _spent(self) -> float:
        return sum(trial.seconds for trial in self.trials)

    def is_finished(self) -> bool:
        return not self.can_draw() and not any(trial.is_open for trial in self.trials)

    def can_draw(self) -> bool:
        """Under a budget of time, one trial at a time: each may take all that is left."""
        if self._budget.seconds and any(trial.is_open for trial in self.trials):
            return False
        return not self._exhausted and self._has_room(len(self.trials), self._spent)

    def draw(self) -> Trial | None:
        """Add a trial with parameters not tried yet, if the space has any."""
        trials, base = self._stored.trials, self.untuned.params
        losses = [(one.params, self._stored.loss(one)) for one in trials[1:] if not one.is_open]
        seed = int(short_hash([self.untuned.seed, len(trials)]), 16) % 2**32
        tried = [base | trial.params for trial in trials]
        for params in proposals(self.space, losses, seed) if trials else [{}]:
            if base | params not in tried:
                trials.append(Trial(params=params))
                self._save()
                return trials[-1]
        self._exhausted = True
        return None

    def runs_with(self, params: dict[str, Any]) -> list[PlannedRun]:
        return [run for run in self._plan(params) if self.fold in (None, run.fold)]

    def runs_left(self, trial: Trial) -> list[PlannedRun]:
        """The trial's one run, or those of its folds that have no score yet."""
        return [run for run in self._runs_of(trial) if run.fold not in trial.fold_scores]

    def _runs_of(self, trial: Trial) -> list[PlannedRun]:
        limits, number = dict(self.untuned.limits), self._stored.trials.index(trial)
        if self._budget.seconds:
            left = self._budget.seconds - sum(x.seconds for x in self._stored.trials[:number])
            limits["seconds"] = min(self.untuned.limit_seconds, left / self._n_runs)
        own = {"limits": limits, "trial": number}
        return [run.model_copy(update=own) for run in self.runs_with(trial.params)]

    def settle(self, trial: Trial, record: Record, seconds: float) -> None:
        """Take the record of one of `runs_left`. One fold that fails, fails the trial."""
        trial.seconds = round(max(trial.seconds + seconds, record.train_seconds or 0.0), 3)
        if trial.is_open:
            trial.status, trial.valid = record.status, record.valid
            trial.transient = record.transient
            if self._n_runs > 1 and record.valid is not None:
                trial.fold_scores[record.fold or 0] = record.valid
                if len(trial.fold_scores) < self._n_runs:
                    trial.status = trial.valid = None
                else:
                    trial.valid = fmean(trial.fold_scores.values())
        self._save()

    def _has_room(self, n_trials: int, spent: float) -> bool:
        most_trials, seconds = self._budget.trials or math.inf, self._budget.seconds or math.inf
        return n_trials < most_trials and spent < NEAR_THE_LIMIT * seconds

    def _save(self) -> None:
        write_json(self._path, self._stored.model_dump(mode="json"))


def proposals(
    space: Space, losses: Sequence[tuple[dict[str, Any], float]], seed: int
) -> Iterator[dict[str, Any]]:
    """TPE's choice, and then random ones for a caller who has tried that already.

    Optuna's study is built anew from the earlier trials' parameters and losses, so a resumed search
    draws what an unbroken one would, and there is no database to keep.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    shapes = {key: _distribution(dimension) for key, dimension in space.items()}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for params, loss in losses:
        params = {key: _encoded(space[key], params[key]) for key in space}
        study.add_trial(optuna.trial.create_trial(params=params, distributions=shapes, value=loss))
    at_random = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed))
    for asked in [study, *[at_random] * _MOST_DRAWS]:
        drawn = asked.ask(shapes).params
        yield {key: _decoded(dimension, drawn[key]) for key, dimension in space.items()}


def _distribution(dimension: Range | list[Any]) -> distributions.BaseDistribution:
    if isinstance(dimension, WholeRange):
        return distributions.IntDistribution(dimension.low, dimension.high, log=dimension.log)
    if isinstance(dimension, Range):
        return distributions.FloatDistribution(dimension.low, dimension.high, log=dimension.log)
    return distributions.CategoricalDistribution(range(len(dimension)))  # a choice may be a list


def _encoded(dimension: Range | list[Any], value: Any) -> Any:
    return value if isinstance(dimension, Range) else dimension.index(value)


def _decoded(dimension: Range | list[Any], drawn: Any) -> Any:
    """Floats are cut to a few digits, as people will read them in the config."""
    if not isinstance(dimension, Range):
        return dimension[drawn]
    if isinstance(dimension, WholeRange):
        return drawn
    narrowness = max(abs(dimension.low), abs(dimension.high)) / (dimension.high - dimension.low)
    digits = 4 + max(0, int(math.log10(narrowness)))
    return min(max(float(f"{drawn:.{digits}g}"), dimension.low), dimension.high)
