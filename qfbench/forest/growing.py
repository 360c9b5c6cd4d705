"""Trains the packs of forest-plus one after another, as one run that can be stopped and resumed."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qfbench.core.monitor import Monitor
from qfbench.core.table import Doubles
from qfbench.forest.committee import Committee, greedy_shares
from qfbench.forest.packs import Pack, Result, first_pack, next_pack
from qfbench.forest.plus import ForestPlus
from qfbench.task.metrics import LEAST_PROBABILITY, Metric, validation_scores
from qfbench.task.stopping import StoppingState
from qfbench.training.batches import Batches, Examples, PreparedChunks
from qfbench.training.settings import ROBUST_LOSSES, TrainingPlan
from qfbench.training.storage import resumed, save_for_resuming
from qfbench.training.trainer import Trainer, Validation

_FILE = "packs.safetensors"
#: No pack begins with fewer steps left, or with less time than the last pack took for as many.
_LEAST_STEPS = 300
_OVERHEAD = 50_000  # the rest of a step takes as long as this many weights


class Trained(NamedTuple):
    plan: TrainingPlan
    module: ForestPlus
    result: Result


class Growth:
    """`new_pack` takes a pack and a seed. `plan` is the first pack's, and has the run's limits."""

    def __init__(
        self,
        new_pack: Callable[[Pack, int], tuple[TrainingPlan, ForestPlus]],
        plan: TrainingPlan,
        chunks: PreparedChunks[Examples],
        valid: Validation,
        metric: Metric,
        monitor: Monitor,
    ) -> None:
        self._new_pack, self._plan, self._chunks, self._valid = new_pack, plan, chunks, valid
        self._metric, self._monitor = metric, monitor
        self._has_classes = plan.loss == "cross-entropy"
        self._weights = np.concatenate([labels.weights() for _, labels in valid.chunks])
        self.trained: list[Trained] = []
        self.shares = np.ones(1)
        self._outcomes: list[Doubles] = []
        self._progress = StoppingState()
        self._review_seconds = 0.0

    def committee(self) -> Committee:
        kept = np.flatnonzero(self.shares)
        modules = [self.trained[i].module for i in kept]
        return Committee(modules, self.shares[kept].tolist(), self._has_classes)

    def run(self, seed: int, may_drop_crosses: bool) -> StoppingState:
        """The steps of all packs are counted as one series."""
        pack: Pack | None = self._resume()
        while pack is not None:
            self._train(pack, _seed_of_pack(seed, len(self.trained)))
            if pack := self._next(may_drop_crosses):
                self._save(pack)
        return self._progress

    def _train(self, pack: Pack, seed: int) -> None:
        (plan, module), progress = self._new_pack(pack, seed), self._progress
        before, steps_left = progress.step, plan.max_steps - progress.step
        most_steps = (pack.most_steps if plan.patience else None) or steps_left
        plan = replace(plan, max_steps=min(steps_left, most_steps))
        growth = _size(module) / _size(self.trained[-1].module) if self.trained else 0
        kept_back = 2 * self._review_seconds * max(1, growth)
        monitor = _OfOnePack(self._monitor, len(self.trained), progress, kept_back)
        batches = Batches(self._chunks, plan.batch_size, seed)
        own = Trainer(module, plan).run(batches, self._valid, self._metric, monitor)
        module.release_memory()
        progress.step, progress.last_gain = before + own.step, before + own.last_gain
        progress.least_gain = own.least_gain
        work = own.step * plan.batch_size * _size(module)
        result = Result(pack, own.step, work, monitor.step_seconds, best_step=own.best_step)
        self.trained.append(Trained(plan, module, result))
        if before:
            self._review()
        else:
            progress.best_step = own.best_step

    def _review(self) -> None:
        """Choose the shares again and, if the last pack has one, report the committee's score."""
        started, progress = time.monotonic(), self._progress
        self._weigh()
        if self.shares[-1]:
            committee = self.committee()
            score = validation_scores(self._metric, self._valid.predicted(committee))[0]
            committee.release_memory()
            step = progress.best_step = progress.step
            self._monitor.report(step, score, most_steps=step, best_step=step)
        self._review_seconds = time.monotonic() - started

    def _weigh(self) -> None:
        """A pack is taken in only if it lowers the loss."""
        for number in range(len(self._outcomes), len(self.trained)):
            trained = self.trained[number]
            self._outcomes.append(self._outcomes_of(trained.module))
            shares, loss = greedy_shares(np.array(self._outcomes), self._loss)
            if number and loss >= (so_far := self.trained[number - 1].result.loss):
                shares, loss = np.append(self.shares, 0), so_far
            self.shares = shares
            result = trained.result._replace(own_loss=self._loss(self._outcomes[-1]), loss=loss)
            self.trained[number] = trained._replace(result=result)

    def _outcomes_of(self, module: ForestPlus) -> Doubles:
        """For each row, the probability of its class, or its error. Both mix as the packs do."""
        parts = []
        for rows, predicted in self._valid.predicted(module):
            if self._has_classes:
                parts.append(predicted[np.arange(len(rows)), rows.labels().astype(np.intp)])
            else:
                parts.append(predicted - rows.labels())
        module.release_memory()
        return np.concatenate(parts)

    def _loss(self, outcomes: Doubles) -> float:
        if self._has_classes:
            losses = -np.log(outcomes.clip(LEAST_PROBABILITY))
        elif self._plan.loss in ROBUST_LOSSES:
            losses = np.abs(outcomes) - self._valid.beyond_reach
        else:
            losses = np.square(outcomes)
        return float(np.average(losses, weights=self._weights))

    def _next(self, may_drop_crosses: bool) -> Pack | None:
        settings, steps_left = self._plan.settings, self._plan.max_steps - self._progress.step
        if len(self.trained) >= settings.n_packs or steps_left < _LEAST_STEPS:
            return None
        if self._monitor.out_of_time():
            return None
        started, last = time.monotonic(), self.trained[-1].result
        self._weigh()
        self._review_seconds = max(self._review_seconds, time.monotonic() - started)
        results = [trained.result for trained in self.trained]
        if (pack := next_pack(results, settings.least_gain, may_drop_crosses)) is None:
            return None
        if (seconds := self._monitor.seconds_left()) is None:
            return pack
        n_steps = seconds / last.step_seconds if last.step_seconds else math.inf
        fitting = pack.within(n_steps * last.pack.n_members) if n_steps >= _LEAST_STEPS else None
        if fitting != pack:
            self._monitor.cut_by_time()
        return fitting

    def _save(self, coming: Pack) -> None:
        """With the coming pack, as the clock may have had a say in its size."""
        progress = self._progress
        header = {
            "results": [trained.result for trained in self.trained],
            "coming": coming,
            "review_seconds": self._review_seconds,
            "progress": [progress.step, progress.best_step],
        }
        weights = {
            f"{number}.{name}": weight
            for number, trained in enumerate(self.trained)
            for name, weight in trained.module.state_dict().items()
        }
        save_for_resuming(self._monitor.checkpoint_folder, _FILE, header, weights)

    def _resume(self) -> Pack:
        """The pack to train now."""
        if not (file := resumed(self._monitor.checkpoint_folder, _FILE)):
            return first_pack(int(self._chunks.sizes.sum()))
        for number, (pack, *facts) in enumerate(file.header["results"]):
            plan, module = self._new_pack(Pack(*pack), 0)
            module.load_state_dict(file.tensors(f"{number}."))
            self.trained.append(Trained(plan, module, Result(Pack(*pack), *facts)))
        self._progress = StoppingState(*file.header["progress"])
        self._review_seconds = file.header["review_seconds"]
        self._weigh()
        return Pack(*file.header["coming"])


