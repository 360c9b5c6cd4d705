"""Which packs of members forest-plus trains, and how many. Imports no torch.

A pack is a few members that have the same hyperparameters and train together. The first is one
layer of trees, which is cheap and is all that most noisy tables need. If it learns for long, layers
are tried next, and if those pay on a large table, they get all further effort. Otherwise packs of
other kinds follow, as unlike models make the best mix.
"""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple, Self

MOST_PACKS = 10
#: From this many training rows, a large model can be worth its cost.
LARGE_TABLE = 40_000

_LATE_STEP = 1200
_GAINS_FOR_DEEP = 3  # what the trial of layers must gain, in `least_gain`
_STEPS_FOR_A_MEMBER = 8000  # with less time for each, fewer deep members do better
#: A pack that takes more work than this must gain more than `least_gain`, by the square root.
_USUAL_WORK = 1.5e11
#: The search ends when so many packs in a row have not paid, or packs that took so much work.
_MOST_IDLE_PACKS, _MOST_IDLE_WORK = 3, 7e10


class Pack(NamedTuple):
    """The values for the hyperparameters that were not given, and the pack's share of the steps."""

    n_layers: int
    n_members: int
    depth: int
    learning_rate: float = 0.008
    decay_factor: float = 1.0  # of `weight_decay`
    has_curves: bool = True
    has_crosses: bool = True
    by_quantiles: bool = False  # in a regression
    most_steps: int | None = 6000
    trial_steps: int = 0  # see `TrainingPlan`

    def shaped(self, *, layered: bool) -> Self:
        """One layer needs many members of deep trees, and several layers need few of low ones."""
        if layered == (self.n_layers > 1):
            return self
        like = _LAYERED if layered else _FLAT
        return self._replace(n_layers=like.n_layers, n_members=like.n_members, depth=like.depth)

    def within(self, n_steps: float) -> Self:
        """As large as suits the time in which one deep member would take `n_steps`."""
        if self != _DEEP:
            return self
        return self._replace(
            n_members=int(min(max(1, n_steps / _STEPS_FOR_A_MEMBER), self.n_members))
        )


class Result(NamedTuple):
    pack: Pack
    steps: int
    work: int  # the rows of all its batches, times the weights. Unlike seconds, it is repeatable
    step_seconds: float
    own_loss: float = math.nan  # on validation
    loss: float = math.nan  # of the best mix of this pack and all before it
    best_step: int = 0

    @property
    def outgrew_trial(self) -> bool:
        return self.steps in (self.pack.trial_steps, self.pack.trial_steps // 2)


_FLAT, _LAYERED = Pack(1, 4, 4), Pack(3, 2, 2)
_FLAT_TRIAL = _FLAT._replace(most_steps=None, trial_steps=1600)
_DEEP_TRIAL = Pack(6, 1, 2, most_steps=None, trial_steps=4000)
_DEEP = Pack(6, 4, 2, most_steps=None)
_OTHER_KINDS = (
    Pack(1, 4, 5, 0.016, has_curves=False),
    Pack(1, 4, 5, 0.016, decay_factor=3, by_quantiles=True),
    Pack(1, 4, 6, 0.016),
    _LAYERED._replace(has_curves=False, by_quantiles=True),
    Pack(1, 4, 4, 0.016, by_quantiles=True),
    _LAYERED._replace(decay_factor=3),
)
#: The torch module's sizes, too.
ONLY_FLAT = Pack(1, 16, 6, 0.016, most_steps=None)


def only_pack(n_rows: int) -> Pack:
    """For a fit that trains one pack, and so cannot try what suits the table."""
    return _DEEP if n_rows >= LARGE_TABLE else ONLY_FLAT


def first_pack(n_rows: int) -> Pack:
    return _FLAT_TRIAL if n_rows >= LARGE_TABLE else _FLAT


def next_pack(results: Sequence[Result], least_gain: float, may_drop_crosses: bool) -> Pack | None:
    """None if another is unlikely to be worth its cost."""
    if _has_stalled(results, least_gain):
        return None
    first, last = results[0], results[-1]
    if last.pack == _DEEP_TRIAL:
        if last.loss < (1 - _GAINS_FOR_DEEP * least_gain) * results[-2].loss:
            return _DEEP
    elif last.pack._replace(n_members=_DEEP.n_members) == _DEEP:
        return _DEEP
    coming = list(_OTHER_KINDS)
    if first.outgrew_trial or first.steps >= _LATE_STEP:
        coming.insert(0, _DEEP_TRIAL if first.pack == _FLAT_TRIAL else _LAYERED)
    if may_drop_crosses and first.pack == _FLAT:  # few rows are a poor judge of a cross
        if len(results) > 1 and results[1].own_loss < first.own_loss:
            coming = [pack._replace(has_crosses=False) for pack in coming]
        coming.insert(0, _FLAT._replace(has_crosses=False))
    return coming[(len(results) - 1) % len(coming)]


def _has_stalled(results: Sequence[Result], least_gain: float) -> bool:
    idle: list[Result] = []
    for before, result in pairwise(results):
        needed = least_gain * max(1, math.sqrt(result.work / _USUAL_WORK))
        idle = [] if result.loss < (1 - needed) * before.loss else [*idle, result]
    return len(idle) >= _MOST_IDLE_PACKS or sum(each.work for each in idle) >= _MOST_IDLE_WORK
