"""What the scikit-learn estimators share: fitting, predicting, saving and loading."""

import os
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import (
    _check_sample_weight,
    check_is_fitted,
    column_or_1d,
    validate_data,
)

from qfbench.core.errors import InputError
from qfbench.core.machine import usable_cores
from qfbench.core.monitor import Monitor
from qfbench.core.validation import validated
from qfbench.estimators.user_data import ColumnPlaces, UserTable, as_matrix, hold_out_tenth
from qfbench.forest.ensemble import TreeEnsemble
from qfbench.forest.learner import ForestLearner
from qfbench.forest.settings import SETTINGS
from qfbench.task.table import Doubles, Schema, Task
from qfbench.training.learner import LearnerConfig


class _Threads(BaseModel):
    threads: int | None = Field(ge=1)


class _CurveRecorder(Monitor):
    def __init__(self) -> None:
        self.points: list[tuple[int, float]] = []

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        self.points.append((step, score))


class SoftTreesEstimator(BaseEstimator):
    """A subclass names its model and lists its parameters; a task's mixin reads the target."""

    _model: str
    threads: int | None

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learner")

    def fit(self, X: Any, y: Any, eval_set: Any = None, sample_weight: Any = None) -> Self:
        """Learn from an array, memory map, sparse matrix or data frame, which is not copied.

        `eval_set` is a pair (X, y) to stop on. Without it a tenth of the rows is held out, or none
        when `patience` is None.
        """
        config = self._config()
        if y is None:
            raise InputError(
                f"{type(self).__name__} requires y to be passed, but the target y is None"
            )
        self.__dict__.pop("_learner", None)  # a fit that fails must not leave the last one's model
        train = self._training_table(
            self._checked_matrix(X, reset=True), y, sample_weight, config.seed
        )
        valid = None
        if eval_set is not None:
            valid = self._validation_table(eval_set, train)
        elif config.settings.patience is not None:
            kept, held = hold_out_tenth(train.order, train.target if train.schema.classes else None)
            valid = replace(train, order=held if len(held) else kept)
            train = replace(train, order=kept)
        curve = _CurveRecorder()
        self._columns, self._learner = train.columns, ForestLearner.fit(config, train, valid, curve)
        self.validation_curve_ = np.array(curve.points).reshape(-1, 2)
        return self

    @property
    def network_(self) -> TreeEnsemble:
        """The fitted torch module. It reads preprocessed rows."""
        check_is_fitted(self)
        return self._learner.module

    @property
    def n_steps_(self) -> int:
        check_is_fitted(self)
        return self._learner.progress.step

    @property
    def best_step_(self) -> int:
        check_is_fitted(self)
        return self._learner.progress.best_step

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one safetensors file."""
        check_is_fitted(self)
        params = {name: _plain(value) for name, value in self.get_params().items()}
        if not isinstance(params["random_state"], int):
            params["random_state"] = None
        arrays = {
            name: {
                "values": [*map(_plain, value.tolist())],
                "dtype": value.dtype.str,
                "shape": value.shape,
            }
            for name in ("classes_", "feature_names_in_", "validation_curve_")
            if (value := getattr(self, name, None)) is not None
        }
        extra = {"class": type(self).__name__, "params": params, "arrays": arrays}
        self._learner.save(Path(path), extra | {"columns": asdict(self._columns)})

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """Read what `save` wrote, onto `device`. No code from the file is run."""
        learner, extra = ForestLearner.load(Path(path), device, _thread_count(None))
        if extra.get("class") != cls.__name__:
            cure = f"Use {extra['class']}.load." if "class" in extra else "Use `qfbench predict`."
            raise InputError(f"{path} holds no {cls.__name__}. {cure}")
        self = cls(**extra["params"] | {"device": device})
        self._learner, self._columns = learner, ColumnPlaces(**extra["columns"])
        self.n_features_in_ = len(self._columns.numeric) + len(self._columns.categorical)
        for name, array in extra["arrays"].items():
            setattr(self, name, np.array(array["values"], array["dtype"]).reshape(array["shape"]))
        return self

    def _config(self) -> LearnerConfig:
        params = {name: _plain(value) for name, value in self.get_params().items()}
        seed = check_random_state(params.pop("random_state")).randint(2**31 - 1)
        n_threads = _thread_count(params.pop("threads"))
        settings = validated(SETTINGS[self._model], params, type(self).__name__)
        return LearnerConfig(self._model, settings, int(seed), n_threads)

    def _training_table(self, matrix: Any, y: Any, sample_weight: Any, seed: int) -> UserTable:
        y = self._checked_target(matrix, y)
        task, classes = self._learn_target(y)
        columns = ColumnPlaces.of(matrix)
        names = getattr(self, "feature_names_in_", [f"x{i}" for i in range(matrix.shape[1])])
        numeric = tuple(names[place] for place in columns.numeric)
        categorical = tuple(names[place] for place in columns.categorical)
        order, weight = np.random.default_rng(seed).permutation(len(y)), None
        if sample_weight is not None:
            weight = _check_sample_weight(
                sample_weight, y, dtype=np.float64, ensure_non_negative=True
            )
            order = order[weight[order] > 0]
            if len(order) == 0:
                raise InputError("sample_weight is zero for all rows. Give some a weight.")
            weight = weight / weight[order].mean()
        schema = Schema(task, numeric, categorical, classes)
        return UserTable(schema, matrix, columns, order, self._encode_target(y), weight)

    def _validation_table(self, eval_set: Any, train: UserTable) -> UserTable:
        pair = eval_set[0] if isinstance(eval_set, list) and len(eval_set) == 1 else eval_set
        if not isinstance(pair, tuple | list) or len(pair) != 2 or isinstance(pair[0], tuple):
            raise InputError("eval_set must be one pair: (X, y), or [(X, y)].")
        matrix = self._checked_matrix(pair[0])
        target = self._encode_target(self._checked_target(matrix, pair[1]))
        return UserTable(train.schema, matrix, train.columns, np.arange(len(target)), target)

    def _checked_matrix(self, X: Any, *, reset: bool = False) -> Any:
        return validate_data(self, as_matrix(X, self), reset=reset, skip_check_array=True)

    def _checked_target(self, matrix: Any, y: Any) -> NDArray[Any]:
        checked: NDArray[Any] = column_or_1d(y, warn=True)
        check_array(checked, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        check_consistent_length(matrix, checked)
        return checked

    def _predict(self, X: Any) -> Doubles:
        check_is_fitted(self)
        matrix = self._checked_matrix(X)
        learner = self._learner.on_threads(_thread_count(self.threads))
        size = self._columns.chunk_rows
        parts = (slice(start, start + size) for start in range(0, matrix.shape[0], size))
        return np.concatenate([learner.predict(self._columns.read(matrix, rows)) for rows in parts])

    def _learn_target(self, y: NDArray[Any]) -> tuple[Task, tuple[str, ...]]:
        raise NotImplementedError

    def _encode_target(self, y: NDArray[Any]) -> Doubles:
        raise NotImplementedError


class Regression(RegressorMixin, SoftTreesEstimator):
    def predict(self, X: Any) -> Doubles:
        return self._predict(X)

    def _learn_target(self, y: NDArray[Any]) -> tuple[Task, tuple[str, ...]]:
        return "regression", ()

    def _encode_target(self, y: NDArray[Any]) -> Doubles:
        values: Doubles = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return values


class Classification(ClassifierMixin, SoftTreesEstimator):
    def predict_proba(self, X: Any) -> Doubles:
        """(rows, classes), in the order of `classes_`."""
        return self._predict(X)

    def predict(self, X: Any) -> NDArray[Any]:
        numbers = self._predict(X).argmax(1)
        labels: NDArray[Any] = self.classes_[numbers]
        return labels

    def _learn_target(self, y: NDArray[Any]) -> tuple[Task, tuple[str, ...]]:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. Give at least two.")
        return "binary" if len(self.classes_) == 2 else "multiclass", tuple(map(str, self.classes_))

    def _encode_target(self, y: NDArray[Any]) -> Doubles:
        if len(unseen := y[~np.isin(y, self.classes_)]):
            raise InputError(
                f"eval_set has the class {_plain(unseen[0])!r}, which y lacks. Drop it."
            )
        return np.searchsorted(self.classes_, y).astype(np.float64)


def _thread_count(threads: object) -> int:
    """By default the usable cores, or fewer where torch is limited, as in joblib's workers."""
    chosen = validated(_Threads, {"threads": _plain(threads)}, "the estimator").threads
    return chosen or min(usable_cores(), torch.get_num_threads())


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
