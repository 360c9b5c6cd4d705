"""What a cell's text means: a gap, a number, a date or a category."""
