"""Memory for the kernels: aligned, and reused from step to step."""

import math
import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any, TypeVar

import numpy as np

from qfbench.kernels import LANES, Array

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
