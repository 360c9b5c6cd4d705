"""What a cell's text means: a missing value, a number, a date or a category."""
