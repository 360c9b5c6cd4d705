"""Sharing out the wall time of one command among its runs.

Each time that a slot is free, the time that is left is shared out anew, as if every run might use
all that it is offered. So what a run leaves goes to the rest. Rivals on one table get one limit,
which can rise only until it has cut one of them short. After that it stays, unless there is enough
time to train those that it cut again, with a much higher one. When time runs out, a setup's first
run makes do with a lower limit, and its further seeds and folds are left out.
"""

import heapq
import math
import time
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from qfbench.core.errors import InputError
from qfbench.core.record import Record, RunSpec, StoredRun, by_validation, mean_valid_loss
from qfbench.core.wording import counted, format_seconds, listed
from qfbench.runs.dispatch import Executor, Load
from qfbench.runs.experiment import Experiment
from qfbench.runs.forecast import Need, Shape
from qfbench.runs.planned_run import PlannedRun
from qfbench.runs.suite import LUCK_OF_A_SEED, Suite

#: By how much a limit must rise for a run to be repeated: one of this budget, or of a smaller one.
_WORTH_A_REPEAT, _WORTH_AN_UPGRADE = 1.5, 1.1
#: By which factor a setup's limit may fall. The tables average only runs with like limits.
_MOST_FALL = 1.3
# As shares of the budget: the overrun that is borne to keep a table's limit, and the one at which
# runs that still train are ended.
_SLACK, _OVERDUE = 0.03, 0.07
_MARGIN = 1.3  # on the least budget that is advised, as the next forecast will differ a little
_VERDICT_SECONDS, _VERDICT_PER_ROW = 0.5, 5e-7
_N_SEEDS = 3  # from which a verdict speaks of methods
_N_LEADERS, _CLOSE = 2, 0.01  # others lead too, if their validation score is so close to the best


class Job(NamedTuple):
    """A run, as `Timetable` sees it."""

    table: str
    size: float  # a table's limit is in proportion to this
    need: Need
    floor: float = 0.0  # of its limit
    ceiling: float = math.inf


class Timetable:
    """Jobs that start in order, on slots that are `busy` for so many more seconds."""

    def __init__(self, jobs: Sequence[Job], busy: Sequence[float]) -> None:
        self._busy, floors = busy, defaultdict[str, float](float)
        for job in jobs:
            floors[job.table] = max(floors[job.table], job.need.least, job.floor)
        rows = [(floors[job.table], job.size, job.ceiling, *job.need) for job in jobs]
        self._floors, self._sizes, self._ceilings, *needs = np.array(rows).reshape(-1, 8).T
        self._around, self._share, self._least, _, self._most = needs

    @property
    def least_seconds(self) -> float:
        return self._end(self._limits(0.0), self._most)

    def limits(self, seconds: float) -> list[float]:
        """The highest with which all end in time, even if the first needs more than was thought."""
        most = np.r_[math.inf, self._most[1:]]
        low, high = 0.0, max(0.0, seconds) / self._sizes.min(initial=math.inf)
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (
                (middle, high)
                if self._end(self._limits(middle), most) <= seconds
                else (low, middle)
            )
        return list(self._limits(low).tolist())

    def _limits(self, per_size: float) -> np.ndarray:
        return np.minimum(np.maximum(per_size * self._sizes, self._floors), self._ceilings)

    def _end(self, limits: np.ndarray, most: np.ndarray) -> float:
        """Only the last few jobs need their slots. The others are spread evenly."""
        training = np.maximum(np.minimum(limits, most), self._least)
        walls, n_last = self._around + (1 + self._share) * training, 4 * len(self._busy)
        free = sorted(busy + walls[:-n_last].sum() / len(self._busy) for busy in self._busy)
        for wall in walls[-n_last:]:
            heapq.heapreplace(free, free[0] + wall)
        return float(max(free))


