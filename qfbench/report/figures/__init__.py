"""The report's figures. This is the only place that imports plotnine."""
