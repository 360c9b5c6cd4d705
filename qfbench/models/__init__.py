"""One adapter per model, behind the contract in `base`."""
