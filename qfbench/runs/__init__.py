"""From a config to one process per run, and from each process to a record."""