class BudgetedSuite(Suite):
    """`began` is when the command did, by `time.monotonic`. With `adds_seeds`, for the leaders."""

    def __init__(
        self,
        experiment: Experiment,
        results_dir: Path,
        began: float,
        *,
        force: bool,
        adds_seeds: bool,
    ) -> None:
        self._seconds = experiment.config.budget or math.inf
        self._began, self._adds_seeds = began, adds_seeds
        super().__init__(experiment, results_dir, force=force)
        #: The repeats and the added seeds, each with the least limit that makes it worth having.
        self._optional: dict[str, float] = {}
        self._spent: set[str] = set()  # repeats that failed
        self._sizes = {
            name: math.sqrt(Shape.of_stored(dataset.manifest).n_values)
            for name, dataset in experiment.datasets.items()
        }
        self._order = {key: place for place, key in enumerate(self.runs)}

    def _stands(self, run: PlannedRun, record: Record | None) -> bool:
        """Whether a cut run gets a higher limit is for the timetable to say."""
        if record and record.status == "ok" and record.stopped_by_time:
            run = run.model_copy(update={"limits": run.limits | record.cut_by})
        return run.is_done_by(record)

    @property
    def is_done(self) -> bool:
        return False  # there may be time for repeats, or for more seeds

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._began + (1 + _OVERDUE) * self._seconds

    def check(self, executor: Executor, *, warm_up: bool) -> None:
        self._threads, load = executor.threads, Load(len(executor.slots()))  # before any `need`
        for entry in self.runs.values():
            if entry.result:
                self._learn_from(entry.run, entry.result)
        runs = sorted(super().queued(load), key=self._urgency)
        self._order = {run.id: place for place, run in enumerate(runs)}
        self._require_time(runs, load)
        self._queue_repeats(self._fitting(runs, load), load)
        super().check(executor, warm_up=warm_up)
        fitting = {run.id for run in self._fitting(runs, load)}
        if left_out := [run for run in runs if run.id not in fitting]:
            seeds = defaultdict(set)
            for run in left_out:
                seeds[f"{run.dataset}/{run.label}"].add(run.seed)
            has_seeds = len(self.experiment.config.seeds) > 1
            names = (
                f"{name} (seed {listed(map(str, sorted(own)))})" if has_seeds else name
                for name, own in seeds.items()
            )
            self.warnings.append(
                f"the budget has no room for {counted(len(left_out), 'run')}, unless the others "
                f"end early: {listed(names, 30)}."
            )

    def _urgency(self, run: PlannedRun) -> tuple[int, float]:
        return self.experiment.config.seeds.index(run.seed), self.need(run).wall(
            self.need(run).likely
        )

    def _require_time(self, runs: list[PlannedRun], load: Load) -> None:
        if not runs or self.has_an_answer:
            return
        learners = [run for run in runs if run.model != "constant"] or runs
        first = min(learners, key=lambda run: self.need(run).wall(self.need(run).least))
        needed = [run for run in runs if run.model == "constant" and run.seed == first.seed]
        needed = [run for run in needed if run.setup != first.setup]
        needed += [run for run in runs if (run.setup, run.seed) == (first.setup, first.seed)]
        checks = max(self.need(run).around for run in runs)
        least = self._timetable(needed, load).least_seconds + checks
        if least > self._left:
            advised = math.ceil(_MARGIN * (least + self._seconds - self._left))
            raise InputError(
                f"a budget of {format_seconds(self._seconds)} is too short for the cheapest model, "
                f"{first.label} on {first.dataset}. Give at least --budget {advised}s."
            )

    @property
    def _left(self) -> float:
        """For runs: the verdict reads the test rows' predictions of each."""
        datasets = self.experiment.datasets
        rows = sum(datasets[x.run.dataset].manifest.splits["test"].rows for x in self.runs.values())
        verdict = min(_VERDICT_SECONDS + _VERDICT_PER_ROW * rows, self._seconds / 10)
        return self._began + self._seconds - time.monotonic() - verdict

    def queued(self, load: Load) -> list[PlannedRun]:
        """Those that were repeated or added come last."""
        return sorted(super().queued(load), key=lambda run: self._order.get(run.id, math.inf))

    def seconds_left(self, load: Load) -> float:
        return max(0.0, min(self._left, super().seconds_left(load) or math.inf))

    def candidates(self, load: Load) -> Iterator[PlannedRun]:
        passed_over: set[str] = set()  # another command has them
        while run := self._next(load, passed_over):
            passed_over.add(run.id)
            yield run

    def _next(self, load: Load, passed_over: set[str]) -> PlannedRun | None:
        waiting = [run for run in self.queued(load) if run.id not in passed_over]
        runs = self._fitting(waiting, load)
        is_idle = not (waiting or load.running or passed_over)
        if self._queue_repeats(runs, load) or (is_idle and self._add_seeds()):
            return self._next(load, passed_over)
        if not runs:
            return None
        run, fixed = runs[0], _limits_of([*self._cut(), *self._may_be_cut(load)])
        timetable = self._timetable(runs, load, fixed)
        if timetable.least_seconds > self._left + _SLACK * self._seconds:
            timetable = self._timetable(runs, load, fixed, may_fall=True)
        offer = timetable.limits(self._left)[0]
        if offer >= run.limit_seconds:
            return run
        offer = max(0.1, round(offer, 0 if offer >= 20 else 1))
        limits = run.limits | {"seconds": offer}
        return run.model_copy(update={"limits": limits, "budget": self._seconds})

    def _fitting(self, runs: list[PlannedRun], load: Load) -> list[PlannedRun]:
        """As many as have time for a first score, from the front. A seed's folds go together."""
        seeds: dict[tuple[str, int], list[PlannedRun]] = defaultdict(list)
        for run in runs:
            seeds[run.setup, run.seed].append(run)
        left = self._left + _SLACK * self._seconds

        def is_too_much(groups: list[list[PlannedRun]]) -> bool:
            return self._timetable([x for own in groups for x in own], load).least_seconds > left

        if not is_too_much(groups := list(seeds.values())):
            return runs
        groups = [group for group in groups if not is_too_much([group])]
        n_fitting = bisect_left(
            range(len(groups)), True, key=lambda n: is_too_much(groups[: n + 1])
        )
        return [run for group in groups[:n_fitting] for run in group]

    def _scored(self) -> list[Record]:
        results = (entry.result for entry in self.runs.values())
        return [one for one in results if one and one.status == "ok"]

    def _cut(self) -> list[Record]:
        return [one for one in self._scored() if one.cut_by and one.id not in self._spent]

    def _may_be_cut(self, load: Load) -> list[PlannedRun]:
        return [run for run, *_ in load.running.values() if self.need(run).most > run.limit_seconds]

    def _queue_repeats(self, waiting: list[PlannedRun], load: Load) -> bool:
        """Queue each table's cut runs again, if all of them could have a much higher limit.

        Failing that, those that had far less time than a rival, as after a stopped command.
        """
        cut, fixed = self._cut(), _limits_of(self._may_be_cut(load))
        highest = _limits_of(cut)
        while repeats := [record for record in cut if record.dataset not in fixed]:
            fixed = _limits_of([*self._may_be_cut(load), *(x for x in cut if x.dataset in fixed)])
            runs = waiting + [self.runs[record.id].run for record in repeats]
            timetable = self._timetable(runs, load, fixed)
            if timetable.least_seconds > self._left:
                repeats = []
                break
            offers = timetable.limits(self._left)[len(waiting) :]
            rises = [self._rise(one, offer) for one, offer in zip(repeats, offers, strict=True)]
            if min(rises) >= 1:
                break
            # The tables that would gain least keep their limits, which leaves more for the others.
            bar = min(1.0, 1.5 * min(rises))
            fixed |= _limits_of([x for x, rise in zip(repeats, rises, strict=True) if rise <= bar])
        repeats = repeats or [x for x in cut if self._rise(x, highest[x.dataset]) >= 1]
        for record in repeats:
            self.runs[record.id].to_do, self._optional[record.id] = True, 1 / self._rise(record, 1)
            self._order.pop(record.id, None)
        return bool(repeats)

    def _rise(self, cut: Record, offer: float) -> float:
        """From 1, a repeat is worth its time."""
        needed = _WORTH_AN_UPGRADE if (cut.budget or 0) < self._seconds else _WORTH_A_REPEAT
        return offer / (needed * cut.limits["seconds"])

    def _timetable(
        self,
        runs: list[PlannedRun],
        load: Load,
        fixed: Mapping[str, float] = {},
        *,
        may_fall: bool = False,
    ) -> Timetable:
        """Some tables have a `fixed` limit."""
        terms = self._terms(load)

        def job(run: PlannedRun) -> Job:
            need, table = self.need(run), run.dataset
            alike = min(need.most, run.limit_seconds, terms.get(run.setup, 0.0))
            need = need._replace(least=max(need.least, alike, self._optional.get(run.id, 0.0)))
            floor = 0.0 if may_fall else fixed.get(table, 0.0)
            ceiling = min(run.limit_seconds, fixed.get(table, math.inf))
            return Job(table, self._sizes[table], need, floor, ceiling)

        busy = [0.0] * (max(1, load.n_slots) - len(load.running))
        for run, seconds, _ in load.running.values():
            need = self.need(run)
            busy.append(max(0.0, need.wall(min(need.most, run.limit_seconds)) - seconds))
        return Timetable(list(map(job, runs)), busy)

    def _terms(self, load: Load) -> dict[str, float]:
        """By setup, the least limit with which a run can be averaged with those that have begun."""
        limits = [(run.setup, run.limit_seconds / _MOST_FALL) for run, *_ in load.running.values()]
        for one in self._scored():
            to_its_end = LUCK_OF_A_SEED * (one.train_seconds or 0.0)
            cut_at = one.cut_by.get("seconds")
            limits.append((one.setup, cut_at / _MOST_FALL if cut_at else to_its_end))
        return dict(sorted(limits))

    def _add_seeds(self) -> bool:
        """Once. They are chosen on validation, and the best model's come first."""
        if not self._adds_seeds:
            return False
        self._adds_seeds, config = False, self.experiment.config
        seeds = list(islice((x for x in count() if x not in config.seeds), _N_SEEDS - 1))
        entries, added = {entry.label: entry for entry in config.models}, []
        stored = [StoredRun(x, self.root / x.id) for x in self._scored() if x.model != "constant"]
        for name in self.experiment.datasets:
            ranked = by_validation(run for run in stored if run.record.dataset == name)
            losses = list(map(mean_valid_loss, ranked))
            for rank, (runs, loss) in enumerate(zip(ranked, losses, strict=True)):
                if rank < _N_LEADERS or loss - losses[0] <= _CLOSE * abs(losses[0]):
                    entry = entries[runs[0].record.label]
                    own = [self.experiment.runs_of(entry, name, seed, {}) for seed in seeds]
                    added += [(rank, run) for folds in own for run in folds]
        for _, run in sorted(added, key=lambda pair: pair[0]):
            self._add(run)
            if self.runs[run.id].to_do:
                self._optional[run.id] = 0.0
        return bool(added)

    def finish(self, run: PlannedRun, record: Record, seconds: float) -> None:
        """A repeat without a score leaves the earlier one."""
        earlier = self.runs[run.id].record
        if (
            run.id in self._optional
            and record.status != "ok"
            and earlier
            and earlier.status == "ok"
        ):
            self._spent.add(run.id)
            record, seconds = earlier, 0.0
        super().finish(run, record, seconds)

    def close(self, *, was_stopped: bool) -> None:
        """An added seed that found no time is forgotten, and a repeat leaves the earlier result."""
        for key, entry in list(self.runs.items()):
            if key not in self._optional:
                entry.has_no_room = entry.to_do and not was_stopped
            elif entry.record and entry.record.status == "ok":
                entry.to_do = False
            elif entry.to_do or (entry.record and entry.record.status == "interrupted"):
                del self.runs[key]


def _limits_of(runs: Iterable[RunSpec]) -> dict[str, float]:
    """The highest of each table."""
    return dict(sorted((run.dataset, run.limits["seconds"]) for run in runs))
