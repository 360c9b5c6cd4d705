"""Running kernels on torch's tensors. No other module of this package imports torch."""

import sys
from collections.abc import Callable

import torch

from qfbench.kernels import Array
from qfbench.kernels.jit import TaskCounter, in_parallel


def as_array(tensor: torch.Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


def launch(n_threads: int, work: Callable[[TaskCounter], None]) -> None:
    """`in_parallel`, with subnormal numbers flushed to zero on each thread.

    Products of saturated gates underflow, and some processors take 100 times longer over those.
    """

    def flushing(counter: TaskCounter) -> None:
        was_flushing = sys.float_info.min / 2 == 0
        torch.set_flush_denormal(True)
        try:
            work(counter)
        finally:
            torch.set_flush_denormal(was_flushing)

    in_parallel(n_threads, flushing)
