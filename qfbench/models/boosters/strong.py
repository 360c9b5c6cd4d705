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
from qfbench.features.crosses import MOST_CROSSES, Crosses
from qfbench.features.encoder import levels_of, most_one_hot
from qfbench.features.plan import FeaturePlan
from qfbench.models.base import Fitted, MoreRows
from qfbench.models.boosters.base import MOST_NATIVE_LEVELS, Booster, FeatureChoice, trial_table
from qfbench.models.boosters.parameters import Params
from qfbench.models.features import Features, plan_features
from qfbench.models.per_column import PER_COLUMN
from qfbench.task.metrics import Metric

_LATE_ROUND = 300
_KEPT_ROUNDS = "kept_rounds"  # in the record, whose steps count the rounds of all tries
#: Large trees split ids of up to this many values themselves.
_LEVELS_OF_LARGE_TREES = 255
_SHARE_TO_COMPARE = 0.15  # of the time, for each choice of features that is not ahead
#: With less time left than this many tries take to begin, a try is better left to run.
_LEAST_STARTS_TO_COMPARE = 6


class Size(NamedTuple):
    """A table's size, and the settings that follow from it."""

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
    """The settings that a library may try.

    Each has an L2 penalty, and LightGBM and XGBoost a cap on a leaf's value. Without those, a leaf
    of rows that are all but certain takes a huge step, and training diverges.
    """

    first: Params
    smaller: tuple[Params, ...]

    @property
    def slower(self) -> Params:
        return self.first | {"learning_rate": round(self.first["learning_rate"] / 3, 3)}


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
    return Tries(first, (middle, small))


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
    return Tries(first, (middle, small))


def catboost_tries(size: Size) -> Tries:
    """Its symmetric trees learn less in a round, so its rates are higher."""
    shared = {"border_count": size.bins - 1, "l2_leaf_reg": 3.0}
    first = shared | {"learning_rate": round(2 * size.rate, 3), "depth": min(size.depth + 2, 10)}
    small = shared | {"learning_rate": 0.06, "depth": max(5, size.depth - 2), "l2_leaf_reg": 6.0}
    return Tries(first, (small,))


