"""Matrix products on arrays of vectors.

A BLAS would pack both operands for each of a step's hundreds of small products, and could not
multiply lane by lane, as the leaves need. Here the operands are laid out for the registers already.
"""

import platform
from typing import Any

import numpy as np
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from qfbench.kernels import LANES, Array
from qfbench.kernels.jit import intrinsic, routine
from qfbench.kernels.simd import FLOATS, FUSE, Vectors, broadcast, floats, vectors

#: A tile of the result, (rows, columns in vectors), stays in registers. For each instruction set,
#: widest first, this is the largest whose sums fit beside a row of the right factor and a value of
#: the left. It has at most 6 rows, because each takes an address register.
_TILES = {
    "+avx512f": (6, 4),  # 24 + 4 + 1 of 32 registers, with 1 for a vector
    "+avx": (6, 1),  # 12 + 2 + 1 of 16, with 2 for a vector
    "+neon": (6, 1),  # 24 + 4 + 1 of 32, with 4 for a vector
}
_TILE_OF_ANY_OTHER = 2, 1  # 8 + 4 + 1 of 16
# Terms added per visit to a tile. The part of `b` that they read stays in the first-level cache.
_TERMS = 128


def tile_for(features: str | None) -> tuple[int, int]:
    """`features` are the instruction sets in the compiler's words, or None for this processor's."""
    present = (get_host_cpu_features() if features is None else features).split(",")
    if platform.machine().lower() in ("arm64", "aarch64"):  # on a Mac, Numba reports no features
        present.append("+neon")
    return next((tile for name, tile in _TILES.items() if name in present), _TILE_OF_ANY_OTHER)


TILE_ROWS, TILE_COLUMNS = tile_for(config.CPU_FEATURES)  # type: ignore[attr-defined]


def _tile_of(n_columns: int) -> Any:
    """A kernel function for one tile of `product`, with its loops over the tile unrolled."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        row, column, first_term, end_term, add = values[3:]
        kinds = signature.args[:3]
        arrays = [context.make_array(kinds[i])(context, builder, values[i]) for i in range(3)]

        def place(which: int, *index: Any) -> Any:
            return cgutils.get_item_pointer(context, builder, kinds[which], arrays[which], index)

        # Rows past the end stand for the last row, and write its values once more.
        last = builder.sub(builder.extract_value(arrays[2].shape, 0), row.type(1))
        rows = [builder.add(row, row.type(i)) for i in range(TILE_ROWS)]
        inside = [builder.icmp_signed("<=", i, last) for i in rows]
        rows = [builder.select(ok, i, last) for ok, i in zip(inside, rows, strict=True)]
        columns = [builder.add(column, row.type(j)) for j in range(n_columns)]
        sums = [[cgutils.alloca_once_value(builder, FLOATS(None)) for _ in columns] for _ in rows]

        with cgutils.for_range(builder, end_term, start=first_term) as term:
            rights = [builder.load(place(1, term.index, j), align=4) for j in columns]
            for i, row_sums in zip(rows, sums, strict=True):
                left = broadcast(builder, builder.load(place(0, i, term.index), align=4))
                for right, total in zip(rights, row_sums, strict=True):
                    part = builder.fmul(left, right, flags=FUSE)
                    builder.store(builder.fadd(builder.load(total), part, flags=FUSE), total)

        cells = [[place(2, i, j) for j in columns] for i in rows]
        with builder.if_then(add):
            for row_cells, row_sums in zip(cells, sums, strict=True):
                for cell, total in zip(row_cells, row_sums, strict=True):
                    before = builder.load(cell, align=4)
                    builder.store(builder.fadd(builder.load(total), before), total)
        for row_cells, row_sums in zip(cells, sums, strict=True):
            for cell, total in zip(row_cells, row_sums, strict=True):
                builder.store(builder.load(total), cell, align=4)

    @intrinsic
    def tile(
        typing: Any, a: Any, b: Any, c: Any, i: Any, j: Any, k: Any, end: Any, add: Any
    ) -> Any:
        return types.void(a, b, c, *[types.intp] * 4, types.boolean), generate

    return tile


_tile_1, _tile_2, _tile_3, _tile_4 = map(_tile_of, (1, 2, 3, 4))


@routine
def product(a: Any, b: Vectors, c: Vectors, add: bool) -> None:
    """Set c (m, n) to a (m, k) @ b (k, n), or add that to it.

    `b` and `c` hold vectors. `a` holds floats, or vectors for one product in each lane.
    """
    for first in range(0, len(b), _TERMS):
        end = min(first + _TERMS, len(b))
        adding = add or first > 0
        for column in range(0, c.shape[1], TILE_COLUMNS):
            n_columns = min(TILE_COLUMNS, c.shape[1] - column)
            for row in range(0, len(c), TILE_ROWS):
                if n_columns == 4:
                    _tile_4(a, b, c, row, column, first, end, adding)
                elif n_columns == 3:
                    _tile_3(a, b, c, row, column, first, end, adding)
                elif n_columns == 2:
                    _tile_2(a, b, c, row, column, first, end, adding)
                else:
                    _tile_1(a, b, c, row, column, first, end, adding)


@routine
def transpose_padded(matrix: Array, out: Array) -> None:
    """From (m, n / lanes, lanes) to (n, m / lanes, lanes), with zeros up to a whole vector."""
    source, target = floats(vectors(matrix)), floats(vectors(out))
    n_whole = len(source) // LANES * LANES
    for first in range(0, n_whole, LANES):
        for column in range(len(target)):
            for lane in range(LANES):
                row = np.uint64(first + lane)
                target[column, row] = source[row, column]
    for last in range(n_whole, target.shape[1]):
        for column in range(len(target)):
            target[column, last] = source[last, column] if last < len(source) else 0
