"""`tune`: a search of each model's space on validation, with the same budget for all."""
