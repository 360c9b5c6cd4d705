"""Two ways to get each round's validation scores out of CatBoost, which runs its own loop."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

import catboost
import numpy as np

from qfbench.features.target_scale import TargetScale
from qfbench.models.boosters import class_weights
from qfbench.models.boosters.base import mse_from_rmse
from qfbench.models.boosters.parameters import Params, without_options
from qfbench.task.table import Reals, Task

#: CatBoost's validation curves, by its names for them.
Curves = dict[str, list[float]]


class RoundScorer(Protocol):
    def params(self, *, on_cpu: bool) -> Params:
        """What CatBoost must be told."""

    def latest(self, curves: Curves) -> list[float]:
        """The scores for the `Stopper`, after a round."""

    def of_each_round(
        self, trees: catboost.CatBoost, valid: catboost.Pool
    ) -> Iterator[list[float]]:
        """The same after training, where there are no callbacks."""


class NativeScorer:
    """The MSE, or the error rate and the loss. `known_share` of the rows have a class it knows."""

    def __init__(self, given: Params, task: Task, scale: TargetScale, known_share: float) -> None:
        self._given, self._task, self._scale, self._known_share = given, task, scale, known_share

    def params(self, *, on_cpu: bool) -> Params:
        if self._task == "regression":
            return {"eval_metric": "RMSE"}
        # Unweighted, as in the table. CatBoost refuses to be told so without class weights.
        plain = "use_weights=false;" if class_weights.KEYS & self._given.keys() else ""
        return {"custom_metric": [f"Accuracy:{plain}hints=skip_train~true"]}

    def latest(self, curves: Curves) -> list[float]:
        return self._scores(curves, -1)

    def of_each_round(
        self, trees: catboost.CatBoost, valid: catboost.Pool
    ) -> Iterator[list[float]]:
        curves = trees.get_evals_result()["validation"]
        return (self._scores(curves, step) for step in range(trees.tree_count_))

    def _scores(self, curves: Curves, step: int) -> list[float]:
        now = {without_options(name): curve[step] for name, curve in curves.items()}
        if self._task == "regression":
            return [mse_from_rmse(now["RMSE"], self._scale)]
        loss = now[without_options(self._given["loss_function"])]
        return [1 - self._known_share * now["Accuracy"], loss]


class OwnScorer:
    """Any metric, through `score`, which takes the raw values (outputs, validation rows).

    Only a user's metric is shown those values, so this poses as one, and keeps them.
    """

    _jited = True  # or CatBoost imports Numba to compile it, which would count in the run's peak

    def __init__(self, score: Callable[[Reals], list[float]], n_rows: int) -> None:
        self._score, self._n_rows, self._raw = score, n_rows, np.empty(0)

    def params(self, *, on_cpu: bool) -> Params:
        return {"eval_metric": self} if on_cpu else {}

    def latest(self, curves: Curves) -> list[float]:
        return self._score(self._raw)

    def of_each_round(
        self, trees: catboost.CatBoost, valid: catboost.Pool
    ) -> Iterator[list[float]]:
        for raw in trees.staged_predict(valid, "RawFormulaVal"):
            yield self._score(np.atleast_2d(raw.T))

    def evaluate(self, raw: Any, target: Any, weight: Any) -> tuple[float, float]:
        """Called for the training rows, and then for the validation rows."""
        if len(target) == self._n_rows:
            self._raw = np.array(raw)
        return 0.0, 1.0

    def get_final_error(self, error: float, weight: float) -> float:
        return error

    def is_max_optimal(self) -> bool:
        return False

    def __deepcopy__(self, memo: object) -> "OwnScorer":
        """CatBoost copies its parameters, and a copy would keep the values to itself."""
        return self
