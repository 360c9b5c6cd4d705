"""Quasi-hyperbolic Adam (Ma and Yarats, arXiv:1810.06801), of which Adam is a special case."""

from typing import NamedTuple

from torch import Tensor

_EPSILON = 1e-8
# (nus, betas). A step follows nu parts of a running mean, and 1 - nu parts of the latest gradient.
_VARIANTS = {"qhadam": ((0.7, 1.0), (0.95, 0.998)), "adam": ((1.0, 1.0), (0.9, 0.999))}


class Coefficients(NamedTuple):
    """One step, with the rate and the correction for the moments' zero start multiplied in."""

    beta1: float
    beta2: float
    shrink: float
    epsilon: float
    of_gradient: float
    of_first: float
    of_square: float
    of_second: float


class Update(NamedTuple):
    moments: Tensor  # (2, ...): the running means of the gradient and of its square
    coefficients: Coefficients


def update_for(moments: Tensor, variant: str, step: int, rate: float, decay: float) -> Update:
    """For step number `step`, from 1. The decay is decoupled, as in AdamW."""
    (nu1, nu2), (beta1, beta2) = _VARIANTS[variant]
    of_first, of_second = rate * nu1 / (1 - beta1**step), nu2 / (1 - beta2**step)
    shares = rate * (1 - nu1), of_first, 1 - nu2, of_second
    return Update(moments, Coefficients(beta1, beta2, 1 - rate * decay, _EPSILON, *shares))


def apply(weights: Tensor, gradient: Tensor, update: Update) -> None:
    (first, second), c = update
    square = gradient.square()
    first.lerp_(gradient, 1 - c.beta1)
    second.lerp_(square, 1 - c.beta2)
    size = (c.of_square * square + c.of_second * second).sqrt_().add_(c.epsilon)
    weights.mul_(c.shrink).sub_((c.of_gradient * gradient + c.of_first * first) / size)
