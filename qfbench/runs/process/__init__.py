"""One run in a process of its own: starting it, watching it, and recording how it ended."""
