"""The forests as scikit-learn estimators."""
