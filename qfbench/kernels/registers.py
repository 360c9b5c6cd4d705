"""How large a tile of a matrix product fits the processor's vector registers."""

from typing import NamedTuple

from numba import config
from numba.core.codegen import get_host_cpu_features

from qfbench.kernels import LANES


class Registers(NamedTuple):
    number: int
    floats: int  # in each


class TileShape(NamedTuple):
    rows: int
    columns: int  # in vectors


#: By the compiler's name for an instruction set, widest first.
_REGISTERS = {"+avx512f": Registers(32, 16), "+avx": Registers(16, 8), "+neon": Registers(32, 4)}
_OF_ANY_OTHER = Registers(16, 4)
MOST_COLUMNS = 4
_MOST_ROWS = 6  # each takes an address register


def registers_of(features: str) -> Registers:
    present = features.split(",")
    return next((own for name, own in _REGISTERS.items() if name in present), _OF_ANY_OTHER)


def tile_for(registers: Registers) -> TileShape:
    """The largest whose sums fit beside a row of the right factor and a value of the left."""
    n_vectors = (registers.number - 1) // (LANES // registers.floats)
    widths = range(1, MOST_COLUMNS + 1)
    fitting = (TileShape(min(n_vectors // width - 1, _MOST_ROWS), width) for width in widths)
    return max(fitting, key=lambda tile: tile.rows * tile.columns)


def own_tile() -> TileShape:
    """For the processor that Numba compiles for."""
    chosen = config.CPU_FEATURES  # type: ignore[attr-defined]
    return tile_for(registers_of(get_host_cpu_features() if chosen is None else chosen))