class Strong(Booster):
    """Goes before a library's adapter among the bases. The user's params overrule every try's."""

    @staticmethod
    @abstractmethod
    def tries(size: Size) -> Tries: ...

    def warm_up(self) -> None:
        table = trial_table(self.setup.schema)
        self._plan(table, table, Monitor())

    def _fit(self, given: Params, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        schema, choices = train.schema, self._feature_choices(train, valid, monitor)
        tries = self.tries(Size(count_rows(train), len(schema.numeric), bool(schema.classes)))
        search = _Search(self, given, train, valid, monitor)
        search.choose_features(choices, tries.first)
        search.choose_settings(tries)

        best = search.best
        vars(self).update(vars(best.booster))
        notes = [best.fitted.note, f"it kept {_name(best.features)}" if choices[1:] else ""]
        if keys := sorted(PER_COLUMN & given.keys()):
            notes.append(f"it tried no feature crosses, as they would escape {keys[0]}")
        return replace(
            best.fitted,
            params=best.fitted.params | {_KEPT_ROUNDS: best.fitted.best_step},
            steps=search.clock.steps_before,
            best_step=best.steps_before + best.fitted.best_step,
            note="; ".join(filter(None, notes)),
        )

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        earlier = replace(more.earlier, best_step=more.earlier.params[_KEPT_ROUNDS])
        return super().refit(replace(more, earlier=earlier), monitor)

    def _chosen_keys(self) -> set[str]:
        first, smaller = self.tries(Size(1, 1, bool(self.setup.schema.classes)))
        return super()._chosen_keys().union(first, *smaller)

    def _feature_choices(self, train: Table, valid: Table, monitor: Monitor) -> list[FeatureChoice]:
        """One, or two if they differ on this table. With `encoding: crossed`, both have crosses.

        The likelier winner comes last, as only the last can run on without a new start.
        """
        encoding, plan = self.setup.encoding, self._plan(train, valid, monitor)
        plain = plan if encoding == "crossed" else replace(plan, crosses=Crosses())
        native = FeatureChoice(plain, _LEVELS_OF_LARGE_TREES)
        if encoding == "published":
            return [native]
        few = most_one_hot(plan.units)
        levels = levels_of(train, plan, _LEVELS_OF_LARGE_TREES, monitor)
        n_native = len(train.schema.categorical) if self._leaves_keys() else len(levels)
        has_native_ids = n_native > sum(len(keys) <= few for keys in levels.values())
        if not has_native_ids and len(plan.crosses.each) == len(plain.crosses.each):
            return [native]
        ours = FeatureChoice(plan, few, may_have_keys=False)
        return [ours, native] if plan.units.by_row and not plan.crosses.each else [native, ours]

    def _plan(self, train: Table, valid: Table, monitor: Monitor) -> FeaturePlan:
        """A cross would escape what a parameter asks of one of its columns."""
        most_crosses = 0 if PER_COLUMN & self._read_params().keys() else MOST_CROSSES
        return plan_features(train, self.setup, valid, monitor, most_crosses)


def _name(choice: FeatureChoice) -> str:
    categories = "the library's own categories" if choice.may_have_keys else "target means"
    return f"{categories} and crosses" if choice.plan.crosses.each else categories


class _Try(NamedTuple):
    features: FeatureChoice
    params: Params
    fitted: Fitted
    booster: Booster
    loss: float  # on validation
    steps_before: int
    was_cut: bool

    def rank(self) -> tuple[float, bool]:
        """Of two that are equally good, that with the library's own categories is the simpler."""
        return self.loss, not self.features.may_have_keys


class _Search:
    """Trains copies of one booster in turn, and holds on to the `best`."""

    best: _Try

    def __init__(
        self, booster: Booster, given: Params, train: Table, valid: Table, monitor: Monitor
    ) -> None:
        self._booster, self._given, self._train, self._valid = booster, given, train, valid
        self._monitor, self.clock = monitor, _AcrossTries(monitor, booster.setup.metric)

    def choose_features(self, choices: list[FeatureChoice], setting: Params) -> None:
        """Of two choices each gets a share of the time, and the better one is trained in full."""
        if choices[1:]:
            self.clock.cut_unless_below(-math.inf)
        self.best = self._train_one(setting, choices[0])
        if choices[1:] and self.clock.has_time_to_begin():
            self.clock.cut_unless_below(self.best.loss)
            self._improves(setting, choices[1])
        if self.best.was_cut and self.clock.has_time_to_begin():
            self._improves(setting, self.best.features)

    def choose_settings(self, tries: Tries) -> None:
        """A lower rate if the best round came late, and otherwise ever smaller trees."""
        came_late, features = self.best.fitted.best_step >= _LATE_ROUND, self.best.features
        if not came_late and features.most_levels > MOST_NATIVE_LEVELS:
            features = features._replace(most_levels=MOST_NATIVE_LEVELS)
        for setting in [tries.slower] if came_late else tries.smaller:
            is_new = self._params(setting) != self.best.params
            can_try = is_new and self.clock.has_time_to_begin()
            if not (can_try and self._improves(setting, features)):
                break

    def _improves(self, setting: Params, features: FeatureChoice) -> bool:
        fitted = self.best.booster._features if self.best.features is features else None
        latest = self._train_one(setting, features, fitted)
        self.best = min(self.best, latest, key=_Try.rank)
        return self.best is latest

    def _train_one(
        self, setting: Params, features: FeatureChoice, fitted_features: Features | None = None
    ) -> _Try:
        self._monitor.prepares_again()
        booster, params = copy(self._booster), self._params(setting)
        booster._features = fitted_features or booster._fit_features(
            self._given, self._train, features, self._monitor
        )
        fitted = booster._fit_trees(params, self._train, self._valid, self.clock)
        return _Try(features, params, fitted, booster, *self.clock.end_try(fitted.steps))

    def _params(self, setting: Params) -> Params:
        """The user's params over a try's. A null of the user's leaves that key to the library."""
        asked, names = self._booster.setup.params, self._booster.rules.names
        unset = {names[key] for key, value in asked.items() if value is None}
        return {key: value for key, value in setting.items() if key not in unset} | self._given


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
        if not (has_time := not self._outer.out_of_time() and self._has_time_for(2)):
            self._outer.cut_by_time()
        return has_time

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
