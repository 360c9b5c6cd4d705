"""What the adapters of LightGBM, XGBoost and CatBoost share."""

import math
import re
from abc import abstractmethod
from dataclasses import replace
from pathlib import Path
from typing import ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from qfbench.core.errors import InputError, QfbenchError
from qfbench.core.monitor import Monitor
from qfbench.features.target_scale import TargetScale
from qfbench.models.base import Fitted, Model, Setup
from qfbench.models.boosters.parameters import ROUNDS, WAIT, Params, Vocabulary
from qfbench.models.features import Encoded, Features
from qfbench.task.stopping import Keep, Stopper
from qfbench.task.table import MemoryTable, Rows, Schema, Table

#: LightGBM and XGBoost split a column of up to this many values themselves. They overfit on ids
#: with many more, which go through the shared encoder: see benchmarks/booster_choices.py.
MOST_NATIVE_LEVELS = 64


class Booster(Model):
    """Checks the parameters, prepares the features, and stops all libraries by one rule."""

    vocabulary: ClassVar[Vocabulary]
    library_error: ClassVar[type[Exception]]

    _features: Features
    _scale: TargetScale
    _device = "cpu"

    @abstractmethod
    def _complete(self, params: Params) -> Params:
        """Add the objective, metrics, seed, threads and device to the user's parameters."""

    @abstractmethod
    def _boost(self, params: Params, train: Encoded, valid: Encoded, stopper: Stopper) -> Params:
        """Add rounds while `stopper` goes on, keep the best, and return the resolved parameters."""

    @abstractmethod
    def _predict(self, rows: Rows) -> NDArray[np.floating]:
        """Values, or probabilities; for two classes, those of the second will do."""

    @abstractmethod
    def _save_trees(self, folder: Path) -> None: ...

    @abstractmethod
    def _load_trees(self, folder: Path) -> None: ...

    def _fit_features(self, train: Table) -> Features:
        return Features.fit(train, self.setup, most_levels=MOST_NATIVE_LEVELS)

    def _encoded_schema(self) -> Schema:
        """The columns that `_fit_features` covers."""
        return self.setup.schema

    def check(self) -> None:
        """Only the library knows every rule for its values, so train it on a few made-up rows."""
        params = self._read_params()
        params = {key: value for key, value in params.items() if key not in self.vocabulary.untried}
        table = _trial_table(self.setup.schema)
        trial = type(self)(replace(self.setup, schema=table.schema, threads=1))
        try:
            trial._fit(params | {ROUNDS: 1}, table, table, Monitor())
        except InputError:
            raise
        except (self.library_error, QfbenchError, TypeError, ValueError, OverflowError) as error:
            chosen = {key: value for key, value in params.items() if key not in (ROUNDS, WAIT)}
            raise InputError(
                f"{self.vocabulary.library} refuses {chosen}: {_gist(error)}. Correct the params."
            ) from error

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        try:
            return self._fit(self._read_params(), train, valid, monitor)
        except self.library_error as error:
            if "bad_alloc" in str(error) or "out of memory" in str(error):
                raise MemoryError(_gist(error)) from error
            raise QfbenchError(f"{self.vocabulary.library} failed: {_gist(error)}.") from error

    def _read_params(self) -> Params:
        return self.vocabulary.read(self.setup.params, self.setup.schema.task)

    def _fit(self, given: Params, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        params = self._complete(given)
        most_rounds, patience = params.pop(ROUNDS), params.pop(WAIT, None)
        keep: Keep = "last" if patience is None else "best"
        stopper = Stopper(self.setup.metric, monitor, most_rounds, patience, keep)
        scale = TargetScale.standardising(train)
        # Another objective may need the target's sign or units, so it gets the target as it is.
        self._scale = scale if scale.is_extreme and "objective" not in given else TargetScale()
        self._features = self._fit_features(train)
        resolved = self._boost(
            params,
            Encoded(train, self._features, self._scale, is_train=True),
            Encoded(valid, self._features, self._scale, is_train=False),
            stopper,
        )
        resolved |= given | {WAIT: stopper.patience}
        return Fitted(
            self._for_record(resolved), stopper.state.step, stopper.kept_step, self._device
        )

    def _for_record(self, resolved: Params) -> Params:
        """Under main names and the user's own spellings, without what belongs to the harness."""
        names, reserved = self.vocabulary.names, self.vocabulary.reserved
        kept = {
            key: str(value) if isinstance(value, float) and not math.isfinite(value) else value
            for key, value in resolved.items()
            if names.get(key, key) == key and key not in reserved
        }
        return dict(
            sorted((kept | {key: kept.get(names[key]) for key in self.setup.params}).items())
        )

    def _mse(self, root_mean_square: float) -> float:
        """In the target's own units."""
        error = root_mean_square * self._scale.unit
        return error * error

    def predict(self, rows: Rows) -> NDArray[np.float64]:
        schema = self.setup.schema
        if len(rows) == 0:
            return np.empty((0, schema.n_classes) if schema.classes else 0)
        predicted = self._predict(rows)
        if schema.task == "regression":
            return self._scale.undo(predicted)
        shares = predicted.astype(np.float64)
        if shares.ndim == 1:
            return np.column_stack([1 - shares, shares])
        return shares / shares.sum(axis=1, keepdims=True)

    def save(self, folder: Path) -> None:
        self._features.save(folder)
        self._scale.save(folder)
        self._save_trees(folder)

    @classmethod
    def load(cls, folder: Path, setup: Setup) -> Self:
        model = cls(setup)
        model._features = Features.load(folder, model._encoded_schema())
        model._scale = TargetScale.load(folder)
        try:
            model._load_trees(folder)
        except cls.library_error as error:
            raise InputError(
                f"the model in {folder} is damaged ({_gist(error)}). Train it again with --force."
            ) from error
        return model


def _trial_table(like: Schema) -> MemoryTable:
    n_rows, random = 120, np.random.default_rng(0)
    schema = Schema(like.task, ("a", "b", "c"), ("d",), like.classes[:3])
    numeric = random.random((n_rows, 3), np.float32)
    keys = random.integers(1, 6, (n_rows, 1), np.uint64)
    target = np.floor(numeric[:, 0] * schema.n_classes) if schema.classes else numeric[:, 0] + 1
    return MemoryTable(schema, Rows(numeric, keys, target.astype(np.float64)))


def _gist(error: Exception) -> str:
    """A library's message without its clock, source lines and stack."""
    text = str(error).split("Stack trace")[0]
    text = re.sub(r"\[\d\d:\d\d:\d\d\]|\S+\.(?:cpp|cc|cu|h):\d+:| at \S+, line \d+", "", text)
    return " ".join(text.split())[:400].rstrip(" .")
