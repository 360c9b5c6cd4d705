"""The forests as scikit-learn estimators.

An estimator turns its caller's data into tables and its parameters into a `Setup`. From there on,
it fits, predicts and is saved as the same model does in a run.
"""

import os
from dataclasses import asdict, make_dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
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
from qfbench.core.explanation import screen
from qfbench.core.machine import usable_cores
from qfbench.core.monitor import Monitor
from qfbench.core.table import Doubles, Schema, Task
from qfbench.core.validation import validated
from qfbench.features.target_encoding import LEAST_COUNT
from qfbench.forest.ensemble import TreeNetwork
from qfbench.models.base import Setup
from qfbench.models.forest import ForestModel, TreesModel
from qfbench.models.forest_plus import ForestPlusModel
from qfbench.serving.frames import ColumnPlaces, Spelling, UserTable, as_matrix, group_numbers
from qfbench.task.columns import category_keys
from qfbench.task.metrics import chosen_metric, class_shares
from qfbench.training.devices import callers_threads
from qfbench.training.settings import ROBUST_LOSSES
from qfbench.training.storage import TensorFile

#: The parameters that an estimator has besides its model's settings. Each defaults to None.
_OWN_PARAMETERS = "eval_metric", "threads", "random_state"
_SAVED_ARRAYS = "classes_", "feature_names_in_", "validation_curve_", "feature_importances_"
#: `feature_importances_` predicts about 20,000 rows in each pass, and 16 to 256 at a time.
_PREDICTED_ROWS, _LEAST_ROWS, _MOST_ROWS = 20_000, 16, 256


class _CurveRecorder(Monitor):
    def __init__(self) -> None:
        self.points: dict[int, float] = {}  # the later report of a step counts

    def report(self, step: int, score: float, *, most_steps: int, best_step: int) -> None:
        self.points[step] = score


