"""A booster that chooses its own settings, on validation and within its time.

No one setting suits noiseless and noisy tables alike. So the first try has large trees and a high
rate. If its best round comes late, the table has much to teach, and the same trees get a lower
rate. If it comes early, they overfit, and smaller trees are tried for as long as that helps.
"""

from abc import abstractmethod
from copy import copy
from dataclasses import replace
from typing import NamedTuple

from qfbench.core.monitor import Monitor
from qfbench.models.base import Fitted
from qfbench.models.boosters.base import Booster
from qfbench.models.boosters.parameters import Params
from qfbench.models.boosters.strong_settings import Size, Tries
from qfbench.task.table import Table, count_rows

_LATE_ROUND = 300
#: Large trees split ids of up to this many values themselves.
_MOST_NATIVE_LEVELS = 255


class _Try(NamedTuple):
    loss: float  # on validation
    params: Params
    fitted: Fitted
    booster: Booster


class Strong(Booster):
    """Goes before a library's adapter among the bases. The user's params overrule every try's."""

    @staticmethod
    @abstractmethod
    def tries(size: Size) -> Tries: ...

    def _fit(self, given: Params, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        schema, watch = train.schema, _AcrossTries(monitor)
        tries = self.tries(Size(count_rows(train), len(schema.numeric), bool(schema.classes)))

        unset = {self.rules.names[key] for key, value in self.setup.params.items() if value is None}

        def under_given(setting: Params) -> Params:
            return {key: value for key, value in setting.items() if key not in unset} | given

        def attempt(params: Params, has_large_trees: bool) -> _Try:
            booster = copy(self)
            if has_large_trees:
                booster.most_native_levels = _MOST_NATIVE_LEVELS
            fitted = super(Strong, booster)._fit(params, train, valid, watch)
            fitted = replace(fitted, best_step=watch.steps_before + fitted.best_step)
            watch.steps_before += fitted.steps
            return _Try(self.setup.metric.as_loss(watch.kept_score), params, fitted, booster)

        best = attempt(under_given(tries.first), has_large_trees=True)
        is_late = best.fitted.best_step >= _LATE_ROUND
        for setting in [tries.slower] if is_late else tries.smaller:
            if under_given(setting) == best.params or not watch.has_time_to_begin():
                break
            latest = attempt(under_given(setting), has_large_trees=is_late)
            if latest.loss >= best.loss:
                break
            best = latest
        vars(self).update(vars(best.booster))
        return replace(best.fitted, steps=watch.steps_before)


class _AcrossTries(Monitor):
    """Numbers the rounds of all tries as one run."""

    def __init__(self, outer: Monitor) -> None:
        self._outer = outer
        self.steps_before, self.kept_score = 0, 0.0
        self._left_at_start = outer.seconds_left() or 0.0
        self._seconds_to_begin: float | None = None

    def has_time_to_begin(self) -> bool:
        """A try cannot stop while it prepares its rows, and an overrun would lose every try."""
        left, needed = self._outer.seconds_left(), 2 * (self._seconds_to_begin or 0)
        return not self.out_of_time() and (left is None or left > needed)

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        if self._seconds_to_begin is None:
            self._seconds_to_begin = self._left_at_start - (self._outer.seconds_left() or 0)
        if step == best_step:
            self.kept_score = score
        before = self.steps_before
        self._outer.report(
            before + step, score, most_steps=before + most_steps, best_step=before + best_step
        )

    def out_of_time(self) -> bool:
        return self._outer.out_of_time()

    def interrupted(self) -> bool:
        return self._outer.interrupted()