def regrow(
    plans: Sequence[TrainingPlan],
    new_pack: Callable[[TrainingPlan, int], ForestPlus],
    chunks: PreparedChunks[Examples],
    seed: int,
    metric: Metric,
    monitor: Monitor,
) -> tuple[list[ForestPlus], StoppingState]:
    """Train packs for their `max_steps`, without validation. They share any time by their work."""
    seeds, progress = [_seed_of_pack(seed, number) for number in range(len(plans))], StoppingState()
    packs = list(map(new_pack, plans, seeds))
    work = [x.max_steps * x.batch_size * _size(pack) for x, pack in zip(plans, packs, strict=True)]
    for number, (plan, pack) in enumerate(zip(plans, packs, strict=True)):
        kept_back = (monitor.seconds_left() or 0) * sum(work[number + 1 :]) / sum(work[number:])
        own = _OfOnePack(monitor, number, progress, kept_back)
        batches = Batches(chunks, plan.batch_size, seeds[number])
        progress.step += Trainer(pack, plan).run(batches, None, metric, own).step
        pack.release_memory()
    progress.best_step = progress.step
    return packs, progress


def _seed_of_pack(seed: int, number: int) -> int:
    return int(np.random.SeedSequence([seed, number]).generate_state(1)[0])


def _size(pack: ForestPlus) -> int:
    """In weights. The time for a row is about proportional to it."""
    return sum(weights.numel() for weights in pack.parameters()) + _OVERHEAD


class _OfOnePack(Monitor):
    """Numbers a pack's steps after the earlier ones, and keeps time back for its review."""

    def __init__(self, run: Monitor, number: int, before: StoppingState, kept_back: float) -> None:
        self._run, self._before, self._kept_back = run, before, kept_back
        self._first_report: tuple[int, float] | None = None
        self.step_seconds = 0.0  # unknown, until two steps have been reported
        folder = run.checkpoint_folder
        self.checkpoint_folder = folder / f"pack-{number}" if folder and number else folder

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        first, then = self._first_report = self._first_report or (step, time.monotonic())
        if step > first:
            self.step_seconds = (time.monotonic() - then) / (step - first)
        offset = self._before.step
        if offset and not step:  # the untrained pack's score would replace the committee's
            return
        best_step = self._before.best_step if offset else best_step
        self._run.report(offset + step, score, most_steps=offset + most_steps, best_step=best_step)

    def seconds_left(self) -> float | None:
        left = self._run.seconds_left()
        return None if left is None else max(0.0, left - self._kept_back)

    def out_of_time(self) -> bool:
        if self._run.out_of_time():
            return True
        if is_late := self.seconds_left() == 0:
            self.cut_by_time()
        return is_late

    def reserve(self, seconds: float) -> None:
        self._run.reserve(seconds)

    def cut_by_time(self) -> None:
        self._run.cut_by_time()

    def interrupted(self) -> bool:
        return self._run.interrupted()
