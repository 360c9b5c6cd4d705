"""The exponential and the two kinds of gate, on vectors. A call to libm would not vectorise."""

from qfbench.kernels.jit import inline
from qfbench.kernels.simd import (
    Vector,
    low_bits_as_exponent,
    maximum,
    minimum,
    sqrt,
    where_positive,
)

_LOG2_E = 1.4426950408889634
# Adding 1.5 * 2**23 rounds a float32 to a whole number, which lands in its low bits. 127 is the
# bias of the exponent field.
_ROUNDER = 1.5 * 2**23 + 127


@inline
def _power_of_two(x: Vector) -> tuple[Vector, Vector]:
    """2**x within a millionth of itself, as a numerator and a denominator.

    It is 2**round(x) times the best ratio of two mirrored quadratics in the rest.
    """
    x = minimum(100.0, maximum(-100.0, x))
    rounded = x + _ROUNDER
    rest = x - (rounded - _ROUNDER)
    even = rest * rest + 25.0391067
    return (even + 8.6778388 * rest) * low_bits_as_exponent(rounded), even - 8.6778388 * rest


@inline
def exp(x: Vector) -> Vector:
    above, below = _power_of_two(x * _LOG2_E)
    return above / below


@inline
def sigmoid(x: Vector) -> Vector:
    above, below = _power_of_two(x * -_LOG2_E)
    return below / (below + above)


@inline
def entmoid(x: Vector) -> Vector:
    """Entmax-1.5 of (x, 0): NODE's gate, which is exactly 0 or 1 beyond -2 and 2."""
    x = minimum(2.0, maximum(-2.0, x))
    return minimum(1.0, maximum(0.0, 0.5 + 0.125 * x * sqrt(8.0 - x * x)))


@inline
def entmoid_over_sigmoid_slope(gate: Vector) -> Vector:
    """The slope of the entmoid where it equals `gate`, over gate * (1 - gate); 0 if it is shut."""
    left, right = sqrt(gate), sqrt(1.0 - gate)
    return where_positive(left * right, 1.0 / (left * right * (left + right)))
