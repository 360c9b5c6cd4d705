"""What a model is asked: the table, the metric, and when to stop."""
