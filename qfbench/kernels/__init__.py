"""Numba for the CPU: how kernels are compiled and run, and those that know nothing of trees.

An array whose last axis has `LANES` floats is written `(a, b, lanes)`. Inside a kernel it is an
`(a, b)` array of vectors.
"""

from typing import Any

#: Floats in a vector. It fixes the layout of saved weights, so it is the same on every processor;
#: the compiler splits a vector into as many registers as it takes.
LANES = 16

#: A kernel's argument: a contiguous NumPy array, of float32 unless stated.
Array = Any
