"""Using a finished model: the estimators, `load_run`, predict, explain and export."""
