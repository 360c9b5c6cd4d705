"""Which model is best, and which differences are real: ranks and the paired bootstrap."""
