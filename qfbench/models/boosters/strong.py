"""A booster that chooses its own features and settings, on validation and within its time.

The first tries have large trees and a high rate. They set the library's own handling of categories
against the encodings and crosses that forest-plus gets, and the better features stay.

No one setting suits noiseless and noisy tables alike. If the best round came late, the table has
much to teach, and the same trees get a lower rate. If it came early, they overfit, and smaller
trees are tried for as long as that helps.
"""

import math
from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from qfbench.core.monitor import Monitor, TimeShare
from qfbench.core.table import Table, count_rows
from qfbench.features.categories import most_one_hot
from qfbench.features.crosses import MOST_CROSSES, Crosses
from qfbench.features.plan import FeaturePlan
from qfbench.models.base import Fitted
from qfbench.models.boosters.base import MOST_NATIVE_LEVELS, Booster, Coding, trial_table
from qfbench.models.boosters.parameters import Params
from qfbench.models.features import levels_of, plan_features
from qfbench.task.metrics import Metric

# MERGED strong_settings:
# What the strong boosters try, by the size of the table. `strong` says in which order.
#
# Each has an L2 penalty, and LightGBM and XGBoost a cap on a leaf's value. Without those, a leaf of
# rows that are all but certain takes a huge step, and training diverges.


class Size(NamedTuple):
    n_rows: int
    n_numeric: int
    has_classes: bool

    @property
    def depth(self) -> int:
        """That of a full tree with some hundreds of rows to a leaf."""
        return min(max(round(math.log2(self.n_rows / 500)), 4), 10)

    @property
    def rate(self) -> float:
        return round(min(max(0.15 * (self.n_rows / 200_000) ** 0.3, 0.05), 0.2), 3)

    @property
    def bins(self) -> int:
        """A narrow table can afford finer ones."""
        return min(max(16_384 // max(1, self.n_numeric), 255), 2047)

    @property
    def cap(self) -> Params:
        """On a logit. A regression's leaves are in the target's units, and cannot diverge."""
        return {"max_delta_step": 2.0} if self.has_classes else {}


class Tries(NamedTuple):
    first: Params
    slower: Params
    smaller: tuple[Params, ...]


def _slower(first: Params) -> Params:
    return first | {"learning_rate": round(first["learning_rate"] / 3, 3)}


def lightgbm_tries(size: Size) -> Tries:
    shared = size.cap | {"max_bin": size.bins}
    first = shared | {
        "learning_rate": size.rate,
        "num_leaves": 2 ** min(size.depth, 8 if size.n_rows < 1_000_000 else 10) - 1,
        "min_data_in_leaf": 10,
        "lambda_l2": 1.0,
        "cat_smooth": 1.0,
        "cat_l2": 1.0,
        "min_data_per_group": 10,
    }
    middle = shared | {
        "learning_rate": 0.04,
        "num_leaves": 2 ** max(5, size.depth - 2) - 1,
        "min_data_in_leaf": 20,
        "lambda_l2": 3.0,
        "feature_fraction": 0.8,
    }
    small = shared | {
        "learning_rate": 0.04,
        "num_leaves": 2 ** min(max(3, size.depth - 3), 5),
        "min_data_in_leaf": 50,
        "lambda_l2": 10.0,
        "feature_fraction": 0.5,
    }
    return Tries(first, _slower(first), (middle, small))


def xgboost_tries(size: Size) -> Tries:
    shared = size.cap | {"max_bin": size.bins}
    first = shared | {"learning_rate": size.rate, "max_depth": size.depth + 3, "reg_lambda": 1.0}
    middle = shared | {
        "learning_rate": 0.04,
        "max_depth": max(6, size.depth),
        "reg_lambda": 3.0,
        "colsample_bylevel": 0.7,
        "subsample": 0.8,
    }
    small = shared | {
        "learning_rate": 0.04,
        "max_depth": max(3, size.depth - 3),
        "reg_lambda": 10.0,
        "colsample_bytree": 0.5,
    }
    return Tries(first, _slower(first), (middle, small))


def catboost_tries(size: Size) -> Tries:
    """Its symmetric trees learn less in a round, so its rates are higher."""
    shared = {"border_count": size.bins - 1, "l2_leaf_reg": 3.0}
    first = shared | {"learning_rate": round(2 * size.rate, 3), "depth": min(size.depth + 2, 10)}
    small = shared | {"learning_rate": 0.06, "depth": max(5, size.depth - 2), "l2_leaf_reg": 6.0}
    return Tries(first, _slower(first), (small,))


# MERGED strong:
# (its docstring heads the file)

_LATE_ROUND = 300
#: Large trees split ids of up to this many values themselves.
_MOST_NATIVE_LEVELS = 255
_SHARE_TO_COMPARE = 0.15  # of the time, for each choice of features that is not ahead
#: With less time left than this many tries take to begin, a try is better left to run.
_LEAST_STARTS_TO_COMPARE = 6


class _Try(NamedTuple):
    coding: Coding
    params: Params
    fitted: Fitted
    booster: Booster
    loss: float  # on validation
    steps_before: int
    was_cut: bool

    def rank(self) -> tuple[float, bool]:
        """Of two that are equally good, that with the library's own categories is the simpler."""
        return self.loss, not self.coding.may_have_keys


class Strong(Booster):
    """Goes before a library's adapter among the bases. The user's params overrule every try's."""

    @staticmethod
    @abstractmethod
    def tries(size: Size) -> Tries: ...

    def warm_up(self) -> None:
        table = trial_table(self.setup.schema)
        self._plan(table, table, Monitor())

    def _fit(self, given: Params, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        schema, codings = train.schema, self._codings(train, valid, monitor)
        tries = self.tries(Size(count_rows(train), len(schema.numeric), bool(schema.classes)))
        unset = {self.rules.names[key] for key, value in self.setup.params.items() if value is None}
        watch = _AcrossTries(monitor, self.setup.metric)

        def under_given(setting: Params) -> Params:
            return {key: value for key, value in setting.items() if key not in unset} | given

        def better(setting: Params, coding: Coding, best: _Try | None) -> _Try:
            """Make a try, and return it or `best`."""
            monitor.prepares_again()
            booster, params = copy(self), under_given(setting)
            if best and best.coding is coding:
                booster._features = best.booster._features
            else:
                booster._features = self._fit_features(given, train, coding, monitor)
            fitted = booster._fit_trees(params, train, valid, watch)
            latest = _Try(coding, params, fitted, booster, *watch.end_try(fitted.steps))
            return min(best or latest, latest, key=_Try.rank)

        if codings[1:]:
            watch.cut_unless_below(-math.inf)
        best = better(tries.first, codings[0], None)
        if codings[1:] and watch.has_time_to_begin():
            watch.cut_unless_below(best.loss)
            best = better(tries.first, codings[1], best)
        if best.was_cut and watch.has_time_to_begin():
            best = better(tries.first, best.coding, best)

        is_late, coding = best.fitted.best_step >= _LATE_ROUND, best.coding
        if not is_late and coding.most_levels > MOST_NATIVE_LEVELS:
            coding = coding._replace(most_levels=MOST_NATIVE_LEVELS)
        for setting in [tries.slower] if is_late else tries.smaller:
            if under_given(setting) == best.params or not watch.has_time_to_begin():
                break
            best, before = better(setting, coding, best), best
            if best is before:
                break
        vars(self).update(vars(best.booster))
        notes = best.fitted.note, f"it kept {_name(best.coding)}" if codings[1:] else ""
        return replace(
            best.fitted,
            steps=watch.steps_before,
            best_step=best.steps_before + best.fitted.best_step,
            note="; ".join(filter(None, notes)),
        )

    def _codings(self, train: Table, valid: Table, monitor: Monitor) -> list[Coding]:
        """One, or two if they differ on this table. With `encoding: crossed`, both have crosses.

        The likelier winner comes last, as only the last can run on without a new start.
        """
        encoding, plan = self.setup.encoding, self._plan(train, valid, monitor)
        plain = plan if encoding == "crossed" else replace(plan, crosses=Crosses())
        native = Coding(plain, _MOST_NATIVE_LEVELS)
        if encoding == "published":
            return [native]
        few = most_one_hot(plan.units)
        levels = levels_of(train, plan, _MOST_NATIVE_LEVELS, monitor)
        n_native = len(train.schema.categorical) if self._leaves_keys() else len(levels)
        has_native_ids = n_native > sum(len(keys) <= few for keys in levels.values())
        if not has_native_ids and len(plan.crosses.each) == len(plain.crosses.each):
            return [native]
        ours = Coding(plan, few, may_have_keys=False)
        return [ours, native] if plan.units.by_row and not plan.crosses.each else [native, ours]

    def _plan(self, train: Table, valid: Table, monitor: Monitor) -> FeaturePlan:
        return plan_features(train, self.setup, valid, monitor, MOST_CROSSES)


def _name(coding: Coding) -> str:
    categories = "the library's own categories" if coding.may_have_keys else "target means"
    return f"{categories} and crosses" if coding.plan.crosses.each else categories


class _AcrossTries(Monitor):
    """Numbers the rounds of all tries as one run, and can end a try that falls behind."""

    def __init__(self, outer: Monitor, metric: Metric) -> None:
        self._outer, self._metric = outer, metric
        self.steps_before, self._kept_loss = 0, math.inf
        self._left_at_start = outer.seconds_left() or 0.0
        self._seconds_to_begin: float | None = None
        self._cut: tuple[TimeShare, float] | None = None
        self._was_cut = False

    def has_time_to_begin(self) -> bool:
        """A try cannot stop while it prepares its rows, so it would overrun the limit."""
        return not self._outer.out_of_time() and self._has_time_for(2)

    def cut_unless_below(self, loss: float) -> None:
        """End the next try after its share of the time, unless it has a lower loss by then."""
        self._cut = TimeShare(self._outer, _SHARE_TO_COMPARE), loss

    def end_try(self, n_steps: int) -> tuple[float, int, bool]:
        """Its validation loss, the steps before it, and whether it was cut."""
        ended = self._kept_loss, self.steps_before, self._was_cut
        self.steps_before += n_steps
        self._kept_loss, self._cut, self._was_cut = math.inf, None, False
        return ended

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        if self._seconds_to_begin is None:
            self._seconds_to_begin = self._left_at_start - (self._outer.seconds_left() or 0)
        if step == best_step:
            self._kept_loss = self._metric.as_loss(score)
        if self._cut and self._has_time_for(_LEAST_STARTS_TO_COMPARE):
            is_late, loss_to_beat = self._cut
            self._was_cut = self._kept_loss >= loss_to_beat and is_late()
        before = self.steps_before
        self._outer.report(
            before + step, score, most_steps=before + most_steps, best_step=before + best_step
        )

    def out_of_time(self) -> bool:
        return self._outer.out_of_time() or self._was_cut

    def interrupted(self) -> bool:
        return self._outer.interrupted()

    def _has_time_for(self, n_starts: int) -> bool:
        left = self._outer.seconds_left()
        return left is None or left > n_starts * (self._seconds_to_begin or 0)
