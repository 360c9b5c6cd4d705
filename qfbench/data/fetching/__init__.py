"""Getting a source's files over HTTP, through networks and hosts that fail."""
