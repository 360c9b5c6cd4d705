"""mGBDT behind the model contract. The algorithm is in `layers`."""

from pathlib import Path

import numpy as np
import xgboost
from scipy.special import softmax

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.validation import validated
from qfbench.features.target_scale import TargetScale
from qfbench.models.base import Fitted
from qfbench.models.boosters.base import MOST_NATIVE_LEVELS, TreeModel
from qfbench.models.boosters.xgboost_input import binned
from qfbench.models.features import Features, for_statistics
from qfbench.models.mgbdt.layers import (
    Stack,
    TreeMap,
    mean_cross_entropy,
    through,
)
from qfbench.models.mgbdt.settings import MgbdtSettings
from qfbench.task.metrics import MAE
from qfbench.task.table import Doubles, Floats, Reals, Rows, Table


class Mgbdt(TreeModel):
    libraries = ("xgboost",)
    library_error = xgboost.core.XGBoostError

    _layers: list[TreeMap]

    def check(self) -> None:
        if self._settings().loss and self.setup.schema.classes:
            raise InputError("loss is for regression, and classes use cross-entropy. Remove it.")

    def _settings(self) -> MgbdtSettings:
        return validated(MgbdtSettings, self.setup.params, "params")

    def _widths(self) -> list[int]:
        """Of the hidden layers, then of the top. The default is wider for many classes."""
        n_classes = self.setup.schema.n_classes
        return [*(self._settings().widths or [min(max(4, n_classes), 16)]), n_classes or 1]

    def least_memory_mb(self, n_train_rows: int) -> float:
        # For each coordinate: its output, its target and XGBoost's pair of gradients, in float32.
        return n_train_rows * sum(self._widths()) * 16 / 2**20

    def fit(self, train: Table, valid: Table, monitor: Monitor) -> Fitted:
        setup, settings, widths = self.setup, self._settings(), self._widths()
        self._scale = TargetScale.standardising(for_statistics(train, setup))
        self._features = Features.fit(train, setup, valid, monitor, most_levels=MOST_NATIVE_LEVELS)
        train_split, valid_split = self._encode(train, valid)
        train_set = binned(train_split, setup.threads)
        valid_set = binned(valid_split, setup.threads, reference=train_set)
        target = train_set.get_label()
        absolute = settings.loss == "mae" or (settings.loss is None and setup.metric is MAE)

        # A step of 0.5 lands on a regression target. The cross-entropy curves far less.
        alpha = settings.alpha or (3.0 if setup.schema.classes else 0.5)
        trees = {"max_depth": settings.depth, "learning_rate": settings.learning_rate}
        trees |= {"seed": setup.seed, "nthread": setup.threads}
        stack = Stack(train_set, widths, trees, settings.rounds_per_epoch, train_split.weights)
        stopper = self._stopper(monitor, settings.max_epochs, settings.patience)
        while True:
            stack.epoch(target, alpha, settings.epsilon, absolute)
            outputs = through(stack.forward, valid_set)
            if self._library_can_score(valid_split):
                scores = self._native_scores(outputs, valid_set.get_label())
            else:
                scores = self._scores_of(outputs, valid_split)
            if not stopper.goes_on(*scores):
                break
        self._layers = stack.after_epochs(stopper.finish())
        resolved = settings.model_dump(exclude={"loss"}) | {"widths": widths[:-1], "alpha": alpha}
        if not setup.schema.classes:
            resolved["loss"] = "mae" if absolute else "mse"
        return self._fitted(stopper, resolved)

    def _native_scores(self, outputs: Floats, target: Floats) -> list[float]:
        metric = self.setup.metric
        score = metric.score(self._scale.undo(target), self._as_predictions(outputs))
        return [score, mean_cross_entropy(outputs, target)] if metric.tie_break else [score]

    def _predict(self, rows: Rows) -> Reals:
        return through(self._layers, self._features.of(rows))

    def _as_predictions(self, outputs: Reals) -> Doubles:
        """The top layer gives one column of values, or a logit for each class."""
        if self.setup.schema.task == "regression":
            return self._scale.undo(outputs[:, 0])
        return np.asarray(softmax(outputs.astype(np.float64), axis=1))

    def _save_trees(self, folder: Path) -> None:
        for number, layer in enumerate(self._layers):
            _layer_file(folder, number).write_bytes(layer.booster.save_raw("ubj"))

    def _load_trees(self, folder: Path) -> None:
        files = [_layer_file(folder, number) for number in range(len(self._widths()))]
        threads = {"nthread": self.setup.threads}
        self._layers = [TreeMap(xgboost.Booster(threads, model_file=file)) for file in files]


def _layer_file(folder: Path, number: int) -> Path:
    return folder / f"layer-{number}.ubj"
