import errno

import numba
from numba.core.caching import IndexDataCacheFile

from qfbench.kernels.jit import kernel


def twice(x):
    return 2 * x


def test_a_kernel_is_kept_on_disk_and_runs_even_if_that_is_full(tmp_path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    with monkeypatch.context() as full:
        full.setattr(IndexDataCacheFile, "_open_for_write", fail)
        assert kernel(twice)(3) == 6
    assert not list(tmp_path.rglob("*.nbc"))
    assert kernel(twice)(3) == 6
    again = kernel(twice)
    assert (again(3), len(again.stats.cache_hits)) == (6, 1)
