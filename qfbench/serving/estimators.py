"""What the scikit-learn estimators share: fitting, predicting, saving and loading."""

import os
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_consistent_length, check_random_state
from sklearn.utils.class_weight import compute_class_weight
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
from qfbench.core.table import Doubles, Rows, Schema, Task
from qfbench.core.validation import validated
from qfbench.forest.ensemble import TreeEnsemble
from qfbench.forest.learner import ForestLearner
from qfbench.forest.settings import SETTINGS
from qfbench.serving.export import ExportedInputs, lacks_texts, write_onnx
from qfbench.serving.frames import (
    ColumnPlaces,
    UserTable,
    as_matrix,
    group_numbers,
    hold_out_groups,
    hold_out_tenth,
)
from qfbench.task.columns import category_keys
from qfbench.task.metrics import MAE, Metric, metric_named
from qfbench.training.devices import callers_threads
from qfbench.training.learner import Learner, LearnerConfig

# MERGED importances:
# `feature_importances_`: how far the predictions move when one column is shuffled.

_PREDICTED_ROWS, _LEAST_ROWS, _MOST_ROWS = 20_000, 16, 256


def feature_importances(learner: Learner[Any], table: UserTable) -> Doubles:
    """Each column's share of the mean squared change, in the order of the caller's columns."""
    places = table.columns
    n_columns = len(places.numeric) + len(places.categorical)
    size = min(max(_PREDICTED_ROWS // n_columns, _LEAST_ROWS), _MOST_ROWS)
    sample = places.read(table.matrix, table.order[:size])
    rows = Rows(sample.numeric.copy(), sample.keys)
    unshuffled, changes = learner.predict(rows), np.zeros(n_columns)
    for matrix, own in (rows.numeric, places.numeric), (rows.keys, places.categorical):
        for column, place in zip(matrix.T, own, strict=True):
            column[:] = np.roll(column, len(rows) // 2)
            moved = (learner.predict(rows) - unshuffled) / (learner.target.scale.unit or 1)
            changes[place] = np.square(moved).mean()
            column[:] = np.roll(column, -(len(rows) // 2))
    return changes / (changes.sum() or 1)


# MERGED base:
# (its docstring heads the file)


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
    eval_metric: str | None
    #: The text of each categorical column's values, for `to_onnx`.
    _categories: Sequence[Sequence[str]] = ()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_learner")

    def fit(
        self, X: Any, y: Any, eval_set: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Learn from an array, memory map, sparse matrix or data frame, which is not copied.

        `eval_set` is a pair (X, y) to stop on. Without it a tenth of the rows is held out, or none
        when `patience` is None. `groups` has an id for each row, such as its patient's. Whole
        groups are then held out, and no row is encoded with the labels of its own group.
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
        if groups is not None:
            train = replace(train, group=group_numbers(groups, len(train.target)))
        valid = None
        if eval_set is not None:
            valid = self._validation_table(eval_set, train)
        elif config.settings.patience is not None:
            classes = train.target if train.schema.classes else None
            if train.group is None:
                kept, held = hold_out_tenth(train.order, classes)
            else:
                kept, held = hold_out_groups(train.order, train.group, config.seed)
            valid = replace(train, order=held if len(held) else kept)
            train = replace(train, order=kept)
        curve = _CurveRecorder()
        learner = ForestLearner.fit(config, train, valid, curve, self._metric(train.schema))
        self.validation_curve_ = np.array(curve.points).reshape(-1, 2)
        self.feature_importances_ = feature_importances(learner, train)
        known = learner.preprocessor.encoder.known_keys
        self._categories = [
            list(compress(texts, np.isin(category_keys(texts), known(column))))
            for column, (_, texts) in enumerate(train.columns.categories(train.matrix))
        ]
        self._columns, self._learner = train.columns, learner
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
        if isinstance(weights := params.get("class_weight"), dict):  # JSON's keys are all text
            params["class_weight"] = [[*map(_plain, pair)] for pair in weights.items()]
        arrays = {
            name: {
                "values": [*map(_plain, value.tolist())],
                "dtype": value.dtype.str,
                "shape": value.shape,
            }
            for name in (
                "classes_",
                "feature_names_in_",
                "validation_curve_",
                "feature_importances_",
            )
            if (value := getattr(self, name, None)) is not None
        }
        extra = {"class": type(self).__name__, "params": params, "arrays": arrays}
        extra["columns"] = asdict(self._columns)
        self._learner.save(Path(path), extra, categories=self._categories)

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write one ONNX file, with the preprocessing. It needs the extra `onnx`."""
        check_is_fitted(self)
        schema, places = self._learner.target.schema, self._columns
        categories = self._categories or [[]] * len(schema.categorical)
        if lacks_texts(self._learner, categories):
            raise InputError(
                "this model is from a qfbench that did not keep the text of its categories, which "
                "an export needs. Fit it again."
            )
        spellings = [{"": None} | {text: text for text in texts} for texts in categories]
        offsets = places.offsets or [0.0] * len(places.numeric)
        write_onnx(Path(path), self._learner, ExportedInputs(offsets, spellings, schema.classes))

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """Read what `save` wrote, onto `device`. No code from the file is run."""
        if Path(path).is_dir():
            raise InputError(
                f"{path} is a folder. Name the file that `save` wrote or, for a run of "
                "`qfbench train`, use qfbench.load_run."
            )
        learner, extra = ForestLearner.load(Path(path), device, _thread_count(None))
        if extra.get("class") != cls.__name__:
            cure = f"{extra['class']}.load" if "class" in extra else "qfbench.load_run"
            raise InputError(f"{path} holds no {cls.__name__}. Use {cure}.")
        if isinstance(pairs := extra["params"].get("class_weight"), list):
            extra["params"]["class_weight"] = dict(pairs)
        self = cls(**extra["params"] | {"device": device})
        self._categories = extra.get("categories", ())
        self._learner, self._columns = learner, ColumnPlaces(**extra["columns"])
        self.n_features_in_ = len(self._columns.numeric) + len(self._columns.categorical)
        for name, array in extra["arrays"].items():
            setattr(self, name, np.array(array["values"], array["dtype"]).reshape(array["shape"]))
        return self

    def _config(self) -> LearnerConfig:
        params = {name: _plain(value) for name, value in self.get_params().items()}
        seed = check_random_state(params.pop("random_state")).randint(2**31 - 1)
        n_threads = _thread_count(params.pop("threads"))
        params.pop("class_weight", None)
        if params.pop("eval_metric") == MAE.name and isinstance(self, Regression):
            params["loss"] = params["loss"] or "mae"
        settings = validated(SETTINGS[self._model], params, type(self).__name__)
        return LearnerConfig(self._model, settings, int(seed), n_threads)

    def _metric(self, schema: Schema) -> Metric | None:
        if self.eval_metric is None:
            return None
        metric = metric_named(str(self.eval_metric))
        metric.require_task(schema.task, "y")
        if metric.needs_groups:
            raise InputError(f"{metric.name} is for `qfbench train` alone. Choose another.")
        return metric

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
        target = self._encode_target(y)
        if (of_class := self._class_weights(target, weight)) is not None:
            weight = of_class[target.astype(np.intp)] * (1 if weight is None else weight)
        if weight is not None:
            order = order[weight[order] > 0]
            if len(order) == 0:
                raise InputError("sample_weight is zero for all rows. Give some a weight.")
            weight = weight / weight[order].mean()
        schema = Schema(task, numeric, categorical, classes)
        return UserTable(schema, matrix, columns, order, target, weight, of_class)

    def _validation_table(self, eval_set: Any, train: UserTable) -> UserTable:
        pair = eval_set[0] if isinstance(eval_set, list) and len(eval_set) == 1 else eval_set
        if not isinstance(pair, tuple | list) or len(pair) != 2 or isinstance(pair[0], tuple):
            raise InputError("eval_set must be one pair: (X, y), or [(X, y)].")
        matrix = train.columns.in_order(self._checked_matrix(pair[0]))
        target = self._encode_target(self._checked_target(matrix, pair[1]))
        of_class = train.class_weights
        weight = None if of_class is None else of_class[target.astype(np.intp)]
        return UserTable(
            train.schema, matrix, train.columns, np.arange(len(target)), target, weight
        )

    def _checked_matrix(self, X: Any, *, reset: bool = False) -> Any:
        return validate_data(self, as_matrix(X, self), reset=reset, skip_check_array=True)

    def _checked_target(self, matrix: Any, y: Any) -> NDArray[Any]:
        checked: NDArray[Any] = column_or_1d(y, warn=True)
        check_array(checked, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        check_consistent_length(matrix, checked)
        return checked

    def _predict(self, X: Any) -> Doubles:
        check_is_fitted(self)
        matrix = self._columns.in_order(self._checked_matrix(X))
        learner = self._learner.on_threads(_thread_count(self.threads))
        size = self._columns.chunk_rows
        parts = (slice(start, start + size) for start in range(0, matrix.shape[0], size))
        return np.concatenate([learner.predict(self._columns.read(matrix, rows)) for rows in parts])

    def _class_weights(self, target: Doubles, weight: Doubles | None) -> Doubles | None:
        return None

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
    class_weight: Any

    def _class_weights(self, target: Doubles, weight: Doubles | None) -> Doubles | None:
        if self.class_weight is None:
            return None
        if self.class_weight == "balanced":
            totals = np.bincount(target.astype(np.intp), weight).astype(np.float64)
            return np.divide(totals.mean(), totals, out=np.zeros_like(totals), where=totals > 0)
        found: Doubles = compute_class_weight(
            self.class_weight, classes=self.classes_, y=self.classes_
        )
        if not (np.isfinite(found).all() and found.min() >= 0 and found.any()):
            raise InputError("class_weight needs finite weights of 0 or more, and not all 0.")
        return found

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
    return chosen or min(usable_cores(), callers_threads())


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


# MERGED forests:
# The forests as scikit-learn estimators. `forest.settings` has each parameter's range.
#
# They are dataclasses because scikit-learn wants an `__init__` that only stores each named
# parameter.

#: The value follows the size of the table.
Auto = Literal["auto"]


@dataclass(kw_only=True, repr=False, eq=False)
class _SharedParameters(SoftTreesEstimator):
    loss: str | None = None
    eval_metric: str | None = None
    optimizer: str = "qhadam"
    max_steps: int = 100_000
    validation_rows: int = 30_000
    precision: str = "float32"
    kernel: str = "auto"
    device: str = "auto"
    threads: int | None = None
    random_state: Any = None


@dataclass(kw_only=True, repr=False, eq=False)
class _ForestParameters(_SharedParameters):
    _model = "forest"

    n_trees: int = 1024
    depth: int = 5
    attention: str = "sigmoid"
    reduction: int = 16
    selection: str = "entmax"
    response_dim: int | None = None
    feature_fraction: float = 1.0
    learning_rate: float = 0.002
    weight_decay: float = 0.0
    batch_size: int = 512
    patience: int | None = 2000
    validate_every: int = 100


@dataclass(kw_only=True, repr=False, eq=False)
class _ForestPlusParameters(_SharedParameters):
    _model = "forest-plus"

    n_layers: int | Auto = "auto"
    n_trees: int | Auto = "auto"
    depth: int | Auto = "auto"
    trees_per_member: int = 16
    stream_width: int | Auto = "auto"
    stream_trees: int | Auto = "auto"
    stream_depth: int | Auto = "auto"
    response_dim: int | Auto | None = "auto"
    crosses: int | Auto = "auto"
    embedding_dim: int | None = None
    rank_by_value: bool = True
    feature_scaling: bool = True
    orthogonal_steps: bool = True
    start_sharpness: float | None = None
    start_steps: float = 3.0
    leaf_pace: float = 8.0
    average_decay: float = 0.997
    learning_rate: float | Auto = "auto"
    cooldown: float | Auto = "auto"
    weight_decay: float = 0.3
    batch_size: int | Auto = "auto"
    patience: int | Auto | None = "auto"
    validate_every: int | None = None


class ForestRegressor(Regression, _ForestParameters):
    """The attention-augmented differentiable forest (arXiv:2010.02921), for regression."""


@dataclass(kw_only=True, repr=False, eq=False)
class ForestClassifier(Classification, _ForestParameters):
    """The attention-augmented differentiable forest (arXiv:2010.02921), for two or more classes."""

    class_weight: Any = None


class ForestPlusRegressor(Regression, _ForestPlusParameters):
    """An ensemble of differentiable forests over learned embeddings, for regression."""


@dataclass(kw_only=True, repr=False, eq=False)
class ForestPlusClassifier(Classification, _ForestPlusParameters):
    """An ensemble of differentiable forests over learned embeddings, for two or more classes."""

    class_weight: Any = None
