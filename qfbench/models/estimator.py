"""Any scikit-learn estimator behind the model contract."""

import inspect
import json
import sys
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from qfbench.core.errors import InputError, QfbenchError, unknown
from qfbench.core.monitor import Monitor
from qfbench.core.table import Floats, Rows, Schema, Table, all_labels
from qfbench.features.encoder import for_new_rows
from qfbench.features.plan import FeaturePlan, first_rows
from qfbench.features.target import TargetScale
from qfbench.models import per_column
from qfbench.models.base import Fitted, Model, MoreRows, Setup
from qfbench.models.features import (
    Encoded,
    Features,
    find_stand_ins,
    for_statistics,
    made_finite,
    plan_features,
)

if TYPE_CHECKING:
    from qfbench.features.preprocessing import Preprocessor

_ESTIMATOR, _STAND_INS = "estimator.skops", "stand-ins.safetensors"
_SCALED, _SCALED_FEATURES = "scaled_input", "scaled-features.safetensors"
#: What `fit` may call the validation rows, their target (None: it takes pairs), and their weights.
_VALIDATION_NAMES: tuple[tuple[Any, ...], ...] = (
    ("X_val", "y_val", "sample_weight_val"),
    ("eval_X", "eval_y", "eval_sample_weight"),
    ("eval_set", None, "eval_sample_weight", "sample_weight_eval_set"),
)


