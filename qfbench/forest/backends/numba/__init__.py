"""The fused CPU back end.

Trees are taken 16 at a time, as a *block*. The trees of a block lie side by side in the lanes of
one vector, so each kernel reads like scalar code for one tree and runs for sixteen. Nothing needs
transposing or summing across lanes, and a batch may have any number of rows.
"""
