"""The Triton back end, for NVIDIA GPUs.

The matrix products are torch's. A kernel takes their logits through gates, paths and responses in
registers, and the backward pass computes the logits again, so none is kept between the passes.
"""
