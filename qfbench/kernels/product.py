"""Matrix products on arrays of vectors.

A BLAS would pack both operands for each of a step's hundreds of small products, and could not
multiply lane by lane, as the leaves need. Here the operands are laid out for the registers already.
"""

from typing import Any

from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features

from qfbench.kernels.jit import intrinsic, routine
from qfbench.kernels.simd import FLOATS, FUSE, broadcast
from qfbench.kernels.vector_arrays import Vectors

_FEATURES = config.CPU_FEATURES  # type: ignore[attr-defined]
_AVX512 = "+avx512f" in (get_host_cpu_features() if _FEATURES is None else _FEATURES)

# A tile of the result stays in registers: 32 of them hold a vector each with AVX-512, and there is
# room for 8 vectors with AVX2 or NEON.
TILE_ROWS = 6
_TILE_COLUMNS = 4 if _AVX512 else 1
# Terms added per visit to a tile. The part of `b` that they read stays in the first-level cache.
_TERMS = 128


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


_tile_1, _tile_2, _tile_3, _tile_4 = (_tile_of(n_columns) for n_columns in (1, 2, 3, 4))


@routine
def product(a: Any, b: Vectors, c: Vectors, add: bool) -> None:
    """Set c (m, n) to a (m, k) @ b (k, n), or add that to it.

    `b` and `c` hold vectors. `a` holds floats, or vectors for one product in each lane.
    """
    for first in range(0, len(b), _TERMS):
        end = min(first + _TERMS, len(b))
        adding = add or first > 0
        for column in range(0, c.shape[1], _TILE_COLUMNS):
            n_columns = min(_TILE_COLUMNS, c.shape[1] - column)
            for row in range(0, len(c), TILE_ROWS):
                if n_columns == 4:
                    _tile_4(a, b, c, row, column, first, end, adding)
                elif n_columns == 3:
                    _tile_3(a, b, c, row, column, first, end, adding)
                elif n_columns == 2:
                    _tile_2(a, b, c, row, column, first, end, adding)
                else:
                    _tile_1(a, b, c, row, column, first, end, adding)
