"""The differentiable forest as a library."""
