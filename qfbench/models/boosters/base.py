"""What the adapters of LightGBM, XGBoost, CatBoost and mGBDT share."""

import math
import re
from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from safetensors.numpy import load_file, save_file

from qfbench.core.errors import InputError, QfbenchError, damaged, is_out_of_memory
from qfbench.core.monitor import Monitor
from qfbench.core.table import Doubles, MemoryTable, Reals, Rows, Schema, Table, all_labels
from qfbench.features.crosses import Crosses
from qfbench.features.plan import FeaturePlan
from qfbench.features.target import TargetScale
from qfbench.features.target_encoding import Keys
from qfbench.models.base import Fitted, Model, MoreRows, Setup
from qfbench.models.boosters.parameters import (
    PATIENCE,
    ROUNDS,
    ParameterRules,
    Params,
    reweighs_trees,
)
from qfbench.models.exportable import NO_TEXTS, Exportable
from qfbench.models.features import Encoded, Features, few_rows, for_statistics, plan_features
from qfbench.models.per_column import KEYS, class_weights, translated, with_weighted_classes
from qfbench.task.metrics import ERROR, LOG_LOSS, MSE, validation_scores
from qfbench.task.stopping import Keep, Stopper

#: LightGBM and XGBoost split a column of up to this many values themselves. They overfit on ids
#: with many more, which go through the shared encoder: see studies/booster_choices.py.
MOST_NATIVE_LEVELS = 64
#: In any of the three libraries.
CLASS_WEIGHT_KEYS = {"scale_pos_weight", "is_unbalance", "class_weights", "auto_class_weights"}
CLASS_WEIGHT_KEYS |= {"pos_bagging_fraction", "neg_bagging_fraction"}

#: The trial has its own columns and classes, and is there for warnings that could be silenced.
_UNTRIED = {*KEYS, "verbosity"}
_WEIGHTS_FILE = "class-weights.safetensors"
_TEXTS_FILE = "categories.jsonl.gz"


class FeatureChoice(NamedTuple):
    """Which features a booster gets."""

    plan: FeaturePlan
    most_levels: int  # of a column that LightGBM and XGBoost get as a category
    may_have_keys: bool = True  # whether CatBoost gets the categories, or what is made of them


class BoosterParts(NamedTuple):
    """From rows to predictions, in order, for an export."""

    features: Features
    trees: Any  # the library's own model
    scale: TargetScale
    class_weights: Doubles | None


class TreeModel(Model):
    """Trees grown round by round, with the features and the target's scale that they see."""

    heeds_the_clock = True
    library_error: ClassVar[type[Exception]]

    _features: Features
    _scale: TargetScale
    _class_weights: Doubles | None = None  # to divide out of the probabilities

    @abstractmethod
    def _predict(self, rows: Rows) -> Reals:
        """The library's outputs, which `_as_predictions` takes."""

    @abstractmethod
    def _save_trees(self, folder: Path) -> None: ...

    @abstractmethod
    def _load_trees(self, folder: Path) -> None: ...

    def takes_weights(self) -> bool:
        return True

    def _encode(self, train: Table, valid: Table | None) -> tuple[Encoded, Encoded]:
        """Both splits as the trees see them. Without `valid`, a few training rows stand in."""
        return (
            Encoded(train, self._features, self._scale, is_train=True),
            Encoded(valid or few_rows(train), self._features, self._scale, is_train=valid is None),
        )

    def _fitted(self, stopper: Stopper, params: Params, device: str = "cpu") -> Fitted:
        note, capped = self._features.plan.note(self.setup.schema), stopper.stopped_by_cap
        steps = stopper.state.step
        return Fitted(params, steps, stopper.kept_step, device, stopped_by_cap=capped, note=note)

    def _scores_of(self, outputs: Reals, valid: Encoded) -> list[float]:
        """For the `Stopper`, from the library's outputs for all validation rows."""
        if valid.is_train:  # a refit keeps its last round
            return [0.0]
        return validation_scores(self.setup.metric, [(valid.labels, self._as_predictions(outputs))])

    def predict(self, rows: Rows) -> Doubles:
        if len(rows) == 0:
            return np.empty(self.setup.schema.prediction_shape(0))
        return self._as_predictions(self._predict(rows))

    def _as_predictions(self, outputs: Reals) -> Doubles:
        """From values, or probabilities; for two classes, those of the second will do."""
        if self.setup.schema.task == "regression":
            return self._scale.undo(outputs)
        shares = outputs.astype(np.float64)
        if shares.ndim == 1:
            shares = np.column_stack([1 - shares, shares])
        if self._class_weights is not None:
            shares /= self._class_weights
        elif outputs.ndim == 1:
            return shares
        return shares / shares.sum(axis=1, keepdims=True)

    def save(self, folder: Path) -> None:
        self._features.save(folder)
        self._scale.save(folder)
        if self._class_weights is not None:
            save_file({"weights": self._class_weights}, folder / _WEIGHTS_FILE)
        self._save_trees(folder)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        model = cls(setup)
        model._features = Features.load(folder, setup.schema)
        model._scale = TargetScale.load(folder)
        if (folder / _WEIGHTS_FILE).exists():
            model._class_weights = load_file(folder / _WEIGHTS_FILE)["weights"]
        try:
            model._load_trees(folder)
        except cls.library_error as error:
            if is_out_of_memory(error):
                raise MemoryError(_gist(error)) from error
            cure = "Train it again with --force."
            raise damaged(f"the model in {folder}", _gist(error), cure) from error
        return model


