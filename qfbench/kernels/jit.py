"""How kernels are compiled, and where the compiled code is kept between runs."""

import hashlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numba.extending
import numpy as np
from numba import types
from numpy.typing import NDArray

from qfbench.kernels import LANES, Array

# MERGED jit:
# (its docstring heads the file)

# Kernels allocate nothing, so they need no reference counts, for which threads would contend.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}


def intrinsic(function: Callable[..., Any]) -> Any:
    """Define a kernel function by the LLVM code that it emits."""
    return numba.extending.intrinsic(function)


def routine(function: Callable[..., Any]) -> Any:
    """Compile a function that only other kernels call."""
    return numba.njit(**_INTERNAL)(function)


def inline(function: Callable[..., Any]) -> Any:
    """Compile a few lines of an inner loop into their caller."""
    return numba.njit(forceinline=True, **_INTERNAL)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    config: Any = numba.config
    users_choice, package = config.CACHE_DIR, Path(function.__code__.co_filename).parent
    config.CACHE_DIR = str(_cache_folder(users_choice, package))
    try:
        compiled.enable_caching()
    except RuntimeError:
        pass  # Nothing is writable, Numba's own fallbacks included: compile in each process.
    finally:
        config.CACHE_DIR = users_choice
    return compiled


@cache
def _cache_folder(users_choice: str, package: Path) -> Path:
    """A folder outside the install, which may be read-only, named after the kernels' source.

    Numba notices a change in a kernel's own file, but not in the files of the routines it calls.
    Those must lie in the kernel's own package, or in this one.
    """
    paths = sorted({*package.glob("*.py"), *Path(__file__).parent.glob("*.py")})
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(users_choice or home) / "qfbench" / digest[:16]


# MERGED threads:
# One pool of threads for all kernels. They release the GIL and claim their tasks one by one.
#
# Nested pools (BLAS, OpenMP, Numba's own) fight for the cores, so the kernels use none of them.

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


# MERGED buffers:
# Memory for the kernels: aligned, and reused from step to step.

T = TypeVar("T")


def aligned_zeros(*shape: int) -> Array:
    """Zeros with each vector in one cache line. They are NumPy's, as it asks for huge pages."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES, np.float32)
    start = -(memory.ctypes.data // 4) % LANES
    return memory[start : start + size].reshape(shape)


class Buffers:
    """Hands out a module's large temporary arrays, and takes each back when its last user has gone.

    Fresh memory costs a page fault every 4 KB, which would take longer than a step's arithmetic.
    """

    def __init__(self) -> None:
        self._free: dict[str, Array] = {}
        self._threads_own: dict[int, tuple[Hashable, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return Buffers, ()  # a copy of a module starts with none

    def take(self, name: str, *shape: int) -> Array:
        """An array with arbitrary contents."""
        size = math.prod(shape)
        if size == 0:
            return np.empty(shape, np.float32)
        memory = self._free.pop(name, None)
        if memory is None or len(memory) < size:
            memory = aligned_zeros(size)
        # Through a memoryview, so that every later view keeps this array alive, and not `memory`.
        lent = np.frombuffer(memory.data, np.float32, size)
        weakref.finalize(lent, self._free.__setitem__, name, memory).atexit = False
        return lent.reshape(shape)

    def for_this_thread(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` returned when this thread last asked with the same key."""
        thread = threading.get_ident()
        if thread not in self._threads_own or self._threads_own[thread][0] != key:
            self._threads_own[thread] = key, make()
        made: T = self._threads_own[thread][1]
        return made

    def release(self) -> None:
        self._free.clear()
        self._threads_own.clear()
