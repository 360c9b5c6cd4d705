"""The search for one model on one data set, and the file that lets it resume."""

import math
from collections.abc import Iterator, Sequence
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

# MERGED sampler:
# Optuna's part: given the trials so far, the parameters of the next.

_MOST_DRAWS = 200

#: A trial's parameters, and its validation score as a loss: lower is better.
Finding = tuple[dict[str, Any], float]


def proposals(space: Space, findings: Sequence[Finding], seed: int) -> Iterator[dict[str, Any]]:
    """TPE's choice, and then random ones for a caller who has tried that already.

    The study is built anew from `findings` each time, so a resumed search draws what an unbroken
    one would, and there is no database to keep.
    """
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    shapes = {key: _distribution(dimension) for key, dimension in space.items()}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    for params, loss in findings:
        study.add_trial(
            optuna.trial.create_trial(
                params={key: _encoded(space[key], params[key]) for key in space},
                distributions=shapes,
                value=loss,
            )
        )
    at_random = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=seed))
    for source in [study, *[at_random] * _MOST_DRAWS]:
        drawn = source.ask(shapes).params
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


# MERGED study:
# (its docstring heads the file)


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
    seconds: float = 0.0
    fold_scores: dict[int, float] = {}  # so far; `valid` is their mean once all are in

    @property
    def is_open(self) -> bool:
        return self.status in (None, "interrupted")


class _StoredStudy(BaseModel):
    format: int = migrations.SEARCH.newest
    dataset: str
    label: str
    trials: list[Trial] = []


class Study:
    def __init__(self, base: PlannedRun, space: Space, budget: TuningBudget, folder: Path) -> None:
        self.base, self.space, self._budget = base, space, budget
        self.name = f"{base.label} on {base.dataset}"
        if base.fold is not None:
            self.name += f", fold {base.fold}"
        self._n_runs = len(base.in_each_fold())  # of one trial
        plain = {k: dict(v) if isinstance(v, Range) else v for k, v in space.items()}
        self.id = short_hash([base.id, plain, *filter(None, [base.source])])
        self._path = folder / f"{self.id}.json"
        self._stored = _StoredStudy(dataset=base.dataset, label=base.label)
        self._exhausted = False

    def load(self) -> None:
        if self._path.exists():
            cure = "Delete it: the search will find its trials again."
            self._stored = migrations.SEARCH.read(self._path, _StoredStudy, cure=cure)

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

    @property
    def best(self) -> Trial | None:
        scored = [trial for trial in self.trials if trial.valid is not None]
        return min(scored, key=self._loss, default=None)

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
        trials = self._stored.trials
        findings = [(trial.params, self._loss(trial)) for trial in trials[1:] if not trial.is_open]
        seed = int(short_hash([self.base.seed, len(trials)]), 16) % 2**32
        tried = [{**self.base.params, **trial.params} for trial in trials]
        for params in proposals(self.space, findings, seed) if trials else [{}]:
            if {**self.base.params, **params} not in tried:
                trials.append(Trial(params=params))
                self._save()
                return trials[-1]
        self._exhausted = True
        return None

    def planned_runs(self, trial: Trial) -> list[PlannedRun]:
        """The trial's one run, or those of its folds that have no score yet."""
        limits = [self.base.limit_seconds] if self.base.limit_seconds else []
        if self._budget.seconds:
            left = self._budget.seconds - (self._spent - trial.seconds)
            limits.append(left / self._n_runs)
        run = self.base.changed(
            params={**self.base.params, **trial.params},
            limit_seconds=min(limits, default=None),
            trial=self._stored.trials.index(trial),
        )
        return [one for one in run.in_each_fold() if one.fold not in trial.fold_scores]

    def settle(self, trial: Trial, record: Record, seconds: float) -> None:
        """Take the record of one of `planned_runs`. One fold that fails, fails the trial."""
        trial.seconds = round(max(trial.seconds + seconds, record.train_seconds or 0.0), 3)
        if trial.is_open:
            trial.status, trial.valid = record.status, record.valid
            if self._n_runs > 1 and record.valid is not None:
                trial.fold_scores[record.fold or 0] = record.valid
                if len(trial.fold_scores) < self._n_runs:
                    trial.status = trial.valid = None
                else:
                    trial.valid = fmean(trial.fold_scores.values())
        self._save()

    def _loss(self, trial: Trial) -> float:
        """Infinite for a failure, so that the sampler avoids its neighbourhood."""
        return math.inf if trial.valid is None else self.base.metric.as_loss(trial.valid)

    def _has_room(self, n_trials: int, spent: float) -> bool:
        most_trials, seconds = self._budget.trials or math.inf, self._budget.seconds or math.inf
        return n_trials < most_trials and spent < NEAR_THE_LIMIT * seconds

    def _save(self) -> None:
        write_json(self._path, self._stored.model_dump(mode="json"))
