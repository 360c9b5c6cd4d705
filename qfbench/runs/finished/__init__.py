"""Using a finished run: its saved model, `predict`, `explain`, `export` and `load_run`."""
