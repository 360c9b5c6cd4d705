"""One trainer for any torch module."""
