"""The fused CPU path, in Numba.

Trees are taken 16 at a time, as a *block*. The trees of a block lie side by side in the lanes of
one vector, so each kernel reads like scalar code for one tree and runs for sixteen. An array whose
last axis is those lanes is written `(a, b, lanes)`; inside a kernel it is an `(a, b)` array of
vectors. Nothing needs transposing or summing across lanes, and a batch may have any row count.
"""

#: Trees in a block. It fixes the layout of saved weights, so it is the same on every processor;
#: the compiler splits a vector into as many registers as it takes.
LANES = 16
