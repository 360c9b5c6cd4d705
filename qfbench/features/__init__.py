"""From the rows of a table to the numbers that a model reads. Nothing here imports torch."""