class _Estimator(BaseEstimator):
    """It reads the target as numbers. `_Classifier` reads it as classes."""

    _model_class: ClassVar[type[TreesModel]]  # see `_parameters`

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.sparse = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return "_model" in vars(self)

    def fit(
        self, X: Any, y: Any, eval_set: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Learn from an array, memory map, sparse matrix or data frame, which is not copied.

        `eval_set` is a pair (X, y) to stop on. Without it a tenth of the rows is held out, or none
        when `patience` is None. `groups` has an id for each row, such as its patient's. Whole
        groups are then held out, and no row is encoded with the labels of its own group.
        """
        name, params = type(self).__name__, self._plain_params()
        seed = int(check_random_state(params["random_state"]).randint(2**31 - 1))
        settings = {k: x for k, x in params.items() if k not in (*_OWN_PARAMETERS, "class_weight")}
        patience = validated(self._model_class.settings_class, settings, name).patience
        n_threads = _thread_count(params["threads"])
        if y is None:
            raise InputError(f"{name} requires y to be passed, but the target y is None")
        self.__dict__.pop("_model", None)  # a fit that fails must not leave the last one's model
        train = self._training_table(self._checked_matrix(X, reset=True), y, sample_weight, seed)
        if groups is not None:
            train = replace(train, group=group_numbers(groups, len(train.target)))
        else:
            train = train.with_copies()
        valid = None
        if eval_set is not None:
            valid = self._validation_table(eval_set, train)
        elif patience is not None:
            train, valid = train.hold_out(seed)

        shares = class_shares([train.labels()], train.schema.n_classes)
        metric = chosen_metric(self._metric_name(), train.schema.task, shares).name
        setup = Setup(
            train.schema, settings, seed, n_threads, metric_name=metric, class_shares=shares
        )
        setup.metric.require_task(train.schema.task, "y")
        if setup.metric.needs_groups:
            raise InputError(f"{setup.metric.name} is for `qfbench train` alone. Choose another.")
        model, curve = self._model_class(setup), _CurveRecorder()
        model.fit(train, valid, curve)
        for column, (codes, texts) in enumerate(train.columns.categories(train.matrix)):
            texts = [*compress(texts, np.bincount(codes + 1)[1:] >= LEAST_COUNT)]
            model.keep_category_texts(column, texts, category_keys(texts))
        self.validation_curve_ = np.array([*curve.points.items()]).reshape(-1, 2)
        self.feature_importances_ = _feature_importances(model, train)
        self._columns, self._model = train.columns, model
        return self

    @property
    def network_(self) -> TreeNetwork[Any]:
        """The fitted torch module. It reads preprocessed rows."""
        return self._fitted().module

    @property
    def n_steps_(self) -> int:
        return self._fitted().progress.step

    @property
    def best_step_(self) -> int:
        return self._fitted().progress.best_step

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one safetensors file."""
        model, params = self._fitted(), self._plain_params()
        if not isinstance(params["random_state"], int):
            params["random_state"] = None
        if isinstance(weights := params.get("class_weight"), dict):  # JSON's keys are all text
            params["class_weight"] = [[*map(_plain, pair)] for pair in weights.items()]
        arrays = {
            name: {"values": [*map(_plain, x.tolist())], "dtype": x.dtype.str, "shape": x.shape}
            for name in _SAVED_ARRAYS
            if (x := getattr(self, name, None)) is not None
        }
        own = {"class": type(self).__name__, "params": params, "arrays": arrays}
        own |= {"schema": asdict(model.setup.schema), "columns": asdict(self._columns)}
        own["metric"] = {key: getattr(model.setup, key) for key in ("metric_name", "class_shares")}
        model.write(Path(path), estimator=own)

    @classmethod
    def load(cls, path: str | os.PathLike[str], device: str = "auto") -> Self:
        """Read what `save` wrote, onto `device`. No code from the file is run."""
        if Path(path).is_dir():
            raise InputError(
                f"{path} is a folder. Name the file that `save` wrote or, for a run of "
                "`qfbench train`, use qfbench.load_run."
            )
        file = TensorFile(Path(path))
        own = file.header.get("estimator")
        if not own or own["class"] != cls.__name__:
            cure = f"{own['class']}.load" if own else "qfbench.load_run"
            raise InputError(f"{path} holds no {cls.__name__}. Use {cure}.")
        if isinstance(pairs := own["params"].get("class_weight"), list):
            own["params"]["class_weight"] = dict(pairs)
        self = cls(**own["params"] | {"device": device})
        setup = Setup(Schema.from_json(own["schema"]), threads=_thread_count(None), device=device)
        self._model = cls._model_class(replace(setup, **own.get("metric", {}))).read(file)
        spellings = [Spelling(*fields) for fields in own["columns"].pop("spellings", ())]
        self._columns = ColumnPlaces(**own["columns"], spellings=spellings)
        self.n_features_in_ = len(self._columns.numeric) + len(self._columns.categorical)
        for name, array in own["arrays"].items():
            setattr(self, name, np.array(array["values"], array["dtype"]).reshape(array["shape"]))
        return self

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write one ONNX file, with the preprocessing. It needs the extra `onnx`."""
        from qfbench.serving import export  # with all that runs need

        model, columns = self._fitted(), self._columns
        texts = model.category_texts()
        spellings = [{"": None} | {x: x for x in own} for own in texts]
        for i, rule in enumerate(columns.spellings):
            spellings[i] = export.usual_spellings(texts[i], rule.holds, rule.digits, rule.missing)
        classes, trims = model.setup.schema.classes, bool(columns.spellings)
        inputs = export.ExportedInputs(columns.offsets, spellings, classes, trims=trims)
        export.write_onnx(Path(path), model, inputs)

    def _fitted(self) -> TreesModel:
        check_is_fitted(self)
        return self._model

    def _predict(self, X: Any) -> Doubles:
        model = self._fitted()
        model.use_threads(_thread_count(_plain(self.threads)))
        matrix, size = self._columns.in_order(self._checked_matrix(X)), self._columns.chunk_rows
        parts = (slice(start, start + size) for start in range(0, matrix.shape[0], size))
        return np.concatenate([model.predict(self._columns.read(matrix, rows)) for rows in parts])

    def _plain_params(self) -> dict[str, Any]:
        return {name: _plain(value) for name, value in self.get_params().items()}

    def _metric_name(self) -> str | None:
        if self.eval_metric is not None:
            return str(self.eval_metric)
        return "mae" if isinstance(self, _Regressor) and self.loss in ROBUST_LOSSES else None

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
        of_class, order = train.class_weights, np.arange(len(target))
        weight = None if of_class is None else of_class[target.astype(np.intp)]
        return UserTable(train.schema, matrix, train.columns, order, target, weight)

    def _checked_matrix(self, X: Any, *, reset: bool = False) -> Any:
        return validate_data(self, as_matrix(X, self), reset=reset, skip_check_array=True)

    def _checked_target(self, matrix: Any, y: Any) -> NDArray[Any]:
        checked: NDArray[Any] = column_or_1d(y, warn=True)
        check_array(checked, ensure_2d=False, dtype=None, input_name="y", estimator=self)
        check_consistent_length(matrix, checked)
        return checked

    def _learn_target(self, y: NDArray[Any]) -> tuple[Task, tuple[str, ...]]:
        return "regression", ()

    def _encode_target(self, y: NDArray[Any]) -> Doubles:
        values: Doubles = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        return values

    def _class_weights(self, target: Doubles, weight: Doubles | None) -> Doubles | None:
        return None


class _Regressor(RegressorMixin, _Estimator):
    def predict(self, X: Any) -> Doubles:
        return self._predict(X)


class _Classifier(ClassifierMixin, _Estimator):
    def predict_proba(self, X: Any) -> Doubles:
        """(rows, classes), in the order of `classes_`."""
        return self._predict(X)

    def predict(self, X: Any) -> NDArray[Any]:
        numbers = self._fitted().setup.metric.decisions(self._predict(X))
        return self.classes_.take(numbers.astype(np.intp))

    def _learn_target(self, y: NDArray[Any]) -> tuple[Task, tuple[str, ...]]:
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if len(self.classes_) < 2:
            raise InputError("y has only one class. Give at least two.")
        return "binary" if len(self.classes_) == 2 else "multiclass", tuple(map(str, self.classes_))

    def _encode_target(self, y: NDArray[Any]) -> Doubles:
        if len(unseen := y[~np.isin(y, self.classes_)]):
            first = _plain(unseen[0])
            raise InputError(f"eval_set has the class {first!r}, which y lacks. Drop it.")
        return np.searchsorted(self.classes_, y).astype(np.float64)

    def _class_weights(self, target: Doubles, weight: Doubles | None) -> Doubles | None:
        if self.class_weight is None:
            return None
        if self.class_weight == "balanced":
            totals = np.bincount(target.astype(np.intp), weight).astype(np.float64)
            return np.divide(totals.mean(), totals, out=np.zeros_like(totals), where=totals > 0)
        classes = self.classes_
        found: Doubles = compute_class_weight(self.class_weight, classes=classes, y=classes)
        if not (np.isfinite(found).all() and found.min() >= 0 and found.any()):
            raise InputError("class_weight needs finite weights of 0 or more, and not all 0.")
        return found


def _parameters(model_class: type[TreesModel], *more: str) -> Any:
    """A base class whose parameters are the model's settings, with their defaults.

    It is a dataclass, as scikit-learn wants an `__init__` that only stores each named parameter.
    """
    defaults = model_class.settings_class.defaults() | dict.fromkeys([*_OWN_PARAMETERS, *more])
    fields = [(name, Any, default) for name, default in defaults.items()]
    made: Any = make_dataclass("Parameters", fields, kw_only=True, repr=False, eq=False)
    made._model_class = model_class
    return made


class ForestRegressor(_Regressor, _parameters(ForestModel)):  # type: ignore[misc]
    """The attention-augmented differentiable forest (arXiv:2010.02921), for regression."""


class ForestClassifier(_Classifier, _parameters(ForestModel, "class_weight")):  # type: ignore[misc]
    """The attention-augmented differentiable forest (arXiv:2010.02921), for two or more classes."""


class ForestPlusRegressor(_Regressor, _parameters(ForestPlusModel)):  # type: ignore[misc]
    """An ensemble of differentiable forests over learned embeddings, for regression."""


class ForestPlusClassifier(_Classifier, _parameters(ForestPlusModel, "class_weight")):  # type: ignore[misc]
    """An ensemble of differentiable forests over learned embeddings, for two or more classes."""


def _feature_importances(model: TreesModel, table: UserTable) -> Doubles:
    """Each column's share of the squared change in the predictions when it is shuffled."""
    places, unit = table.columns, model.scale.unit or 1
    columns = np.argsort([*places.numeric, *places.categorical])[:, None].tolist()
    size = min(max(_PREDICTED_ROWS // len(columns), _LEAST_ROWS), _MOST_ROWS)
    sample, n_tries = places.read(table.matrix, table.order[:size]), _PREDICTED_ROWS // _LEAST_ROWS
    changes = screen(lambda rows: model.predict(rows) / unit, sample, columns, n_tries)
    return changes / (changes.sum() or 1)


def _thread_count(threads: Any) -> int:
    """By default the usable cores, or fewer where torch is limited, as in joblib's workers."""
    if threads is None:
        return min(usable_cores(), callers_threads())
    if not isinstance(threads, int) or threads < 1:
        raise InputError(f"threads should be a whole number of 1 or more, not {threads!r}.")
    return threads


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value
