"""Our matrix product with each tile that might suit this processor, and the BLAS, on one core.

The shapes are those of training steps. The figures are GFLOP/s, the best of three.

    python -m benchmarks.tiles
"""

import timeit
from collections.abc import Callable
from functools import partial
from unittest.mock import patch

import numba
import torch

from qfbench.kernels import LANES, Array, product
from qfbench.kernels.jit import aligned_zeros, routine
from qfbench.kernels.simd import vectors

#: Rows, terms, and vectors of columns.
SHAPES = {
    "28 features": (48, 28, 31),
    "136 features": (96, 136, 31),
    "699 features": (258, 699, 31),
    "stream's gates": (96, 64, 15),
    "stream's leaves": (96, 256, 4),
}
TILES = (6, 1), (4, 1), (3, 2), (2, 3), (6, 2), (6, 4)
_FLOPS_A_TIMING = 2e9

Repeated = Callable[[Array, Array, Array, int], None]


def with_tile(rows: int, columns: int) -> Repeated:
    multiply = routine(product.product.py_func)

    @numba.njit(_nrt=False)
    def repeated(a: Array, b: Array, c: Array, times: int) -> None:
        for _ in range(times):
            multiply(a, vectors(b), vectors(c), False)

    with patch.multiple(product, TILE_ROWS=rows, TILE_COLUMNS=columns):  # read as it compiles
        repeated(aligned_zeros(1, 1), aligned_zeros(1, 1, LANES), aligned_zeros(1, 1, LANES), 0)
    return repeated


def with_blas(a: Array, b: Array, c: Array, times: int) -> None:
    left, right, out = (torch.from_numpy(array).flatten(1) for array in (a, b, c))
    for _ in range(times):
        torch.mm(left, right, out=out)


def gigaflops(repeated: Repeated, m: int, k: int, n: int) -> float:
    arrays = aligned_zeros(m, k), aligned_zeros(k, n, LANES), aligned_zeros(m, n, LANES)
    flops = 2 * m * k * n * LANES
    times = int(_FLOPS_A_TIMING / flops)
    seconds = min(timeit.repeat(partial(repeated, *arrays, times), number=1, repeat=3))
    return flops * times / seconds / 1e9


def show(name: str, repeated: Repeated) -> None:
    print(f"{name:16}" + "".join(f"{gigaflops(repeated, *x):17.0f}" for x in SHAPES.values()))


if __name__ == "__main__":
    torch.set_num_threads(1)
    print(" " * 16 + "".join(f"{name:>17}" for name in SHAPES))
    for rows, columns in TILES:
        mark = " (ours)" if (rows, columns) == (product.TILE_ROWS, product.TILE_COLUMNS) else ""
        show(f"{rows} x {columns}{mark}", with_tile(rows, columns))
    show("torch's BLAS", with_blas)
