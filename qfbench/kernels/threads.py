"""One pool of threads for all kernels. They release the GIL and claim their tasks one by one.

Nested pools (BLAS, OpenMP, Numba's own) fight for the cores, so the kernels use none of them.
"""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numpy as np
from numba import types
from numpy.typing import NDArray

from qfbench.kernels.jit import intrinsic

#: A counter that all threads share: `claim(ticket)` returns 0, 1, 2, ..., each of them once.
Ticket = NDArray[np.int64]


@intrinsic
def claim(typing: Any, ticket: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        counter = context.make_array(ticket)(context, builder, values[0]).data
        return builder.atomic_rmw("add", counter, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(ticket), generate


def in_parallel(n_threads: int, work: Callable[[Ticket], None]) -> None:
    """Call `work(ticket)` on each of `n_threads` threads, this one included."""
    ticket = np.zeros(1, np.int64)
    others = [_pool(n_threads - 1, os.getpid()).submit(work, ticket) for _ in range(1, n_threads)]
    try:
        work(ticket)
        for other in others:
            other.result()
    except BaseException:
        wait(others)  # they write into the caller's arrays
        raise


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process as well, since threads do not survive a caller's fork."""
    return ThreadPoolExecutor(n_threads, "qfbench")