class EstimatorAdapter(Model):
    """The estimator gets a finite float32 matrix, with NaN only if its tags allow them."""

    wrapped: ClassVar[type]

    _estimator: Any
    _features: Any  # `Features`, or `_ScaledFeatures`
    #: (3, width): what replaces minus infinity, a missing value and infinity in each column.
    _stand_ins: Floats

    def check(self) -> None:
        estimator, name, task = self._build(), self.wrapped.__name__, self.setup.schema.task
        self._wants_scaled_input()
        kind = getattr(_tags(estimator), "estimator_type", None)
        fitting = "regressor" if task == "regression" else "classifier"
        if kind not in (None, fitting):
            raise InputError(
                f"{name} is a {kind}, and a {task} data set needs a {fitting}. Name one, or train "
                "this model on other data sets only."
            )

    def takes_weights(self) -> bool:
        return bool(has_fit_parameter(self._build(), "sample_weight"))

    def _build(self, sources: list[str] | None = None) -> Any:
        name = self.wrapped.__name__
        params = per_column.translated(self.setup.params, self.setup, sources)
        if any(base.__module__.startswith("xgboost") for base in self.wrapped.__mro__):
            params |= per_column.constraints_as_text(params)
        accepted = inspect.signature(self.wrapped).parameters
        if _SCALED not in accepted:
            params.pop(_SCALED, None)
        if not any(each.kind is each.VAR_KEYWORD for each in accepted.values()):
            for key in params.keys() - accepted.keys():
                raise unknown(f"{name} parameter", key, [*accepted, _SCALED])
        ours = {"random_state": self.setup.seed, "n_jobs": self.setup.threads}
        try:
            estimator = self.wrapped(**params)
            for key in _params_of(estimator, deep=True).keys() - params.keys():
                if (last := key.rpartition("__")[2]) in ours:
                    estimator.set_params(**{key: ours[last]})
            if hasattr(estimator, "_parameter_constraints"):  # scikit-learn's own classes
                estimator._validate_params()
        except (TypeError, ValueError) as error:
            raise InputError(f"{name} refuses its parameters: {error}") from error
        return estimator

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        self._features = self._features_class().fit(train, self.setup, valid, monitor)
        return self._fit_estimator(train, valid)

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        if self._validation_names():
            return super().refit(more, monitor)
        self._features = self._features.refitted(more.table, self.setup, monitor)
        return self._fit_estimator(more.table, more.table)

    def _fit_estimator(self, train: Table, valid: Table) -> Fitted:
        self._estimator = self._build(self._features.sources(train.schema))
        matrix = Encoded(train, self._features, TargetScale(), is_train=True).whole()[0]
        tags, labels = _tags(self._estimator), all_labels(train)
        self._stand_ins = find_stand_ins(matrix, keep_nan=bool(tags and tags.input_tags.allow_nan))
        weighing = {} if labels.weight is None else {"sample_weight": labels.weight}
        self._estimator.fit(
            made_finite(matrix, self._stand_ins),
            self._target(labels),
            **weighing,
            **self._validation_arguments(valid, labels),
        )
        resolved = self.setup.params | _params_of(self._estimator, deep=False)
        if n_classes := train.schema.n_classes:
            weights = per_column.class_weights(resolved, labels, n_classes)
            self.setup = per_column.with_weighted_classes(self.setup, labels, weights)
        resolved |= {key: x for key, x in self.setup.params.items() if key in per_column.KEYS}
        iterations = getattr(self._estimator, "n_iter_", None)  # a number, or one for each class
        steps = 0 if iterations is None else int(np.max(iterations))
        params = {key: _plain(value) for key, value in resolved.items()}
        return Fitted(params, steps, steps, note=self._features.plan.note(train.schema))

    def _features_class(self) -> type["Features | _ScaledFeatures"]:
        return _ScaledFeatures if self._wants_scaled_input() else Features

    def _wants_scaled_input(self) -> bool:
        """A constructor with a parameter of that name keeps it for itself."""
        if _SCALED in inspect.signature(self.wrapped).parameters:
            return False
        asked = self.setup.params.get(_SCALED, getattr(self.wrapped, _SCALED, False))
        if not isinstance(asked, bool):
            raise InputError(f"{_SCALED} should be true or false, not {asked!r}.")
        return asked

    def _target(self, labels: Rows) -> NDArray[Any]:
        return labels.labels().astype(np.int64) if self.setup.schema.classes else labels.labels()

    def _validation_names(self) -> tuple[Any, ...]:
        """The first spelling of the validation rows that `fit` has, if it takes them."""
        # scikit-learn's boosters refuse validation rows that they would not use.
        if getattr(self._estimator, "early_stopping", None) is False:
            return ()
        return next((x for x in _VALIDATION_NAMES if has_fit_parameter(self._estimator, x[0])), ())

    def _validation_arguments(self, valid: Table, trained_on: Rows) -> dict[str, Any]:
        if not (spelling := self._validation_names()):
            return {}
        matrix = Encoded(valid, self._features, TargetScale(), is_train=False).whole()[0]
        labels = all_labels(valid)
        if self.setup.schema.classes:  # libraries refuse a class that they were not trained on
            known = np.isin(labels.labels(), trained_on.labels())
            matrix, labels = matrix[known], labels.take(known)
        of_rows, of_target, *of_weights = spelling
        rows, target = made_finite(matrix, self._stand_ins), self._target(labels)
        arguments: dict[str, Any] = (
            {of_rows: rows, of_target: target} if of_target else {of_rows: [(rows, target)]}
        )
        for name in of_weights if labels.weight is not None else ():
            if has_fit_parameter(self._estimator, name):
                arguments[name] = labels.weight if of_rows == "X_val" else [labels.weight]
        return arguments

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        n_classes = self.setup.schema.n_classes
        if len(rows) == 0:
            return np.empty(self.setup.schema.prediction_shape(0))
        matrix = made_finite(self._features.of(rows), self._stand_ins)
        if not n_classes:
            return np.asarray(self._estimator.predict(matrix), np.float64).reshape(len(rows))
        if not hasattr(self._estimator, "predict_proba"):
            classes = np.asarray(self._estimator.predict(matrix), np.intp).reshape(len(rows), 1)
            return (classes == np.arange(n_classes)).astype(np.float64)
        shares = np.zeros((len(rows), n_classes))
        seen = np.asarray(getattr(self._estimator, "classes_", range(n_classes)), np.intp)
        shares[:, seen] = self._estimator.predict_proba(matrix)
        return shares

    def save(self, folder: Path) -> None:
        skops = _import_skops()
        cure = "Keep only arrays, plain values and importable classes in the fitted estimator."
        try:
            skops.dump(self._estimator, folder / _ESTIMATOR)
            names = skops.get_untrusted_types(file=folder / _ESTIMATOR)
        except (OSError, MemoryError):
            raise
        except Exception as error:
            raise QfbenchError(f"skops cannot store it ({error}). {cure}") from error
        for name in names:  # skops writes these without complaint, and cannot read them back
            module, _, attribute = name.rpartition(".")
            if module != "builtins" and not hasattr(sys.modules.get(module), attribute):
                raise QfbenchError(f"it holds {name}, which cannot be imported. {cure}")
        self._features.save(folder)
        save_file({"stand_ins": self._stand_ins}, folder / _STAND_INS)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        """Trusts every type in the file. `ModelSpec.needs_trust` tells callers to ask first."""
        skops = _import_skops()
        model, file = cls(setup), folder / _ESTIMATOR
        model._estimator = skops.load(file, trusted=skops.get_untrusted_types(file=file))
        model._features = model._features_class().load(folder, setup.schema)
        model._stand_ins = load_file(folder / _STAND_INS)["stand_ins"]
        return model