class Booster(TreeModel, Exportable):
    """Checks a library's parameters, and stops all libraries by one rule."""

    rules: ClassVar[ParameterRules]
    _device = "cpu"
    _trees: Any
    _has_texts = True

    @abstractmethod
    def _complete(self, params: Params) -> Params:
        """Add the metrics, seed, threads and device to the user's parameters."""

    @abstractmethod
    def _boost(self, params: Params, train: Encoded, valid: Encoded, stopper: Stopper) -> Params:
        """Add rounds while `stopper` goes on, keep the best, and return the resolved parameters."""

    def check(self) -> None:
        """Only the library knows every rule for its values, so train it on a few made-up rows."""
        self._for_library(self._read_params())
        params = {key: value for key, value in self._read_params().items() if key not in _UNTRIED}
        table = trial_table(self.setup.schema)
        trial = type(self)(replace(self.setup, schema=table.schema, threads=1, class_shares=()))
        try:
            trial._fit(params | {ROUNDS: 1}, table, table, Monitor())
        except InputError:
            raise
        except (self.library_error, QfbenchError, TypeError, ValueError, OverflowError) as error:
            chosen = {key: value for key, value in params.items() if key not in (ROUNDS, PATIENCE)}
            raise InputError(
                f"{self.rules.library} refuses {chosen}: {_gist(error)}. Correct the params."
            ) from error

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        with self._own_errors():
            return self._fit(self._read_params(), train, valid, monitor)

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        chosen = {key: x for key, x in more.earlier.params.items() if key in self._chosen_keys()}
        given = chosen | self._read_params() | {ROUNDS: rounds_for(more), PATIENCE: None}
        self._features = self._features.refitted(more.table, self.setup, monitor)
        with self._own_errors():
            return self._fit_trees(given, more.table, None, monitor)

    def _chosen_keys(self) -> set[str]:
        """The parameters that a fit chooses if they are not given, and that a refit keeps."""
        return set()

    @contextmanager
    def _own_errors(self) -> Iterator[None]:
        try:
            yield
        except self.library_error as error:
            if is_out_of_memory(error):
                raise MemoryError(_gist(error)) from error
            raise QfbenchError(f"{self.rules.library} failed: {_gist(error)}.") from error

    def _leaves_keys(self) -> bool:
        """Whether the library reads the categories' keys by default, so that features lack them."""
        return False

    def _library_can_score(self, valid: Encoded) -> bool:
        """The libraries compute the paper's two metrics alike, and fast. They differ on others."""
        return self.setup.metric in (ERROR, MSE) and valid.weights is None and not valid.is_train

    def _read_params(self) -> Params:
        return self.rules.read(self.setup.params, self.setup.schema.task)

    def _for_library(self, given: Params, sources: list[str] | None = None) -> Params:
        objective = self.rules.objective(given, self.setup.schema.task, self.setup.metric)
        return translated(given | {"objective": objective}, self.setup, sources)

    def _fit(self, given: Params, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        plan = plan_features(train, self.setup, valid, monitor)
        self._features = self._fit_features(
            given, train, FeatureChoice(plan, MOST_NATIVE_LEVELS), monitor
        )
        return self._fit_trees(given, train, valid, monitor)

    def _fit_features(
        self, given: Params, train: Table, choice: FeatureChoice, monitor: Monitor
    ) -> Features:
        # XGBoost's exact method cannot split categories.
        takes_codes = not self._leaves_keys() and given.get("tree_method") != "exact"
        return Features.fit(
            train,
            self.setup,
            monitor=monitor,
            most_levels=choice.most_levels if takes_codes else 0,
            categories=not (self._leaves_keys() and choice.may_have_keys),
            plan=choice.plan,
        )

    def _fit_trees(
        self, given: Params, train: Table, valid: Table | None, monitor: Monitor
    ) -> Fitted:
        self._category_texts, self._has_texts = bytearray(), True  # those were of another fit
        params = self._for_library(given, self._features.sources(train.schema))
        if train.schema.classes and CLASS_WEIGHT_KEYS & params.keys():
            self._allow_for_class_weights(params, all_labels(train))
        params = self._complete(params)
        rounds, patience = params.pop(ROUNDS), params.pop(PATIENCE, None)
        keeps_last = valid is None or (patience is None and reweighs_trees(params))
        keep: Keep = "last" if keeps_last else "best"
        stopper = Stopper(self.setup.metric, monitor, rounds, patience, keep)
        scale = TargetScale.standardising(for_statistics(train, self.setup))
        # Another objective may need the target's sign or units, so it gets the target as it is.
        self._scale = scale if scale.is_extreme and "objective" not in given else TargetScale()
        resolved = self._boost(params, *self._encode(train, valid), stopper)
        recorded = self._for_record(resolved | given | {PATIENCE: stopper.patience})
        return self._fitted(stopper, recorded, self._device)

    def _allow_for_class_weights(self, params: Params, labels: Rows) -> None:
        """They multiply the predicted odds, which only log loss punishes. So under that metric they
        are divided out again, or every round would score worse than the one before.
        """
        weights = class_weights(params, labels, self.setup.schema.n_classes)
        if self.setup.metric is LOG_LOSS:
            self._class_weights = weights
        else:
            self.setup = with_weighted_classes(self.setup, labels, weights)

    def _for_record(self, resolved: Params) -> Params:
        """Under main names and the user's own spellings, without what belongs to the harness."""
        names = self.rules.names
        kept = {
            key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in resolved.items()
            if names.get(key, key) == key and not self.rules.refusal(key)
        }
        kept |= {key: kept.get(names[key]) for key in self.setup.params}
        return dict(sorted(kept.items()))

    def save(self, folder: Path) -> None:
        super().save(folder)
        (folder / _TEXTS_FILE).write_bytes(self._category_texts)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        model = super().load(folder, setup)
        model._has_texts = (folder / _TEXTS_FILE).exists()
        if model._has_texts:
            model._category_texts = bytearray((folder / _TEXTS_FILE).read_bytes())
        return model

    def category_texts(self) -> list[list[str]]:
        """Earlier releases kept none, but the schema has those of the columns with few."""
        if self._has_texts:
            return super().category_texts()
        from qfbench.task.columns import category_keys  # imports Arrow

        schema, self._category_texts = self.setup.schema, bytearray()
        for column, name in enumerate(schema.categorical):
            if name not in schema.levels and self.is_crossed(column):
                raise InputError(NO_TEXTS)
            texts = schema.levels.get(name, ())
            self.keep_category_texts(column, texts, category_keys(texts))
        return super().category_texts()

    def known_keys(self, column: int) -> Keys:
        return self._features.known_keys(column)

    def crosses(self) -> Crosses:
        return self._features.plan.crosses

    def parts(self) -> BoosterParts:
        return BoosterParts(self._features, self._trees, self._scale, self._class_weights)

    def _no_cuda(self) -> InputError:
        library = self.rules.library
        return InputError(f"{library} finds no CUDA device here. Use `device: cpu`, or auto.")


def rounds_for(more: MoreRows) -> int:
    """More rows bear more rounds, but each round already learns from all of them."""
    return round(more.earlier.best_step * math.sqrt(more.growth))


def mse_from_rmse(rmse: float, scale: TargetScale) -> float:
    """In the target's own units."""
    error = rmse * scale.unit
    return error * error  # `** 2` would raise on an overflow


def trial_table(like: Schema) -> MemoryTable:
    n_rows, random = 120, np.random.default_rng(0)
    schema = Schema(like.task, ("a", "b", "c"), ("d",), like.classes[:3])
    numeric = random.random((n_rows, 3), np.float32)
    keys = random.integers(1, 6, (n_rows, 1), np.uint64)
    groups = np.arange(n_rows) // 10  # for a metric that needs some
    target = np.floor(numeric[:, 0] * schema.n_classes) if schema.classes else numeric[:, 0] + 1
    return MemoryTable(schema, Rows(numeric, keys, target.astype(np.float64), group=groups))


def _gist(error: Exception) -> str:
    """A library's message without its clock, source lines and stack."""
    text = str(error).split("Stack trace")[0]
    text = re.sub(r"\[\d\d:\d\d:\d\d\]|\S+\.(?:cpp|cc|cu|h):\d+:| at \S+, line \d+", "", text)
    return " ".join(text.split())[:400].rstrip(" .")
