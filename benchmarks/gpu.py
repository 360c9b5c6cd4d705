"""A step of the paper's forest on a GPU: Triton against plain PyTorch and `torch.compile`.

The sizes are those of `benchmarks.step`. Memory is the most that torch held on the GPU.

    python -m benchmarks.gpu
"""

import sys
from collections.abc import Callable
from functools import partial

import torch

from benchmarks.plain_step import plain_step
from benchmarks.step import DEPTH, ROWS, TREES, Work, both, our_step, seconds, show

_STEPS = 32  # between two waits for the GPU


def finished(step: Work) -> Work:
    def work() -> None:
        for _ in range(_STEPS):
            step()
        torch.cuda.synchronize()

    return work


def with_peak(make: Callable[[], Work]) -> tuple[Work, int]:
    before = torch.cuda.memory_allocated()
    work = finished(make())
    work()  # compiles
    torch.cuda.reset_peak_memory_stats()
    work()
    return work, torch.cuda.max_memory_allocated() - before


def paper(width: int) -> None:
    peer = partial(plain_step, width, TREES, DEPTH, ROWS, "cuda")
    own = partial(our_step, width, selection="dense", kernel="triton", device="cuda")
    works, peaks = zip(*map(with_peak, (own, peer, partial(peer, compiled=True))), strict=True)
    ours, plain, compiled = (each / _STEPS for each in seconds(*works))
    case = f"dense, {width} features:"
    show(f"{case} speed over plain PyTorch", plain / ours, 5, both(ours, plain))
    show(f"{case} speed over torch.compile", compiled / ours, 2, both(ours, compiled))
    detail = f"{peaks[0] / 2**20:.0f} MB against {peaks[1] / 2**20:.0f} MB"
    show(f"{case} memory over plain's", peaks[0] / peaks[1], 0.33, detail, at_most=True)


def own_paths(model: str, **settings: int) -> None:
    steps = (our_step(28, model, kernel=k, device="cuda", **settings) for k in ("triton", "torch"))
    ours, plain = (each / _STEPS for each in seconds(*map(finished, steps)))
    show(f"{model}, 28 features: speed over its plain path", plain / ours, None, both(ours, plain))


if __name__ == "__main__":
    if not torch.cuda.is_available():
        sys.exit("error: torch finds no GPU. Install its CUDA build, on a machine with one.")
    print(torch.cuda.get_device_name())
    for n_features in 28, 136:
        paper(n_features)
    own_paths("node")
    own_paths("forest-plus", n_layers=6)