class _ScaledFeatures:
    """The networks' inputs, in place of `Features`. Only these import Numba."""

    def __init__(self, preprocessor: "Preprocessor") -> None:
        self._preprocessor = preprocessor
        self.width, self.plan = preprocessor.width, preprocessor.plan

    @classmethod
    def fit(cls, train: Table, setup: Setup, valid: Table, monitor: Monitor) -> Self:
        return cls._by_plan(train, setup, plan_features(train, setup, valid, monitor), monitor)

    def refitted(self, table: Table, setup: Setup, monitor: Monitor) -> Self:
        return self._by_plan(table, setup, self.plan.moved_to(table), monitor)

    @classmethod
    def _by_plan(cls, train: Table, setup: Setup, plan: FeaturePlan, monitor: Monitor) -> Self:
        from qfbench.features.preprocessing import Preprocessor

        train = for_statistics(train, setup)
        arguments = train, first_rows(train), plan, setup.encoding, setup.seed
        return cls(Preprocessor.fit(*arguments, monitor=monitor))

    def sources(self, schema: Schema) -> list[str]:
        fitted, encoded = self._preprocessor.statistics, self._preprocessor.encoder.sources
        numeric, flags = (
            [schema.numeric[at] for at in x] for x in (fitted.numeric, fitted.flagged)
        )
        return [*numeric, *(encoded[at] for at in fitted.encoded), *flags]

    def of(self, rows: Rows, first_train_row: int | None = None) -> Floats:
        return self._preprocessor.transform(rows, 1, first_train_row)

    def save(self, folder: Path) -> None:
        save_file(for_new_rows(self._preprocessor.arrays()), folder / _SCALED_FEATURES)

    @classmethod
    def load(cls, folder: Path, schema: Schema) -> Self:
        from qfbench.features.preprocessing import Preprocessor

        return cls(Preprocessor.from_arrays(schema, load_file(folder / _SCALED_FEATURES)))


def _import_skops() -> ModuleType:
    """It walks all of scikit-learn, torch wrappers included: 180 MB on the estimator's peak."""
    hide_torch = "torch" not in sys.modules
    if hide_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]  # makes importing it fail
    try:
        return import_module("skops.io")
    finally:
        if hide_torch:
            del sys.modules["torch"]


def _tags(estimator: Any) -> Any:
    """None for a class that has the two methods without being built on scikit-learn."""
    return get_tags(estimator) if hasattr(estimator, "__sklearn_tags__") else None


def _params_of(estimator: Any, *, deep: bool) -> dict[str, Any]:
    return dict(estimator.get_params(deep=deep)) if hasattr(estimator, "get_params") else {}


def _plain(value: Any) -> Any:
    """A parameter as the record can hold it."""
    try:
        return json.loads(json.dumps(value, allow_nan=False))
    except (TypeError, ValueError):
        return repr(value)
