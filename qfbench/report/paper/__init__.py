"""The figures that the paper published, and ours beside them."""
