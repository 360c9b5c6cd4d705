"""mGBDT: layers of boosted trees, trained by target propagation (arXiv:1806.00007).

It follows Feng, Yu and Zhou. Layer i maps h[i - 1] to h[i] with F_i, and has a learned inverse
G_i. Trees have no gradient, so the top gets a target one gradient step from its output, and the
inverses pass targets down.
"""

from itertools import pairwise
from pathlib import Path
from typing import Any, Self

import numpy as np
import xgboost
from scipy.special import softmax

from qfbench.core.errors import InputError
from qfbench.core.monitor import Monitor
from qfbench.core.table import Doubles, Floats, Reals, Rows, Table
from qfbench.core.validation import validated
from qfbench.features.target import TargetScale
from qfbench.models.base import Fitted, MoreRows
from qfbench.models.boosters.base import MOST_NATIVE_LEVELS, TreeModel, rounds_for
from qfbench.models.boosters.parameters import MgbdtSettings
from qfbench.models.boosters.xgboost import binned
from qfbench.models.features import Features, for_statistics
from qfbench.task.metrics import MAE
from qfbench.task.stopping import Stopper

_START_ROUNDS = 5


class TreeMap:
    """A map between vectors: one squared-error booster per output coordinate."""

    def __init__(self, booster: xgboost.Booster) -> None:
        self.booster = booster

    @classmethod
    def empty(cls, params: dict[str, Any], n_inputs: int, n_outputs: int) -> Self:
        # Without a `base_score`, the first labels would set it.
        shape = {"num_feature": n_inputs, "num_target": n_outputs, "base_score": 0.0}
        return cls(xgboost.Booster(params | shape))

    def __call__(self, inputs: Floats | xgboost.DMatrix) -> Floats:
        """XGBoost remembers its outputs for a matrix, and adds only the newer trees to them."""
        if isinstance(inputs, xgboost.DMatrix):
            return self.booster.predict(inputs).reshape(inputs.num_row(), -1)
        return np.asarray(self.booster.inplace_predict(inputs)).reshape(len(inputs), -1)

    def grow(self, inputs: xgboost.DMatrix, wanted: Floats, rounds: int) -> None:
        """Fit more trees to what is left of `wanted` on these inputs."""
        inputs.set_label(wanted)
        for _ in range(rounds):
            self.booster.update(inputs, self.booster.num_boosted_rounds())


class Stack:
    """The layers in training, with their outputs on the training rows. An epoch adds `rounds`."""

    def __init__(
        self,
        inputs: xgboost.DMatrix,
        widths: list[int],
        tree_params: dict[str, Any],
        rounds: int,
        weights: Floats | None = None,
    ) -> None:
        self._inputs, self._weights = inputs, weights
        self._rounds = rounds
        self._random = np.random.default_rng(tree_params["seed"])
        self._threads = tree_params["nthread"]
        shapes = list(pairwise([inputs.num_col(), *widths]))
        self.forward = [TreeMap.empty(tree_params, below, above) for below, above in shapes]
        self._inverse = [TreeMap.empty(tree_params, above, below) for below, above in shapes[1:]]
        noise = [self._noise((inputs.num_row(), width)) for width in widths]
        self._outputs = self._fit_upwards(noise, _START_ROUNDS)

    def epoch(self, target: Floats, alpha: float, epsilon: float, absolute: bool = False) -> None:
        """`alpha` is the top's gradient step, and `epsilon` the noise that trains the inverses."""
        for below, forward, inverse in zip(
            self._outputs, self.forward[1:], self._inverse, strict=False
        ):
            nearby = below + epsilon * self._noise(below.shape)
            inverse.grow(self._matrix(forward(nearby)), nearby, self._rounds)
        top = self._outputs[-1]
        gradient = absolute_gradient(top, target) if absolute else loss_gradient(top, target)
        targets = [top - alpha * gradient]
        for inverse in reversed(self._inverse):
            targets.insert(0, inverse(targets[0]))
        self._outputs = self._fit_upwards(targets, self._rounds)

    def after_epochs(self, epochs: int) -> list[TreeMap]:
        """The forward maps as they were then: an epoch only ever adds trees."""
        kept = _START_ROUNDS + epochs * self._rounds
        return [TreeMap(layer.booster[:kept]) for layer in self.forward]

    def _fit_upwards(self, targets: list[Floats], rounds: int) -> list[Floats]:
        outputs: list[Floats] = []
        for layer, wanted in zip(self.forward, targets, strict=True):
            inputs = self._matrix(outputs[-1]) if outputs else self._inputs
            layer.grow(inputs, wanted, rounds)
            outputs.append(layer(inputs))
        return outputs

    def _matrix(self, values: Floats) -> xgboost.DMatrix:
        """Not binned beforehand: the old trees' thresholds would fall inside the new bins."""
        return xgboost.DMatrix(values, weight=self._weights, nthread=self._threads)

    def _noise(self, shape: tuple[int, ...]) -> Floats:
        return self._random.standard_normal(shape, np.float32)


def through(layers: list[TreeMap], inputs: Floats | xgboost.DMatrix) -> Floats:
    outputs = layers[0](inputs)
    for layer in layers[1:]:
        outputs = layer(outputs)
    return outputs


def loss_gradient(outputs: Floats, target: Floats) -> Floats:
    """Of each row's own loss: the squared error for one output, else the cross-entropy."""
    if outputs.shape[1] == 1:
        return 2 * (outputs - target[:, None])
    gradient: Floats = softmax(outputs, axis=1)
    gradient[np.arange(len(target)), target.astype(np.intp)] -= 1
    return gradient


def absolute_gradient(outputs: Floats, target: Floats) -> Floats:
    """The errors' signs, at the usual size of `loss_gradient`, so that the steps shrink as well."""
    errors = outputs - target[:, None]
    gradient: Floats = 2 * np.abs(errors).clip(max=1).mean() * np.sign(errors)
    return gradient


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
        setup, settings = self.setup, self._settings()
        self._features = Features.fit(train, setup, valid, monitor, most_levels=MOST_NATIVE_LEVELS)
        stopper = Stopper(setup.metric, monitor, settings.max_epochs, settings.patience)
        return self._grow(train, valid, stopper)

    def refit(self, more: MoreRows, monitor: Monitor) -> Fitted:
        self._features = self._features.refitted(more.table, self.setup, monitor)
        stopper = Stopper(self.setup.metric, monitor, rounds_for(more), None, "last")
        return self._grow(more.table, None, stopper)

    def _grow(self, train: Table, valid: Table | None, stopper: Stopper) -> Fitted:
        setup, settings, widths = self.setup, self._settings(), self._widths()
        self._scale = TargetScale.standardising(for_statistics(train, setup))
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
        stopper.begin()
        while True:
            stack.epoch(target, alpha, settings.epsilon, absolute)
            outputs = through(stack.forward, valid_set)
            if not stopper.goes_on(*self._scores_of(outputs, valid_split)):
                break
        self._layers = stack.after_epochs(stopper.finish())
        resolved = settings.model_dump(exclude={"loss"}) | {"widths": widths[:-1], "alpha": alpha}
        if not setup.schema.classes:
            resolved["loss"] = "mae" if absolute else "mse"
        return self._fitted(stopper, resolved)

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
