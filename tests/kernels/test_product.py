import numba
import numpy as np
import pytest

from qfbench.kernels.product import product, tile_for, transpose_padded
from qfbench.kernels.simd import vectors


@pytest.mark.parametrize(
    ("features", "tile"),
    [
        ("+avx,+avx2,+avx512f", (6, 4)),  # 24 sums, 4 of the right factor and 1 of the left, of 32
        ("+avx,+avx2,-avx512f", (6, 1)),  # 12, 2 and 1, of 16
        ("+neon,+fp-armv8", (6, 1)),  # 24, 4 and 1, of 32
        ("+sse4.2,-avx", (2, 1)),  # 8, 4 and 1, of 16
    ],
)
def test_the_tile_fits_the_registers(features, tile, monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "x86_64")
    assert tile_for(features) == tile


def test_apple_silicon_has_the_tile_of_neon_although_it_reports_no_features(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    assert tile_for("") == tile_for("+neon") == (6, 1)


def test_products_and_transposes_equal_numpys():
    @numba.njit(_nrt=False)
    def both(a, b, c, swapped):
        product(a, vectors(b), vectors(c), True)
        transpose_padded(b, swapped)

    random = np.random.default_rng(0)
    shapes = (13, 131), (131, 5, 16), (13, 5, 16), (80, 9, 16)
    a, b, c, swapped = (random.standard_normal(shape, np.float32) for shape in shapes)
    expected = c + np.tensordot(a, b, 1)
    both(a, b, c, swapped)
    assert np.allclose(c, expected, atol=1e-4)
    assert np.array_equal(swapped.reshape(80, -1), np.pad(b.reshape(131, -1).T, ((0, 0), (0, 13))))
