"""Run the forests' steps with each Triton launch replaced by its compilation, which needs no GPU.

The argument is a compute capability, such as 80. Prints the name of each compiled kernel.
"""

import sys
from types import SimpleNamespace

import torch
import triton
from triton.backends.compiler import GPUTarget

from qfbench.forest import Forest, ForestPlus, Node
from qfbench.forest.backends.triton import TritonBackend
from qfbench.training.optimizers import qhadam_update_for

run = triton.JITFunction.run


def compile_only(self, *arguments, grid, warmup, **options):
    compiled = run(self, *arguments, grid=grid, warmup=True, **options)
    assert compiled.asm["cubin"] and f"sm_{sys.argv[1]}" in compiled.asm["ptx"]
    print(self.__name__)


if __name__ == "__main__":
    driver = SimpleNamespace(
        get_current_target=lambda: GPUTarget("cuda", int(sys.argv[1]), 32),
        get_current_device=lambda: 0,
        get_current_stream=lambda device: 0,
    )
    triton.runtime.driver.set_active(driver)
    triton.JITFunction.run = compile_only
    TritonBackend.accepts = staticmethod(lambda *_: True)
    for kind, n_outputs, n_rows, settings in [
        (Forest, 1, 64, {}),
        (Node, 2, 1, {}),
        (ForestPlus, 7, 33, {"n_layers": 2, "depth": 2}),
    ]:
        module = kind(5, n_outputs, n_trees=16, kernel="triton", **settings)
        module(torch.zeros(n_rows, 5)).sum().backward()
    weights, gradient, *_ = values = torch.zeros(4, 9)
    TritonBackend().qhadam_step(
        weights, gradient, qhadam_update_for(values[2:], "qhadam", 1, 0.1, 0)
    )
