"""What each column holds, how its file writes it, and its cells converted to values."""
