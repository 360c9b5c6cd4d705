"""The Triton kernels. In those of trees, a program takes tiles of rows in one block.

Arrays of the batch are (groups, rows, blocks in a group, ..., lanes), and a group has one matrix
product. Parameters are (blocks, ..., lanes).
"""

import triton
import triton.language as tl

from qfbench.kernels import LANES as _LANES

# MERGED walks:
# Gates and paths (Eq. 2 and 3) of some rows in one block of trees, and their gradients.
#
# Tiles are (rows, lanes, nodes). `logits` points at each row's first gate in each lane, as
# (rows, lanes, 1), `offsets` at minus the thresholds, and `inside` masks the rows past the end.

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


# MERGED kernels:
# (its docstring heads the file)


@triton.jit
def _tile(first: int, n_rows: int, n_together: int, tile: tl.constexpr) -> tl.tensor:
    """Each row's number among all rows of all blocks, and whether it exists: (rows, 1, 1)."""
    block, rows = tl.program_id(1).to(tl.int64), first + tl.arange(0, tile)[:, None, None]
    return (block // n_together * n_rows + rows) * n_together + block % n_together, rows < n_rows


@triton.jit
def _at(array: tl.tensor, index: tl.tensor, n_vectors: int) -> tl.tensor:
    """The first vector of the entries `index`, of which each has `n_vectors`."""
    return array + index.to(tl.int64) * n_vectors * LANES + tl.arange(0, LANES)[None, :, None]


@triton.jit
def respond(
    logits: tl.tensor,
    offsets: tl.tensor,
    leaves: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_values: tl.constexpr,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Each tree's response (Eq. 5): (blocks, rows, values, lanes)."""
    n_gates: tl.constexpr = depth if oblivious else (1 << depth) - 1
    block = tl.program_id(1)
    rows, inside = _tile(tl.program_id(0) * tile, n_rows, 1, tile)
    reach = down(_at(logits, rows, n_gates), _at(offsets, block, n_gates), inside, depth, oblivious)
    own = _at(leaves, block, n_values << depth) + steps(1 << depth) * n_values
    for value in range(n_values):
        response = tl.sum(reach * tl.load(own + value * LANES), 2, keep_dims=True)
        tl.store(_at(out, rows, n_values) + value * LANES, response, inside)


@triton.jit
def respond_back(
    logits: tl.tensor,
    offsets: tl.tensor,
    leaves: tl.tensor,
    upstream: tl.tensor,
    of_logits: tl.tensor,
    of_leaves: tl.tensor,
    n_rows: int,
    n_tiles: tl.constexpr,
    n_values: tl.constexpr,
    depth: tl.constexpr,
    oblivious: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Each program adds `n_tiles` tiles to its own `of_leaves`, so the sums have a fixed order."""
    n_gates: tl.constexpr = depth if oblivious else (1 << depth) - 1
    share, block = tl.program_id(0), tl.program_id(1)
    limits, by_leaf = _at(offsets, block, n_gates), steps(1 << depth) * n_values
    own = _at(leaves, block, n_values << depth) + by_leaf
    totals = _at(of_leaves, share * tl.num_programs(1) + block, n_values << depth) + by_leaf
    for number in range(n_tiles):
        rows, inside = _tile((share * n_tiles + number) * tile, n_rows, 1, tile)
        reach = down(_at(logits, rows, n_gates), limits, inside, depth, oblivious)
        of_reach = tl.zeros_like(reach)
        for value in range(n_values):
            slopes = tl.load(_at(upstream, rows, n_values) + value * LANES, inside, 0.0)
            of_reach += slopes * tl.load(own + value * LANES)
            part = tl.sum(slopes * reach, 0, keep_dims=True)
            tl.atomic_add(totals + value * LANES, part, sem="relaxed")
        gates, out = _at(logits, rows, n_gates), _at(of_logits, rows, n_gates)
        up(gates, limits, inside, reach * of_reach, out, depth, oblivious)


@triton.jit
def spread(
    logits: tl.tensor,
    offsets: tl.tensor,
    out: tl.tensor,
    n_rows: int,
    n_together: int,
    depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """The leaves' probabilities, for wide leaves, which a matrix product then weighs."""
    n_gates: tl.constexpr = (1 << depth) - 1
    rows, inside = _tile(tl.program_id(0) * tile, n_rows, n_together, tile)
    limits = _at(offsets, tl.program_id(1), n_gates)
    reach = down(_at(logits, rows, n_gates), limits, inside, depth, False)
    tl.store(_at(out, rows, 1 << depth) + steps(1 << depth), reach, inside)


@triton.jit
def spread_back(
    logits: tl.tensor,
    offsets: tl.tensor,
    upstream: tl.tensor,
    out: tl.tensor,
    of_logits: tl.tensor,
    n_rows: int,
    n_together: int,
    depth: tl.constexpr,
    tile: tl.constexpr,
) -> None:
    """Also fills `out` as `spread` does, as the leaves' gradient needs it."""
    n_gates: tl.constexpr = (1 << depth) - 1
    rows, inside = _tile(tl.program_id(0) * tile, n_rows, n_together, tile)
    gates, limits = _at(logits, rows, n_gates), _at(offsets, tl.program_id(1), n_gates)
    reach = down(gates, limits, inside, depth, False)
    tl.store(_at(out, rows, 1 << depth) + steps(1 << depth), reach, inside)
    sums = reach * tl.load(_at(upstream, rows, 1 << depth) + steps(1 << depth), inside, 0.0)
    up(gates, limits, inside, sums, _at(of_logits, rows, n_gates), depth, False)


@triton.jit
def qhadam(
    weights: tl.tensor,
    gradient: tl.tensor,
    firsts: tl.tensor,
    seconds: tl.tensor,
    size: int,
    into_first: float,
    into_second: float,
    shrink: float,
    epsilon: float,
    of_gradient: float,
    of_first: float,
    of_square: float,
    of_second: float,
    tile: tl.constexpr,
) -> None:
    """`training.qhadam.apply` in one pass. It takes 1 - beta, which float32 rounds less."""
    at = tl.program_id(0).to(tl.int64) * tile + tl.arange(0, tile)
    inside = at < size
    now = tl.load(gradient + at, inside, 0.0)
    square = now * now
    first, second = tl.load(firsts + at, inside, 0.0), tl.load(seconds + at, inside, 0.0)
    first += into_first * (now - first)
    second += into_second * (square - second)
    tl.store(firsts + at, first, inside)
    tl.store(seconds + at, second, inside)
    scale = tl.sqrt(of_square * square + of_second * second) + epsilon
    step = (of_gradient * now + of_first * first) / scale
    tl.store(weights + at, shrink * tl.load(weights + at, inside, 0.0) - step, inside)
