"""Layers of boosted trees, trained by target propagation (Feng, Yu, Zhou, arXiv:1806.00007).

Layer i maps h[i - 1] to h[i] with F_i, and has a learned inverse G_i. Trees have no gradient, so
the top gets a target one gradient step from its output, and the inverses pass targets down.
"""

from itertools import pairwise
from typing import Any, Self

import numpy as np
import xgboost
from scipy.special import log_softmax, softmax

from qfbench.task.table import Floats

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

    def grow(self, inputs: xgboost.DMatrix, labels: Floats, rounds: int) -> None:
        """Fit more trees to what is left of `labels` on these inputs."""
        inputs.set_label(labels)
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
        for layer, labels in zip(self.forward, targets, strict=True):
            inputs = self._matrix(outputs[-1]) if outputs else self._inputs
            layer.grow(inputs, labels, rounds)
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


def mean_cross_entropy(outputs: Floats, target: Floats) -> float:
    """From the logits, in float32 like the rest of the training."""
    log_shares = log_softmax(outputs, axis=1)[np.arange(len(target)), target.astype(np.intp)]
    return -float(log_shares.mean())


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
