"""`import`: from files that have been read to a prepared data set."""
