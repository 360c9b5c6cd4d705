"""The ways to compute a forest. They take tensors and shapes, and know nothing of the modules.

This module imports no torch, so that the settings can read the table.
"""

#: Each value of the parameter `kernel`, with its class. "auto" takes the first that accepts the
#: input, and imports none after it.
BACKENDS = {
    "numba": "qfbench.forest.backends.numba:NumbaBackend",
    "torch": "qfbench.forest.backends.base:Backend",
    # After "torch", so that "auto" never takes it: it has not yet passed its tests on a real GPU.
    "triton": "qfbench.forest.backends.triton:TritonBackend",
}
