"""How kernels are compiled and cached, how they run on threads, and the memory that they use.

Kernels release the GIL and share one pool of threads. They use no pool of BLAS, OpenMP or Numba,
because nested pools fight for the cores.
"""

import hashlib
import math
import os
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import numba
import numpy as np
from numba import extending, types
from numba.core.caching import FunctionCache
from numpy.typing import NDArray

from qfbench.kernels import LANES, Array

T = TypeVar("T")
#: How threads share out a kernel's tasks: it counts those that some thread has taken.
TaskCounter = NDArray[np.int64]

# Kernels allocate nothing, so they need no reference counts, for which threads would contend.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "_nrt": False,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
}
_INTERNAL: dict[str, Any] = _OPTIONS | {"no_cpython_wrapper": True}

#: Defines a kernel function by the LLVM code that it emits.
intrinsic: Any = extending.intrinsic
#: Compiles a function that only other kernels call.
routine: Any = numba.njit(**_INTERNAL)
#: Compiles a few lines of an inner loop into their caller.
inline: Any = numba.njit(forceinline=True, **_INTERNAL)


class _DispensableCache(FunctionCache):
    """A full disk or an unreadable file costs only the time to compile again."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        with suppress(OSError):
            return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        with suppress(OSError):
            super().save_overload(sig, data)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, and keep the result on disk."""
    compiled = numba.njit(**_OPTIONS)(function)
    config: Any = numba.config
    users_choice, package = config.CACHE_DIR, Path(function.__code__.co_filename).parent
    config.CACHE_DIR = str(_cache_folder(users_choice, package))
    try:
        compiled._cache = _DispensableCache(function)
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


@intrinsic
def next_task(typing: Any, counter: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        count = context.make_array(counter)(context, builder, values[0]).data
        return builder.atomic_rmw("add", count, context.get_constant(types.int64, 1), "monotonic")

    return types.int64(counter), generate


@routine
def tasks(counter: TaskCounter, end: int, step: int = 1) -> Iterator[int]:
    """This thread's part of `range(0, end, step)`. Whichever thread is free takes the next."""
    task = next_task(counter) * step
    while task < end:
        yield task
        task = next_task(counter) * step


def in_parallel(n_threads: int, work: Callable[[TaskCounter], None]) -> None:
    """Call `work(counter)` on each of `n_threads` threads, this one included."""
    counter = np.zeros(1, np.int64)
    others = [_pool(n_threads - 1, os.getpid()).submit(work, counter) for _ in range(1, n_threads)]
    try:
        work(counter)
        for other in others:
            other.result()
    except BaseException:
        wait(others)  # they write into the caller's arrays
        raise


@cache
def _pool(n_threads: int, process: int) -> ThreadPoolExecutor:
    """Keyed by process as well, since threads do not survive a caller's fork."""
    return ThreadPoolExecutor(n_threads, "qfbench")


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
        return self._threads_own[thread][1]
