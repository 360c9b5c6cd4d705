"""Using a finished run: its saved model, `predict` and `explain`."""
