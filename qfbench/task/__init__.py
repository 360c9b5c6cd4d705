"""What a model is asked: the table, its splits and folds, the metric, and when to stop."""
