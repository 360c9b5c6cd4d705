"""Gates and paths (Eq. 2 and 3) of some rows in one block of trees, and their gradients.

Tiles are (rows, lanes, nodes). `logits` points at each row's first gate in each lane, as
(rows, lanes, 1), `offsets` at minus the thresholds, and `inside` masks the rows past the end.
"""

import triton
import triton.language as tl

from qfbench.kernels import LANES as _LANES

LANES = tl.constexpr(_LANES)


@triton.jit
def steps(count: tl.constexpr) -> tl.tensor:
    """How far each of `count` neighbouring nodes lies from the first: (1, 1, count)."""
    return tl.arange(0, count)[None, None, :] * LANES


@triton.jit
def _places(level: tl.constexpr, oblivious: tl.constexpr) -> tl.tensor:
    if oblivious:  # the two differ in shape, so only one may be compiled
        places = level * LANES + steps(1)
    else:
        places = ((1 << level) - 1) * LANES + steps(1 << level)
    return places


@triton.jit
def _gates(
    logits: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    level: tl.constexpr,
    oblivious: tl.constexpr,
) -> tl.tensor:
    at = _places(level, oblivious)
    x = tl.load(logits + at, inside, 0.0) + tl.load(offsets + at)
    if oblivious:
        x = tl.where(x > 2.0, 2.0, tl.where(x < -2.0, -2.0, x))  # a NaN comes through
        gates = 0.5 + 0.125 * x * tl.sqrt_rn(8.0 - x * x)
    else:
        gates = tl.sigmoid(x)
    return gates


@triton.jit
def down(
    logits: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
) -> tl.tensor:
    """The share of each row that reaches each leaf."""
    reach = tl.full(logits.shape, 1.0, tl.float32)
    for level in tl.static_range(depth):
        left = reach * _gates(logits, offsets, inside, level, oblivious)
        reach = tl.interleave(left, reach - left)
    return reach


@triton.jit
def up(
    logits: tl.tensor,
    offsets: tl.tensor,
    inside: tl.tensor,
    sums: tl.tensor,
    of_logits: tl.tensor,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
) -> None:
    """Store the logits' gradient. `sums` is each leaf's share times the gradient of that share."""
    for level in tl.static_range(depth - 1, -1, -1):
        left, right = tl.split(tl.reshape(sums, (logits.shape[0], LANES, 1 << level, 2)))
        sums = left + right
        gates = _gates(logits, offsets, inside, level, oblivious)
        slopes = left - gates * sums  # as they are for a sigmoid
        if oblivious:
            one, other = tl.sqrt(tl.maximum(gates, 0.0)), tl.sqrt(tl.maximum(1.0 - gates, 0.0))
            divisor = one * other * (one + other)
            slopes = tl.sum(slopes, 2, keep_dims=True) / tl.where(divisor > 0, divisor, 1.0)
            slopes = tl.where(divisor > 0, slopes, 0.0)
        tl.store(of_logits + _places(level, oblivious), slopes, inside)
